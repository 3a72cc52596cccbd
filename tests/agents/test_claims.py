"""The full meaning of "in use", and tokens that cannot see it."""

import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from support.site import POLICIES
from volward.cluster.client import Nomad
from volward.cluster.usage import UsageReader
from volward.model.volume import Volume

pytestmark = pytest.mark.usefixtures("files_at_rest")

DELETE = {"on_remove": "delete", "grace": "0s"}


def removed(site, declare, stem, **fields):
    site.csi("kept")
    declare(stem, volward=DELETE | fields.pop("volward", {}), **fields)
    site.apply().expect(0)
    site.remove(stem)


def user(**changes):
    return jobs.user("app", {"data": jobs.mount("db")}) | changes


@pytest.mark.parametrize(
    "job",
    [
        jobs.user("app", {"data": jobs.mount("db")}, count=0),
        jobs.user("app", {"data": jobs.mount("db")}, node="nowhere"),
        user(Type="batch", Periodic={"Enabled": True, "SpecType": "cron", "Spec": "0 0 1 1 *"}),
        user(Type="batch", ParameterizedJob={"Payload": "optional"}),
    ],
    ids=["scaled to zero", "cannot be placed", "periodic", "parameterised"],
)
def test_a_job_with_no_allocation_holds_the_volume_until_it_is_stopped(site, job):
    removed(site, site.csi, "db")
    job["TaskGroups"][0]["Update"] = None
    site.cluster.submit(job, site.ns)
    assert "job app (not stopped)" in site.apply("--prune").expect(1).words("db")
    site.release()
    site.apply("--prune").expect(0)
    assert site.ids() == ["kept"]


def test_a_finished_batch_job_holds_nothing(site):
    removed(site, site.host, "data")
    job = jobs.user("app", {"data": jobs.mount(site.name("data"), "host")}) | {"Type": "batch"}
    job["TaskGroups"][0]["Update"] = None
    job["TaskGroups"][0]["Tasks"][0]["Config"]["args"] = ["-c", "true"]
    site.cluster.submit(job, site.ns)
    eventually(lambda: site.get("job/app")["Status"] == "dead", "the job to finish")
    site.apply("--prune").expect(0)
    assert site.hosts() == []


@pytest.mark.parametrize("purge", ["false", "true"])
def test_an_allocation_that_was_told_to_stop_and_still_runs_holds_the_volume(site, purge):
    removed(site, site.host, "data")
    job = jobs.user("app", {"data": jobs.mount(site.name("data"), "host")})
    (task,) = job["TaskGroups"][0]["Tasks"]
    task["Config"]["args"], task["KillTimeout"] = ["-c", "trap '' TERM INT; sleep 60"], 20 * 10**9
    site.cluster.submit(job, site.ns)
    site.running()
    site.cluster.api("DELETE", "job/app", namespace=site.ns, purge=purge)
    # Of a purged job, `apply` would sit out the end.
    result = (site.diff if purge == "true" else site.apply)("--prune").expect(1)
    assert result[site.name("data")]["state"] == "waiting"
    assert "job app" in result.words(site.name("data"))
    assert site.host_folder().exists()


def test_a_pending_allocation_holds_a_volume_and_delays_its_growth(own_cluster, new_site):
    site = new_site(cluster := own_cluster(clients=1))
    site.csi(capacity_min="1GiB", volward=DELETE)
    site.csi("kept")
    site.apply().expect(0)
    frozen = cluster.clients[0].processes()
    for process in frozen:
        process.suspend()
    site.submit()
    eventually(lambda: site.get("job/app/allocations"), "the allocation")
    site.csi(capacity_min="2GiB", volward=DELETE)
    assert "pending alloc" in site.apply().expect(1).words("db")
    site.remove("db")
    assert "pending alloc" in site.apply("--prune").expect(1).words("db")
    assert (site.volume()["WriteAllocs"] or {}, len(site.calls())) == ({}, 2)


def test_a_per_alloc_claim_on_a_host_volume_holds_it_though_nomad_lists_none(site):
    removed(site, site.host, "data", volward={"per_alloc": {"count": 1}})
    allocation = site.claim("data", "host", PerAlloc=True)
    assert not site.hosts()[0].get("Allocations")
    assert allocation in site.apply("--prune").expect(1).words(site.name("data[0]"))
    assert site.host_folder("data[0]").exists()


