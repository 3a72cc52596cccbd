"""Messages that depend on how volward was started, or on what the cluster calls its nodes."""

from sandbox.cluster import eventually
from volward.state import status


def test_errors_and_findings_print_commands_with_their_name_and_namespace(site):
    site.csi()
    site.apply().expect(0)
    assert f"volward retired list --name {site.ns}" in site.run("retired", "purge", "x").err
    site.cluster.cli("volume", "create", site.csi("stray", file="stray.txt"))
    audit = site.run("audit", site.folder, NOMAD_TOKEN=site.reader())
    assert f"volward export DIR --id {site.ns}/stray" in audit.out


def test_commands_call_a_node_by_its_name(site):
    name, node = site.name("data"), site.cluster.node_id("n1")
    site.host(node_id=node)
    assert f"{name}@n1 " in site.run("diff", site.folder).out
    assert site.apply().expect(0)[name]["node_name"] == "n1"
    assert f"{name}@n1\n" in site.run("history").out
    site.host(node_id=node, plugin_id="mkdir", volward={"recreate": "discard"})
    site.apply().expect(0)
    assert " n1:/" in site.run("retired", "list").out
    assert "on node n1\n" in site.run("state", "forget", name).out


def test_a_volume_id_that_was_read_as_a_path_is_pointed_out(site, driver, monkeypatch):
    site.csi(plugin_id=driver("rbd"))
    site.csi("volumes")
    site.apply().expect(0)
    monkeypatch.chdir(site.folder.parent)
    warning = site.run("snapshot", "create", "db", "volumes").expect(0).err
    assert f"volumes was read as a PATH; for the volume, write {site.ns}/volumes" in warning


def test_show_reads_the_published_usage_once(site, monkeypatch, tmp_path):
    site.csi()
    site.loop().until("db", "in_sync", "done")
    eventually(lambda: site.run("status").code == 0, "the status to be published")
    reads, read = [], status.readings
    monkeypatch.setattr(status, "readings", lambda each: reads.append(each) or read(each))
    (empty := tmp_path / "empty").mkdir()
    assert site.run("show", "db", empty, "--format=json").expect(0)["db"]["state"] != "paused"
    assert len(reads) == 1
