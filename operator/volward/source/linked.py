"""Adds the files behind symbolic links to a tree, with their history in git."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Protocol

from msgspec.structs import replace

from volward.model.history import Commit
from volward.model.spec import Problem
from volward.source import commits, links
from volward.source.git import Repository
from volward.source.links import Behind
from volward.source.tree import HISTORY, File, Hidden, Tree


class Source(links.Layout, Protocol):
    def ledger_path(self, path: str) -> str: ...

    def shown(self, path: str) -> str: ...

    def files(self, real_paths: Mapping[str, str]) -> Iterable[File]: ...


def added(tree: Tree, source: Source, behind: Behind) -> Tree:
    """Add the files behind links to a tree, which so far lists links and submodules as unread."""
    if not any(behind):
        return tree
    ledger_path = source.ledger_path
    real = {path: each.path for path, each in behind.files.items()}
    files = {file.path: file for file in (*source.files(real), *tree.files)}
    passed_over = [path for path, why in behind.skipped.items() if why]
    skipped = map(ledger_path, behind.skipped)  # guard: skipped-link-is-unread
    return replace(
        tree,
        files=tuple(file for _, file in sorted(files.items())),
        unread=tree.unread.difference(map(ledger_path, behind.followed)).union(skipped),
        skipped=tuple(
            (ledger_path(path), Problem(why.severity, source.shown(path), 1, 1, why.cause))
            for path, why in sorted(behind.skipped.items())
            if why
        ),
        hidden=partial(_hidden, tree.hidden, source, [] if behind.followed else passed_over),
    )


def _hidden(in_folders: Callable[[], Hidden], source: Source, starts: list[str]) -> Hidden:
    def behind_links() -> Iterator[File]:
        found = links.explore(source, starts, follow=True).files  # guard: behind-a-link-is-kept
        yield from source.files({path: each.path for path, each in found.items()})

    hidden = in_folders()
    return replace(hidden, files=chain(hidden.files, behind_links()))


def with_history(tree: Tree, repo: Repository, behind: Behind, prefix: str = "") -> Tree:
    """Make a tree's history follow its links. `prefix` turns repository paths into ledger paths."""
    real = {prefix + path: prefix + each.path for path, each in behind.files.items()}

    def last_edits(revision: str, paths: Collection[str], word: str) -> dict[str, Commit]:
        asked = {path: real.get(path, path) for path in paths}
        found = tree.last_edits(revision, set(asked.values()), word)
        return {path: found[each] for path, each in asked.items() if each in found}

    @lru_cache(maxsize=8)
    def through_links(commit: str, paths: frozenset[str]) -> Sequence[Tree]:
        found = tree.last_versions(commit, paths)
        seen = {file.path for each in (tree, *found) for file in each.files}
        unseen = {path.removeprefix(prefix) for path in paths - seen if path.startswith(prefix)}
        return *found, *_last_through_links(tree, repo, commit, unseen, prefix)

    return replace(
        tree,
        last_edits=last_edits,
        last_versions=lambda commit, paths: through_links(commit, frozenset(paths)),
    )


def _last_through_links(
    tree: Tree, repo: Repository, applied: str, paths: set[str], prefix: str
) -> Iterator[Tree]:
    """Yield the last version of each path that led to a file, whether the file or a link went."""
    if not (paths and tree.revision):
        return
    is_known = applied and tree.descends_from(applied)
    span = ["--boundary", f"^{applied}"] if is_known else [f"--max-count={HISTORY}"]
    listed = repo.run("rev-list", "--topo-order", *span, tree.revision, "--").replace("-", "")
    for commit in dict.fromkeys((tree.revision, *listed.split())):
        layout = commits.Layout(repo, commit)
        found = {path: links.resolve(layout, path) for path in paths}
        if real := {path: each.path for path, each in found.items() if each.kind == "file"}:
            paths = paths - real.keys()
            above = {place for path in real for place in commits.defaults_above(path)}
            defaults = {place: links.resolve(layout, place) for place in above}
            real |= {place: each.path for place, each in defaults.items() if each.kind == "file"}
            files = (replace(file, path=prefix + file.path) for file in layout.files(real))
            yield Tree(tuple(files), tree.origin, revision=commit)
        if not paths:
            return
