"""One file for a replicated service, in step with its job, on three real clients."""

from collections import Counter
from pathlib import Path

import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from support.files import READER

pytestmark = pytest.mark.usefixtures("files_at_rest")

BY_JOB = {"per_alloc": {"job": "app"}}


def members(count, **more):
    return {"per_alloc": {"count": count}, **more}


def folders(site, kind):
    """Each member's storage, by its index."""
    if kind == "csi":
        return [site.disk(each).folder for each in site.ids()]
    return [Path(each["HostPath"]) for each in sorted(site.hosts(), key=lambda v: v["Name"])]


def homes(site, stem="data"):
    found = {each["Name"]: each["NodeID"] for each in site.hosts()}
    names = (site.name(f"{stem}[{index}]") for index in range(len(found)))
    return [found[name] for name in names if name in found]


@pytest.mark.parametrize("kind", ["csi", "host"])
def test_a_job_scales_up_down_and_up_with_no_manual_step_and_finds_its_data(site, kind):
    def scale(count):
        scaling = {"Count": count, "Target": {"Group": "main"}}
        site.cluster.api("PUT", "job/app/scale", scaling, namespace=site.ns)
        return site.running(count=count)

    getattr(site, kind)("data", volward=BY_JOB | {"on_remove": "delete", "grace": "0s"})
    loop = site.loop("--prune", "--interval=1h")
    site.submit("data", kind, count=3, PerAlloc=True)
    site.running(count=3)
    scale(5)
    disks = folders(site, kind)
    for index, folder in enumerate(disks):
        (folder / "marker").write_text(str(index))

    scale(2)
    site.apply("--prune").expect(0)
    allocations = sorted(scale(5), key=lambda each: each["Name"])
    if kind == "host":
        assert [each["NodeID"] for each in allocations] == homes(site)
    site.cluster.api("DELETE", "job/app", namespace=site.ns, purge="true")
    site.apply("--prune").expect(0)
    assert folders(site, kind) == disks
    assert [(folder / "marker").read_text() for folder in disks] == list("01234")
    assert loop.stop() == 0


def test_csi_members_have_their_own_disks_and_one_made_by_hand_keeps_its_name(site, proxy):
    by_hand = site.csi("db[1]", "draft.txt", name=site.name("old"), plugin_id="nfs")
    site.cluster.cli("volume", "create", by_hand)
    site.csi(plugin_id="nfs", volward=members(3))
    site.apply().expect(0)
    names = [site.disk(f"db[{index}]").name for index in range(3)]
    assert names == [site.name(each) for each in ("db-0", "old", "db-2")]
    assert len(proxy.volume_writes) == 2


def test_an_immutable_edit_goes_member_by_member_and_stops_at_the_first_failure(site):
    ids = [f"db[{index}]" for index in range(4)]
    site.csi(parameters={"v": "1"}, volward=members(4))
    site.apply().expect(0)
    for each in ids:
        site.mark(each)
    retired = []
    site.intercept("CreateVolume", lambda call: retired.append(len(site.retired())))
    site.fail("CreateVolume", "INVALID_ARGUMENT", disk="db-2")
    site.csi(parameters={"v": "2"}, volward=members(4))
    result = site.apply().expect(3)
    assert [result.of(each)[1] for each in ids] == ["done", "done", "blocked", "waiting"]
    assert retired == [0, 1, 2]
    assert [site.disk(each).parameters["v"] for each in ids] == list("2211")
    assert all(map(site.has_data, ids))


def test_ten_host_members_are_spread_over_three_nodes_and_run_there(site):
    site.host(volward=members(10))
    site.apply().expect(0)
    assert sorted(Counter(homes(site)).values()) == [3, 3, 4]
    site.claim("data", "host", count=10, PerAlloc=True)


def test_members_keep_to_the_nodes_that_meet_the_constraints(site):
    racks = {"attribute": "${meta.rack}", "regexp": "r[13]"}
    site.host(constraint=racks, volward=members(6))
    site.apply().expect(0)
    assert Counter(homes(site)) == {site.cluster.node_id(name): 3 for name in ("n1", "n3")}


def test_two_sets_of_one_group_have_each_member_on_one_node(site):
    site.host("log", volward=BY_JOB, constraint={"attribute": "${meta.rack}", "regexp": "r[23]"})
    site.host("data", volward=BY_JOB)
    mounts = {each: jobs.mount(site.name(each), "host", PerAlloc=True) for each in ("data", "log")}
    site.cluster.submit(jobs.user("app", mounts, count=4), site.ns)
    site.apply().expect(0)
    assert homes(site, "data") == homes(site, "log")
    site.running(count=4)


def test_nodes_that_join_drain_and_die(own_cluster, new_site):
    site = new_site(cluster := own_cluster(clients=3, plugins=()))
    n1, n2, n3 = map(cluster.node_id, ("n1", "n2", "n3"))
    cluster.cli("node", "eligibility", "-disable", n3)
    site.host(volward=members(4))
    not_r2 = {"attribute": "${meta.rack}", "operator": "!=", "value": "r2"}
    site.host("cache", constraint=not_r2, volward={"per_node": True})
    site.apply().expect(0)
    assert Counter(homes(site)) == {n1: 2, n2: 2}
    assert [each["NodeID"] for each in site.hosts("cache")] == [n1]
    site.diff().expect(0)

    loop = site.loop("--interval=1h")
    cluster.cli("node", "eligibility", "-enable", n3)
    cluster.add_client()
    eventually(lambda: len(site.hosts("cache")) == 3, "a cache on each new node")
    assert {each["NodeID"] for each in site.hosts("cache")} == {n1, n3, cluster.node_id("n4")}

    before = {each["ID"] for each in site.hosts()}
    cluster.clients[1].kill()
    lost = site.name(f"data[{homes(site).index(n2)}]")
    assert "stranded" in loop.until(lost, "waiting")["reason"]
    assert {each["ID"] for each in site.hosts()} == before

    site.host(volward=members(4, discard_once=[site.token_in(site.diff(), lost)]))
    site.apply().expect(1)
    (fresh,) = [each for each in site.hosts() if each["ID"] not in before]
    assert (fresh["Name"], fresh["NodeID"] in (n1, n2)) == (lost, False)


def test_the_plan_names_the_jobs_of_a_changed_volume_and_what_they_ask_in_vain(site):
    site.csi(capacity_min="1GiB")
    site.csi("vol")
    site.csi("set", volward=members(2))
    site.csi("docs", capability=READER)
    site.apply().expect(0)
    site.submit("db", job="postgres", node="nowhere")
    site.submit("vol", job="indexed", PerAlloc=True)
    site.submit("set", job="larger", count=3, PerAlloc=True, node="nowhere")
    site.submit("docs", job="writer")
    site.csi(capacity_min="2GiB")
    plan = site.diff().expect(1)
    assert plan["db"]["jobs"] == ["postgres"]
    indexed, larger, writer = sorted(each["message"] for each in plan.json["problems"])
    assert ("vol[0]" in indexed, "there is vol," in indexed) == (True, True)
    assert "set[2]" in larger
    assert "has only single-node-reader-only" in writer
