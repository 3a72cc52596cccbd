"""What git knows about a folder in a checkout. Only `Tree.past` writes to the repository."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from volward.model.history import Commit
from volward.model.spec import Origin, Problem
from volward.source import commits, edits, git, linked
from volward.source.links import Behind
from volward.source.removals import Removals
from volward.source.tree import EXTENSIONS, HISTORY, Tree, valid_text
from volward.source.versions import earlier_versions

_WORK_MARKERS = (
    "index.lock",
    "HEAD.lock",
    "MERGE_HEAD",
    "rebase-merge",
    "rebase-apply",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "sequencer",
    "BISECT_LOG",
)


def is_root(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


class Checkout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._git = git.Repository(root)

    @classmethod
    def around(cls, folder: Path) -> "Checkout | None":
        return next((cls(each) for each in (folder, *folder.parents) if is_root(each)), None)

    def ledger_path(self, path: Path) -> str:
        return valid_text(path.relative_to(self.root).as_posix() if self._remote else str(path))

    def git_operation_marker(self) -> str:
        """Return the marker file of a running or unfinished git operation, or "" if none."""
        markers = (self._git_folder / name for name in _WORK_MARKERS)
        return next((valid_text(str(each)) for each in markers if os.path.lexists(each)), "")

    @property
    def submodules(self) -> set[str]:
        return {path for path, details in self._index.items() if details[2:5] == "160"}

    @cached_property
    def _index(self) -> dict[str, str]:
        """The status tag and file mode of each path in git's index."""
        listed = (self._git.ask("ls-files", "-t", "--stage", "-z") or "").split("\0")[:-1]
        found = (each.split("\t", 1) for each in listed)
        return {path: own for own, path in found}

    def complete(self, tree: Tree, paths: Sequence[Path], behind: Behind | None = None) -> Tree:
        """Add the remote, the history and the uncommitted files to a tree read from `paths`.

        `behind` is what the tree's symbolic links lead to, if they were followed.
        """
        # A sparse checkout lacks files that nobody removed.
        sparse = [path for path, details in self._index.items() if details[0] == "S"]
        sparse = [path for path in sparse if self._may_be_read(path)]
        sparse = [path for path in sparse if not os.path.lexists(self.root / path)]
        tops = [path.relative_to(self.root).as_posix() for path in paths]
        sparse += (flattened := self._links_as_files())
        sparse += [each for path in sparse for each in behind.paths_to(path)] if behind else []
        left_out = {self.ledger_path(self.root / path) for path in sparse}
        log = self._git.ask("rev-list", f"--max-count={HISTORY}", "HEAD", "--")
        history = tuple((log or "").split())
        tree = replace(
            tree,
            origin=Origin(self._remote, tree.origin.paths),
            unread=tree.unread | left_out,
            skipped=(*tree.skipped, *self._warnings(flattened, tops)),
            revision=history[0] if history else "",
            descends_from=commits.Ancestry(self._git, history).includes,
            history=history,
            remote_url=self.remote_url,
        )
        if self._remote:
            found = frozenset(file.path for file in tree.files)
            tree = replace(tree, uncommitted=self._uncommitted(found, behind))
        if not history and self._git_folder.is_dir() and not os.listdir(self._git_folder):
            return tree  # an empty .git only marks the top folder
        prefix = "" if self._remote else valid_text(os.path.join(self.root, ""))
        tree = replace(
            tree,
            last_versions=Removals(self._git, tree, tops, prefix).last_versions,
            last_edits=partial(self._last_edits, prefix),
        )
        if history:
            past = partial(earlier_versions, self._git, history[0], tops, prefix, behind)
            tree = replace(tree, past=past)
        return linked.with_history(tree, self._git, behind, prefix) if behind else tree

    def _may_be_read(self, path: str) -> bool:
        return path.endswith(EXTENSIONS) or self._index[path][2:5] != "100"

    def _links_as_files(self) -> list[str]:
        """Return the symbolic links that git checked out as files, as core.symlinks is off."""
        found = [path for path, details in self._index.items() if details[2:5] == "120"]
        if not found or self._git.ask("config", "--bool", "core.symlinks") != "false":
            return []
        return [path for path in found if not os.path.islink(self.root / path)]

    def _warnings(self, links: list[str], tops: list[str]) -> Iterator[tuple[str, Problem]]:
        cause = "a symbolic link that is checked out as a file, and skipped. Set core.symlinks"
        for link in (each for each in links if any(commits.is_walked(each, top) for top in tops)):
            path = self.ledger_path(self.root / link)
            yield path, Problem("warning", path, 1, 1, cause)

    def _last_edits(
        self, prefix: str, revision: str, paths: Collection[str], word: str
    ) -> dict[str, Commit]:
        """Return the commit that last changed each file, except files with uncommitted edits."""
        found = edits.last_edits(self._git, prefix, revision, paths, word)
        status = self._git.ask("--no-optional-locks", "status", "-z", "--no-renames", "-uno") or ""
        edited = {prefix + valid_text(each[3:]) for each in status.split("\0")}
        return {path: commit for path, commit in found.items() if path not in edited}

    def _uncommitted(self, found: frozenset[str], behind: Behind | None) -> frozenset[str]:
        """Return the files in `found` that are new or edited, and the files that only HEAD has."""
        status = self._git.ask("--no-optional-locks", "status", "-z", "--no-renames", "-uno")
        if status is None:
            return found
        # Where links are followed, any path that is gone may have been a link.
        edits = [each for each in status.split("\0") if behind or each.endswith(EXTENSIONS)]
        unedited = self._index.keys() - {each[3:] for each in edits}
        deleted = [each[3:] for each in edits if "D" in each[:2]]
        if behind:
            clean = {p for p, e in behind.files.items() if unedited.issuperset((e.path, *e.links))}
            unedited = unedited - behind.files.keys() | clean
            deleted += [each for path in deleted for each in behind.paths_to(path)]
        return found.difference(map(valid_text, unedited)).union(map(valid_text, deleted))

    @cached_property
    def _remote(self) -> str:
        return self.remote_url and valid_text(git.canonical(self.remote_url))

    @cached_property
    def remote_url(self) -> str:
        names = (self._git.ask("remote") or "").split()
        if not names:
            return ""
        name = "origin" if "origin" in names else names[0]
        url = self._git.ask("config", "--get", f"remote.{name}.url") or ""
        return url if git.is_url(url) else str(self.root / url)

    @cached_property
    def _git_folder(self) -> Path:
        """The repository's git folder. In a worktree or submodule, .git is a file naming it."""
        dot_git = self.root / ".git"
        if dot_git.is_dir():
            return dot_git
        return self.root / os.fsdecode(dot_git.read_bytes()).removeprefix("gitdir:").strip()
