"""The ways of docs/recovery.md."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from agents.test_state import V1, V2, exported, ids, lose_everything, recreated, results
from sandbox import jobs
from sandbox.cluster import eventually


def lose_the_servers(cluster):
    """And takes the manual's steps up to the import."""
    for agent in (*cluster.clients, *cluster.servers):
        agent.kill()
    (server,) = cluster.servers
    shutil.rmtree(server.data)
    server.start()
    secret = {"BootstrapSecret": cluster.token}
    eventually(lambda: cluster.api("PUT", "acl/bootstrap", secret), "the first token")
    eventually(lambda: cluster.get("operator/keyring/keys"), "the keyring")
    for client in cluster.clients:
        (client.data / "client" / "state.db").unlink()
        client.start()
    cluster.await_clients()
    cluster.submit(jobs.plugin("folders", cluster.plugins["folders"].socket, "monolith"))
    cluster.await_plugin("folders", len(cluster.clients))


def folders(site):
    return {(each["Name"], each["NodeID"]): Path(each["HostPath"]) for each in site.hosts()}


def test_the_servers_lose_their_state_and_then_a_node_is_lost(own_cluster, new_site):
    """One test, since the cluster that it breaks takes long to start."""
    cluster = own_cluster(clients=2)
    site, nodes = new_site(cluster), [cluster.node_id(name) for name in ("n1", "n2")]
    site.host("pinned", node_id=nodes[1])
    site.host("spread", volward={"per_alloc": {"count": 2}})
    site.host("cache", volward={"per_node": True})
    site.csi("log", parameters=V1, volward={"per_alloc": {"count": 2}})
    recreated(site)
    site.csi("log", parameters=V2, volward={"per_alloc": {"count": 2}})
    site.apply().expect(0)
    site.csi("log", parameters=V2, volward={"per_alloc": {"count": 1}})
    disks, hosts = {each: site.mark(each) for each in site.ids()}, folders(site)
    assert (len(disks), len(hosts)) == (6, 5)
    for folder in hosts.values():
        (folder / "marker").touch()
    path = exported(site)

    lose_the_servers(cluster)
    site.run("state", "import", path).expect(0)
    assert "does not exist" in site.apply().expect(3).words("db")
    cluster.api("PUT", f"namespace/{site.ns}", {"Name": site.ns})
    site.apply().expect(0)
    assert ({each: site.disk(each) for each in site.ids()}, folders(site)) == (disks, hosts)
    assert all(map(site.has_data, disks))
    assert all((folder / "marker").exists() for folder in hosts.values())
    assert len(site.disks()) == len(disks)

    cluster.clients[1].kill()
    cluster.api("PUT", f"node/{nodes[1]}/purge")
    plan = site.apply().expect(1).json["volumes"]
    stranded = {each["id"]: each["reason"] for each in plan if each["cause"] == "stranded"}
    (member,) = stranded.keys() - {site.name("pinned"), site.name("cache")}
    assert folders(site) == hosts
    cluster.cli(*re.search(r"nomad (volume delete .*)", stranded[site.name("cache")])[1].split())
    site.run("state", "forget", site.name("cache"), "--node", nodes[1]).expect(0)
    token = site.token_in(site.diff(), member)
    site.host("spread", volward={"per_alloc": {"count": 2}, "discard_once": token})
    site.host("pinned", node_id=nodes[0])
    token = site.token_in(site.diff(), site.name("pinned"))
    site.host("pinned", node_id=nodes[0], volward={"discard_once": token})
    site.apply().expect(0)
    now = {name: folder for (name, node), folder in folders(site).items() if node == nodes[0]}
    empty = {name for name, folder in now.items() if not (folder / "marker").exists()}
    assert (len(now), empty) == (4, {member, site.name("pinned")})


def follow_the_import(site, path):
    """Runs the commands that it prints."""
    for line in site.run("state", "import", path).expect(0).out.splitlines():
        match shlex.split(line, comments=True) if line.startswith("    ") else []:
            case ["nomad", *words]:
                site.cluster.cli(*words)
            case ["volward", *words]:
                site.run(*words).expect(0)


def test_an_apply_before_the_import_is_put_right(site):
    old, new = recreated(site)
    path = exported(site)
    lose_everything(site)
    site.apply()
    assert set(results(site, path).values()) == {"conflict"}
    follow_the_import(site, path)
    assert set(results(site, path).values()) == {"added"}
    site.apply().expect(0)
    assert (site.disk(), site.has_data(), site.disk(*site.retired())) == (new, True, old)


def test_an_import_leaves_out_a_volume_that_nomad_alone_has_on_another_disk(site):
    old, new = recreated(site)
    path = exported(site)
    lose_everything(site)
    site.apply()
    site.run("state", "forget", "db").expect(0)
    told = site.run("state", "import", path).expect(0).out
    assert f"Nomad has disk {old.id}, and the export disk {new.id}" in told
    follow_the_import(site, path)
    assert results(site, path)["db"] == "added"
    site.apply().expect(0)
    assert (site.disk(), site.has_data(), site.disk(*site.retired())) == (new, True, old)


