"""Whether a CSI volume's disk may be swapped for a new one. `swap` then takes the steps."""

from msgspec.structs import replace

from volward.model.decision import Change, Decision
from volward.model.ledger import Entry, Intent
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.secrets import Seal, masked
from volward.model.volume import Mode, Volume
from volward.plan import consent, csi_absent, swap
from volward.plan.consent import Conflict
from volward.plan.context import VolumeContext


def discarded_match(case: VolumeContext, have: Volume) -> str:
    """The retired ID of a discarded disk that the file describes again, as after a revert."""
    for entry in case.inputs.retired_from(case.key):
        if entry.retirement and entry.retirement.expires is not None and describes(case, entry):
            return entry.key.id if case.fixed_changes(have, exact=True) else ""
    return ""


def describes(case: VolumeContext, retired: Entry) -> bool:
    return not case.fixed_changes(retired.applied, exact=True)


def decide(case: VolumeContext, live: Live, conflict: Conflict) -> Decision:
    have, inputs, changes = live.volume, case.inputs, conflict.changes
    if objection := consent.objection(case, have, conflict):
        return objection
    if refused := swap.remembered_refusal(case, "recreate", changes):
        return refused
    moves = have.plugin_id != case.want.plugin_id
    mode = csi_absent.inferred_mode(case) if moves else case.mode
    plugin = inputs.plugin(case.want.plugin_id)
    # Nomad deregisters without a plugin, and would then refuse every further step.
    trouble = plugin.trouble or (case.mode == "create" and inputs.plugin(have.plugin_id).trouble)
    if trouble:
        return case.decide("recreate", "waiting", trouble, changes=changes)
    only_registered = case.mode == mode == "register"
    discard = consent.discards(case, conflict)
    if not only_registered and not discard and (why := _cannot_clone(case, changes)):
        advice = f"{consent.MIGRATE} {case.offer(conflict.token)}"
        reason = f"needs a new disk, and {why}"
        return case.decide("recreate", "blocked", reason, advice=advice, changes=changes)
    if claims := case.usage.claims(have, live.allocations):
        return replace(case.wait_for(claims, "recreate", changes), destroys=True)

    intent = Intent(
        "recreate",
        have,
        _successor(case, have, mode, clone=not discard),
        mode,
        case.seal or Seal(),
        swap.retired_id(have) if case.mode == "create" else "",
        discard,
        swap.request(case),
    )
    entry = case.entry or replace(case.entry_for(live), applied=have)
    begin = Record(case.key, replace(case.with_policy(entry), intent=intent, refusal=None))
    decision = case.decide("recreate", "ready", swap.describe(intent), begin, changes=changes)
    return replace(decision, destroys=True)


def _cannot_clone(case: VolumeContext, changes: list[Change]) -> str:
    edited = {change.field for change in changes}
    if "plugin_id" in edited:
        return "no disk can be copied between plugins"
    if "topology_request" in edited:
        return "a copy cannot change its topology"
    plugin = case.inputs.plugin(case.want.plugin_id)
    return "" if plugin.can_clone else f"plugin {plugin.id} cannot copy one"


def _successor(case: VolumeContext, have: Volume, mode: Mode, *, clone: bool) -> Volume:
    new = masked(case.want)
    if mode == "register":
        if new.plugin_id != have.plugin_id or new.external_id not in ("", have.external_id):
            return new
        fits = not new.capacity_max or have.capacity <= new.capacity_max
        same_storage = {"external_id": have.external_id, "context": have.context | new.context}
        return replace(new, capacity=have.capacity * fits, **same_storage)
    new = replace(new, name=csi_absent.fresh_name(case, have), external_id="")
    if not clone:
        return new
    # A copy cannot be smaller than its source, unless the plugin rounded that above the maximum.
    rounded_above = 0 < new.capacity_max < have.capacity
    least = new.capacity_min if rounded_above else max(new.capacity_min, have.capacity)
    return replace(new, clone_id=have.external_id, snapshot_id="", capacity_min=least)
