"""The files in deploy/."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from sandbox import binary
from support.command import git
from support.repository import Offline, Repository
from volward.source.git import GitError
from volward.source.remote import Access, Remote

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def parsed(file, variables):
    flags = [f"-var={name}={value}" for name, value in variables.items()]
    command = [binary.nomad(), "job", "run", "-output", *flags, DEPLOY / file]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["Job"]


def environment_of(file, **variables):
    return parsed(file, {"repository": "ops.git"} | variables)["TaskGroups"][0]["Tasks"][0]["Env"]


def without_its_driver(variables):
    """The job as Nomad parses it, less what must differ between a container and a process."""
    job = parsed("volward.nomad.hcl", variables)
    (task,) = job["TaskGroups"][0]["Tasks"]
    del job["TaskGroups"][0]["Name"]
    del task["Driver"], task["User"], task["Env"]["VOLWARD_LISTEN"]
    task["Config"] = task["Config"]["args"]
    task["Templates"] = [each for each in task["Templates"] if "registry" not in each["DestPath"]]
    return job


def test_raw_exec_gets_the_same_job_with_a_command_and_no_registry_login():
    given = {"repository": "ops.git", "name": "shop", "prune": "true", "settings": '{ A = "b" }'}
    plain = given | {"drivers": '["raw_exec"]', "command": "/opt/volward"}
    assert without_its_driver(given) == without_its_driver(plain)
    (task,) = parsed("volward.nomad.hcl", plain)["TaskGroups"][0]["Tasks"]
    assert (task["User"], task["Config"]) == (
        "nobody",
        {"command": "/opt/volward", "args": ["run"]},
    )
    assert "REGISTRY" not in str(task)


def test_the_job_has_one_group_unless_it_is_given_two_drivers():
    """A group that no node can run is safe only from Nomad 1.11.3."""
    given = {"repository": "ops.git"}
    (alone,) = parsed("volward.nomad.hcl", given)["TaskGroups"]
    both = parsed("volward.nomad.hcl", given | {"drivers": '["docker", "podman"]'})
    docker, podman = both["TaskGroups"]
    assert (docker, docker["Name"], docker["Tasks"][0]["Driver"]) == (alone, "volward", "docker")
    assert podman["Tasks"] == [docker["Tasks"][0] | {"Driver": "podman"}]


def test_the_job_takes_a_node_pool_and_a_login_for_copy_jobs():
    job = parsed(
        "volward.nomad.hcl", {"repository": "ops.git", "node_pool": "ops", "copy_image_auth": "a/b"}
    )
    environment = job["TaskGroups"][0]["Tasks"][0]["Env"]
    assert (job["NodePool"], environment["VOLWARD_COPY_IMAGE_AUTH"]) == ("ops", "a/b")


def test_each_name_has_a_job_a_service_and_a_variable_of_its_own():
    for name, job_id in {"default": "volward", "shop": "volward-shop"}.items():
        job = parsed("volward.nomad.hcl", {"repository": "ops.git", "name": name})
        (group,) = job["TaskGroups"]
        (task,) = group["Tasks"]
        assert {job["ID"], job["Name"], group["Services"][0]["Name"]} == {job_id}
        assert task["Env"]["VOLWARD_NAME"] == name
        templates = "".join(each["EmbeddedTmpl"] for each in task["Templates"])
        assert set(re.findall(r'"nomad/jobs/(.*?)"', templates)) == {job_id}


def test_neither_the_job_nor_a_workflow_prunes_until_it_is_told_to():
    assert environment_of("volward.nomad.hcl")["VOLWARD_PRUNE"] == "false"
    assert environment_of("volward.nomad.hcl", prune="true")["VOLWARD_PRUNE"] == "true"
    older = environment_of("volward.nomad.hcl", settings='{ VOLWARD_PRUNE = "true" }')
    assert older["VOLWARD_PRUNE"] == "true"
    for workflow in (DEPLOY / "workflows").iterdir():
        assert "--prune" not in workflow.read_text()


def test_the_job_takes_an_environment():
    assert environment_of("volward.nomad.hcl", environment="prod")["VOLWARD_ENVIRONMENT"] == "prod"


def test_the_job_runs_no_copy_job_until_it_is_given_an_image():
    assert environment_of("volward.nomad.hcl")["VOLWARD_COPY_IMAGE"] == ""
    assert environment_of("volward.nomad.hcl", copy_image="i:1")["VOLWARD_COPY_IMAGE"] == "i:1"


def test_the_docker_job_can_check_a_signature_with_no_temporary_folder_in_its_root(
    tmp_path, monkeypatch
):
    repo, key, signers = Repository(Offline(tmp_path)), tmp_path / "key", tmp_path / "signers"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    signers.write_text(f"* {key.with_suffix('.pub').read_text()}")
    settings = ("commit.gpgsign=true", "gpg.format=ssh", f"user.signingkey={key}")
    signed = repo.push("Signed", *(word for setting in settings for word in ("-c", setting)))
    access = Access(allowed_signers=str(signers))
    remote = Remote(repo.url, "main", ".", tmp_path / "cache", access)
    folder = environment_of("volward.nomad.hcl")["TMPDIR"]

    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(GitError, match="not signed"):
        remote.fetch()
    monkeypatch.setenv("TMPDIR", folder.replace("${NOMAD_TASK_DIR}", str(tmp_path)))
    remote.fetch()
    assert remote.tree().revision == signed


@pytest.mark.parametrize(
    "workflow",
    ["deploy/workflows/github.yml", "deploy/workflows/forgejo.yml", ".github/workflows/image.yml"],
)
def test_actionlint_accepts_the_workflow(workflow):
    actionlint = binary.from_conda_forge("actionlint", "1.7.12")
    done = subprocess.run([actionlint, ROOT / workflow], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def holds_on_gitlab(rule, variables):
    def value(word):
        return variables.get(word[1:], "") if word.startswith("$") else word.strip('"')

    def is_true(left, operator="!=", right='""'):
        return (value(left) == value(right)) == {"==": True, "!=": False}[operator]

    return all(is_true(*term.split()) for term in rule["if"].split(" && "))


@pytest.mark.parametrize(
    ("source", "runs_in", "jobs"),
    [("own", "own", ["volumes:plan"]), ("fork", "fork", ["volumes:validate"]), ("fork", "own", [])],
)
def test_no_job_on_gitlab_has_both_a_forks_files_and_the_tokens(source, runs_in, jobs):
    variables = {
        "CI_PIPELINE_SOURCE": "merge_request_event",
        "CI_DEFAULT_BRANCH": "main",
        "CI_PROJECT_ID": runs_in,
        "CI_MERGE_REQUEST_PROJECT_ID": "own",
        "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": source,
        "VOLWARD_PACKAGE": "volward",
    }
    workflow = yaml.safe_load((DEPLOY / "workflows/gitlab.yml").read_text())
    rules = [(name, rule) for name, job in workflow.items() for rule in job.get("rules", ())]
    assert [name for name, rule in rules if holds_on_gitlab(rule, variables)] == jobs


@pytest.mark.skipif(not shutil.which("promtool"), reason="conda-forge's Prometheus lacks promtool")
def test_the_alerts_on_snapshots_fire_when_they_should():
    command = ["promtool", "test", "rules", ROOT / "tests/alerts.test.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_make_image_builds_the_image_that_the_job_runs_by_default():
    command = ["make", "--silent", "image", "BUILDER=echo"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    (task,) = parsed("volward.nomad.hcl", {"repository": "ops.git"})["TaskGroups"][0]["Tasks"]
    assert said == f"build -f deploy/Dockerfile -t {task['Config']['image']} .\n"


def test_the_pre_commit_hook_judges_what_is_staged(tmp_path, volward_on_path):
    git(tmp_path, "init", "-q")
    shutil.copy(DEPLOY / "hooks/pre-commit", tmp_path / ".git/hooks")
    good = (ROOT / "manifests/kafka/log.hcl").read_text()
    (tmp_path / "db.hcl").write_text(good.replace("capacity_min", "capacty_min"))
    git(tmp_path, "add", ".")
    (tmp_path / "db.hcl").write_text(good)
    with pytest.raises(subprocess.CalledProcessError) as refused:
        git(tmp_path, "commit", "-m", "Add")
    assert "db.hcl:6:1: error" in refused.value.stderr
    git(tmp_path, "commit", "-am", "Add")
