"""Links, submodules and files that stand in for their content, in a folder and in a commit."""

import pytest

from sandbox.cluster import eventually
from support.command import git
from support.files import HOUR, csi_file
from support.repository import Offline, Repository
from volward.manifest.loader import Loader
from volward.source import folder, links
from volward.source.remote import Access, Remote

LFS = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 120\n".encode()
CRYPT = b"\0GITCRYPT\0" + bytes(range(256))
DELETE = {"on_remove": "delete", "grace": "0s"}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = Repository(Offline(tmp_path))
    (tmp_path / "common").mkdir()
    (tmp_path / "common/logs.hcl").write_text(csi_file("logs"))
    return made


def push(repo):
    git(repo.work, "add", "--all", "volumes", "common")
    return repo.push()


def read(repo, follow, exclude=()):
    """The volumes and the problems, which a checkout and the remote must agree on."""
    push(repo)
    remote = Remote(repo.url, "", "volumes", repo.work / "cache", Access(), follow_links=follow)
    remote.fetch()
    trees = folder.read(["volumes"], follow_links=follow), remote.tree()
    ours, theirs = (Loader("default", exclude).load(tree) for tree in trees)
    assert (ours.specs, ours.problems, ours.unread) == (
        theirs.specs,
        theirs.problems,
        theirs.unread,
    )
    return {spec.key.id: spec.path for spec in ours.specs}, list(map(str, ours.problems))


def link(repo, path, target):
    (repo.work / path).symlink_to(target)


@pytest.mark.parametrize(
    ("name", "target", "path"),
    [
        ("common", "../common", "volumes/common/logs.hcl"),
        ("common", "../volumes/../common/.", "volumes/common/logs.hcl"),
        ("l.hcl", "../common/logs.hcl", "volumes/l.hcl"),
    ],
)
def test_a_link_is_named_when_skipped_and_followed_on_request(repo, name, target, path):
    link(repo, f"volumes/{name}", target)
    volumes, (warning,) = read(repo, follow=False)
    assert list(volumes) == ["db"]
    assert warning.startswith(f"volumes/{name}:1:1: warning: a symbolic link, which is skipped")
    assert read(repo, follow=False, exclude=[name])[1] == []
    assert read(repo, follow=True) == ({"db": "volumes/db.hcl", "logs": path}, [])


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ({"volumes/a": "."}, "error: this symbolic link leads round"),
        ({"volumes/a": ".."}, "error: this symbolic link leads round"),
        ({"volumes/a": "a"}, "error: this symbolic link leads round"),
        ({"volumes/a": "../common/b", "common/b": "../volumes/a"}, "error: this symbolic link"),
        ({"volumes/a": "../.."}, "warning: a symbolic link that is absolute or leaves"),
        ({"volumes/a": "/"}, "warning: a symbolic link that is absolute or leaves"),
        ({"volumes/a": "../.git"}, "warning: a symbolic link that is absolute or leaves"),
        ({"volumes/a": "../gone"}, "warning: a symbolic link to nothing"),
    ],
    ids=str,
)
def test_a_link_that_loops_or_leaves_the_repository_is_not_followed(repo, made, expected):
    for path, target in made.items():
        link(repo, path, target)
    volumes, (problem,) = read(repo, follow=True)
    assert (list(volumes), problem.startswith(f"volumes/a:1:1: {expected}")) == (["db"], True)


def test_links_that_multiply_are_refused(repo, monkeypatch):
    monkeypatch.setattr(links, "MAX_BEHIND", 500)
    for level in range(30):
        (repo.work / f"common/{level}").mkdir()
        for name in "ab":
            link(repo, f"common/{level}/{name}", f"../{level + 1}")
    link(repo, "volumes/a", "../common/0")
    volumes, (problem,) = read(repo, follow=True)
    assert (list(volumes), "error: symbolic links lead to over" in problem) == (["db"], True)


def test_a_link_that_is_checked_out_as_a_file_hides_what_is_behind_it(repo):
    link(repo, "volumes/common", "../common")
    push(repo)
    git(repo.work, "clone", "-q", "-c", "core.symlinks=false", repo.bare, "clone")
    desired = Loader("default").load(folder.read(["clone/volumes"], follow_links=True))
    assert "volumes/common" in desired.unread
    assert ["core.symlinks" in each.message for each in desired.problems] == [True]


