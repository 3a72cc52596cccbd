"""Several copies of the loop: leadership, webhooks, and the shipped job."""

import hmac
import http.client
import json
import signal
from functools import partial
from pathlib import Path

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from sandbox.cluster import eventually
from support import runtime
from support.files import GIB
from support.repository import Repository
from volward.daemon import rate_limit, webhook

DEPLOY = Path(__file__).parents[2] / "deploy"
SECRET, BODY = "wëbhook", b'{"ref": "refs/heads/main"}'
SIGNATURE = hmac.new(SECRET.encode(), BODY, "sha256").hexdigest()
FORGES = {
    "X_Hub_Signature_256": f"sha256={SIGNATURE}",
    "X_Hub_Signature": f"sha256={SIGNATURE}",  # Bitbucket
    "X_Gitea_Signature": SIGNATURE,
    "X_Forgejo_Signature": SIGNATURE,
    "X_Gitlab_Token": SECRET.encode(),
}


def copy(site, repo):
    return site.loop(
        "--path=volumes", "--interval=1h", source=repo.url, VOLWARD_WEBHOOK_SECRET=SECRET
    )


@pytest.fixture
def repo(site):
    made = Repository(site)
    site.csi(capacity_min="1GiB")
    made.push()
    return made


def test_each_forges_webhook_starts_a_fetch(site, repo):
    loop = copy(site, repo)
    loop.until("db", "in_sync")
    for size, (header, value) in enumerate(FORGES.items(), 2):
        site.csi(capacity_min=f"{size}GiB")
        commit = repo.push()
        assert loop.post(BODY, **{header: value}) == 202
        site.run("status", "--wait", commit, "--timeout=30s").expect(0)
        assert site.disk().size == size * GIB


def test_forged_oversized_and_frequent_webhooks_are_refused(site, repo):
    loop = copy(site, repo)
    assert loop.post(BODY) == 401
    for header, value in FORGES.items():
        assert loop.post(BODY, **{header: value[:-1]}) == 401
    assert loop.post(BODY + b" ", X_Gitea_Signature=SIGNATURE) == 401
    large = http.client.HTTPConnection(loop.url.removeprefix("http://"))
    large.request("POST", "/webhook", headers={"Content-Length": str(webhook.MAX_BYTES + 1)})
    assert large.getresponse().status == 413
    assert 429 in {loop.post(BODY) for _ in range(20 * rate_limit.BURST)}
    assert loop.post(BODY, X_Gitea_Signature=SIGNATURE) == 202
    assert site.loop("--dry-run").post(BODY, X_Gitlab_Token="") == 404


def test_one_copy_leads_and_a_standby_passes_on_webhooks_and_takes_over(site, repo):
    leader = copy(site, repo)
    leader.until("db", "in_sync")
    standby = copy(site, repo)
    eventually(lambda: standby.get("/readyz").ok, "the standby")
    assert (leader.metric("volward_leader"), standby.metric("volward_leader")) == (1, 0)
    assert standby.until("db", "in_sync")["size"] == GIB
    assert standby.status["leader"] == leader.status["copy"]
    site.csi(capacity_min="2GiB")
    commit = repo.push()
    assert standby.post(BODY, X_Gitea_Signature=SIGNATURE) == 202
    site.run("status", "--wait", commit, "--timeout=30s").expect(0)
    assert standby.events("volume.step") == []
    assert leader.stop() == 0
    eventually(lambda: standby.status["copy"] in site.run("status").out, "the takeover")


def test_a_leader_that_cannot_renew_stops_writing_and_leads_again_later(site, repo, proxy):
    loop = copy(site, repo)
    loop.until("db", "in_sync")
    proxy.before = lambda request: (500, b"down") if request.lock else None
    eventually(lambda: loop.metric("volward_leader") == 0, "the leader to step down")
    site.deregister()
    assert loop.events("leader.stepped_down")[0]["lease_held"] is False
    assert not any("locks/leader" in each.path and each.lock == "release" for each in proxy.writes)
    assert len(proxy.volume_writes) == 1
    site.free_lock("leader")
    proxy.before = lambda request: None
    eventually(site.volume, "the repair")


