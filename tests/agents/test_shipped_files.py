"""The jobs and the hook in deploy/, on real Nomad."""

import json
import shutil
from pathlib import Path

import pytest

from sandbox import docker
from sandbox.cluster import eventually
from support.command import git
from support.files import GIB
from support.repository import Repository

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
NFS = ["-var=server=nas", "-var=export=/tank"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["-var=repository=https://git.example.com/ops.git", DEPLOY / "volward.nomad.hcl"],
        ["-var=repository=ops.git", '-var=drivers=["raw_exec"]', DEPLOY / "volward.nomad.hcl"],
        [*NFS, f"-var=digest=sha256:{'0' * 64}", DEPLOY / "plugins/nfs.nomad.hcl"],
        [ROOT / "manifests/kafka/kafka.nomad.hcl"],
    ],
    ids=lambda arguments: arguments[-1].name,
)
def test_nomad_accepts_the_job(cluster, arguments):
    assert "successful" in cluster.cli("job", "validate", *arguments).stdout


def shipped_job(site, *variables):
    """The system job with a command that only waits, and so without its health check."""
    given = ("repository=ops.git", "port=0", f"namespace={site.ns}", f"image={docker.IMAGE}")
    flags = [f"-var={each}" for each in (*given, *variables)]
    said = site.cluster.cli("job", "run", "-output", *flags, DEPLOY / "volward.nomad.hcl")
    job = json.loads(said.stdout)["Job"]
    for group in job["TaskGroups"]:
        group |= {"Services": None, "Update": {"MinHealthyTime": 1, "MaxParallel": 3}}
        group["Tasks"][0]["Config"] |= {"entrypoint": ["sleep"], "args": ["600"]}
    return job


@pytest.mark.parametrize(
    ("drivers", "chosen"),
    [
        ('["docker", "podman"]', "volward"),
        ('["podman", "docker"]', "volward"),
        ('["docker", "raw_exec"]', "volward"),
        ('["raw_exec", "docker"]', "volward-raw_exec"),
    ],
)
def test_each_node_gets_one_copy_with_the_first_driver_that_it_has(site, drivers, chosen):
    """The sandbox's nodes have docker and raw_exec, and no podman."""
    job = shipped_job(site, f"drivers={drivers}")
    plan = site.cluster.api("PUT", "job/volward/plan", {"Job": job}, namespace=site.ns)
    groups = {each["Name"] for each in job["TaskGroups"]}
    assert groups - set(plan["FailedTGAllocs"]) == {chosen}


def test_the_job_for_two_drivers_runs_on_one_and_takes_its_login_from_its_variable(site, tmp_path):
    if site.cluster.version < (1, 11, 3):
        pytest.skip("a group that no node can run is safe from Nomad 1.11.3")
    job = shipped_job(site, 'drivers=["docker", "podman"]')
    job["Constraints"] = [{"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": "n1"}]

    def run(version):
        (file := tmp_path / "job.json").write_text(json.dumps(job | {"Meta": {"v": version}}))
        site.cluster.cli("job", "run", "-json", file)
        (allocation,) = eventually(lambda: site.cluster.running("volward", site.ns), "a copy")
        (container,) = [c for c in site.cluster.engine.on("n1") if allocation["ID"] in c.name]
        return dict(each.split("=", 1) for each in container.config["Env"])

    assert run("1")["REGISTRY_PASSWORD"] == ""
    items = {"username": "ops", "password": 'a "${b}" #\\', "nomad_token": "own"}
    site.cluster.api("PUT", "var/nomad/jobs/volward", {"Items": items}, namespace=site.ns)
    environment = run("2")
    names = ("REGISTRY_USERNAME", "REGISTRY_PASSWORD", "NOMAD_TOKEN")
    assert [environment[name] for name in names] == list(items.values())


def test_the_nfs_job_is_not_placed_on_a_client_that_forbids_docker_volumes(cluster):
    digest = f"-var=digest=sha256:{'0' * 64}"
    done = cluster.cli("job", "plan", *NFS, digest, DEPLOY / "plugins/nfs.nomad.hcl", check=False)
    assert 'Constraint "${attr.driver.docker.volumes.enabled} = true"' in done.stdout


def test_the_nfs_job_takes_no_tag_for_a_digest(cluster):
    done = cluster.cli(
        "job", "validate", *NFS, "-var=digest=latest", DEPLOY / "plugins/nfs.nomad.hcl", check=False
    )
    assert "64 hex digits" in done.stderr


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_the_post_receive_hook_applies_a_push_to_main(
    site, volward_on_path, monkeypatch, object_format
):
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DEFAULT_HASH", object_format)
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
