"""Host volumes and their nodes: a folder on every node, and a node that takes no jobs."""

import pytest
from msgspec.structs import replace

from sandbox.cluster import eventually
from support.model import Model, spec
from volward.model.spec import PerAlloc

NOT_R2 = {"attribute": "${meta.rack}", "operator": "!=", "value": "r2"}


def homes(site):
    names = {each["ID"]: each["Name"] for each in site.get("nodes")}
    return sorted(names[each["NodeID"]] for each in site.hosts())


def test_a_folder_is_registered_on_every_matching_node_and_never_erased(site, proxy):
    (folder := site.cluster.root / site.name("path")).mkdir()
    (folder / "marker").touch()
    settings = {"per_node": True, "on_remove": "delete", "recreate": "discard"}
    site.host(host_path=str(folder), plugin_id=None, constraint=NOT_R2, volward=settings)
    site.apply().expect(0)
    assert homes(site) == ["n1", "n3"]
    assert {(each["PluginID"], each["HostPath"]) for each in site.hosts()} == {("", str(folder))}
    proxy.requests.clear()
    site.apply().expect(0)
    assert proxy.writes == []

    site.cluster.api("DELETE", f"volume/host/{site.hosts()[0]['ID']}", namespace=site.ns)
    site.host(host_path=str(folder), plugin_id="mkdir", volward=settings)
    site.apply().expect(0)
    assert (homes(site), {each["PluginID"] for each in site.hosts()}) == (["n1", "n2", "n3"], {""})
    site.remove("data")
    site.csi()
    site.apply("--prune").expect(0)
    assert (site.hosts(), (folder / "marker").exists()) == ([], True)


def test_a_node_that_lacks_the_folder_troubles_only_its_own_member(site, proxy):
    """The agents share one file system, so the proxy sends one of them to another folder."""
    (folder := site.cluster.root / site.name("path")).mkdir()
    lacking = site.cluster.node_id("n3")

    def misdirect(request):
        if request.path == "volume/host/register" and lacking.encode() in request.body:
            request.body = request.body.replace(b"-path", b"-absent")

    proxy.before = misdirect
    site.host(host_path=str(folder), constraint=NOT_R2, volward={"per_node": True})
    (blocked,) = [v for v in site.apply().expect(3).json["volumes"] if v["state"] == "blocked"]
    assert (blocked["node"], homes(site)) == (lacking, ["n1"])
    assert f"node n3 has no {folder}" in blocked["reason"]
    proxy.before = lambda request: None
    site.apply().expect(0)
    assert homes(site) == ["n1", "n3"]


def test_a_volume_on_a_drained_node_waits_and_still_grows(own_cluster, new_site):
    site = new_site(cluster := own_cluster(clients=1, plugins=()))
    name, node = site.name("data"), cluster.node_id("n1")
    site.host(size="1GiB")
    site.apply().expect(0)
    cluster.cli("node", "drain", "-enable", "-yes", "-detach", node)
    site.host(size="2GiB")
    found = site.apply().expect(1)[name]
    assert (found["state"], found["cause"]) == ("waiting", "ineligible")
    assert site.hosts()[0]["CapacityBytes"] == 2 << 30
    (finding,) = site.run("audit", site.folder, "--format=json").expect(1).json["findings"]
    assert (finding["kind"], "node n1" in finding["message"]) == ("ineligible", True)

    eventually(lambda: not site.get(f"node/{node}")["Drain"], "the end of the drain")
    cluster.cli(*found["reason"].rpartition(": nomad ")[2].split()[:4])
    site.diff().expect(0)


@pytest.mark.parametrize(
    ("settings", "state"),
    [
        ({"per_alloc": PerAlloc(1)}, "waiting"),
        ({"per_alloc": PerAlloc(0)}, "in_sync"),
        ({"per_node": True}, "in_sync"),
    ],
    ids=["member", "spare", "per_node"],
)
def test_only_a_member_that_a_job_needs_waits_for_its_ineligible_node(settings, state):
    model = Model(nodes=1)
    model.settle(
        spec("db", "host", {k: PerAlloc(1) if k == "per_alloc" else True for k in settings})
    )
    model.declare(spec("db", "host", settings))
    model.nodes["n0"] = replace(model.nodes["n0"], name="alpha", eligible=False)
    (member,) = model.plan().decisions
    assert member.state == state
    assert "node alpha is drained or ineligible" in " ".join((member.reason, *member.notes))
