"""`volward status --wait`, for commits that do not end in sync."""

from sandbox.cluster import eventually
from support.command import git
from support.hanging import Hang
from support.repository import Repository

FAST = ("--path=volumes", "--interval=200ms")


def wait(site, commit):
    result = site.run("status", "--format=json", "--wait", commit, "--timeout=90s")
    assert " 90 s" not in result.err
    return result


def test_a_rejected_commit_ends_the_wait_as_do_those_that_came_with_it(site):
    repo = Repository(site)
    site.csi()
    good = repo.push()
    site.loop(*FAST, source=repo.url)
    wait(site, good).expect(0)
    skipped = repo.commit()
    git(repo.work, "rm", "-r", "--cached", "volumes")
    git(repo.work, "commit", "-m", "Remove the folder")
    repo.send(rejected := git(repo.work, "rev-parse", "HEAD"))
    for commit in (rejected, skipped[:8]):
        assert "has no path volumes" in wait(site, commit).expect(2).err
    assert wait(site, good).json["rejected"] == [rejected[:12], skipped[:12]]
    wait(site, repo.push()).expect(0)
    wait(site, rejected).expect(0)


def test_a_lost_disk_is_exit_3_for_its_commit_also_later_and_under_the_next_leader(site):
    repo = Repository(site)
    site.csi(volward={"recreate": "discard"})
    earlier, commit = repo.commit(), repo.push()
    site.apply().expect(0)
    site.cluster.api("DELETE", "volume/csi/db/delete", namespace=site.ns)
    loop = site.loop(*FAST, source=repo.url)
    loop.until("db", "in_sync")
    eventually(lambda: site.run("status").code == 0, "the pass after the loss")
    for each in (commit, earlier):
        told = wait(site, each).expect(3)
        assert (told.json["exit_code"], f"{site.ns}/db" in told.err) == (3, True)
    loop.stop()
    site.loop(*FAST, source=repo.url)
    wait(site, repo.push()).expect(0)
    wait(site, commit).expect(3)


def test_a_wait_that_a_slow_call_outlasts_says_that_the_commit_has_arrived(site):
    repo = Repository(site)
    site.csi()
    commit = repo.push()
    with Hang(site, "CreateVolume"):
        site.loop(*FAST, source=repo.url)
        eventually(lambda: commit[:7] in site.run("status").out, "the commit in the status")
        told = site.run("status", "--wait", commit, "--timeout=1s").expect(1)
        assert "still at work" in told.err
    wait(site, commit).expect(0)
