"""Volumes that the rules cannot tell apart, so that one decision serves for all of them.

To call a volume in sync, the rules compare its file, its entry and Nomad's record with one another.
They ask whether a name, a size or a parameter is the same in each, but never what it is. A likeness
is a volume's facts with those values replaced by the outcome of comparing them. It does not say
whether the volume is in sync: the rules say that, for one volume of each likeness.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from volward.model.decision import Decision
from volward.model.entry import Managed
from volward.model.live import Live
from volward.model.secrets import masked
from volward.model.spec import Spec
from volward.model.volume import Volume
from volward.plan.facts import Facts
from volward.plan.inputs import PlanInputs


def _fields_except(kind: type[Struct], *left_out: str) -> Callable[[Struct], object]:
    """Return a getter of the other fields, so that a new field is part of each likeness."""
    return attrgetter(*(name for name in kind.__struct_fields__ if name not in left_out))


_WHICH_ARE_SET = ("both", "the file"), ("Nomad", "neither")
_OF_SPEC = _fields_except(Spec, "key", "volume", "file", "path", "index", "lines", "overlaid")
_OF_ENTRY = _fields_except(Managed, "key", "path", "applied", "seal", "disk", "index")
_OF_LIVE = _fields_except(Live, "volume", "index", "created_index", "modified", "allocations")


def likeness(inputs: PlanInputs, facts: Facts) -> bytes | None:
    """Return a key that is equal for volumes that the rules cannot tell apart.

    The key is None for a volume with retired disks, snapshots or backups, and for a volume whose
    entry is behind its file or Nomad's record.
    """
    spec, entry, live = facts.spec, facts.entry, facts.live
    want, have = spec.volume, live.volume
    if facts.retired or facts.snapshots or facts.series:
        return None
    recorded = entry.key, entry.path, entry.applied, entry.seal, entry.disk
    present = spec.key, spec.path, masked(want), inputs.secrets.seal(want), have
    if recorded != present:  # guard: alike-only-as-recorded
        return None
    return msgspec.msgpack.encode(
        (
            (_OF_SPEC(spec), _OF_ENTRY(entry), _OF_LIVE(live)),
            (want.namespace, want.plugin_id, sorted(spec.lines), sorted(spec.overlaid)),
            (bool(live.allocations), bool(inputs.distrust(spec)), want.external_id == want.id),
            _compared(want, have),
            _ranks((0, *want.sizes, *have.sizes, have.capacity, spec.settings.max_capacity)),
            _ranks((0, entry.index, live.index, live.created_index)),
        )
    )


def decision_for(facts: Facts, alike: Decision) -> Decision:
    """Return the decision of an alike volume, with this volume's identity."""
    spec, have = facts.spec, facts.live.volume
    size = have.capacity or have.capacity_min
    return replace(alike, key=spec.key, file=spec.file, disk=have.disk_id, size=size)


def _compared(want: Volume, have: Volume) -> list[object]:
    """Return, for each field, whether the file and Nomad set it, or both values if unequal."""
    return [
        (asked, held) if asked and held and asked != held else _WHICH_ARE_SET[not asked][not held]
        for asked, held in zip(astuple(want), astuple(have), strict=True)
    ]


def _ranks(numbers: Sequence[int]) -> list[int]:
    """Return each number's place in order, which is the same for equal numbers."""
    return list(map(sorted(numbers).index, numbers))
