"""The Nomad batch jobs that copy, back up or restore a volume: as asked for, and as seen."""

from typing import Literal, NamedTuple

from msgspec import Struct

from volward.model.backup_order import Order, Signal
from volward.model.progress import Progress
from volward.model.usage import Privilege
from volward.model.volume import Capability, Key, Volume, digest, readable

COPY_PREFIX = "volward-copy-"
Role = Literal["pull", "serve"]  # "serve" only where no node can mount both volumes
# The first three run while a job has the source. "live" and "seed" are first passes: beside that
# job, or from a temporary clone. A "trial" copies nothing.
Work = Literal["live", "seed", "trial", "last"]


def family(key: Key, staging_id: str) -> str:
    """Return the prefix that the IDs of all jobs of one build share."""
    return f"{COPY_PREFIX}{readable(key.id)}-{digest(key[:3], staging_id)}-"


class Family(NamedTuple):
    """Where to find the jobs of one build, or of one run of a backup."""

    prefix: str
    namespaces: tuple[str, ...]
    source: Key | None = None  # any use of this volume makes its copy worthless


class JobKey(NamedTuple):
    namespace: str
    id: str


class Attachment(Struct, frozen=True):
    """A copy job's `volume` block."""

    volume: Volume
    capability: Capability
    read_only: bool = False
    fs_type: str = ""
    mount_flags: tuple[str, ...] = ()


class Placement(Struct, frozen=True):
    """The nodes on which a copy job may run, and what the job needs to run there."""

    pool: str
    driver: str
    nodes: tuple[str, ...] = ()  # empty where the job's volumes narrow the pool down enough
    preferred: tuple[str, ...] = ()
    has_ipv6: bool = False  # a node advertises an IPv6 address
    is_beside_user: bool = False  # the copy job may have to fit beside the job on the source


class Image(NamedTuple):
    name: str
    auth: str = ""  # the path of the Variable with the login to its registry
    auth_namespace: str = ""


class CopyJob(Struct, frozen=True):
    """A copy job to submit. Without a target, it serves its source to another copy job.

    With a target it pulls, from its own source or from `server`. A trial lacks the source, which
    cannot be mounted beside its writer. A job with an `order` runs restic instead, and a job with a
    `command` runs that command on its target.
    """

    key: JobKey
    image: Image
    placement: Placement
    source: Attachment | None = None
    target: Attachment | None = None
    server: JobKey | None = None  # the job that it pulls from
    address: str = ""  # of `server`
    verified: str = ""  # the source's fingerprint, when an earlier run verified the copy
    work: Work = "last"
    privilege: Privilege = ""
    order: Order | None = None
    signal: Signal = Signal()  # the signal that the job starts with
    command: tuple[str, ...] = ()

    @property
    def serves(self) -> bool:
        return self.target is None and self.order is None

    @property
    def uses_tunnel(self) -> bool:
        return self.serves or self.server is not None


class CopyRun(Struct, frozen=True):
    """A copy job as Nomad has it. In the state "gone", only the job's Variable is left."""

    key: JobKey
    state: Literal["gone", "unplaced", "starting", "running", "succeeded", "failed"]
    is_stopped: bool = False
    may_go_on: bool = False  # Nomad means to replace an allocation that has ended
    has_variable: bool = False
    node: str = ""  # of its last allocation
    allocations: tuple[str, ...] = ()  # without any that were lost with their node
    address: str = ""  # where it serves
    progress: Progress | None = None
    exit_code: int | None = None
    trouble: str = ""  # its last lines, which may echo a secret, or why it is not placed
    lacks_room: bool = False  # a node would take the job if it had more CPU or memory free
    # The job ended while this process watched, and Nomad has no trace of a use of the source since.
    is_fresh: bool = False
    signal: Signal | None = None  # the latest signal to a backup job that waits for one

    @property
    def has_ended(self) -> bool:
        return self.state in ("gone", "succeeded", "failed") and not self.may_go_on
