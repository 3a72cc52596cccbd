"""Files on this machine, in a git checkout or not."""

import os
import re
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.errors import VolwardError
from volward.model.spec import Origin, Problem, Unsettled
from volward.source import linked, links
from volward.source.checkout import Checkout, is_root
from volward.source.commits import is_walked
from volward.source.tree import DEFAULTS_FILE, EXTENSIONS, MAX_BYTES, File, Hidden, Tree, valid_text

SETTLE_FOR = 3.0  # seconds between the two reads that must agree before a file counts as removed
_RECENT = 0.5  # a folder that has settled is trusted for so long, and is then read again
_ATTEMPTS = 3  # to complete a walk during which no folder changes


class _Read(NamedTuple):
    tree: Tree
    checkout: Checkout | None
    undisturbed: bool  # git was not at work, and no folder changed meanwhile


def read(paths: Sequence[str], *, follow_links: bool = False) -> Tree:
    once = partial(_read, tuple(paths), follow_links)
    first = once()
    return replace(first.tree, unsettled=_Settling(first, once).check)


class _Settling:
    """Reads a folder again until two reads in a row, SETTLE_FOR apart, match the first read."""

    def __init__(self, first: _Read, read_again: Callable[[], _Read]) -> None:
        self._first, self._read_again = first, read_again
        self._read_at = time.monotonic()
        self._agreeing = int(first.undisturbed)
        self._changed = False

    def check(self) -> Unsettled | None:
        checkout = self._first.checkout
        if evidence := checkout and checkout.git_operation_marker():  # guard: git-at-work
            self._agreeing = 0  # git may bring back what the earlier reads lacked
            return Unsettled("git_at_work", evidence)
        if self._agreeing >= 2 and self._age >= _RECENT:  # guard: settled-is-read-again
            self._compare()
        while self._agreeing < 2 and self._age >= SETTLE_FOR:
            self._compare()
            if self._changed:
                break
        if self._agreeing >= 2:
            return None
        return Unsettled("changed" if self._changed else "read_once")

    @property
    def _age(self) -> float:
        return time.monotonic() - self._read_at

    def _compare(self) -> None:
        self._changed = not self._agrees()
        self._read_at = time.monotonic()
        self._agreeing = 0 if self._changed else self._agreeing + 1

    def _agrees(self) -> bool:
        try:
            again = self._read_again()
        except VolwardError:
            return False
        return again.undisturbed and again.tree.stamp == self._first.tree.stamp  # guard: two-reads


def _read(paths: Sequence[str], follow_links: bool) -> _Read:
    for given in paths:
        if not os.path.isdir(given) and not os.path.isfile(given):
            raise VolwardError(f"{valid_text(given)}: no such file or folder")
    try:
        return _read_existing(paths, follow_links)
    except OSError as error:
        raise VolwardError(valid_text(f"{error.filename or paths[0]}: {error.strerror}")) from None


def _read_existing(paths: Sequence[str], follow_links: bool) -> _Read:
    real = [Path(path).resolve() for path in paths]
    common = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in real]))
    checkout = Checkout.around(common)
    git_was_at_work = checkout and checkout.git_operation_marker()
    top = checkout.root if checkout else _outermost(common)
    ledger_path: Callable[[Path], str] = checkout.ledger_path if checkout else _absolute_path
    for _ in range(_ATTEMPTS):
        walk = _Walk()
        for shown, path in zip(paths, real, strict=True):
            if path.is_dir():
                walk.folder(shown, ledger_path(path))
            else:
                walk.file(os.path.normpath(shown), ledger_path(path), named=True)
            for folder in path.parents:
                if folder.is_relative_to(top):
                    walk.defaults(folder / DEFAULTS_FILE, ledger_path(folder / DEFAULTS_FILE))
        layout = _Layout(top, ledger_path, walk, checkout.submodules if checkout else ())
        behind = links.explore(layout, layout.starts(real), follow=follow_links)
        if undisturbed := walk.is_current():
            break
    given = zip(paths, real, strict=True)
    folders = [(shown, ledger_path(path)) for shown, path in given if path.is_dir()]
    tree = Tree(
        files=tuple(file for _, file in sorted(walk.files.items())),
        origin=Origin("", tuple(sorted(set(map(ledger_path, real))))),
        unread=frozenset(walk.unread),
        problems=tuple(walk.problems),
        hidden=partial(_hidden, folders, frozenset(walk.files)),
    )
    tree = linked.added(tree, layout, behind)
    if checkout:
        tree = checkout.complete(tree, real, behind if follow_links else None)
        undisturbed = undisturbed and not git_was_at_work and not checkout.git_operation_marker()
    return _Read(tree, checkout, undisturbed)