def test_a_block_whose_label_is_the_volumes_name_holds_it(site, new_site):
    other, node = new_site(site.cluster), site.cluster.node_id("n1")
    other.host("other", node_id=node)
    other.apply().expect(0)
    removed(site, site.host, "data", node_id=node)
    mounts = {site.name("data"): jobs.mount(other.name("other"), "host")}
    site.cluster.submit(jobs.user("app", mounts), other.ns)
    other.running()
    assert "in use" in site.apply("--prune").expect(1).words(site.name("data"))
    assert site.host_folder().exists()


def test_a_sticky_claim_outlives_its_job_and_holds_the_volume(site):
    removed(site, site.host, "data")
    site.claim("data", "host", Sticky=True)
    site.release()
    (claim,) = site.get("volumes/claims")
    assert claim["ID"] in site.apply("--prune").expect(1).words(site.name("data"))
    assert "stale_claim" in site.run("audit", site.folder).out
    site.cluster.api("DELETE", f"volumes/claim/{claim['ID']}", namespace=site.ns)
    site.apply("--prune").expect(0)
    assert site.hosts() == []


def without(site, *capabilities):
    """The shipped policy, with less in the site's namespace."""
    every = {"csi-read-volume", "csi-write-volume", "host-volume-read", "list-jobs", "read-job"}
    left = sorted(every - set(capabilities))
    block = f'namespace "{site.ns}" {{ capabilities = {left} }}'.replace("'", '"')
    return site.token((POLICIES / "apply.hcl").read_text() + block)


@pytest.mark.parametrize(
    ("kind", "needs"), [("csi", "csi-read-volume"), ("host", "host-volume-read")]
)
def test_a_namespace_that_the_token_cannot_see_is_never_missing(site, proxy, kind, needs):
    getattr(site, kind)("data")
    site.apply().expect(0)
    proxy.requests.clear()
    token = without(site, needs, "list-jobs")
    (volume,) = site.apply("--prune", NOMAD_TOKEN=token).expect(2).json["volumes"]
    assert site.ns in volume["reason"]
    assert needs in volume["reason"]
    assert proxy.writes == []


def test_if_the_token_cannot_see_jobs_the_volume_counts_as_claimed(site):
    removed(site, site.csi, "db")
    result = site.apply("--prune", NOMAD_TOKEN=without(site, "list-jobs", "read-job"))
    assert "read-job" in result.expect(1).words("db")
    assert site.ids() == ["db", "kept"]


@pytest.mark.parametrize("hidden", ["volward/", "volward/*/ledger/"])
def test_a_ledger_that_the_token_cannot_see_is_not_a_lost_one(site, hidden):
    site.csi()
    site.apply().expect(0)
    rules = (POLICIES / "diff.hcl").read_text().replace(f'path "{hidden}', 'path "other/')
    assert f"volward/{site.ns}/" in site.diff(NOMAD_TOKEN=site.token(rules)).expect(2).err


def test_the_diff_policy_can_plan_and_cannot_write_and_the_apply_policy_can(site):
    reader, writer = site.token("diff"), site.token("apply")
    site.set_variable("storage/a", key="hunter2")
    site.csi(secrets={"key": "${nomad:storage/a#key}"}, volward=DELETE)
    site.host(volward=DELETE)
    site.submit()
    assert "not checked" in site.diff(NOMAD_TOKEN=reader).expect(1).words("db")
    site.apply(NOMAD_TOKEN=reader).expect(2)
    assert (site.ids(), site.hosts(), site.variables()) == ([], [], {})
    assert "lacks" not in site.apply(NOMAD_TOKEN=writer).expect(0).words("db")
    site.running()
    site.diff(NOMAD_TOKEN=reader).expect(0)
    key = site.cluster.cli("var", "get", f"-token={reader}", f"volward/{site.ns}/key", check=False)
    assert "Permission denied" in key.stderr
    site.release()
    site.remove("db")
    site.remove("data")
    site.csi("kept")
    site.apply("--prune", NOMAD_TOKEN=writer).expect(0)
    assert (site.ids(), site.hosts()) == (["kept"], [])


def test_a_job_that_comes_between_two_checks_counts_and_no_change_costs_no_list(site, proxy):
    volume = Volume(type="csi", id="db", namespace=site.ns)
    with Nomad(site.env) as nomad:
        reader = UsageReader(nomad)
        assert reader.read_claims(site.ns).claims(volume) == []
        site.submit(node="none")
        assert [each.job for each in reader.read_claims(site.ns).claims(volume)] == ["app"]

        def is_spared_the_list():
            proxy.requests.clear()
            assert reader.read_claims(site.ns).claims(volume)
            return sum(each.path == "jobs" for each in proxy.requests) == 1

        eventually(is_spared_the_list, "a check that finds the jobs unchanged")
