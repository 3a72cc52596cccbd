"""Dynamic host volumes."""

import pytest

from sandbox.cluster import eventually
from support.files import GIB, READER
from support.proxy import DROP

pytestmark = pytest.mark.usefixtures("files_at_rest")

RACK_2 = {"attribute": "${meta.rack}", "value": "r2"}


def marked(site, stem="data"):
    marker = site.host_folder(stem) / "marker"
    marker.touch()
    return marker


def test_one_file_is_one_ready_volume_however_often_it_is_applied(site, proxy):
    site.host(plugin_id="mkdir", size="1GiB", parameters={"mode": "0750"})
    assert site.apply().expect(0).of(site.name("data")) == ("create", "done")
    (volume,) = site.hosts()
    assert (volume["State"], site.host_folder().stat().st_mode & 0o777) == ("ready", 0o750)
    proxy.requests.clear()
    for _ in range(3):
        assert site.apply().expect(0)[site.name("data")]["node"] == volume["NodeID"]
    assert proxy.writes == []


@pytest.mark.parametrize(
    "constraint", [None, RACK_2 | {"operator": "!="}], ids=["free", "constrained"]
)
def test_a_lost_reply_makes_no_twin(site, proxy, constraint):
    site.host(constraint=constraint)
    proxy.after = lambda r: DROP if r.path == "volume/host/create" and site.hosts() else None
    site.apply().expect(0)
    assert len(site.hosts()) == 1


def test_a_create_that_outlives_its_process_makes_no_twin(site, proxy):
    site.host(parameters={"speed": "slow"})
    first = site.spawn("apply", site.folder)
    eventually(lambda: proxy.volume_writes, "the create")
    first.kill()
    first.communicate()
    site.free_write_lock()
    eventually(lambda: site.apply().code == 0, "a pass that ends in sync")
    assert len(site.hosts()) == 1


def test_nomad_judges_the_constraints(site):
    site.host(constraint=RACK_2)
    site.host("nowhere", constraint=RACK_2 | {"value": "r9"})
    result = site.apply().expect(1)
    assert [each["NodeID"] for each in site.hosts()] == [site.cluster.node_id("n2")]
    assert result.of(site.name("data")) == ("create", "done")
    assert "meets the constraints" in result.words(site.name("nowhere"))


def test_what_the_cli_made_is_adopted_twins_and_all(site, proxy):
    file = site.host(volward={"recreate": "discard", "on_remove": "delete"})
    for _ in range(2):
        site.cluster.cli("volume", "create", "-detach", file)
    assert "2 volumes have this name" in site.apply().expect(0).words(site.name("data"))
    site.host(plugin_id="mkdir", volward={"recreate": "discard", "on_remove": "delete"})
    site.apply().expect(3)
    site.remove("data")
    site.csi()
    site.apply("--prune").expect(3)
    assert len(site.hosts()) == 2
    assert [each.path for each in proxy.volume_writes] == ["volume/csi/db/create"]


def test_it_grows_once_free_and_is_never_sent_a_lower_minimum(site):
    name = site.name("data")
    site.host(size="1GiB")
    site.apply().expect(0)
    allocation = site.claim("data", "host")
    site.host(size="3GiB")
    assert allocation in site.apply().expect(1).words(name)
    site.release()
    assert site.apply().expect(0).of(name) == ("expand", "done")
    site.host(capacity_min="1GiB", capacity_max="4GiB", capability=READER)
    assert site.apply().expect(0).of(name) == ("update", "done")
    assert int((site.host_folder() / ".size").read_text()) == 3 * GIB
    assert site.diff().expect(0).of(name) == ("none", "in_sync")
    site.host(size="1GiB", volward={"recreate": "discard"})
    assert "cannot shrink" in site.apply().expect(3).words(name)


def test_a_refused_growth_is_still_in_the_next_plan(site):
    site.host(size="1GiB")
    site.apply().expect(0)
    site.host(size="1.0 GiB")
    site.diff().expect(0)
    (site.cluster.root / f"refuse-{site.name('data')}").touch()
    site.host(size="2GiB")
    assert "out of space" in site.apply().expect(2).words(site.name("data"))
    assert site.diff().expect(1).of(site.name("data")) == ("expand", "ready")


def test_a_registered_path_gets_no_plugin_and_outlives_its_removal(site):
    folder = site.cluster.root / site.name("path")
    folder.mkdir()
    fields = {"host_path": str(folder), "node_id": site.cluster.node_id("n1")}
    site.host(volward={"on_remove": "delete"}, **fields)
    assert site.apply().expect(0).of(site.name("data")) == ("register", "done")
    (volume,) = site.hosts()
    assert volume["PluginID"] == ""
    site.cluster.api("DELETE", f"volume/host/{volume['ID']}", namespace=site.ns)
    site.apply().expect(0)
    assert site.host_folder() == folder
    site.remove("data")
    site.csi()
    assert site.apply("--prune").expect(0).of(site.name("data")) == ("deregister", "done")
    assert (site.hosts(), folder.exists()) == ([], True)


