"""The earlier versions of a tree's files, each with the commit that replaced it."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from volward.model.history import Commit
from volward.source import commits
from volward.source.git import GitError, Repository
from volward.source.links import Behind
from volward.source.tree import File, Past, valid_text

_LONGEST_SUBJECT = 100
_DEEPEN_WITHIN = 60.0


class _Change(NamedTuple):
    commit: Commit
    path: str
    blob: str  # the content that the commit replaced; empty if it added the file


def earlier_versions(
    repo: Repository,
    revision: str,
    tops: Sequence[str],
    prefix: str,
    behind: Behind | None,
    since: str,
) -> Past:
    """Return the files' versions from all history, or after `since` if that is an ancestor.

    `tops` are the tree's paths in the repository. `prefix` turns such paths into ledger paths.
    """
    trouble, has_since = "", since and repo.is_ancestor(since, revision)
    if not has_since:
        trouble = _deepen(repo)
        has_since = since and repo.is_ancestor(since, revision)
    span = [f"^{since}"] if has_since else []
    defaults = {place for top in tops for place in commits.defaults_above(top)}
    linked = [each.path or "." for each in behind.followed.values()] if behind else []

    def read_as(real: str) -> list[str]:
        paths = (real, *(behind.paths_to(real) if behind else ()))
        return [p for p in paths if p in defaults or any(commits.is_read(p, top) for top in tops)]

    changed = _changes(repo, [revision, *span], [*tops, *defaults, *linked])
    changes = [each._replace(path=path) for each in changed for path in read_as(each.path)]
    by_commit: dict[Commit, list[tuple[str, str]]] = defaultdict(list)
    for commit, path, blob in (*changes, *_before_moves(repo, changes, span, read_as)):
        by_commit[commit] += [(path, blob)] if blob else []
    data = dict(commits.contents(repo, (blob for own in by_commit.values() for _, blob in own)))
    versions = [(each, _files(own, data, prefix)) for each, own in by_commit.items() if own]
    added = {prefix + valid_text(each.path): each.commit for each in changes if not each.blob}
    return Past(versions, trouble, added, changes[0].commit if changes else None)


def _before_moves(
    repo: Repository,
    changes: list[_Change],
    span: Sequence[str],
    read_as: Callable[[str], list[str]],
) -> Iterator[_Change]:
    """The changes of files that were moved in from outside the tree, under their present paths."""
    added: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in (each for each in changes if not each.blob):
        added[each.commit.id][posixpath.basename(each.path)].append(each.path)
    if not added:
        return
    # Match by file name: to see a rename, git would have to fetch every file of a partial clone.
    moves: dict[str, dict[str, str]] = defaultdict(dict)
    for gone in _log(repo, "--no-walk", "--stdin", "--diff-filter=D", stdin="\n".join(added)):
        namesakes = added[gone.commit.id].get(posixpath.basename(gone.path))
        if namesakes and not read_as(gone.path):
            moves[gone.commit.id][gone.path] = max(namesakes, key=partial(_common_end, gone.path))
    for commit_id, moved in moves.items():
        found = [e for e in _changes(repo, [commit_id, *span], list(moved)) if e.path in moved]
        earlier = [each for each in found if each.commit.id != commit_id]
        for each in (*found, *_before_moves(repo, earlier, span, lambda _: [])):
            yield each._replace(path=moved[each.path])


def _common_end(one: str, other: str) -> int:
    return len(posixpath.commonprefix([one[::-1], other[::-1]]))


def _files(found: list[tuple[str, str]], data: Mapping[str, bytes], prefix: str) -> list[File]:
    paths = ((prefix + valid_text(path), blob) for path, blob in found)
    return [File(path, path, blob, partial(data.__getitem__, blob)) for path, blob in paths]


def _deepen(repo: Repository) -> str:
    """Fetch the history that a shallow clone lacks. Return a warning if that fails, or else ""."""
    if repo.ask("rev-parse", "--is-shallow-repository") != "true":
        return ""
    remotes = (repo.ask("remote") or "").split()
    remote = "origin" if "origin" in remotes or not remotes else remotes[0]
    try:
        options = "--unshallow", "--no-tags", "--no-recurse-submodules"
        repo.run("fetch", *options, "--end-of-options", remote, timeout=_DEEPEN_WITHIN)
    except GitError:  # git's words may hold the remote's password
        return (
            "this clone is shallow, and git fetch --unshallow fails, so an edit that gave a volume "
            "another disk may go unseen; clone with the whole history"
        )
    return ""


def _changes(repo: Repository, span: Sequence[str], pathspecs: Sequence[str]) -> Iterator[_Change]:
    """Yield the changes to some paths in a span of commits, newest first."""
    only = pathspecs if len(pathspecs) <= commits.MAX_PATHSPECS else ()
    return _log(repo, "--full-history", "--topo-order", "--end-of-options", *span, "--", *only)


def _log(repo: Repository, *which: str, stdin: str = "") -> Iterator[_Change]:
    options = "-z", "--raw", "-c", "--root", "--no-renames", "--no-abbrev"
    form = "--no-show-signature", "--format=/%H %s"
    fields = iter(
        repo.run("--literal-pathspecs", "log", *options, *form, *which, stdin=stdin).split("\0")
    )
    commit = Commit("")
    for field in (each.lstrip("\n") for each in fields):
        if field.startswith("/"):
            commit_id, _, subject = field[1:].partition(" ")
            commit = Commit(commit_id, subject=valid_text(subject)[:_LONGEST_SUBJECT])
        elif parents := len(field) - len(field.lstrip(":")):
            words, path = field[parents:].split(), next(fields)
            earlier = zip(words[:parents], words[parents + 1 :], strict=False)
            blobs = [blob for mode, blob in earlier if mode.startswith("100")]
            yield from (_Change(commit, path, blob) for blob in blobs or [""])
