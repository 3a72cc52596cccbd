"""`renamed_from` that names a volume of the other type: from host to CSI, or back.

The new volume is filled by a job, as for `clone_from`. While that copy is fresh, the former volume
is retired by the steps of a removal. Only then does the new volume get its name, so no job can ever
name both.
"""

from msgspec.structs import replace

from volward.model.decision import Change, Reason
from volward.model.entry import Entry, InService, Replacing
from volward.model.intent import Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Record
from volward.model.secrets import is_masked
from volward.model.sources import Source
from volward.model.volume import Key
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import copy_job

# The new volume


def source(ctx: VolumeContext) -> Live | Proposal | None:
    """Return the former volume that a new volume is to replace, or why it cannot be replaced."""
    formers = ctx.inputs.formers_of_other_type(ctx.spec)
    if not formers:
        return None
    found = _as_source(ctx.inputs, formers)
    return found if isinstance(found, Live) else noted(ctx, ctx.propose(edit(ctx), found))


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


def moved_away(ctx: VolumeContext) -> Proposal | None:
    """Block the revert of a type change, which must get neither an empty nor the stale disk."""
    retired = ctx.inputs.retired_by_a_move(ctx.key)  # guard: moved-is-not-made-anew
    if not retired or ctx.inputs.formers_of_other_type(ctx.spec):
        return None
    return ctx.propose(edits.Create(), reasons.retype.moved_away(retired[-1]))


def block_empty_retype(ctx: VolumeContext) -> Proposal | None:
    """Block the empty disk that a bare `type` edit, or a host volume's rename, would give."""
    inputs, named = ctx.inputs, ctx.settings.renamed_from
    if ctx.settings.recreate == "discard" or ctx.spec.declared_mode != "create" or ctx.disk:
        return None
    if former := inputs.former_volume_of_file(ctx.spec):  # guard: new-type-is-not-empty
        return ctx.propose(edits.Create(), reasons.retype.needs_renamed_from(former.key))
    former_host = Key("host", ctx.key.namespace, named)
    is_known = inputs.namesakes(former_host) or inputs.retired_of(former_host)
    if ctx.key.type == "host" and named not in ("", ctx.key.id) and is_known:
        return ctx.propose(edits.Create(), reasons.retype.host_is_not_renamed(named))
    return None


def idle_note(ctx: VolumeContext) -> str:
    """Return the note for a `renamed_from` that came too late, or names nothing."""
    inputs, named = ctx.inputs, ctx.settings.renamed_from
    if not named or inputs.formers_of_other_type(ctx.spec):
        return ""
    if left := inputs.of_other_type(ctx.key, named):
        return reasons.retype.too_late(left[0].key)
    is_new_host = ctx.key.type == "host" and not ctx.disk
    return reasons.retype.no_csi_volume(named) if is_new_host else ""


def edit(ctx: VolumeContext, source: Source | None = None) -> edits.Replace:
    """Return the change of type as a recreate, which is how the plan shows it."""
    return edits.Replace(source, changes=(Change("type", ctx.key.other_type, ctx.key.type),))


def noted(ctx: VolumeContext, proposal: Proposal) -> Proposal:
    return proposal.noting(reasons.retype.replaces(ctx.key.other_type, ctx.settings.renamed_from))


def advance(ctx: VolumeContext, entry: Replacing, old: Live | None, new: Live) -> Proposal | None:
    """Return the type change's next step, or None once the former volume is retired.

    `old` is the former volume, for as long as it has its name.
    """
    intent, inputs = entry.intent, ctx.inputs
    former = next((e for e in inputs.formers_of_other_type(ctx.spec) if e.holds(intent.old)), None)
    if former and former.retirement and former.retirement.moved_to:
        return None
    if former and former.intent:
        return ctx.propose(edits.of_swap(intent), reasons.retype.after_former(inputs.now))
    if former is None or former.retirement or old is None:
        return ctx.in_sync(Record(ctx.key, entry.called_off()))
    waiting = ctx.propose(edits.of_swap(intent), reasons.retype.after_former(inputs.now))
    return copy_job.advance(ctx, entry, old, new) or waiting


# The former volume


def is_copied(inputs: PlanInputs, former: Entry) -> bool:
    """Whether the new volume has a fresh copy of the former, and waits to take its place."""
    spec = inputs.retyped.get(former.key)
    heir = inputs.ledger.entries.get(spec.key) if spec and not spec.settings.paused else None
    if heir is None or heir.intent is None or not heir.intent.retypes:
        return False
    is_wanted = not (heir.intent.called_off or heir.intent.failure)
    return is_wanted and former.holds(heir.intent.old) and copy_job.has_fresh_copy(inputs, heir)


def retire(inputs: PlanInputs, former: InService, retired_id: str) -> Proposal | None:
    """Begin to retire the former volume, once it is copied and no job uses it."""
    if former.intent or not is_copied(inputs, former):  # guard: retired-only-once-copied
        return None
    found = inputs.cluster.observed(former.key)
    lives = found if isinstance(found, tuple) else ()
    live = next((each for each in lives if former.holds(each.volume)), None)
    ctx = VolumeContext.without_file(inputs, former, live)
    if live is None or ctx.claims(live):
        return None
    heir = inputs.retyped[former.key].key.id
    intent = Intent(
        "delete", live.volume, retired_id=retired_id, request=ctx.file_digest, moved_to=heir
    )
    return ctx.in_sync(Record(former.key, former.swap_begun(intent)))


def quietly(entry: Entry, proposal: Proposal | None) -> Proposal | None:
    """Hide the former volume's removal, which would read as a deletion.

    The new volume's proposal already reports the change of type.
    """
    if proposal and entry.intent and entry.intent.moved_to and proposal.state == "ready":
        return replace(proposal, edit=KEEP, why=reasons.retype.SET_ASIDE)
    return proposal
