"""The Nomad batch jobs that copy one volume's files to another: as asked for, and as seen."""

from typing import Literal, NamedTuple

from msgspec import Struct

from volward.model.progress import Progress
from volward.model.volume import Capability, Key, Volume, digest, readable

COPY_PREFIX = "volward-copy-"
Role = Literal["pull", "serve"]  # "serve" only where no node can mount both volumes


def family(key: Key, staging_id: str) -> str:
    """How the IDs of all the jobs of one build begin."""
    return f"{COPY_PREFIX}{readable(key.id)}-{digest(key[:3], staging_id)}-"


class JobKey(NamedTuple):
    namespace: str
    id: str


class Attachment(Struct, frozen=True):
    volume: Volume
    capability: Capability


class CopyJob(Struct, frozen=True):
    """With a source and a target it copies. With one of them, it serves or pulls over TLS."""

    key: JobKey
    image: str
    source: Attachment | None = None
    target: Attachment | None = None
    server: JobKey | None = None  # the job that it pulls from
    address: str = ""  # of that job
    verified: str = ""  # the source's fingerprint, when an earlier run verified the copy


class CopyRun(Struct, frozen=True):
    """One such job, as Nomad has it. With "gone", only its key is left."""

    key: JobKey
    state: Literal["gone", "unplaced", "starting", "running", "succeeded", "failed"]
    is_stopped: bool = False
    may_go_on: bool = False  # Nomad means to replace an allocation that has ended
    has_key: bool = False
    allocations: tuple[str, ...] = ()  # those that were not lost with their node
    address: str = ""  # where it serves
    progress: Progress | None = None
    exit_code: int | None = None
    trouble: str = ""  # its last lines, which may echo a secret, or why it is not placed
    # It ended while this process watched, and Nomad has no trace of a use of the source since.
    is_fresh: bool = False

    @property
    def has_ended(self) -> bool:
        return self.state in ("gone", "succeeded", "failed") and not self.may_go_on
