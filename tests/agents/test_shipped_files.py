"""The jobs and the hook in deploy/, on real Nomad."""

import shutil
from pathlib import Path

import pytest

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
        ["-var=repository=https://git.example.com/ops.git", DEPLOY / "volward-exec.nomad.hcl"],
        [*NFS, f"-var=digest=sha256:{'0' * 64}", DEPLOY / "plugins/nfs.nomad.hcl"],
        [ROOT / "manifests/kafka/kafka.nomad.hcl"],
    ],
    ids=lambda arguments: arguments[-1].name,
)
def test_nomad_accepts_the_job(cluster, arguments):
    assert "successful" in cluster.cli("job", "validate", *arguments).stdout


def test_the_nfs_job_is_not_placed_on_a_client_that_forbids_docker_volumes(cluster):
    digest = f"-var=digest=sha256:{'0' * 64}"
    done = cluster.cli("job", "plan", *NFS, digest, DEPLOY / "plugins/nfs.nomad.hcl", check=False)
    assert 'Constraint "${attr.driver.docker.volumes.enabled} = true"' in done.stdout


def test_the_nfs_job_takes_no_tag_for_a_digest(cluster):
    done = cluster.cli(
        "job", "validate", *NFS, "-var=digest=latest", DEPLOY / "plugins/nfs.nomad.hcl", check=False
    )
    assert "64 hex digits" in done.stderr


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
