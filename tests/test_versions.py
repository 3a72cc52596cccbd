"""What differs before Nomad 1.10. `make test-versions` runs every CSI test there too."""

from support.files import hcl


def test_a_host_volume_needs_nomad_1_10_and_the_rest_proceeds(site):
    host = {"type": "host", "name": site.name("data"), "namespace": site.ns, "plugin_id": "mkdir"}
    site.write("data.hcl", hcl(host))
    site.csi()
    old = not site.cluster.has_host_volumes
    result = site.apply().expect(2 if old else 0)
    assert ("needs Nomad 1.10" in result.words(site.name("data"))) == old
    assert site.ids() == ["db"]