def test_names_and_commit_messages_stay_text(site, repo):
    hostile = '<img src=x onerror="alert(1)">```\\{% 7 %}'
    site.csi(hostile, file="odd.hcl", plugin_id='a"b\\c')
    repo.push(f"--help {hostile}")
    loop = copy(site, repo)
    loop.until(hostile, "waiting")
    loop.until("db", "in_sync")
    page = loop.get("/").text
    assert ("<img" in page, page.count("&lt;img")) == (False, 3)
    assert page.index("waiting") < page.index("in sync")
    families = {
        each.name: each for each in text_string_to_metric_families(loop.get("/metrics").text)
    }
    health = {
        each.labels["plugin"]: each.value for each in families["volward_plugin_healthy"].samples
    }
    assert health == {'a"b\\c': 0, "folders": 1}


def test_the_shipped_job_with_the_shipped_policy(own_cluster, new_site):
    site = new_site(cluster := own_cluster(clients=3))
    repo = Repository(site, cluster.root / "remote.git")
    site.csi(capacity_min="1GiB")
    commit = repo.push()
    # The clients' user does not own the repository, which git would refuse.
    (cluster.root / "gitconfig").write_text("[safe]\ndirectory = *\n")
    settings = {
        "VOLWARD_NAME": site.ns,
        "VOLWARD_INTERVAL": "1s",
        "GIT_CONFIG_GLOBAL": f"{cluster.root}/gitconfig",
    }
    variables = {
        "repository": repo.url,
        "path": "volumes",
        "port": 0,
        "drivers": '["raw_exec"]',
        "user": "",
        "settings": json.dumps(settings),
    }
    variables["command"] = runtime.install(cluster.root)
    cluster.cli("var", "put", "nomad/jobs/volward", f"webhook_secret={SECRET}", "known_hosts=none")
    site.policy("apply", "-namespace=default", "-job=volward")
    flags = [f"-var={name}={value}" for name, value in variables.items()]
    cluster.cli("job", "run", "-detach", *flags, DEPLOY / "volward.nomad.hcl")
    eventually(lambda: len(cluster.running("volward")) == 3, "three copies")
    reader = {"NOMAD_TOKEN": site.token("diff")}

    def grow_to(size):
        site.csi(capacity_min=f"{size}GiB")
        assert site.diff(**reader).expect(1).of("db") == ("expand", "ready")
        told = site.run("status", "--wait", repo.push(), "--timeout=90s", "--format=json", **reader)
        assert site.disk().size == size * GIB, told
        return told.expect(0).json["leader"]

    site.run("status", "--wait", commit, "--timeout=60s", **reader).expect(0)
    leader = grow_to(2)
    local = requests.Session()
    local.trust_env = False
    for service in cluster.get("service/volward"):
        url = f"http://127.0.0.1:{service['Port']}/webhook"
        post = partial(local.post, url, BODY, headers={"X-Gitea-Signature": SIGNATURE})
        assert eventually(post, "a copy to take the webhook").status_code == 202

    (allocation,) = [each for each in cluster.running("volward") if each["ID"][:8] in leader]
    (agent,) = [each for each in cluster.clients if each.name == allocation["NodeName"]]
    process = next(filter(is_the_loop, agent.processes()))
    assert process.environ()["VOLWARD_KNOWN_HOSTS"].endswith("secrets/known_hosts")
    process.send_signal(signal.SIGKILL)
    grow_to(3)
    eventually(lambda: len(cluster.running("volward")) == 3, "the killed copy to be back")


def is_the_loop(process):
    try:
        return process.cmdline()[-2:] == ["volward", "run"]
    except psutil.NoSuchProcess:  # a git that has ended meanwhile
        return False
