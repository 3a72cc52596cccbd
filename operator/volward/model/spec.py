"""What the files say, and where they came from."""

import re
from functools import cache, cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import fields

from volward.model.backup import BackupRule, Repository
from volward.model.fullness import Grow
from volward.model.live import Node
from volward.model.schedule import Schedule, Window
from volward.model.secrets import has_hidden
from volward.model.snapshot import volume_in
from volward.model.take import Hooks
from volward.model.usage import split_index
from volward.model.volume import Key, Mode, Volume

MAX_MEMBERS = 1000
ENVIRONMENT_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
OnRemove = Literal["retain", "delete"]
# Never add to these: reviewed plan IDs and remembered refusals are digests of them.
_FIRST_SETTINGS = (
    "mode",
    "recreate",
    "discard_once",
    "on_remove",
    "grace",
    "renamed_from",
    "ignore",
    "paused",
    "per_alloc",
    "per_node",
    "exclude",
)
# These say when, where and whether a change may go on, not what the new disk is to be.
_TIMING = (
    "restart_jobs",
    "restart",
    "discard_ephemeral_disk",
    "window",
    "max_capacity",
    "avoid_nodes",
    "snapshots_after",
    "hooks",
    "backup",
    "grow",
)
_SHORT_ID = 8  # the characters of a node's ID that the CLI shows


class PerAlloc(Struct, frozen=True):
    count: int = 0
    job: str = ""


class Snapshots(Struct, frozen=True):
    schedule: Schedule | None = None
    keep: int | None = None  # how many of each kind to keep; None deletes no snapshot
    before_change: bool = False
    parameters: tuple[tuple[str, str], ...] = ()  # for the plugin, with each snapshot


class Settings(Struct, frozen=True):
    """The `volward` block, with the folder's defaults filled in."""

    mode: Mode | None = None
    recreate: Literal["safe", "discard", "never"] = "safe"
    discard_once: tuple[str, ...] = ()
    on_remove: OnRemove = "retain"
    grace: float = 24 * 3600.0
    renamed_from: str = ""
    ignore: tuple[str, ...] = ()
    paused: bool = False
    per_alloc: PerAlloc | None = None
    per_node: bool = False
    exclude: tuple[str, ...] = ()
    copy: Literal["auto", "clone", "snapshot", "job", "in-place"] = "auto"
    snapshots: Snapshots = Snapshots()
    restore_from: tuple[str, ...] = ()  # as written, with any `#text` after a name
    clone_from: str = ""
    restart_jobs: tuple[str, ...] = ()
    restart: Literal["rolling", "together"] = "rolling"  # for the members of a set
    discard_ephemeral_disk: bool = False  # of a job in `restart_jobs`, which a stop empties
    window: Window | None = None
    max_capacity: int = 0
    skip: bool = False
    avoid_nodes: tuple[str, ...] = ()
    snapshots_after: tuple[str, ...] = ()  # the volumes whose snapshots come first in a point
    hooks: Hooks | None = None
    backup: BackupRule | None = None
    grow: Grow | None = None

    def avoids(self, node: Node) -> bool:
        return any(names_node(each, node) for each in self.avoid_nodes)

    @property
    def is_set(self) -> bool:
        return self.per_node or self.per_alloc is not None

    @property
    def for_digest(self) -> dict[str, object]:
        """The settings for a digest: the same in every release, unless a newer one is used."""
        return {
            name: getattr(self, name)
            for name, default in _defaults(type(self))
            if name in _FIRST_SETTINGS or (name not in _TIMING and getattr(self, name) != default)
        }


def names_node(text: str, node: Node) -> bool:
    """Whether the text is the node's name, or its ID as the CLI shows it, short or whole."""
    return text in (node.name, node.id, node.id[:_SHORT_ID])


@cache
def _defaults(settings: type[Settings]) -> list[tuple[str, object]]:
    return [(each.name, getattr(settings(), each.name)) for each in fields(settings)]