def test_host_volumes_made_anew_before_the_import_get_their_folders_back(own_cluster, new_site):
    cluster = own_cluster(clients=1)
    site = new_site(cluster)
    site.host("pinned", node_id=cluster.node_id("n1"))
    site.host("forgotten")
    site.apply().expect(0)
    hosts, path = folders(site), exported(site)
    for folder in hosts.values():
        (folder / "marker").touch()
    lose_the_servers(cluster)
    cluster.api("PUT", f"namespace/{site.ns}", {"Name": site.ns})
    site.apply().expect(0)
    site.run("state", "forget", site.name("forgotten")).expect(0)
    assert list(results(site, path).values()) == ["conflict", "conflict"]
    follow_the_import(site, path)
    assert list(results(site, path).values()) == ["added", "added"]
    site.apply().expect(0)
    assert folders(site) == hosts
    assert all((folder / "marker").exists() for folder in hosts.values())


def test_an_import_that_cannot_see_the_volumes_writes_nothing(site):
    recreated(site)
    path = exported(site)
    lose_everything(site)
    rights = (
        'variables { path "volward/*" { capabilities = ["read", "list", "write", "destroy"] } }'
    )
    token = site.token(f'namespace "default" {{ {rights} }}')
    refused = site.run("state", "import", path, NOMAD_TOKEN=token).expect(2)
    assert ("csi-read-volume" in refused.err, ids(site)) == (True, [])
    site.run("state", "import", path, NOMAD_TOKEN=site.token("apply")).expect(0)
    assert "db" in ids(site)


def test_with_no_backup_a_disk_that_is_registered_by_hand_is_adopted(site):
    _, new = recreated(site)
    lose_everything(site)
    draft = site.csi(file="draft.txt", name=new.name, external_id=new.id, parameters=V2)
    site.cluster.cli("volume", "register", draft)
    assert site.apply().expect(0).of("db") == ("none", "in_sync")
    assert (site.disk(), site.has_data()) == (new, True)


@pytest.mark.parametrize("plugin", ["folders", "nfs"], ids=["with a list", "with none"])
def test_a_lost_disk_is_replaced_and_put_back_when_it_turns_up(site, plugin):
    site.csi(plugin_id=plugin)
    site.apply().expect(0)
    disk, disks = site.mark(), site.cluster.plugins[plugin].disks
    del disks[disk.id]
    site.deregister()
    result = site.apply().expect(3)
    if plugin == "nfs":
        assert (result["db"]["cause"], site.ids(), site.disks()) == ("disk_lost", [], [])
        site.csi(plugin_id=plugin, volward={"discard_once": site.token_in(result, "db")})
        site.apply().expect(3)
    assert not site.has_data()
    empty = site.disk()
    assert disk.id in site.run("retired", "list").out

    path = exported(site)
    lose_everything(site)
    disks[disk.id] = disk
    results(site, path)
    site.apply().expect(0)
    assert (site.ids(), site.disk()) == (["db"], empty)
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.apply().expect(0)
    assert (site.disk(), site.has_data(), site.disk(*site.retired())) == (disk, True, empty)


@pytest.mark.parametrize(
    ("plugin", "recreate", "replaced"),
    [
        ("folders", "safe", True),
        ("folders", "never", False),
        ("nfs", "safe", False),
        ("nfs", "discard", True),
    ],
)
def test_a_diff_says_whether_a_lost_disk_would_be_replaced(site, plugin, recreate, replaced):
    site.csi(plugin_id=plugin, volward={"recreate": recreate})
    site.apply().expect(0)
    del site.cluster.plugins[plugin].disks[site.disk().id]
    site.deregister()
    warned = "or an empty one" in site.diff().expect(1).words("db")
    site.apply().expect(3)
    assert (warned, site.ids() == ["db"]) == (replaced, replaced)


def test_a_volume_declared_anew_neither_waits_for_its_lost_disk_nor_gets_it(site, files_at_rest):
    site.csi("kept")
    site.csi(volward={"on_remove": "delete", "grace": "0s"})
    site.apply().expect(0)
    lost, disks = site.mark(), site.cluster.plugins["folders"].disks
    del disks[lost.id]
    site.deregister()
    site.apply().expect(3)
    site.remove("db")
    site.apply("--prune").expect(0)
    disks[lost.id] = lost
    site.csi()
    assert site.apply().expect(0).of("db") == ("create", "done")
    assert (site.apply().expect(0).of("db"), site.has_data()) == (("none", "in_sync"), False)
    site.run("retired", "restore", "db", site.folder).expect(0)
    assert (site.disk(), site.has_data()) == (lost, True)
