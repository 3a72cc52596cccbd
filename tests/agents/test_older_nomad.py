"""What differs on an older Nomad. `make test-versions` runs every CSI test there too."""

from support.files import HOUR, hcl
from support.snapshots import Database


def test_a_host_volume_needs_nomad_1_10_and_the_rest_proceeds(site):
    host = {"type": "host", "name": site.name("data"), "namespace": site.ns, "plugin_id": "mkdir"}
    site.write("data.hcl", hcl(host))
    site.csi()
    old = not site.cluster.has_host_volumes
    result = site.apply().expect(2 if old else 0)
    assert ("needs Nomad 1.10" in result.words(site.name("data"))) == old
    assert site.ids() == ["db"]


def test_keep_needs_nomad_1_10_2_where_a_delete_takes_secrets_and_the_rest_proceeds(site):
    old, rule = site.cluster.version < (1, 10, 2), {"every": "1h", "keep": 1}
    site.set_variable("storage/a", key="hunter2")
    db = Database(site, "rbd")
    db.declare(fields={"secrets": {"userKey": "${nomad:storage/a#key}"}})
    db.start().declare(snapshots=rule)
    for text in ("1", "2", "3"):
        db.write(text)
        site.skip(2 * HOUR)
        result = site.apply().expect(0)
    assert db.stored() == (["1", "2", "3"] if old else ["3"])
    assert ("is not deleted" in result.words("db")) == old
    assert site.calls("DeleteSnapshot")[-1].request.secrets == (
        {} if old else {"userKey": "hunter2"}
    )

    db.write("damaged")
    db.declare(snapshots=rule, restore_from=db.listed()[0]["name"])
    site.apply().expect(0)
    assert db.read() == ("1" if old else "3")
