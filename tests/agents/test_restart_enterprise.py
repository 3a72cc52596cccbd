"""No job is stopped that Nomad Enterprise would not start. A proxy gives that edition's answers."""

import json

import pytest

from sandbox import docker
from sandbox.cluster import eventually
from support.service import RESTARTS, is_stopped, stops
from volward.cluster import job_rights
from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError
from volward.model.copy_job import JobKey
from volward.model.errors import Fault

SENTINEL = b"1 error occurred:\n\t* only-docker : Result: false\n\n"
WITHOUT_PLANS = """namespace "*" {
  capabilities = ["deregister-job", "revert-job", "tag-job-version", "stable-job"]
}"""


@pytest.fixture(autouse=True)
def _needs_tags(cluster):
    if cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")


def as_enterprise(proxy, plan=lambda request: None):
    def answer(request):
        if request.path == "sentinel/policies":
            return 403, b"Permission denied"
        return plan(request) if request.path == "job/app/plan" else None

    proxy.before = answer


def edited_under_a_job(site):
    site.csi(parameters={"tier": "1"}, volward=RESTARTS)
    site.apply().expect(0)
    site.submit(node="none")
    site.csi(parameters={"tier": "2"}, volward=RESTARTS)


def running(site, task, **group):
    tasks = [{"Name": "app"} | task]
    job = {"ID": "app", "TaskGroups": [{"Name": "app", "Tasks": tasks} | group]}
    site.cluster.submit(job, site.ns)
    return eventually(lambda: site.cluster.running("app", site.ns), "the job")[0]


def sleeping(site, **group):
    config = {"command": "/bin/sleep", "args": ["600"]}
    return running(site, {"Driver": "raw_exec", "Config": config}, **group)


def refusal(site, **env):
    with Nomad(site.env | env) as nomad:
        try:
            job_rights.vet(nomad, JobKey(site.ns, "app"))
        except NomadError as error:
            return error.fault, str(error)
    return None


def test_a_multiregion_job_is_never_stopped(site, proxy):
    edited_under_a_job(site)
    job = site.get("job/app") | {"Multiregion": {"Regions": [{"Name": "global"}, {"Name": "eu"}]}}
    proxy.before = lambda r: (200, json.dumps(job).encode()) if r.path == "job/app" else None

    for result in (site.diff(), site.apply()):
        assert "job app is not stopped: it is multiregion" in result.expect(1).words("db")
    assert stops(site) == 0


def test_a_job_that_sentinel_refuses_is_not_stopped(site, proxy):
    edited_under_a_job(site)
    token = site.token("apply", "restart")

    as_enterprise(proxy, lambda request: (500, SENTINEL))
    assert "only-docker : Result: false" in site.apply(NOMAD_TOKEN=token).expect(3).words("db")
    assert stops(site) == 0

    as_enterprise(proxy)
    site.apply(NOMAD_TOKEN=token).expect(0)
    assert (stops(site), is_stopped(site)) == (1, False)


def test_a_job_over_its_quota_is_refused_by_a_plan_that_replaces_it(site, proxy):
    sleeping(site, Update={"Canary": 1, "AutoPromote": True})

    def over_quota(request):
        plan = site.cluster.api("PUT", request.path, request.json, namespace=site.ns)
        updates = plan["Annotations"]["DesiredTGUpdates"]["app"]
        if updates["DestructiveUpdate"] and not updates["Canary"]:
            plan["FailedTGAllocs"] = {"app": {"QuotaExhausted": ["memory exhausted"]}}
        return 200, json.dumps(plan).encode()

    as_enterprise(proxy)
    assert refusal(site) is None
    as_enterprise(proxy, over_quota)
    fault, message = refusal(site)
    assert (fault, message.endswith("memory exhausted")) == (Fault.REFUSED, True)
    assert site.get("job/app")["Version"] == 0


def test_only_enterprise_needs_the_right_to_plan(site, proxy):
    if site.cluster.version < (1, 11, 2):
        pytest.skip("these rights came with Nomad 1.11.2")
    sleeping(site)
    token = site.token("apply", WITHOUT_PLANS)
    assert refusal(site, NOMAD_TOKEN=token) is None
    as_enterprise(proxy)
    assert refusal(site, NOMAD_TOKEN=token) == (Fault.DENIED, "the token lacks plan-job")


def test_a_workload_identity_that_cannot_ask_sentinel_stops_no_job(site, proxy):
    if site.cluster.version >= (2, 0, 4):
        pytest.skip("a plan takes a workload identity from Nomad 2.0.4")
    for policy in ("apply", "restart"):
        site.policy(policy, f"-namespace={site.ns}", "-job=app")
    config = {"image": docker.IMAGE, "entrypoint": ["sleep"], "args": ["600"]}
    allocation = running(site, {"Driver": "docker", "Config": config, "Identity": {"Env": True}})
    (container,) = [c for c in site.cluster.engine.containers if c.allocation == allocation["ID"]]
    identity = container.env["NOMAD_TOKEN"]

    assert refusal(site, NOMAD_TOKEN=identity) is None
    as_enterprise(proxy)
    fault, message = refusal(site, NOMAD_TOKEN=identity)
    assert (fault, "nomad_token" in message) == (Fault.REFUSED, True)
