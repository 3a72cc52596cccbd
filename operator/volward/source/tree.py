"""One state of the volume files, whether read from a folder or from a commit."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

from msgspec import Struct

from volward.model.history import Commit
from volward.model.spec import Origin, Problem, Unsettled

EXTENSIONS = (".hcl", ".nomad", ".volume", ".json")
DEFAULTS_FILE = "volward.hcl"
MAX_BYTES = 1 << 20
HISTORY = 200


class File(Struct, frozen=True):
    path: str  # from the repository's root, or absolute outside a repository
    shown: str  # as the user would type it
    stamp: Hashable  # changes whenever the content does
    read: Callable[[], bytes]  # returns at most MAX_BYTES + 1 bytes
    named: bool = False  # the file itself was named on the command line


class Hidden(Struct, frozen=True):
    """What lies in a tree's hidden folders, and behind the links that are not followed."""

    files: Iterable[File] = ()  # may be read as they are asked for, and only once
    is_current: Callable[[], bool] = lambda: True  # no file has come, gone or moved since


class Past(Struct, frozen=True):
    """The earlier versions of a tree's files, from git's history."""

    versions: Sequence[tuple[Commit, Sequence[File]]] = ()  # by the commit that replaced them
    trouble: str = ""  # why some versions may be missing
    added: Mapping[str, Commit] = {}  # by path, the commit that first had the file
    newest: Commit | None = None  # the newest commit that changed any of the files


class Tree(Struct, frozen=True):
    files: tuple[File, ...]  # with every volward.hcl that applies to them
    origin: Origin
    unread: frozenset[str] = frozenset()  # links and submodules
    skipped: tuple[tuple[str, Problem], ...] = ()  # unread paths that may have volume files
    uncommitted: frozenset[str] = frozenset()  # new, edited or gone, in a clone that has a remote
    problems: tuple[Problem, ...] = ()
    revision: str = ""
    descends_from: Callable[[str], bool] = lambda commit: False
    history: tuple[str, ...] = ()  # the latest commits, newest first
    subject: str = ""
    # Asked each time that a decision depends on a file's absence. It never sleeps.
    unsettled: Callable[[], Unsettled | None] = lambda: None
    # The last version that git has of each file removed since a commit, and of some paths that are
    # gone, whenever they went. Each tree has such files with the volward.hcl files that applied.
    # The latest removal comes first. A file has several last versions if merged branches differed.
    last_versions: Callable[[str, Collection[str]], Sequence["Tree"]] = lambda commit, paths: ()
    hidden: Callable[[], Hidden] = Hidden  # costly: tools keep thousands of files there
    # For each of some paths, the commit that last changed it, as of a revision. With a word,
    # only changes to lines that contain the word count.
    last_edits: Callable[[str, Collection[str], str], Mapping[str, Commit]] = lambda *asked: {}
    past: Callable[[str], Past] = lambda since: Past()  # since a commit; with "", all history
    remote_url: str = ""  # as git has it, which may hold a password

    @property
    def stamp(self) -> Hashable:
        files = tuple((file.path, file.stamp) for file in self.files)
        return self.revision, files, self.unread, self.uncommitted, self.problems, self.skipped


NO_FILES = Tree((), Origin("", ()))


def valid_text(name: str) -> str:
    """Spells each byte that is not UTF-8 as `\\xNN`, so that the name can be stored and shown."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
