"""`volward run` on a git remote."""

import pytest

from sandbox.agent import free_ports
from sandbox.cluster import eventually
from support.command import git
from support.files import GIB
from support.repository import Repository

pytestmark = pytest.mark.programs
FAST = ("--path=volumes", "--interval=200ms")
DELETE = {"on_remove": "delete", "grace": "0s"}


def test_pushes_and_force_pushes_are_followed(site):
    repo = Repository(site)
    site.csi(capacity_min="1GiB")
    site.csi("doomed", volward=DELETE)
    first = repo.push()
    loop = site.loop(*FAST, "--prune", source=repo.url)
    site.run("status", "--wait", first).expect(0)
    site.csi(capacity_min="2GiB")
    second = repo.push("Grow")
    for commit in (second[:8], first):
        told = site.run("status", "--wait", commit, "--format=json").expect(0).json
    assert (told["revision"], told["subject"], site.disk().size) == (second, "Grow", 2 * GIB)

    git(repo.work, "reset", "-q", "--hard", first)
    site.csi(capacity_min="3GiB")
    site.remove("doomed")
    assert "lacks commit" in site.run("status", "--wait", repo.push()).expect(3).out
    assert (site.disk().size, site.ids()) == (3 * GIB, ["db", "doomed"])
    site.apply("--new-source").expect(0)
    eventually(lambda: site.ids() == ["db"], "the removal")
    site.run("status", "--wait", "0" * 40, "--timeout=300ms").expect(1)
    assert loop.stop() == 0


def test_with_the_remote_dead_it_heals_from_the_last_good_commit_even_after_a_restart(site):
    repo = Repository(site)
    site.csi(volward=DELETE)
    commit = repo.push()
    loop = site.loop(*FAST, "--prune", source=repo.url)
    loop.until("db", "in_sync")
    away = repo.bare.rename(repo.work / "away")
    eventually(lambda: "cannot fetch" in site.run("status").out, "the failure to show")
    site.run("status").expect(2)
    assert len(loop.events("source.failed")) == 1
    loop.stop()
    site.deregister()
    site.loop(*FAST, "--prune", source=repo.url)
    eventually(site.volume, "the repair")
    away.rename(repo.bare)
    eventually(lambda: site.run("status", "--wait", commit).code == 0, "the failure to clear")


def test_a_password_in_the_url_reaches_no_log_page_or_variable(site):
    loop = site.loop(source=f"http://me:hunter2/hunter2#hunter2@127.0.0.1:{free_ports(1)[0]}/ops")
    eventually(lambda: "cannot fetch" in site.run("status").out, "the failure to show")
    pages = [loop.get(path).text for path in ("/", "/api/status", "/metrics")]
    assert "hunter2" not in str([pages, loop.log.read_text(), site.variables()])


def test_a_wrong_path_shows_in_status_and_removes_nothing(site):
    repo = Repository(site)
    site.csi(volward=DELETE)
    repo.push()
    site.apply().expect(0)
    site.loop("--path=elsewhere", "--prune", source=repo.url)
    eventually(lambda: "has no path elsewhere" in site.run("status").out, "the error to show")
    assert site.ids() == ["db"]


def test_the_loop_does_not_undo_a_commit_that_ci_applied_before_its_next_poll(site, proxy):
    repo = Repository(site)
    site.csi(mount_options={"fs_type": "ext4"})
    repo.push()
    loop = site.loop("--path=volumes", "--interval=1h", source=repo.url)
    loop.until("db", "in_sync")
    site.csi(mount_options={"fs_type": "xfs"})
    commit = repo.push()
    site.apply().expect(0)
    site.run("status", "--wait", commit).expect(0)
    sent = [each.json["Volumes"][0]["MountOptions"]["FSType"] for each in proxy.volume_writes]
    assert sent == ["ext4", "xfs"]