def test_a_deleted_volume_comes_back_empty_on_its_node_with_one_alarm(site):
    site.host()
    site.apply().expect(0)
    (before,) = site.hosts()
    site.cluster.api("DELETE", f"volume/host/{before['ID']}", namespace=site.ns)
    assert "empty" in site.apply().expect(3).words(site.name("data"))
    assert [each["NodeID"] for each in site.hosts()] == [before["NodeID"]]
    site.apply().expect(0)


def test_a_recreate_needs_consent_and_a_free_volume(site):
    name = site.name("data")
    site.host()
    site.apply().expect(0)
    marker = marked(site)
    site.host(plugin_id="mkdir", volward={"copy": "clone"})
    consent = {"discard_once": site.token_in(site.apply().expect(3), name)}
    site.claim("data", "host")
    site.host(plugin_id="mkdir", volward=consent)
    assert site.apply().expect(1).of(name) == ("recreate", "waiting")
    assert marker.exists()
    site.release()
    assert site.apply().expect(0).of(name) == ("recreate", "done")
    (new,) = site.hosts("data")
    assert (new["PluginID"], list(site.host_folder().iterdir())) == ("mkdir", [])
    assert marker.exists()
    site.skip(25 * 3600)
    site.apply().expect(0)
    assert (site.hosts(), marker.exists()) == ([new], False)


def test_node_id_can_be_added_and_dropped_and_another_one_needs_consent(site, proxy):
    delete = {"on_remove": "delete"}
    site.host(volward=delete)
    site.apply().expect(0)
    marker, home = marked(site), site.hosts()[0]["NodeID"]
    for node in (home, None, home):
        site.host(node_id=node, volward=delete)
        site.apply("--prune").expect(0)
    other = next(node["ID"] for node in site.get("nodes") if node["ID"] != home)
    site.host(node_id=other, volward=delete)
    assert site.apply("--prune").expect(3).of(site.name("data")) == ("recreate", "blocked")
    assert (len(proxy.volume_writes), marker.exists()) == (1, True)


def test_two_files_give_one_name_to_two_nodes(site):
    nodes = [site.cluster.node_id(name) for name in ("n1", "n3")]
    for node in nodes:
        site.host(file=f"{node}.hcl", node_id=node)
    site.apply().expect(0)
    assert sorted(each["NodeID"] for each in site.hosts()) == sorted(nodes)


def test_lost_nodes_and_static_volumes(own_cluster, new_site):
    cluster = own_cluster(clients=2, plugins=())
    site = new_site(cluster)
    cluster.add_client(f'host_volume "{site.name("static")}" {{ path = "{cluster.root}" }}')
    cluster.await_clients()
    nodes = {name: cluster.node_id(name) for name in ("n1", "n2", "n3")}
    site.host("static", node_id=nodes["n3"])
    assert "shadow" in site.apply().expect(3).words(site.name("static"))
    site.remove("static")

    for stem in ("data", "ghost"):
        site.host(stem, node_id=nodes["n1"])
    site.apply().expect(0)
    for stem in ("data", "ghost"):
        site.host(stem)
    site.apply().expect(0)
    marker, ghost = marked(site), site.hosts("ghost")[0]["ID"]
    cluster.clients[0].kill()
    eventually(lambda: site.get(f"node/{nodes['n1']}")["Status"] == "down", "the node to be down")
    result = site.apply().expect(1)
    assert "stranded" in result.words(site.name("data"))
    assert len(site.hosts()) == 2
    site.host(node_id=nodes["n1"])
    assert f"-force -namespace={site.ns}" in site.diff().words(site.name("data"))
    assert "stranded" in {
        each["kind"] for each in site.run("audit", site.folder, "--format=json").json["findings"]
    }

    site.host(volward={"discard_once": site.token_in(result, site.name("data"))})
    cluster.api("DELETE", f"volume/host/{ghost}", namespace=site.ns, force="true")
    assert "stranded" in site.apply().expect(1).words(site.name("ghost"))
    assert (len(site.hosts("data")), marker.exists()) == (2, True)

    cluster.clients[0].start()
    eventually(
        lambda: site.name("ghost") in (site.get(f"node/{nodes['n1']}")["HostVolumes"] or {}),
        "the ghost",
    )
    cluster.await_clients()
    assert "servers do not list" in site.apply().expect(3).words(site.name("ghost"))
    assert (site.hosts("ghost"), marker.exists()) == ([], True)
