"""Reading a commit's files and ancestors, in a checkout or in the cache."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from volward.source.git import GitError, Repository
from volward.source.links import Kind
from volward.source.tree import DEFAULTS_FILE, EXTENSIONS, MAX_BYTES, File, valid_text

MAX_PATHSPECS = 200  # beyond this, listing the whole commit is quicker


class Entry(Struct, frozen=True, order=True, gc=False):
    path: str  # as git spells it, which may not be UTF-8
    mode: str
    blob: str

    @property
    def is_file(self) -> bool:
        """Whether the entry is a regular file, and not a symbolic link or a submodule."""
        return self.mode.startswith("100")


MakeFiles = Callable[[list[Entry]], Iterable[File]]
_KINDS: dict[str, Kind] = {"100": "file", "120": "link", "160": "submodule", "040": "folder"}


def entries(repo: Repository, commit: str, only: Collection[str] | None = None) -> list[Entry]:
    pathspecs = only if only and len(only) <= MAX_PATHSPECS else ()
    return [each for each in below(repo, commit, pathspecs) if only is None or each.path in only]


def below(repo: Repository, commit: str, paths: Iterable[str]) -> list[Entry]:
    """List a commit's entries at or below some paths, or all its entries if there are no paths."""
    return _listed(repo, "-r", commit, "--", *paths)


def _listed(repo: Repository, *arguments: str) -> list[Entry]:
    found = []
    for line in repo.run("--literal-pathspecs", "ls-tree", "-z", *arguments).split("\0")[:-1]:
        details, _, path = line.partition("\t")
        mode, _, blob = details.split()
        found.append(Entry(path, mode, blob))
    return found


class Layout:
    """A commit's folders and links. Each folder is listed when it is first asked for."""

    def __init__(self, repo: Repository, commit: str, files: MakeFiles | None = None) -> None:
        self._repo, self._commit = repo, commit
        self._files = files or partial(_in_memory, repo)
        self._folders: dict[str, dict[str, Entry]] = {}
        self.targets: dict[str, bytes] = {}  # by blob

    def kind(self, path: str) -> Kind | None:
        entry = self._entry(path)
        return _KINDS.get(entry.mode[:3]) if entry else None

    def target(self, link: str) -> str:
        entry = self._entry(link)
        assert entry
        if entry.blob not in self.targets:  # read the folder's links at once; each may fetch
            beside = self._folder(posixpath.dirname(link)).values()
            self.targets.update(
                contents(self._repo, (e.blob for e in beside if e.mode[:3] == "120"))
            )
        return os.fsdecode(self.targets[entry.blob])

    def names(self, folder: str) -> Iterable[str]:
        return self._folder(folder).keys()

    def ledger_path(self, path: str) -> str:
        return valid_text(path)

    shown = ledger_path

    def files(self, real_paths: Mapping[str, str]) -> Iterable[File]:
        found = ((path, self._entry(real)) for path, real in real_paths.items())
        return self._files([replace(entry, path=path) for path, entry in found if entry])

    def _entry(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        return self._folder(folder).get(name)

    def _folder(self, path: str) -> dict[str, Entry]:
        if path not in self._folders:
            own = self._entry(path) if path else Entry("", "040000", self._commit)
            listed = _listed(self._repo, own.blob) if own and own.mode[:3] == "040" else []
            self._folders[path] = {each.path: each for each in listed}
        return self._folders[path]


def _in_memory(repo: Repository, found: list[Entry]) -> Iterator[File]:
    data = dict(contents(repo, (each.blob for each in found)))
    for each in found:
        path = valid_text(each.path)
        yield File(path, path, each.blob, partial(bytes, data[each.blob]))


def is_read(path: str, top: str) -> bool:
    """Whether a walk from `top` reads this file."""
    return path == top or (path.endswith(EXTENSIONS) and is_walked(path, top))


def is_walked(path: str, top: str) -> bool:
    """Whether a walk from `top` reaches this path. It enters no hidden folder."""
    if top not in (".", path) and not path.startswith(top + "/"):
        return False
    below = "/" + path if top == "." else path[len(top) :]
    return "/." not in below or "/." not in below.rpartition("/")[0]


def _could_be_read(path: str, top: str) -> bool:
    return path.endswith(EXTENSIONS) and (top == "." or path.startswith(top + "/"))


def hidden_files(repo: Repository, commit: str, top: str) -> Iterator[File]:
    """The files that a walk from `top` passes over since they are in hidden folders."""
    paths = defaultdict(list)
    for each in below(repo, commit, [top]):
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
    """Yield each blob's ID and first MAX_BYTES + 1 bytes, read through one git process."""
    wanted = set(blobs)
    if not wanted:
        return
    repo.supply(wanted)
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
        """Whether a commit is an ancestor. Only a yes is cached: a damaged repository says no."""
        if commit in self._known:
            return True
        if self._history and self._repo.is_ancestor(commit, self._history[0]):
            self._known.add(commit)
        return commit in self._known