def _hidden(folders: Sequence[tuple[str, str]], visible: frozenset[str]) -> Hidden:
    walk = _Walk(enters_hidden=True)
    for shown, path in folders:
        walk.folder(shown, path)

    def is_hidden(path: str) -> bool:
        """Whether a path is in a hidden folder, unlike a file that has only just come back."""
        return any("/." in "/" + path.removeprefix(top + "/") for _, top in folders)

    files = [
        walk.files.pop(path) for path in sorted(walk.files.keys() - visible) if is_hidden(path)
    ]
    return Hidden(iter(files), walk.is_current)


def _absolute_path(path: Path) -> str:
    return valid_text(str(path))


def _working_folder() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None


def _relative(path: Path) -> str:
    return os.path.relpath(path) if _working_folder() else str(path)


def _outermost(folder: Path) -> Path:
    """Return the top folder for volward.hcl outside a repository: the working one, if above."""
    working = _working_folder()
    return working if working and folder.is_relative_to(working) else folder


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES) + 1)


def _stamp(path: str) -> Hashable:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Walk:
    def __init__(self, *, enters_hidden: bool = False) -> None:
        self._skipped = re.compile(r"\.git\Z" if enters_hidden else r"\.")
        self.files: dict[str, File] = {}
        self.unread: set[str] = set()
        self.links: dict[Path, str] = {}  # and submodules, each as the user would type it
        self.problems: list[Problem] = []
        self._folders: dict[str, Hashable] = {}

    def file(self, shown: str, path: str, *, named: bool = False) -> None:
        if named or path not in self.files:
            read = partial(_head, shown)
            self.files[path] = File(valid_text(path), valid_text(shown), _stamp(shown), read, named)

    def defaults(self, file: Path, path: str) -> None:
        if file.is_symlink():
            self.unread.add(path)
            self.links[file] = _relative(file)
        elif file.is_file():
            self.file(_relative(file), path)

    def folder(self, shown: str, path: str) -> None:
        pending = [(os.path.normpath(shown), path)]
        while pending:
            shown, path = pending.pop()
            try:
                for item in self.items(shown):
                    child = _join(shown, item.name), _join(path, item.name)
                    if item.is_symlink() or (item.is_dir() and is_root(Path(item))):
                        self.unread.add(valid_text(child[1]))
                        self.links[Path(shown).resolve() / item.name] = child[0]
                    elif item.is_dir() and not self._skipped.match(item.name):
                        pending.append(child)
                    elif item.is_file() and item.name.endswith(EXTENSIONS):
                        self.file(*child)
            except OSError as error:
                cause = f"unreadable: {error.strerror}"
                self.problems.append(Problem("error", valid_text(shown), 1, 1, cause))

    def items(self, folder: str) -> list[os.DirEntry[str]]:
        self._folders.setdefault(folder, _stamp(folder))
        return list(os.scandir(folder))

    def is_current(self) -> bool:
        """Whether no walked folder has changed. A walk misses a file that moves behind it."""
        try:
            return all(_stamp(folder) == stamp for folder, stamp in self._folders.items())
        except OSError:
            return False


class _Layout:
    """The folders and links below `root`, for following the links that a walk has met."""

    def __init__(
        self,
        root: Path,
        ledger_path: Callable[[Path], str],
        walk: _Walk,
        submodules: Collection[str],
    ) -> None:
        self._root, self._ledger_path, self._walk = root, ledger_path, walk
        self._submodules = submodules  # one that is not checked out is an empty folder
        self._shown = {path.relative_to(root).as_posix(): own for path, own in walk.links.items()}

    def starts(self, tops: Sequence[Path]) -> set[str]:
        below = (each.relative_to(self._root).as_posix() for each in tops)
        walked = (m for top in below for m in self._submodules if is_walked(m, top))
        return {*self._shown, *walked}

    def kind(self, path: str) -> links.Kind | None:
        place = self._root / path
        if place.is_symlink():
            return "link"
        if path in self._submodules or (place.is_dir() and is_root(place)):
            return "submodule"
        return "folder" if place.is_dir() else "file" if place.is_file() else None

    def target(self, link: str) -> str:
        return os.readlink(self._root / link)

    def names(self, folder: str) -> list[str]:
        return [item.name for item in self._walk.items(str(self._root / folder))]

    def ledger_path(self, path: str) -> str:
        return self._ledger_path(self._root / path)

    def shown(self, path: str) -> str:
        start = path
        while start and start not in self._shown:
            start = os.path.dirname(start)
        shown = self._shown[start] + path[len(start) :] if start else _relative(self._root / path)
        return valid_text(shown)

    def files(self, real_paths: Mapping[str, str]) -> Iterator[File]:
        for path, real in real_paths.items():
            place = str(self._root / real)
            yield File(
                self.ledger_path(path), self.shown(path), _stamp(place), partial(_head, place)
            )


def _join(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"
