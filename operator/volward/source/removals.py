"""The last committed versions of files that are gone."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from typing import NamedTuple

from volward.source import commits
from volward.source.commits import Entry
from volward.source.git import GitError, Repository
from volward.source.tree import DEFAULTS_FILE, HISTORY, File, Tree, valid_text


class _Version(NamedTuple):
    commit: str  # the last commit that had the file
    entry: Entry


class _Diff(NamedTuple):
    """What a commit added and removed, compared with one of its parents."""

    parent: str
    added: list[str]
    removed: list[Entry]


class Removals:
    """Finds the last committed versions of removed files.

    `tops` are the tree's paths in the repository. `prefix` turns such paths into ledger paths.
    """

    def __init__(self, repo: Repository, tree: Tree, tops: Sequence[str], prefix: str = "") -> None:
        self._repo, self._tree, self._tops, self._prefix = repo, tree, tops, prefix
        self._remembered = lru_cache(maxsize=8)(self._find)

    def last_versions(self, commit: str, paths: Collection[str]) -> Sequence[Tree]:
        """Return the last versions of `paths`, and of the files removed since `commit`.

        If `commit` is empty or unknown, the latest HISTORY commits are searched.
        """
        return self._remembered(commit, frozenset(paths))

    def _find(self, commit: str, paths: frozenset[str]) -> tuple[Tree, ...]:
        revision = self._tree.revision
        if not revision:
            if self._repo.resolve("HEAD"):
                raise GitError(f"git cannot read the history of {self._repo.folder}")
            return ()
        committed = commits.entries(self._repo, revision)
        gone = paths - self._present - {self._ledger_path(each.path) for each in committed}
        gone = frozenset(path for path in gone if self._is_in_repository(path))

        def is_wanted(path: str) -> bool:
            return self._ledger_path(path) in gone or self._is_read(path)

        versions = [
            _Version(revision, each)
            for each in committed
            if each.is_file and self._is_read(each.path) and self._is_absent(each.path)
        ]
        known = commit and self._repo.resolve(f"{commit}^{{commit}}")
        span = f"^{known}" if known else f"--max-count={HISTORY}"
        folder = self._folder_of({*gone, *map(self._ledger_path, self._tops)})
        recent = list(self._removed(self._lineage(span, revision), folder, is_wanted))
        if known and not self._tree.descends_from(known):
            recent += self._removed([[revision, known]], folder, is_wanted)
        not_committed = {each.entry.path for each in versions}
        versions += (each for each in recent if each.entry.path not in not_committed)
        if older := gone - {self._ledger_path(each.entry.path) for each in versions}:
            versions += self._removed(
                self._lineage(revision),
                self._folder_of(older),
                lambda path: self._ledger_path(path) in older,
            )
        return self._trees(versions)

    @cached_property
    def _present(self) -> frozenset[str]:
        return self._tree.unread | {file.path for file in self._tree.files}

    def _is_absent(self, path: str) -> bool:
        return self._ledger_path(path) not in self._present

    def _is_read(self, path: str) -> bool:
        is_defaults = posixpath.basename(path) == DEFAULTS_FILE
        return not is_defaults and any(commits.is_read(path, top) for top in self._tops)

    def _ledger_path(self, path: str) -> str:
        return self._prefix + valid_text(path)

    def _is_in_repository(self, ledger_path: str) -> bool:
        parts = ledger_path.removeprefix(self._prefix).split("/")
        return ledger_path.startswith(self._prefix) and not {"", ".."} & set(parts)

    def _folder_of(self, ledger_paths: Collection[str]) -> str:
        """Return one pathspec for all paths. It ends before a name that `valid_text` changed."""
        common = posixpath.commonpath([path.removeprefix(self._prefix) for path in ledger_paths])
        return "/".join(takewhile(lambda name: "\\" not in name, common.split("/"))) or "."

    def _lineage(self, *span: str) -> list[list[str]]:
        """Each commit followed by its parents, newest first."""
        listed = self._repo.run("rev-list", "--topo-order", "--parents", *span, "--")
        return [line.split() for line in listed.splitlines()]

    def _removed(
        self, lineage: list[list[str]], folder: str, is_wanted: Callable[[str], bool]
    ) -> Iterator[_Version]:
        """Yield each wanted file's removals, except those from before the file was added again."""
        removed: set[str] = set()
        added_before: set[str] = set()
        for diffs in self._diffs(lineage, folder, is_wanted):
            for version in self._removed_by(diffs):
                if version.entry.path not in added_before:
                    removed.add(version.entry.path)
                    yield version
            added_before |= removed.intersection(*(diff.added for diff in diffs))

    def _diffs(
        self, lineage: list[list[str]], folder: str, is_wanted: Callable[[str], bool]
    ) -> Iterator[list[_Diff]]:
        """Yield, for each commit that has parents, its diff against each parent."""
        pairs = "".join(f"{commit} {each}\n" for commit, *parents in lineage for each in parents)
        if not pairs:
            return
        options = "--stdin", "--always", "-r", "-z", "--no-renames", "--diff-filter=ADT"
        output = self._repo.run(
            "--literal-pathspecs", "diff-tree", *options, "--", folder, stdin=pairs
        )
        by_commit: dict[str, list[_Diff]] = defaultdict(list)
        parents_of = {commit: parents for commit, *parents in lineage}
        fields = iter(output.split("\0")[:-1])
        for field in fields:
            if not field.startswith(":"):
                diff = _Diff(parents_of[field][len(by_commit[field])], [], [])
                by_commit[field].append(diff)
            elif is_wanted(path := next(fields)):
                mode, _, blob, _, change = field[1:].split()
                if change == "A":
                    diff.added.append(path)
                elif (entry := Entry(path, mode, blob)).is_file:
                    diff.removed.append(entry)
        if sum(map(len, by_commit.values())) != pairs.count("\n"):
            raise GitError(f"git cannot read the history of {self._repo.folder}")
        yield from by_commit.values()

    def _removed_by(self, diffs: list[_Diff]) -> Iterator[_Version]:
        """Yield the file versions that one commit removed.

        A merge also drops stale copies from branches that never touched the file. Those are
        skipped.
        """
        from_all = set.intersection(*({each.path for each in diff.removed} for diff in diffs))
        for diff in diffs:
            if not diff.removed:
                continue
            others = [each.parent for each in diffs if each is not diff]
            touched = self._touched(diff.parent, others)
            for entry in diff.removed:
                if (
                    touched is None
                    or not touched.isdisjoint((entry.path, *commits.defaults_above(entry.path)))
                    or (entry.path in from_all and diff is diffs[0])
                ):
                    yield _Version(diff.parent, entry)

    def _touched(self, parent: str, others: list[str]) -> set[str] | None:
        """Return the paths that a branch changed since it forked, or None with no merge base."""
        base = others and self._repo.ask("merge-base", "--octopus", parent, *others)
        if not base:
            return None
        changed = self._repo.run("diff-tree", "-r", "-z", "--name-only", base, parent)
        return set(changed.split("\0"))

    def _trees(self, versions: list[_Version]) -> tuple[Tree, ...]:
        by_commit: dict[str, set[Entry]] = defaultdict(set)
        for commit, entry in versions:
            by_commit[commit].add(entry)
        for commit, found in by_commit.items():
            places = {place for each in found for place in commits.defaults_above(each.path)}
            found.update(commits.entries(self._repo, commit, places))
        blobs = (each.blob for found in by_commit.values() for each in found if each.is_file)
        contents = dict(commits.contents(self._repo, blobs))

        def file(entry: Entry) -> File:
            path = self._ledger_path(entry.path)
            read = partial(contents.__getitem__, entry.blob)
            return File(path, valid_text(entry.path), entry.blob, read, entry.path in self._tops)

        return tuple(
            Tree(
                tuple(file(each) for each in sorted(found) if each.is_file),
                self._tree.origin,
                frozenset(self._ledger_path(each.path) for each in found if not each.is_file),
                revision=commit,
            )
            for commit, found in by_commit.items()
        )