def test_a_file_of_any_name_behind_a_link_counts_as_committed(repo):
    (repo.work / "common/logs.hcl").rename(repo.work / "common/logs.txt")
    link(repo, "volumes/logs.hcl", "../common/logs.txt")
    push(repo)
    assert folder.read(["volumes"], follow_links=True).uncommitted == set()


@pytest.mark.parametrize("follow", [False, True])
def test_a_submodule_is_named(repo, follow):
    (repo.work / "volumes/theirs").mkdir()
    git(repo.work, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},volumes/theirs")
    (warning,) = read(repo, follow)[1]
    assert warning.startswith("volumes/theirs:1:1: warning: a submodule, which is skipped")


@pytest.mark.parametrize(("content", "cause"), [(LFS, "Git LFS"), (CRYPT, "git-crypt")])
def test_a_file_that_cannot_be_read_is_named_with_the_cause(repo, content, cause):
    for name in ("a.volume", "b.json", "volward.png"):
        (repo.work / "volumes" / name).write_bytes(content)
    error, warning = read(repo, follow=False)[1]
    assert (error.startswith("volumes/a.volume:1:1: error"), cause in error) == (True, True)
    assert (warning.startswith("volumes/b.json:1:1: warn"), cause in warning) == (True, True)


@pytest.fixture
def applied(site, files_at_rest):
    """A repository whose `db` may be deleted at once."""
    repo = Repository(site)
    (repo.work / "common").mkdir()
    (repo.work / "common/README").touch()
    site.csi("other")
    site.csi(volward=DELETE)
    push(repo)
    site.apply("--prune").expect(0)
    site.mark()
    return repo


def prune_twice(site, *flags):
    site.apply("--prune", *flags)
    site.skip(HOUR)
    return site.apply("--prune", *flags)


@pytest.mark.parametrize("new_name", ["db.hcl", "moved.json"])
def test_an_lfs_pointer_never_counts_as_removed(site, applied, new_name):
    site.remove("db")
    (site.folder / new_name).write_bytes(LFS)
    push(applied)
    assert prune_twice(site).code
    assert site.has_data()


def test_the_loop_does_not_report_a_commit_with_ciphertext_as_applied(site):
    repo = Repository(site)
    site.csi()
    (site.folder / "logs.volume").write_bytes(CRYPT)
    commit = repo.push()
    site.loop("--path=volumes", source=repo.url)
    assert "git-crypt" in site.run("status", "--wait", commit).expect(2).out


def move_behind_a_link(site, repo):
    (site.folder / "db.hcl").rename(repo.work / "common/db.hcl")
    link(repo, "volumes/common", "../common")
    push(repo)


def test_a_file_that_moves_behind_a_skipped_link_keeps_its_volume(site, applied):
    move_behind_a_link(site, applied)
    prune_twice(site)
    assert site.has_data()


def test_forgetting_to_follow_links_removes_nothing(site, applied):
    move_behind_a_link(site, applied)
    site.apply("--prune", "--follow-links").expect(0)
    prune_twice(site)
    assert site.has_data()


def test_a_link_that_breaks_behind_another_removes_nothing(site, applied):
    (applied.work / "common/real").mkdir()
    (site.folder / "db.hcl").rename(applied.work / "common/real/db.txt")
    link(applied, "common/db.hcl", "real/db.txt")
    link(applied, "volumes/common", "../common")
    push(applied)
    site.apply("--prune", "--follow-links").expect(0)
    (applied.work / "common/real/db.txt").rename(applied.work / "common/real/new.txt")
    push(applied)
    prune_twice(site, "--follow-links")
    assert site.has_data()


def test_the_loop_removes_a_volume_whose_file_behind_a_link_was_removed(site, applied):
    move_behind_a_link(site, applied)
    flags = "--path=volumes", "--follow-links", "--prune", "--interval=200ms"
    site.loop(*flags, source=applied.url).until("db", "in_sync")
    (applied.work / "common/db.hcl").unlink()
    push(applied)
    eventually(lambda: (len(site.disks()), site.ids()) == (1, ["other"]), "the removal")
