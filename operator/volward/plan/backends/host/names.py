"""The names that a host volume goes through, and the ops that change them.

Its ID stays, so that is what it is found by. Its node goes on reporting every name that it has
had, so only having no capabilities keeps jobs off it.
"""

from msgspec.structs import replace

from volward.model.entry import (
    Entry,
)
from volward.model.intent import Intent
from volward.model.live import Live, Unknown
from volward.model.ops import FreeName, Rename
from volward.model.volume import (
    RETIRED_PREFIX,
    STAGING_PREFIX,
    Capability,
    Key,
    Volume,
    digest,
    readable,
)
from volward.plan.inputs import PlanInputs
from volward.plan.rules import sizes

WRITER = (Capability("single-node-writer", "file-system"),)  # Nomad's default


def retired(have: Volume) -> str:
    return f"{RETIRED_PREFIX}{readable(have.name)}-{digest(have.id)}"


def staging(key: Key, replaced_id: str, now: float) -> str:
    """One that no earlier attempt had. It tells whose it is, should the ledger forget it."""
    return f"{STAGING_PREFIX}{readable(key.id)}-{digest(replaced_id or key)}-{digest(now)}"


def at_first(staging_name: str) -> str:
    """The name that a new volume is made under."""
    return f"{staging_name}-0"


def is_staged_for(volume: Volume, entry: Entry) -> bool:
    marks = (f"-{digest(each)}-" for each in (entry.key, entry.disk and entry.disk.id) if each)
    return volume.namespace == entry.key.namespace and any(mark in volume.name for mark in marks)


def of_the_new(intent: Intent) -> str:
    """The name of a swap's new volume, while it does not have the real one."""
    return (
        intent.build.staging_id if intent.build else retired(replace(intent.old, id=intent.new_id))
    )


def find(inputs: PlanInputs, key: Key, volume_id: str, *others: str) -> Live | Unknown | None:
    """The volume with this ID, under the key's name or one of the others."""
    for name in filter(None, (key.id, *others)):
        found = inputs.cluster.observed(key._replace(id=name))
        if isinstance(found, Unknown):
            return found
        if live := next((each for each in found if each.volume.id == volume_id), None):
            return live
    return None


def find_new(inputs: PlanInputs, key: Key, intent: Intent) -> Live | Unknown | None:
    """A swap's new volume. Until its ID is recorded, only the name that it is made under tells."""
    name = of_the_new(intent)
    if intent.new_id or not intent.build:
        return find(inputs, key, intent.new_id, name, at_first(name))
    found = inputs.cluster.observed(key._replace(id=at_first(name)))
    return found if isinstance(found, Unknown) else next(iter(found), None)


def out_of_reach(have: Volume, name: str, *, if_free: bool = False) -> Rename:
    """The plugin is not run, so one that keys its folders by name makes no other."""
    volume = replace(_unshrunk(have), name=name, capabilities=())
    return Rename(volume, "register", have.name, if_free)


def set_up(have: Volume, name: str, capabilities: tuple[Capability, ...] = ()) -> Rename:
    """Through its plugin, which the node then runs for it again whenever it starts."""
    volume = replace(_unshrunk(have), name=name, capabilities=capabilities)
    return Rename(volume, "create" if have.plugin_id else "register", have.name)


def freed(inputs: PlanInputs, taker: Volume, name: str, *others: Live | None) -> list[FreeName]:
    """For the volumes on the taker's node that have had this name: retired ones, and `others`."""
    retired = (inputs.cluster.one(each.key) for each in inputs.once_named(name))
    holders = {live.volume.id: live.volume for live in (*retired, *others) if live}
    return [
        free(each, name)
        for each in holders.values()
        if each.node_id == taker.node_id and each.id != taker.id and each.name != name
    ]


def free(have: Volume, name: str) -> FreeName:
    return FreeName(_unshrunk(have), name)


def _unshrunk(have: Volume) -> Volume:
    least, most = sizes.host(have, have, None).sizes
    return replace(have, capacity_min=least, capacity_max=most)
