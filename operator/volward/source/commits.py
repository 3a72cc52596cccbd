"""Reading a commit's files and ancestors, in a checkout or in the cache."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from volward.source.git import GitError, Repository
from volward.source.tree import DEFAULTS_FILE, EXTENSIONS, MAX_BYTES, File, valid_text

MAX_PATHSPECS = 200  # beyond this, listing the whole commit is quicker


class Entry(NamedTuple):
    path: str  # as git spells it, which may not be UTF-8
    mode: str
    blob: str

    @property
    def is_file(self) -> bool:
        """False for a link or a submodule."""
        return self.mode.startswith("100")


def entries(repo: Repository, commit: str, only: Collection[str] | None = None) -> list[Entry]:
    pathspecs = only if only and len(only) <= MAX_PATHSPECS else ()
    listing = repo.run("--literal-pathspecs", "ls-tree", "-r", "-z", commit, "--", *pathspecs)
    found = []
    for line in listing.split("\0")[:-1]:
        details, _, path = line.partition("\t")
        mode, _, blob = details.split()
        if only is None or path in only:
            found.append(Entry(path, mode, blob))
    return found


def is_read(path: str, top: str) -> bool:
    """Whether a walk from `top` reads this file."""
    if path == top:
        return True
    below = posixpath.dirname(path if top == "." else path[len(top) + 1 :])
    return _could_be_read(path, top) and "/." not in f"/{below}"


def _could_be_read(path: str, top: str) -> bool:
    return path.endswith(EXTENSIONS) and (top == "." or path.startswith(top + "/"))


def hidden_files(repo: Repository, commit: str, top: str) -> Iterator[File]:
    """The files that a walk from `top` passes over since they are in hidden folders."""
    paths = defaultdict(list)
    for each in entries(repo, commit):
        if each.is_file and _could_be_read(each.path, top) and not is_read(each.path, top):
            paths[each.blob].append(valid_text(each.path))
    for blob, data in contents(repo, paths):
        yield from (File(path, path, blob, partial(bytes, data)) for path in paths[blob])


def defaults_above(path: str) -> Iterator[str]:
    """Each place where a volward.hcl would apply to this path."""
    while path:
        path = posixpath.dirname(path)
        yield posixpath.join(path, DEFAULTS_FILE)


def contents(repo: Repository, blobs: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Each blob's first MAX_BYTES + 1 bytes, from one git process."""
    wanted = set(blobs)
    if not wanted:
        return
    with suppress(BrokenPipeError), repo.start("cat-file", "--batch") as process:
        assert process.stdin
        assert process.stdout
        for blob in sorted(wanted):
            os.write(process.stdin.fileno(), f"{blob}\n".encode())
            header = process.stdout.readline().split()
            if len(header) != 3:
                break
            size = int(header[2])
            data = process.stdout.read(min(size, MAX_BYTES + 1))
            left = size + 1 - len(data)  # a newline follows the content
            while left and (skipped := process.stdout.read(min(left, MAX_BYTES))):
                left -= len(skipped)
            if left:
                break
            wanted.remove(blob)
            yield blob, data
    if wanted:
        raise GitError(f"git cannot read object {min(wanted)} in {repo.folder}")


class Ancestry:
    """The commits that lead to one revision. `history` starts with that revision."""

    def __init__(self, repo: Repository, history: Sequence[str]) -> None:
        self._repo, self._history = repo, history
        self._known = set(history)

    def includes(self, commit: str) -> bool:
        """Only a yes is remembered, since git also says no while a repository is damaged."""
        if commit in self._known:
            return True
        if self._history and self._repo.is_ancestor(commit, self._history[0]):
            self._known.add(commit)
        return commit in self._known
