"""`nomad job stop -purge` makes Nomad forget a job's claims while its tasks still write."""

import threading
from contextlib import contextmanager

import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from support.snapshots import data_in
from volward.cluster.client import Nomad
from volward.cluster.purges import STOPPING_FOR
from volward.cluster.usage import UsageReader

pytestmark = pytest.mark.usefixtures("files_at_rest")

SECOND = 10**9  # in Nomad's unit


def purge(site, job="app"):
    site.cluster.api("DELETE", f"job/{job}", namespace=site.ns, purge="true")


def drop_its_claim(site):
    """Nomad does that at the next write of any CSI volume."""
    site.cluster.cli("volume", "create", site.csi("other", file="other.by-hand"))
    eventually(lambda: not site.volume()["WriteAllocs"], "the claim to be dropped")


def test_a_clone_has_what_the_job_flushed_after_its_purge(site):
    site.csi(parameters={"v": "1"})
    site.apply().expect(0)
    site.claim()
    site.csi(parameters={"v": "2"})
    purge(site)
    drop_its_claim(site)
    assert "just purged" in site.diff().expect(1).words("db")
    (site.disk().folder / "data").write_text("flushed")
    site.skip(STOPPING_FOR)
    # Nomad 1.6 lists a purged job's allocation until it has ended.
    eventually(lambda: site.diff()["db"]["state"] == "ready", "the allocation to end")
    site.apply().expect(0)
    assert (site.volume()["Parameters"], data_in(site.disk())) == ({"v": "2"}, "flushed")


def test_apply_waits_for_a_purged_job_and_then_moves_a_host_volume(site, copies, proxy):
    def on(node):
        site.host(plugin_id="mkdir", node_id=site.cluster.node_id(node))

    on("n1")
    site.apply().expect(0)
    old, looks = site.host_folder(), []
    site.claim("data", "host")
    on("n2")
    purge(site)

    def flush_after_a_few_looks(request):
        if request.path == "evaluations":
            looks.append(len(site.hosts()))
        if len(looks) == 4 and not (old / "rows").exists():
            (old / "rows").write_text("flushed")
            site.skip(STOPPING_FOR)

    proxy.before = flush_after_a_few_looks
    site.apply().expect(0)
    assert looks[:4] == [1] * 4, "nothing was built while the task could write"
    assert (site.host_folder() != old, (site.host_folder() / "rows").read_text()) == (
        True,
        "flushed",
    )


def test_the_purge_of_a_job_that_never_had_the_csi_volume_holds_nothing(site):
    site.csi(parameters={"v": "1"})
    site.apply().expect(0)
    site.cluster.submit(jobs.user("other", {}), site.ns)
    purge(site, "other")
    site.csi(parameters={"v": "2"})
    assert site.diff().expect(1).of("db") == ("recreate", "ready")


@pytest.fixture
def purge_events(cluster):
    if cluster.version < (1, 9):
        pytest.skip("Nomad 1.6 has no event for a purge")


@contextmanager
def purges_of_other_jobs(site):
    """Jobs with no volume or another one come and go, too fast for any list to show them."""
    over = threading.Event()

    def churn():
        while not over.wait(0.3):
            for job, mounts in (("plain", {}), ("mounts", {"m": jobs.mount("absent", "host")})):
                site.cluster.submit(jobs.user(job, mounts, node="none"), site.ns)
                purge(site, job)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def test_purges_of_other_jobs_neither_hold_a_host_volume_nor_spoil_its_copy(site, copies):
    site.host(plugin_id="mkdir", node_id=site.cluster.node_id("n1"))
    site.apply().expect(0)
    (site.host_folder() / "rows").write_text("1")
    site.host(plugin_id="mkdir", node_id=site.cluster.node_id("n2"))

    with purges_of_other_jobs(site):
        site.apply().expect(0)

    assert ((site.host_folder() / "rows").read_text(), len(copies.pulls)) == ("1", 1)


@pytest.mark.usefixtures("purge_events")
@pytest.mark.parametrize("then", ["purged", "deployed without it", "replaced without it"])
def test_a_purged_job_that_no_list_has_shown_still_counts_for_the_volume_that_it_had(site, then):
    site.csi()
    site.apply().expect(0)
    index = site.volume()["ModifyIndex"]
    site.submit(node="none")
    if then == "replaced without it":
        purge(site)
    if then != "purged":
        site.cluster.submit(jobs.user("app", {}, node="none"), site.ns)
    purge(site)

    client = f"http://127.0.0.1:{site.cluster.clients[0].http}"
    with Nomad({"NOMAD_ADDR": client, "NOMAD_TOKEN": site.token("diff")}) as nomad:
        reader = UsageReader(nomad, site.now)
        used = [reader.was_used_since(site.ns, each, index) for each in ("db", "other")]
        assert used == [True, False]
        assert {each.sources for each in reader.read(site.ns).purged} == {frozenset({"db"})}


@pytest.mark.usefixtures("purge_events")
def test_a_purged_job_counts_for_every_volume_once_nomad_has_forgotten_its_older_versions(site):
    site.csi()
    site.apply().expect(0)
    index = site.volume()["ModifyIndex"]
    site.submit(node="none")
    for number in range(120):  # Nomad keeps the events of 100 writes
        site.cluster.submit(jobs.user("app", {}, node=f"none-{number}"), site.ns)

    with Nomad(site.env) as nomad:
        reader, watcher = (UsageReader(nomad, site.now) for _ in range(2))
        for _ in range(2):
            watcher.read(site.ns)
        purge(site)
        assert reader.was_used_since(site.ns, "db", index)
        assert [each.sources for each in reader.read(site.ns).purged] == [None]
        assert watcher.read(site.ns).purged == (), "it has seen that nothing of those still ran"


def test_a_job_that_was_seen_to_stop_slowly_is_waited_for_that_long(site):
    job = jobs.user("app", {"data": jobs.mount("absent")})
    job["TaskGroups"][0]["Tasks"][0]["KillTimeout"] = 300 * SECOND
    site.cluster.submit(job, site.ns)
    with Nomad(site.env) as nomad:
        reader = UsageReader(nomad, site.now)
        assert reader.read(site.ns).purged == ()
        purge(site)
        site.skip(299)
        assert [each.id for each in reader.read(site.ns).purged] == ["app"]
        site.skip(60)
        assert reader.read(site.ns).purged == ()


@pytest.mark.parametrize("has_seen_the_purge", [False, True])
def test_a_job_that_was_seen_is_waited_for_also_after_system_gc(
    own_cluster, new_site, has_seen_the_purge
):
    site = new_site(own_cluster(clients=1))
    site.csi()
    site.apply().expect(0)
    site.claim()
    with Nomad(site.env) as nomad:
        reader = UsageReader(nomad, site.now)
        reader.read(site.ns)
        purge(site)
        if has_seen_the_purge:
            reader.read(site.ns)
        eventually(lambda: collect_garbage(site), "the evaluations to go")
        assert [each.id for each in reader.read(site.ns).purged] == ["app"]
        site.skip(STOPPING_FOR)
        assert reader.read(site.ns).purged == ()


def collect_garbage(site):
    site.cluster.api("PUT", "system/gc")
    return not site.get("evaluations")