class Spec(Struct, frozen=True):
    """One declared volume."""

    key: Key
    volume: Volume
    settings: Settings = Settings()
    file: str = ""  # as the user would type it
    path: str = ""  # as the ledger knows it
    lines: dict[str, int] = {}  # of the top-level keys, and of those in the file's volward block
    member_of: Key | None = None  # the set that the volume belongs to
    index: int | None = None  # its place in a per_alloc set
    spare: bool = False  # beyond the set's present size: kept, but never created
    # The file and line of each value that an environment gave: by key, or as `parameters.pool`.
    overlaid: dict[str, str] = {}

    @property
    def former_key(self) -> Key | None:
        """The disk's key under `renamed_from`. Only the ledger finds a volume of another type."""
        former = self.settings.renamed_from if self.key.type == "csi" else ""
        return self.key._replace(id=former) if former not in ("", self.key.id) else None

    @property
    def clone_sources(self) -> tuple[Key, ...]:
        return self.meant_by(self.settings.clone_from)

    def restore_sources(self, line: str) -> tuple[Key, ...]:
        """The volumes whose snapshot this `restore_from` line may mean, the best first."""
        return self.meant_by(volume_in(line)) or tuple(filter(None, (self.key, self.former_key)))

    def meant_by(self, other: str) -> tuple[Key, ...]:
        """Return the keys that `ID` or `NAMESPACE/ID` may mean in this file, the best first.

        A member of a set prefers the other set's member with the same index.
        """
        if not other:
            return ()
        namespace, _, name = other.rpartition("/")
        named = Key(self.key.type, namespace or self.key.namespace, name)
        if self.index is None or split_index(name)[1] is not None:
            return (named,)
        return named._replace(id=f"{name}[{self.index}]"), named

    @property
    def repository(self) -> Repository | None:
        rule = self.settings.backup
        return rule.repository(self.key.namespace) if rule else None

    @property
    def asked_size(self) -> int:
        """`capacity_min`, or else `capacity_max`, which a plugin may then give."""
        return self.volume.capacity_min or self.volume.capacity_max

    @property
    def disk_name(self) -> str:
        """The name under which the plugin is asked for the disk, or for a set's first disk."""
        if self.key.type != "csi" or self.declared_mode != "create":
            return ""
        is_whole_set = self.settings.per_alloc and not self.member_of
        return f"{self.volume.name or self.volume.id}-0" if is_whole_set else self.volume.name

    @property
    def declared_mode(self) -> Mode:
        """The mode as far as the file alone can tell."""
        return self.settings.mode or ("register" if self.volume.names_storage else "create")


class Problem(Struct, frozen=True):
    severity: Literal["error", "warning"]
    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}: " if self.file else ""
        return f"{place}{self.severity}: {self.message}"


class Origin(Struct, frozen=True):
    """Paths in a remote repository or, with no remote, on this machine."""

    remote: str
    paths: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((self.remote, *self.paths)).strip()

    def holds(self, path: str) -> bool:
        return any(own in (".", path) or path.startswith(own + "/") for own in self.paths)

    def covers(self, other: "Origin") -> bool:
        return self.remote == other.remote and all(map(self.holds, other.paths))


class Unsettled(Struct, frozen=True):
    """Why a file that is missing from a folder may be back in a moment."""

    cause: Literal["read_once", "changed", "git_at_work"]
    evidence: str = ""  # the file that shows git at work


class Desired(Struct, frozen=True, dict=True):
    """Everything read from one state of the files."""

    specs: tuple[Spec, ...] = ()
    problems: tuple[Problem, ...] = ()
    held: frozenset[Key] = frozenset()  # named by a file that is excluded or in error
    paths: frozenset[str] = frozenset()  # what exists, read or not, and is not skipped
    unread: frozenset[str] = frozenset()  # excluded files, links and submodules
    uncommitted: frozenset[str] = frozenset()  # the file itself, or a volward.hcl above it
    origin: Origin = Origin("", ())
    revision: str = ""
    held_specs: tuple[Spec, ...] = ()  # read, and not to be applied: they can only withdraw consent
    memberless: tuple[Spec, ...] = ()  # the sets that expand to no member
    windows: dict[str, Window | None] = {}  # by the folder whose volward.hcl has it
    environment: str = ""  # the environment that the files were read for
    environments: frozenset[str] = frozenset()  # every environment that the files name
    opaque: tuple[str, ...] = ()  # files that are encrypted or elsewhere, and may declare anything

    @cached_property
    def by_key(self) -> dict[Key, Spec]:
        return {spec.key: spec for spec in self.specs}

    @cached_property
    def has_hidden(self) -> bool:
        """Whether any volume needs the key for digests of secrets."""
        return any(has_hidden(spec.volume) for spec in self.specs)

    @cached_property
    def has_errors(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)
