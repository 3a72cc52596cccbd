"""The names that a host volume goes through, and the ops that change them.

A volume keeps its ID, and is found by that ID. Its node goes on reporting every name that the
volume has had, so only the lack of capabilities keeps jobs off it.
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
    """Return a staging name that no earlier attempt had, and that shows its owner if unrecorded."""
    return f"{STAGING_PREFIX}{readable(key.id)}-{digest(replaced_id or key)}-{digest(now)}"


def creation_name(staging_name: str) -> str:
    """Return the name that a new volume is created under, before its trial rename."""
    return f"{staging_name}-0"


def is_staged_for(volume: Volume, entry: Entry) -> bool:
    marks = (f"-{digest(each)}-" for each in (entry.key, entry.disk and entry.disk.id) if each)
    return volume.namespace == entry.key.namespace and any(mark in volume.name for mark in marks)


def interim_name(intent: Intent) -> str:
    """Return the name of a swap's new volume, while it does not have the real name."""
    return (
        intent.build.staging_id if intent.build else retired(replace(intent.old, id=intent.new_id))
    )


def find(inputs: PlanInputs, key: Key, volume_id: str, *others: str) -> Live | Unknown | None:
    """Return the volume with this ID, looking under the key's name and the other names."""
    for name in filter(None, (key.id, *others)):
        found = inputs.cluster.observed(key._replace(id=name))
        if isinstance(found, Unknown):
            return found
        if live := next((each for each in found if each.volume.id == volume_id), None):
            return live
    return None


def find_new(inputs: PlanInputs, key: Key, intent: Intent) -> Live | Unknown | None:
    """Return a swap's new volume: by its ID, or until that is recorded by its first name."""
    name = interim_name(intent)
    if intent.new_id or not intent.build:
        return find(inputs, key, intent.new_id, name, creation_name(name))
    found = inputs.cluster.observed(key._replace(id=creation_name(name)))
    return found if isinstance(found, Unknown) else next(iter(found), None)


def rename_unmountable(have: Volume, name: str, *, if_free: bool = False) -> Rename:
    """Rename a volume and drop its capabilities, so that no job can mount it.

    The plugin is not run, so a plugin that keys its folders by name makes no second folder.
    """
    volume = replace(_unshrunk(have), name=name, capabilities=())
    return Rename(volume, "register", have.name, if_free)


def set_up(have: Volume, name: str, capabilities: tuple[Capability, ...] = ()) -> Rename:
    """Rename a volume through its plugin, which the node runs for it again at each start."""
    volume = replace(_unshrunk(have), name=name, capabilities=capabilities)
    return Rename(volume, "create" if have.plugin_id else "register", have.name)


def freed(inputs: PlanInputs, taker: Volume, name: str, *others: Live | None) -> list[FreeName]:
    """Free a name on the taker's node from the volumes that had it: retired ones, and `others`."""
    retired = (inputs.cluster.one(each.key) for each in inputs.retired_hosts_named(name))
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
