"""The earlier versions of a tree's files, each with the commit that replaced it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from volward.model.history import Commit
from volward.source import commits
from volward.source.git import GitError, Repository
from volward.source.links import Behind
from volward.source.tree import File, Past, valid_text

_LONGEST_SUBJECT = 100
_DEEPEN_WITHIN = 60.0


def earlier_versions(
    repo: Repository,
    revision: str,
    tops: Sequence[str],
    prefix: str,
    behind: Behind | None,
    since: str,
) -> Past:
    """Of all history, or of the commits after `since` if the repository has that.

    `tops` are the tree's paths in the repository, and `prefix` makes ledger paths of such paths.
    """
    trouble = "" if since and repo.is_ancestor(since, revision) else _deepen(repo)
    span = [f"^{since}"] if since and repo.is_ancestor(since, revision) else []
    defaults = {place for top in tops for place in commits.defaults_above(top)}
    linked = [each.path or "." for each in behind.followed.values()] if behind else []
    changed = list(_replaced(repo, [revision, *span], [*tops, *defaults, *linked]))
    by_commit: dict[Commit, list[tuple[str, str]]] = defaultdict(list)
    for commit, real, blob in changed:
        paths = (real, *(behind.paths_to(real) if behind else ()))
        read = (p for p in paths if p in defaults or any(commits.is_read(p, top) for top in tops))
        by_commit[commit] += ((path, blob) for path in read)
    data = dict(commits.contents(repo, (blob for own in by_commit.values() for _, blob in own)))
    versions = [(each, _files(own, data, prefix)) for each, own in by_commit.items() if own]
    return Past(versions, trouble)


def _files(found: list[tuple[str, str]], data: Mapping[str, bytes], prefix: str) -> list[File]:
    paths = ((prefix + valid_text(path), blob) for path, blob in found)
    return [File(path, path, blob, partial(data.__getitem__, blob)) for path, blob in paths]


def _deepen(repo: Repository) -> str:
    """Fetches the history that a shallow clone lacks. Gives why it cannot, if so."""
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


def _replaced(
    repo: Repository, span: Sequence[str], pathspecs: Sequence[str]
) -> Iterator[tuple[Commit, str, str]]:
    """Each commit, newest first, with the path and earlier blob of each file that it changed."""
    options = "-z", "--raw", "-c", "--full-history", "--no-renames", "--no-abbrev", "--topo-order"
    form = "--no-show-signature", "--format=/%H %s"
    log = "--literal-pathspecs", "log", *options, *form, "--end-of-options", *span
    only = pathspecs if len(pathspecs) <= commits.MAX_PATHSPECS else ()
    fields = iter(repo.run(*log, "--", *only).split("\0"))
    commit = Commit("")
    for field in (each.lstrip("\n") for each in fields):
        if field.startswith("/"):
            commit_id, _, subject = field[1:].partition(" ")
            commit = Commit(commit_id, subject=valid_text(subject)[:_LONGEST_SUBJECT])
        elif parents := len(field) - len(field.lstrip(":")):
            words, path = field[parents:].split(), next(fields)
            earlier = zip(words[:parents], words[parents + 1 :], strict=False)
            yield from ((commit, path, blob) for mode, blob in earlier if mode.startswith("100"))
