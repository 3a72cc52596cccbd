"""The files in deploy/."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox import binary
from support.command import git
from support.files import GIB
from support.repository import Repository

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"
NFS = ["-var=server=nas", "-var=export=/tank"]


@pytest.fixture
def volward_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    "arguments",
    [
        ["-var=repository=https://git.example.com/ops.git", DEPLOY / "volward.nomad.hcl"],
        ["-var=repository=https://git.example.com/ops.git", DEPLOY / "volward-exec.nomad.hcl"],
        [*NFS, f"-var=digest=sha256:{'0' * 64}", DEPLOY / "plugins/nfs.nomad.hcl"],
        [ROOT / "manifests/kafka/kafka.nomad.hcl"],
    ],
    ids=lambda arguments: arguments[-1].name,
)
def test_nomad_accepts_the_job(cluster, arguments):
    assert "successful" in cluster.cli("job", "validate", *arguments).stdout


def without_its_driver(file, variables):
    """The job as Nomad parses it, less what must differ between a container and a process."""
    flags = [f"-var={name}={value}" for name, value in variables.items()]
    command = [binary.nomad(), "job", "run", "-output", *flags, DEPLOY / file]
    job = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["Job"]
    (task,) = job["TaskGroups"][0]["Tasks"]
    del task["Driver"], task["User"], task["Env"]["VOLWARD_LISTEN"]
    task["Config"] = task["Config"]["args"]
    return job


def variables_of(file):
    return set(re.findall(r'^variable "(\w+)"', (DEPLOY / file).read_text(), re.M))


def test_the_two_job_files_differ_in_their_driver_alone():
    docker, plain = "volward.nomad.hcl", "volward-exec.nomad.hcl"
    shared = variables_of(docker) - {"image"}
    assert shared == variables_of(plain) - {"command", "user"}
    every = {name: name for name in shared} | {"port": 1, "settings": '{ A = "b" }'}
    for variables in ({"repository": "ops.git"}, every):
        assert without_its_driver(docker, variables) == without_its_driver(plain, variables)


def test_the_nfs_job_takes_no_tag_for_a_digest(cluster):
    done = cluster.cli(
        "job", "validate", *NFS, "-var=digest=latest", DEPLOY / "plugins/nfs.nomad.hcl", check=False
    )
    assert "64 hex digits" in done.stderr


@pytest.mark.parametrize("forge", ["github", "forgejo"])
def test_actionlint_accepts_the_workflow(forge):
    actionlint = binary.from_conda_forge("actionlint", "1.7.12")
    done = subprocess.run(
        [actionlint, DEPLOY / f"workflows/{forge}.yml"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.skipif(not shutil.which("promtool"), reason="conda-forge's Prometheus lacks promtool")
def test_the_alerts_on_snapshots_fire_when_they_should():
    command = ["promtool", "test", "rules", ROOT / "tests/alerts.test.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_post_receive_hook_applies_a_push_to_main(site, volward_on_path):
    repo = Repository(site)
    shutil.copy(DEPLOY / "hooks/post-receive", repo.bare / "hooks")
    (repo.bare / "volward.env").write_text("".join(f"{k}={v}\n" for k, v in site.env.items()))
    git(repo.bare, "config", "volward.path", "volumes")
    site.csi(capacity_min="1GiB")
    repo.push()
    site.csi(capacity_min="2GiB")
    repo.commit()
    git(repo.work, "push", "-q", "origin", "HEAD:refs/heads/main-not")
    assert site.disk().size == GIB
    repo.push()
    assert site.disk().size == 2 * GIB
    site.diff("--prune").expect(0)


def test_the_pre_commit_hook_judges_what_is_staged(tmp_path, volward_on_path):
    git(tmp_path, "init", "-q")
    shutil.copy(DEPLOY / "hooks/pre-commit", tmp_path / ".git/hooks")
    good = (ROOT / "manifests/shop/db.hcl").read_text()
    (tmp_path / "db.hcl").write_text(good.replace("capacity_min", "capacty_min"))
    git(tmp_path, "add", ".")
    (tmp_path / "db.hcl").write_text(good)
    with pytest.raises(subprocess.CalledProcessError) as refused:
        git(tmp_path, "commit", "-m", "Add")
    assert "db.hcl:5:1: error" in refused.value.stderr
    git(tmp_path, "commit", "-am", "Add")
