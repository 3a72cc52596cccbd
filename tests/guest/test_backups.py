"""Backup jobs on real Docker, between real file systems, with the shipped policies."""

import pytest

from guest.harness import files
from guest.harness.site import RESTARTS_APP
from sandbox.stores import PASSWORD

pytestmark = pytest.mark.guest


@pytest.fixture
def rule(site):
    site.set_variable("storage/backup", RESTIC_PASSWORD=PASSWORD)
    return {
        "repository": f"{site.cluster.start_store()}/{site.ns}",
        "credentials": "storage/backup",
    }


def backup(site, command, *words):
    return site.run("backup", command, *words, site.folder, "--format=json").expect(0).json


def test_a_backup_of_ext4_comes_back_as_xfs_on_another_plugin(site, rule):
    settings = RESTARTS_APP | {"backup": rule | {"stop_jobs": True}}
    site.csi(volward=settings)
    site.settle().expect(0)
    site.start_app()
    written = site.fill(files.SAMPLE + files.POSIX_ACLS)
    (made,) = backup(site, "create", "db")
    site.settle().expect(0)
    site.in_volume("rm -r ./*")

    other = {"plugin_id": "hdd", "capacity_min": "320MiB", "mount_options": {"fs_type": "xfs"}}
    site.csi(volward=settings | {"restore_from": made["name"]}, **other)
    site.settle().expect(0)

    assert (site.volume()["PluginID"], site.df("fstype")) == ("hdd", "xfs")
    assert site.inventory() == written
    jobs = site.containers("restic")
    assert all(each.settings["ReadonlyRootfs"] for each in jobs)
    names = site.machine.sh(
        f"docker inspect -f '{{{{.Config.Hostname}}}}' {' '.join(j.id for j in jobs)}"
    )
    assert len(set(names.split())) == len(jobs) > 2


def test_a_host_volume_is_backed_up_beside_its_job_and_a_command_checks_the_copy(site, rule):
    check = {"command": ["sh", "-c", "test $(cat /data/orders) = 41 && ! ls /secrets/credentials"]}
    site.host("db", volward={"backup": rule | {"verify": check}})
    site.settle().expect(0)
    site.start_app(kind="host")
    site.in_volume("echo 41 > orders")
    before = site.app

    backup(site, "create", site.name("db"))
    (tested,) = backup(site, "verify", site.name("db"))

    assert tested["verified"]
    assert (site.app, len(site.hosts())) == (before, 1)
