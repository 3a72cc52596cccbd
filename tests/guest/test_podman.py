"""The shipped job and copy jobs on a node that has podman, through Nomad's real driver."""

import pytest

from guest.harness import files
from guest.harness.shipped_job import ShippedJob
from guest.harness.site import RESTARTS_APP

pytestmark = pytest.mark.guest


@pytest.fixture
def site(guest, site):
    guest.add_podman_node()
    site.driver = "podman"
    return site


def test_the_shipped_job_moves_a_host_volume_to_another_plugin(site):
    site.host(plugin_id="sized", size="1MiB", node_pool="podman", volward=RESTARTS_APP)
    with ShippedJob(site, node_pool="podman", drivers='["podman"]') as operator:
        operator.push()
        site.start_app("data", "host", cap_add=["SYS_ADMIN"])
        written = site.fill(files.SAMPLE + files.POSIX_ACLS + files.TRUSTED)

        site.host(plugin_id="mkdir", node_pool="podman", volward=RESTARTS_APP)
        operator.push()

    assert [each["PluginID"] for each in site.hosts("data")] == ["mkdir"]
    assert site.inventory() == written
    assert [each.role for each in site.containers()] == ["app", "first", "pull", "app"]


def test_a_clone_on_docker_is_filled_from_a_port_that_podman_publishes(site, new_site):
    site.host(node_pool="podman")
    site.settle().expect(0)
    site.start_app("data", "host")
    written = site.fill()
    site.stop_app()

    other = new_site()
    other.host(node_pool="default", volward={"clone_from": f"{site.ns}/{site.name('data')}"})
    other.settle().expect(0)

    other.start_app("data", "host")
    assert other.inventory() == written
    assert (site.containers("serve")[0].node, other.containers("pull")[0].node) == (
        "podman",
        "main",
    )
