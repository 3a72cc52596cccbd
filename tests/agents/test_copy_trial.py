"""What a copy job needs is found out before a job is stopped for it."""

import json

import pytest

from sandbox import jobs
from sandbox.docker import LOGIN, PRIVATE
from sandbox.habits import CREATE_DELETE
from support.copies import far_plugin
from support.service import RESTARTS, stops
from support.site import POLICIES
from volward.cluster.client import Nomad
from volward.cluster.usage import UsageReader

SHARED = {"access_mode": "multi-node-multi-writer", "attachment_mode": "file-system"}


@pytest.fixture(autouse=True)
def _needs_tags(cluster):
    if cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")


def mounts_of(site, disk):
    """The file system and the flags of each mount of that disk, the first one first."""
    calls = (call for call in site.calls("NodePublishVolume") if call.disk == disk.name)
    mounts = (call.request.capability.mount for call in calls)
    return [(mount.fs_type, list(mount.mount_flags)) for mount in mounts]


@pytest.mark.long
def test_no_job_is_stopped_until_the_image_can_be_pulled(site, copies):
    site.csi(volward=RESTARTS)
    site.apply().expect(0)
    old = site.mark()
    site.claim(MountOptions={"FSType": "xfs", "MountFlags": ["noatime"]})
    site.csi(parameters={"tier": "ssd"}, volward=RESTARTS | {"copy": "job"})
    token = site.token("apply", "restart", (POLICIES / "copy.hcl").read_text())
    site.env |= {"VOLWARD_COPY_IMAGE": f"{PRIVATE}{site.ns}:1", "NOMAD_TOKEN": token}

    failed = site.apply().expect(2).words("db")
    assert ("pull access denied" in failed, "--copy-image-auth" in failed) == (True, True)
    assert (stops(site), site.disks(), copies.left()) == (0, [old], [])

    site.env["VOLWARD_COPY_IMAGE_AUTH"] = path = f"storage/{site.ns}"
    assert "needs the items username and password" in site.apply().expect(2).words("db")
    site.cluster.api("PUT", f"var/{path}", {"Items": LOGIN})
    copies.hold_at = "before"
    applying = site.spawn("apply", site.folder)
    in_nomad = json.dumps(site.get(f"job/{copies.held().job}"))
    assert (LOGIN["username"] in in_nomad, '"NodePool": "default"' in in_nomad) == (False, True)
    copies.let_go()
    assert applying.wait() == 0

    assert (stops(site), site.has_data(), copies.left()) == (1, True, [])
    assert site.disk() is not old
    as_the_job = ("xfs", ["noatime"])
    assert (mounts_of(site, old), mounts_of(site, site.disk())) == (
        [as_the_job] * 2,
        [as_the_job] * 3,
    )


@pytest.mark.long
def test_data_that_would_not_fit_is_measured_beside_its_writer(site, copies):
    site.csi(capability=SHARED, capacity_min="1GiB", volward=RESTARTS)
    site.apply().expect(0)
    (site.mark().folder / "table").write_bytes(b"x" * 3 * 2**20)
    allocation = site.claim(AccessMode=SHARED["access_mode"])
    small = {"capacity_min": "1MiB", "capacity_max": "1MiB"}
    site.csi(capability=SHARED, volward=RESTARTS | {"copy": "job"}, **small)

    assert "holds 1 MiB" in site.apply().expect(3).words("db")
    assert (site.running()[0]["ID"][:8], copies.pulls) == (allocation, [])
    assert len(copies.first_passes) == 1
    assert len(site.disk().mounts) == 1


@pytest.mark.long
def test_the_way_between_two_nodes_is_tried_although_the_source_cannot_be_mounted(
    site, copies, driver
):
    site.csi(plugin_id=driver("rbd", abilities=(CREATE_DELETE,)), volward=RESTARTS)
    site.apply().expect(0)
    site.mark()
    site.claim()
    site.csi(plugin_id=far_plugin(site.cluster), volward=RESTARTS)
    site.apply().expect(0)

    assert (stops(site), site.has_data(), copies.left()) == (1, True, [])
    assert [(each.node, "--source" in each.args) for each in copies.servers] == [
        ("n1", False),
        ("n1", True),
    ]
    assert [each.node for each in (*copies.trials, *copies.pulls)] == ["n2", "n2"]


def test_a_tasks_privilege_counts_for_the_volumes_that_it_mounts(site):
    configs = {
        "plain": {"cap_add": ["net_raw"]},
        "capable": {"cap_add": ["CAP_SYS_ADMIN"]},
        "privileged": {"privileged": True},
    }
    job = jobs.user("app", {name: jobs.mount(name, "host") for name in (*configs, "unmounted")})
    job["TaskGroups"][0]["Tasks"] = [
        {
            "Name": name,
            "Driver": "docker",
            "Config": config,
            "VolumeMounts": [{"Volume": name, "Destination": "/data"}],
        }
        for name, config in configs.items()
    ]
    site.cluster.submit(job, site.ns)
    with Nomad(site.env) as nomad:
        (group,) = UsageReader(nomad).read(site.ns).jobs["app"].groups
    found = {mount.label: mount.privilege for mount in group.mounts}
    assert found == {
        "plain": "",
        "capable": "sys_admin",
        "privileged": "privileged",
        "unmounted": "",
    }
