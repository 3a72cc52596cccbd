"""Blocking queries, which only say that something may have changed.

The event stream is no alternative: on Nomad 1.10.0 to 1.11.0, a subscriber to volume events erases
the volumes' secrets.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError
from volward.cluster.variables import Variables

WAIT = 30
PAUSE_AFTER_ERROR = 2.0


class Watch(NamedTuple):
    path: str
    params: dict[str, Any]
    rest: float = 0.0  # the pause after a change, for a table that a busy cluster always writes
    by_content: bool = False


_ANY = {"namespace": "*", "per_page": 1}
DRIFT = (
    Watch("volumes", {"type": "csi", **_ANY}),
    Watch("volumes", {"type": "host", **_ANY}),
    Watch("plugins", {"type": "csi"}, 0.5),
    Watch("nodes", {"per_page": 1}, 0.5),
    Watch("jobs", _ANY, 0.5),
    Watch("allocations", {"task_states": "false", **_ANY}, 0.5),
)


def variable(variables: Variables, *parts: str) -> Watch:
    """Watch a Variable through a list, which unlike a read also blocks while it does not exist."""
    return Watch(
        "vars",
        {"prefix": variables.path(*parts), "namespace": variables.namespace},
        by_content=True,
    )


def nudge(variables: Variables) -> None:
    """Tell the leader, wherever it runs, to fetch the source now."""
    variables.write(variables.path("wake"), {"nonce": uuid.uuid4().hex})


def changes(nomad: Nomad, watch: Watch, until: threading.Event) -> Iterator[bool]:
    """After each answer, yield whether it differs from the last. The first counts as a change."""
    index, last = 0, None
    while not until.is_set():
        asked = time.monotonic()
        try:
            reply = nomad.send(
                "get", watch.path, timeout=WAIT + 15, index=index, wait=f"{WAIT}s", **watch.params
            )
        except NomadError as error:
            index = 0  # a server that was restored starts from a lower index
            never_allowed = error.status == 403 and last is None
            until.wait(WAIT if never_allowed else PAUSE_AFTER_ERROR)
            yield False
            continue
        seen = reply.body if watch.by_content else reply.raft_index
        changed, last = seen != last, seen
        # A table that was never written reports 0, on which nothing blocks.
        did_not_block = max(1, reply.raft_index) == index and time.monotonic() - asked < 1
        index = max(1, reply.raft_index)
        yield changed
        until.wait(WAIT if did_not_block else watch.rest if changed else 0.02)
