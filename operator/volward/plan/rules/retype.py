"""`renamed_from` that names a volume of the other type: from host to CSI, or back.

The new volume is filled by a job, as for `clone_from`. While that copy is fresh, the former volume
is retired by the steps of a removal. Only then does the new one get its name, so no job can ever
name both.
"""

from msgspec.structs import replace

from volward.model.decision import Change, Decision, Reason
from volward.model.ledger import Entry, Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Record
from volward.model.secrets import is_masked
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.rules import copy_job

# The new volume


def source(ctx: VolumeContext) -> Live | Decision | None:
    """For a volume with no disk: the one that it is to take the place of, or why it cannot."""
    formers = ctx.inputs.formers_of_other_type(ctx.spec)
    if not formers:
        return None
    found = _as_source(ctx.inputs, formers)
    return found if isinstance(found, Live) else told(ctx, ctx.decide("recreate", found))


def _as_source(inputs: PlanInputs, formers: list[Entry]) -> Live | Reason:
    entry, key = formers[0], formers[0].former_key if formers[0].retirement else formers[0].key
    found = inputs.cluster.observed(key)
    if isinstance(found, Unknown):
        return reasons.unreadable(found.reason)
    if key in inputs.specs or key in inputs.desired.held:
        return reasons.csi.former_is_declared(key)
    if why := inputs.stale_checkout:
        return reasons.stale_checkout(why)
    if entry.intent:
        return reasons.csi.former_is_in_swap(key, entry.intent)
    live = next((each for each in found if entry.holds(each.volume)), None)
    if live is None or entry.retirement:
        return reasons.retype.not_in_service(key)
    if len(found) > 1:
        return reasons.retype.several(key)
    if entry.mode == "register":  # guard: registered-is-not-retired
        return reasons.retype.only_registered(key)
    if others := inputs.sharers(live.volume):
        return reasons.shared_disk(others, reasons.take_one_away(live.volume))
    return reasons.retype.literal_secrets(key) if is_masked(entry.applied) else live


def moved_away(ctx: VolumeContext) -> Decision | None:
    """The revert of such an edit must give neither an empty disk nor the stale one."""
    retired = ctx.inputs.retired_by_a_move(ctx.key)  # guard: moved-is-not-made-anew
    if not retired or ctx.inputs.formers_of_other_type(ctx.spec):
        return None
    return ctx.decide("create", reasons.retype.moved_away(retired[-1]))


def not_asked_for(ctx: VolumeContext) -> Decision | None:
    """An edit of `type` alone must not give an empty disk, nor `renamed_from` between hosts."""
    inputs, named = ctx.inputs, ctx.settings.renamed_from
    if ctx.settings.recreate == "discard" or ctx.spec.declared_mode != "create" or ctx.disk:
        return None
    if former := inputs.left_by_its_file(ctx.spec):  # guard: new-type-is-not-empty
        return ctx.decide("create", reasons.retype.needs_renamed_from(former.key))
    former_host = Key("host", ctx.key.namespace, named)
    is_known = inputs.namesakes(former_host) or inputs.retired_of(former_host)
    if ctx.key.type == "host" and named not in ("", ctx.key.id) and is_known:
        return ctx.decide("create", reasons.retype.host_is_not_renamed(named))
    return None


def idle_note(ctx: VolumeContext) -> str:
    """For a `renamed_from` that came too late, or names nothing."""
    inputs, named = ctx.inputs, ctx.settings.renamed_from
    if not named or inputs.formers_of_other_type(ctx.spec):
        return ""
    if left := inputs.of_other_type(ctx.key, named):
        return reasons.retype.too_late(left[0].key)
    is_new_host = ctx.key.type == "host" and not ctx.disk
    return reasons.retype.no_csi_volume(named) if is_new_host else ""


def told(ctx: VolumeContext, decision: Decision) -> Decision:
    """As the recreate that it is to a person."""
    other = ctx.key.other_type
    change = Change("type", other, ctx.key.type)
    note = reasons.retype.replaces(other, ctx.settings.renamed_from)
    return replace(
        decision,
        action="recreate",
        changes=(change,),
        notes=(*decision.notes, note),
        destroys=decision.state in ("ready", "waiting") and not (ctx.entry and ctx.entry.intent),
    )


def advance(ctx: VolumeContext, entry: Entry, old: Live | None, new: Live) -> Decision | None:
    """None once the former volume is retired. `old` is that, while it has its name."""
    intent, inputs = entry.intent, ctx.inputs
    assert intent
    former = next((e for e in inputs.formers_of_other_type(ctx.spec) if e.holds(intent.old)), None)
    if former and former.retirement and former.retirement.moved_to:
        return None
    if former and former.intent:
        return ctx.decide(intent.action, reasons.retype.after_former(inputs.now))
    if former is None or former.retirement or old is None:
        return ctx.in_sync(Record(ctx.key, entry.copy_went_stale()))
    waiting = ctx.decide(intent.action, reasons.retype.after_former(inputs.now))
    return copy_job.advance(ctx, entry, old, new) or waiting


# The former volume


def is_copied(inputs: PlanInputs, former: Entry) -> bool:
    """Whether a volume of the other type has a fresh copy of it, and waits for its place."""
    spec = inputs.retyped.get(former.key)
    heir = inputs.ledger.entries.get(spec.key) if spec and not spec.settings.paused else None
    if heir is None or heir.intent is None or not heir.intent.retypes:
        return False
    is_wanted = bool(heir.intent.request) and not heir.intent.failure
    return is_wanted and former.holds(heir.intent.old) and copy_job.has_fresh_copy(inputs, heir)


def retire(inputs: PlanInputs, former: Entry, retired_id: str) -> Decision | None:
    """Begins that, once it is copied and free."""
    if former.intent or not is_copied(inputs, former):  # guard: retired-only-once-copied
        return None
    found = inputs.cluster.observed(former.key)
    lives = found if isinstance(found, tuple) else ()
    live = next((each for each in lives if former.holds(each.volume)), None)
    ctx = VolumeContext.without_file(inputs, former, live)
    if live is None or ctx.claims(live):
        return None
    heir = inputs.retyped[former.key].key.id
    intent = Intent("delete", live.volume, retired_id=retired_id, moved_to=heir)
    return ctx.in_sync(Record(former.key, former.swap_begun(intent)))


def quietly(entry: Entry, decision: Decision | None) -> Decision | None:
    """The new volume's decision tells of it. Here it would read as a deletion."""
    if decision and entry.intent and entry.intent.moved_to and decision.state == "ready":
        return replace(decision, action="none", data="kept").because(reasons.retype.SET_ASIDE)
    return decision
