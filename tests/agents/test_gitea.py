"""The shipped workflow and the loop, on a real Gitea."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.cluster import eventually
from support.command import git
from support.files import GIB, hcl
from support.gitea import Gitea

pytestmark = pytest.mark.forge
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", ROOT], cwd=folder)
    (wheel,) = folder.iterdir()
    return wheel


class Team:
    """A clone with the shipped workflow, and the forge's settings for it."""

    def __init__(self, site, gitea, package):
        self.site, self.gitea, self.clone = site, gitea, site.folder.parent
        self.variables = {"NOMAD_ADDR": site.env["NOMAD_ADDR"], "VOLWARD_PACKAGE": package}
        self.secrets = {
            f"NOMAD_{each.upper()}_TOKEN": site.token(each) for each in ("diff", "apply")
        }
        (self.clone / ".gitea/workflows").mkdir(parents=True)
        shutil.copy(ROOT / "deploy/workflows/forgejo.yml", self.clone / ".gitea/workflows")
        git(self.clone, "init", "-q", "--initial-branch=main")
        git(self.clone, "remote", "add", "origin", gitea.remote_with_token)

    def push(self, branch):
        git(self.clone, "checkout", "-q", "-B", branch)
        git(self.clone, "add", "--all", "volumes", ".gitea")
        git(self.clone, "commit", "-q", "--allow-empty", "-m", "Edit")
        git(self.clone, "push", "-q", "origin", branch)
        return git(self.clone, "rev-parse", "HEAD")

    def propose(self, branch):
        self.push(branch)
        return self.gitea.api("POST", "pulls", head=branch, base="main", title=branch)["number"]

    def merge(self, number):
        commit = self.gitea.merge(number)
        git(self.clone, "checkout", "-q", "main")
        git(self.clone, "pull", "-q", "--ff-only", "origin", "main")
        return commit

    def on_pull_request(self, number, head_repository=None):
        pull = self.gitea.api("GET", f"pulls/{number}")
        pull["head"]["repo"]["full_name"] = head_repository or pull["head"]["repo"]["full_name"]
        self._run("pull_request", {"number": number, "pull_request": pull})
        return [each["body"] for each in self.gitea.api("GET", f"issues/{number}/comments")]

    def on_push(self):
        self._run("push", {"ref": "refs/heads/main"})

    def _run(self, event, payload):
        code, log = self.gitea.act(self.clone, event, payload, self.variables, self.secrets)
        assert code == 0, log


@pytest.fixture
def team(site, package, monkeypatch):
    monkeypatch.setenv("VOLWARD_NAME", site.ns)
    monkeypatch.setenv("PIP_CONSTRAINT", str(ROOT / "constraints.txt"))
    with Gitea() as gitea:
        yield Team(site, gitea, package)


def test_a_pull_request_gets_one_plan_and_its_merge_is_applied(site, team):
    site.csi(capacity_min="1GiB")
    site.csi("old", volward={"on_remove": "delete"})
    team.push("main")
    team.on_push()
    site.mark()

    site.csi(capacity_min="2GiB")
    site.remove("old")
    number = team.propose("grow")
    assert team.on_pull_request(number, head_repository="stranger/volumes") == []
    (first,) = team.on_pull_request(number)
    assert ("2 GiB" in first, "file removed; pruning is off" in first) == (True, True)
    site.csi(capacity_min="3GiB")
    team.push("grow")
    team.variables["VOLWARD_PRUNE"] = "true"
    (second,) = team.on_pull_request(number)
    assert ("3 GiB" in second, "pruning is off" in second) == (True, False)
    assert site.disk().size == GIB

    commit = team.merge(number)
    team.on_push()

    assert (site.disk().size, site.has_data(), "old" in site.ids()) == (3 * GIB, True, False)
    status = team.gitea.status(commit)
    assert (status["context"], status["status"]) == (f"volward/{site.ns}", "success")


def test_environments_share_one_comment_and_staging_is_applied_first(site, new_site, team):
    other = new_site(site.cluster)
    staging = {"namespace": other.ns, "name_prefix": f"{other.ns}-"}
    site.write("volward.hcl", hcl({"volward": {"environment": {"staging": staging, "prod": {}}}}))
    team.variables["VOLWARD_ENVIRONMENTS"] = "staging prod"
    team.push("main")
    site.csi(capacity_min="1GiB", volward={"environment": {"prod": {"capacity_min": "5GiB"}}})
    number = team.propose("add")

    (comment,) = team.on_pull_request(number)
    assert 0 <= comment.index("`staging`: 1 to create") < comment.index("`prod`: 1 to create")
    team.merge(number)
    team.on_push()

    assert (other.disk().size, site.disk().size) == (GIB, 5 * GIB)
    assert other.volume()["CreateIndex"] < site.volume()["CreateIndex"]


def test_the_webhook_brings_a_merge_to_the_loop_which_gives_it_a_status(site, team):
    gitea, where = team.gitea, ("--path=volumes", "--interval=1h", "--forge=gitea")
    site.csi(capacity_min="1GiB")
    team.push("main")
    locked_out = site.loop(*where, source=gitea.remote, VOLWARD_FORGE_TOKEN=gitea.token)
    locked_out.until_error("set VOLWARD_GIT_TOKEN")
    locked_out.stop()

    tokens = {"VOLWARD_GIT_TOKEN": gitea.token, "VOLWARD_FORGE_TOKEN": gitea.token}
    loop = site.loop(*where, source=gitea.remote, VOLWARD_WEBHOOK_SECRET="s3cret", **tokens)
    loop.until("db", "in_sync")
    hook = {"url": f"{loop.url}/webhook", "content_type": "json", "secret": "s3cret"}
    gitea.api("POST", "hooks", type="gitea", active=True, events=["push"], config=hook)
    site.csi(capacity_min="2GiB")
    commit = team.merge(team.propose("grow"))
    team.variables["VOLWARD_OPERATOR"] = "true"
    del team.secrets["NOMAD_APPLY_TOKEN"]
    team.on_push()

    assert site.disk().size == 2 * GIB
    assert loop.metric('volward_webhooks_total{status="202"}') >= 1
    eventually(lambda: (gitea.status(commit) or {}).get("status") == "success", "the status")
    site.csi(capacity_min="2GiBB")
    broken = team.push("main")
    eventually(lambda: (gitea.status(broken) or {}).get("status") == "failure", "the failure")
    assert "db.hcl" in gitea.status(broken)["description"]
