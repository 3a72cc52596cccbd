"""Files on this machine, in a git checkout or not."""

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from volward.model.errors import VolwardError
from volward.model.spec import Origin, Problem
from volward.source import git
from volward.source.tree import DEFAULTS_FILE, EXTENSIONS, HISTORY, MAX_BYTES, File, Tree


def read(paths: Sequence[str]) -> Tree:
    for given in paths:
        if not os.path.isdir(given) and not os.path.isfile(given):
            raise VolwardError(f"{given}: no such file or folder")
    real = [Path(path).resolve() for path in paths]
    common = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in real]))
    root = next((folder for folder in (common, *common.parents) if _is_root(folder)), None)
    remote = _remote(root) if root else ""

    def ledger_path(path: Path) -> str:
        return path.relative_to(root).as_posix() if root and remote else str(path)

    walk = _Walk()
    for shown, path in zip(paths, real, strict=True):
        if path.is_dir():
            walk.folder(shown, ledger_path(path))
        else:
            walk.file(os.path.normpath(shown), ledger_path(path), named=True)
        for folder in path.parents:
            if folder.is_relative_to(root or _outermost(common)):
                defaults = folder / DEFAULTS_FILE
                if defaults.is_symlink():
                    walk.unread.add(ledger_path(defaults))
                elif defaults.is_file():
                    walk.file(os.path.relpath(defaults), ledger_path(defaults))
    uncommitted: set[str] = set()
    if root:
        index = _index(root)
        walk.unread.update(ledger_path(root / path) for path in _left_out(root, index))
        if remote:
            uncommitted = walk.files.keys() - _committed(root, index)

    log = root and git.ask(root, "rev-list", f"--max-count={HISTORY}", "HEAD", "--")
    history = tuple(log.split()) if log else ()
    return Tree(
        files=tuple(file for _, file in sorted(walk.files.items())),
        origin=Origin(remote, tuple(sorted(set(map(ledger_path, real))))),
        unread=frozenset(walk.unread),
        uncommitted=frozenset(uncommitted),
        problems=tuple(walk.problems),
        revision=history[0] if history else "",
        descends_from=cache(lambda old: bool(history) and git.is_ancestor(common, old, history[0])),
        history=history,
    )


def _is_root(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _outermost(folder: Path) -> Path:
    """With no repository to stop at, defaults count from the working folder down."""
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder


def _remote(root: Path) -> str:
    names = (git.ask(root, "remote") or "").split()
    if not names:
        return ""
    name = "origin" if "origin" in names else names[0]
    url = git.ask(root, "config", "--get", f"remote.{name}.url") or ""
    return git.canonical(url if git.is_url(url) else str(root / url))


def _index(root: Path) -> dict[str, str]:
    """Each tracked file, with git's letter for its kind."""
    listed = (git.ask(root, "ls-files", "-t", "-z") or "").split("\0")
    return {each[2:]: each[0] for each in listed if each.endswith(EXTENSIONS)}


def _left_out(root: Path, index: dict[str, str]) -> list[str]:
    """The files that a sparse checkout does not have."""
    return [path for path, kind in index.items() if kind == "S" and not (root / path).exists()]


def _committed(root: Path, index: dict[str, str]) -> set[str]:
    edits = git.ask(root, "--no-optional-locks", "status", "-z", "--no-renames", "-uno")
    return set() if edits is None else index.keys() - {each[3:] for each in edits.split("\0")}


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES) + 1)


class _Walk:
    def __init__(self) -> None:
        self.files: dict[str, File] = {}
        self.unread: set[str] = set()
        self.problems: list[Problem] = []

    def file(self, shown: str, path: str, *, named: bool = False) -> None:
        if named or path not in self.files:
            status = os.stat(shown)
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            self.files[path] = File(path, shown, stamp, partial(_head, shown), named)

    def folder(self, shown: str, path: str) -> None:
        pending = [(os.path.normpath(shown), path)]
        while pending:
            shown, path = pending.pop()
            try:
                for item in list(os.scandir(shown)):
                    child = _join(shown, item.name), _join(path, item.name)
                    if item.is_symlink() or (item.is_dir() and _is_root(Path(item))):
                        self.unread.add(child[1])
                    elif item.is_dir() and not item.name.startswith("."):
                        pending.append(child)
                    elif item.is_file() and item.name.endswith(EXTENSIONS):
                        self.file(*child)
            except OSError as error:
                self.problems.append(Problem("error", shown, 1, 1, f"unreadable: {error.strerror}"))


def _join(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"
