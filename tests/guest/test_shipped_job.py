"""The shipped system job on real Docker, with the shipped policies on its own identity."""

import pytest

from guest.harness import files
from guest.harness.shipped_job import ShippedJob
from guest.harness.site import RESTARTS_APP

pytestmark = pytest.mark.guest


def test_pushes_create_grow_and_move_a_volume_that_only_its_job_calls_xfs(site):
    site.csi(capacity_min="320MiB", volward=RESTARTS_APP)
    with ShippedJob(site) as operator:
        operator.push()
        options = {"FSType": "xfs", "MountFlags": ["noatime"]}
        site.start_app(mount_options=options, cap_add=["sys_admin"])
        written = site.fill(files.SAMPLE + files.POSIX_ACLS + files.TRUSTED)
        first, size = site.app, site.df("size")

        site.csi(capacity_min="400MiB", volward=RESTARTS_APP)
        operator.push()
        assert (site.app.id, site.df("size")) == (first.id, size + 80)

        site.csi(capacity_min="400MiB", volward=RESTARTS_APP, plugin_id="hdd")
        operator.push()

    assert (site.volume()["PluginID"], site.df("fstype")) == ("hdd", "xfs")
    assert site.inventory() == written
    assert "trusted.mark" in written
    assert set(site.mounts()) == {("ssd", "xfs", "loop,noatime"), ("hdd", "xfs", "loop,noatime")}
    trial, copy = site.containers("try")[0], site.containers("pull")[0]
    assert trial.ended < site.containers("app")[0].ended < copy.started < site.app.started
