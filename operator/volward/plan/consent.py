"""Whether a volume that cannot be changed in place may be replaced. The same for both types."""

from typing import NamedTuple

from volward.model.decision import Change, Decision
from volward.model.units import size
from volward.model.volume import Volume
from volward.plan import fields
from volward.plan.context import PULL_FIRST, VolumeContext

MIGRATE = "Revert the edit, or pause and migrate by hand."


class Conflict(NamedTuple):
    """Why a live volume cannot become what its file says."""

    changes: list[Change]
    token: str
    too_large: bool = False
    discarded: str = ""  # the retired ID of the discarded disk that the file now describes


def conflict(
    case: VolumeContext, have: Volume, changes: list[Change], too_large: bool, discarded: str = ""
) -> Conflict | None:
    if too_large:
        changes = [*changes, Change("capacity_max", have.capacity_max, case.want.capacity_max)]
    if not changes:
        return None
    return Conflict(changes, case.token(have.external_id or have.id, changes), too_large, discarded)


def discards(case: VolumeContext, found: Conflict) -> bool:
    return case.consents(found.token) or case.settings.recreate == "discard"


def objection(case: VolumeContext, have: Volume, found: Conflict) -> Decision | None:
    """What stands against replacing it, whatever the plugin can do."""
    reason, advice = ("", "") if case.consents(found.token) else _without_token(case, have, found)
    if reason:
        advice = f"{advice} {case.offer(found.token, _afresh(case))}"
    elif case.inputs.stale_checkout:
        reason, advice = case.inputs.stale_checkout, PULL_FIRST
    elif case.mode == "create" and (others := sharers(case, have)):
        reason, advice = f"its disk is shared with {others}", "Deregister one of them first."
    else:
        return None
    return case.decide("recreate", "blocked", reason, advice=advice, changes=found.changes)


def sharers(case: VolumeContext, have: Volume) -> str:
    cluster = case.inputs.cluster
    inventory = cluster.csi if have.type == "csi" else cluster.hosts
    return ", ".join(map(str, inventory.sharing(have)))


def _without_token(case: VolumeContext, have: Volume, found: Conflict) -> tuple[str, str]:
    names = ", ".join(sorted({f'"{change.setting}"' for change in found.changes}))
    match_it = f"Make the file match, or add ignore = [{names}]."
    if found.too_large:
        real = size(have.capacity)
        return f"the disk has {real} and cannot shrink", f"Raise capacity_max to {real} or more."
    if found.discarded:
        return (
            "the file describes a disk that was discarded, and is still kept",
            f"To get it back, run:\nvolward retired restore {found.discarded}\n",
        )
    if case.entry is None:
        return (
            "it differed from the file before volward knew it, and cannot change in place",
            match_it,
        )
    if fields.unedited(found.changes, case.entry.applied, case.want):
        return "the live volume differs where the file was not edited", match_it
    if case.settings.recreate == "never":
        return "this cannot change in place", "Revert the edit."
    return "", ""


def _afresh(case: VolumeContext) -> str:
    return "To register it afresh" if case.mode == "register" else "To start empty"
