"""Copy jobs on real Docker, between real file systems."""

import pytest

from guest.harness import files, image
from guest.harness.site import RESTARTS_APP

pytestmark = pytest.mark.guest


def test_a_volume_shrinks_and_changes_from_xfs_to_ext4(site):
    settings = RESTARTS_APP | {"copy": "job"}
    site.csi(capacity_min="320MiB", mount_options={"fs_type": "xfs"}, volward=settings)
    site.settle().expect(0)
    site.start_app()
    written = site.fill(files.SAMPLE + files.POSIX_ACLS)
    assert site.df("fstype") == "xfs"

    site.csi(capacity_max="32MiB", mount_options={"fs_type": "ext4"}, volward=settings)
    site.settle().expect(0)

    assert site.df("fstype") == "ext4"
    assert site.df("size") <= 32
    assert site.inventory() == written


def test_a_source_that_is_98_percent_full_moves_to_a_disk_of_its_size(site):
    site.csi(volward=RESTARTS_APP)
    site.settle().expect(0)
    site.start_app()
    rest = "$(df -B1 --output=used,avail . | awk 'NR == 2 { print int($2 - ($1 + $2) / 50) }')"
    written = site.fill(f"{files.SAMPLE} head -c {rest} /dev/urandom > bulk")
    assert site.df("pcent") >= 98

    site.csi(plugin_id="hdd", volward=RESTARTS_APP)
    site.settle().expect(0)

    assert site.volume()["PluginID"] == "hdd"
    assert site.inventory() == written


def test_a_target_that_fills_in_mid_copy_is_given_up_and_the_job_returns(site):
    site.csi(volward=RESTARTS_APP)
    site.settle().expect(0)
    site.start_app()
    # The copy's measure leaves folders out, and each of these takes a block.
    written = site.fill(f"{files.SAMPLE} mkdir folder{{1..1200}}")

    sizes = {"capacity_min": "8MiB", "capacity_max": "8MiB"}
    site.csi(plugin_id="hdd", volward=RESTARTS_APP | {"copy": "job"}, **sizes)
    result = site.settle().expect(3)

    assert result["db"]["cause"] == "cannot_shrink"
    (copy,) = site.containers("pull")
    assert "No space left on device" in site.machine.sh(f"docker logs {copy.id} 2>&1")
    assert (site.volume()["PluginID"], site.disk_names("hdd")) == ("ssd", [])
    assert site.inventory() == written


def test_a_clone_in_another_namespace_crosses_dockers_bridge(site, new_site):
    site.csi()
    site.settle().expect(0)
    site.start_app()
    written = site.fill(files.SAMPLE + files.POSIX_ACLS)
    site.stop_app()

    other = new_site()
    other.csi(plugin_id="hdd", volward={"clone_from": f"{site.ns}/db"})
    other.settle().expect(0)

    other.start_app()
    assert other.inventory() == written
    both = site.containers("serve")[0], other.containers("pull")[0]
    assert {each.settings["NetworkMode"] for each in both} <= {"default", "bridge"}


def test_a_privileged_jobs_host_volume_leaves_an_ipv6_node_in_another_pool(site):
    site.cluster.add_ipv6_node()
    site.host(node_pool="ipv6", volward=RESTARTS_APP)
    site.settle().expect(0)
    site.start_app("data", "host", privileged=True)
    written = site.fill(files.SAMPLE + files.POSIX_ACLS + files.TRUSTED)
    assert site.app.node == "ipv6"

    site.host(node_pool="default", volward=RESTARTS_APP)
    site.settle().expect(0)

    assert (site.app.node, site.inventory()) == ("main", written)
    both = site.containers("serve")[-1], site.containers("pull")[-1]
    found = [
        (each.node, each.settings["NetworkMode"], each.settings["Privileged"]) for each in both
    ]
    assert found == [("ipv6", "host", True), ("main", "host", True)]


def test_an_export_that_squashes_root_stops_no_job_and_one_that_does_not_takes_the_data(site):
    site.csi(volward=RESTARTS_APP)
    site.settle().expect(0)
    site.start_app()
    written, first = site.fill(), site.app

    site.csi(plugin_id="nfs", parameters={"export": "root_squash"}, volward=RESTARTS_APP)
    assert "root_squash" in site.settle().expect(3).words("db")
    assert (site.app.id, site.disk_names("nfs")) == (first.id, [])

    site.csi(plugin_id="nfs", volward=RESTARTS_APP)
    site.settle().expect(0)
    assert (site.df("fstype"), site.inventory()) == ("nfs4", written)


@pytest.fixture
def private_image(guest):
    """The image's name in a registry that lets only `copier` in, with the password `p"a ss`."""
    image_id = guest.machine.sh(f"docker inspect --format '{{{{.Id}}}}' {image.NAME}")
    guest.machine.start("registry", f"python3 /opt/registry.py 5000 {image_id} 'copier:p\"a ss'")
    guest.machine.until("curl --silent http://127.0.0.1:5000/v2/")
    yield "127.0.0.1:5000/volward:private"
    guest.machine.sh("kill $(cat /run/registry.pid); docker rmi -f 127.0.0.1:5000/volward:private")


def test_a_private_image_stops_no_job_until_it_has_its_login(site, private_image):
    site.csi(volward=RESTARTS_APP)
    site.settle().expect(0)
    site.start_app()
    written, first = site.fill(), site.app

    site.env["VOLWARD_COPY_IMAGE"] = private_image
    site.csi(plugin_id="hdd", volward=RESTARTS_APP)
    assert "--copy-image-auth" in site.settle().expect(2).words("db")
    assert site.app.id == first.id

    login = {"Items": {"username": "copier", "password": 'p"a ss'}}
    site.cluster.api("PUT", "var/storage/registry", login)
    site.env["VOLWARD_COPY_IMAGE_AUTH"] = "storage/registry"
    site.settle().expect(0)
    assert (site.volume()["PluginID"], site.inventory()) == ("hdd", written)
