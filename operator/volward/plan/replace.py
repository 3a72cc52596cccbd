"""The one lifecycle by which a volume's disk is replaced, removed or given back.

A new disk is staged under an ID of its own, filled and checked. The old disk is then taken out of
service, the new one takes its ID, and the old one is retired. Until the new disk has the ID, or its
change is committed, all of that can be rolled back. The next step follows from what is observed, so
a crash is no special case. What differs between CSI and host volumes is in `backends`.
"""

from msgspec.structs import replace

from volward.model.entry import (
    InService,
    Replacing,
)
from volward.model.intent import Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Record
from volward.model.secrets import masked
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import seed
from volward.plan.backends.csi.swap import CsiSwap
from volward.plan.backends.host.swap import HostSwap
from volward.plan.backends.swap import Swap
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import consent, copy_job, refusals, removal, restore_job, retype


def next_step(ctx: VolumeContext) -> Proposal | None:
    """Return the next step of the volume's swap, or None if no swap is under way."""
    entry = ctx.entry
    if entry is None or entry.intent is None or not entry.is_swapping:
        return None
    intent = entry.intent
    swap = (CsiSwap if ctx.key.type == "csi" else HostSwap).observe(ctx, entry, intent)
    if isinstance(swap, Unknown):
        return ctx.propose(edits.of_swap(intent), reasons.unreadable(swap.reason)).at("building")
    is_asked_for = _is_asked_for(ctx, entry, intent)
    if why := _why_leave_alone(ctx, entry, intent, is_asked_for):  # guard: only-own-files-roll-back
        return _left_alone(swap, why)
    # A job may have written to the new disk before somebody took the ID away from that disk.
    may_have_served = intent.cuts_over and ctx.live is None  # guard: served-disk-outlasts-a-revert
    can_end = may_have_served and ctx.key not in ctx.inputs.failures
    is_meant = (is_asked_for or can_end) and not (intent.failure or intent.called_off)
    is_wanted = swap.is_committed or is_meant
    step = _step(swap, is_wanted=is_wanted)
    if step.stage == "undoing":
        return step
    step = retype.noted(ctx, step) if intent.retypes else step
    if swap.is_committed:
        return step.at("committed")
    return replace(step, holders=tuple(swap.claims)) if step.stage == "building" else step


def outcome(ctx: VolumeContext, step: Proposal) -> InService | None:
    """Return the entry that the swap will leave, if that is not what the file asks for."""
    entry = ctx.entry
    assert entry
    assert entry.intent
    intent = entry.intent
    if step.stage == "undoing":
        return None if intent.vacant else entry.swap_undone()
    if intent.new is None or intent.action == "restore" or _is_asked_for(ctx, entry, intent):
        return None
    new = edits.as_declared(intent.new)
    return entry.swap_finished(new, Live(new), "") if step.cause != "untrusted_source" else None


def _step(swap: Swap, *, is_wanted: bool) -> Proposal:
    if step := swap.catch_up(is_wanted=is_wanted):
        return step
    if swap.is_over:
        return _finish(swap).at("committed")
    if not is_wanted or swap.is_spoiled:
        return _roll_back(swap).at("undoing")
    if swap.is_preparing and (step := swap.stage() or _fill(swap)):
        return step if step.stage == "staged" else step.at("building")
    if swap.is_preparing and not swap.intent.vacant:
        return swap.take_out().at("built")
    return swap.put_in() or _finish(swap).at("committed")


def _fill(swap: Swap) -> Proposal | None:
    """Return the next step of the job that fills the new disk, or None once it has its data.

    A disk that the plugin fills has its data as soon as it is made.
    """
    ctx, entry, source, new = swap.ctx, swap.entry, swap.source, swap.new
    if not swap.intent.is_filled_by_a_job:
        return None
    assert new
    if swap.intent.backup:
        step = restore_job.advance(ctx, entry, new)
        return step and replace(step, edit=swap.edit)
    if swap.intent.retypes:
        return retype.advance(ctx, entry, source, new)
    if source is None:
        return swap.call_off()
    clone = seed.provide(ctx, entry, source)
    if isinstance(clone, Proposal):
        return clone
    step = copy_job.advance(ctx, entry, source, new, clone)
    return step and replace(step, edit=swap.edit)  # this edit names the new volume's node


def _finish(swap: Swap) -> Proposal:
    """Finish a swap with one ledger record per step, since two are not saved atomically."""
    ctx, entry, intent, arrived = swap.ctx, swap.entry, swap.intent, swap.arrived
    wake = replace(ctx, live=arrived).wake_jobs() if arrived else ()
    if not arrived and (abandoned := swap.abandoned()):
        return swap.step(Record(abandoned.key, abandoned))
    if intent.retired_id and swap.is_to_retire:
        consented = entry.on_remove == "delete" if intent.action == "delete" else intent.discard
        retired = entry.set_aside(ctx.inputs.now, expires=consented and not swap.has_a_stranger)
        return swap.step(*wake, Record(retired.key, retired))
    if last := _before_the_intent_goes(swap):
        return last
    return swap.conclude(arrived, wake) if arrived else swap.step(Record(ctx.key, None))


def _roll_back(swap: Swap) -> Proposal:
    """Give the old disk its ID back, and record the new disk as abandoned, to be deleted."""
    ctx = swap.ctx
    if step := swap.put_back():
        return step
    if last := _before_the_intent_goes(swap):
        return replace(last, edit=swap.undoing)
    if abandoned := swap.abandoned():  # guard: attempt-is-remembered
        return swap.back(*swap.releases, Record(abandoned.key, abandoned))
    undone = swap.entry.swap_undone().refused(refusals.of_failed(ctx, swap.intent))
    return swap.back(*ctx.wake_jobs(), Record(ctx.key, undone))


def _before_the_intent_goes(swap: Swap) -> Proposal | None:
    """Return the step that must come before the swap's intent leaves the ledger, if any.

    Only the intent records the swap's copy jobs, and the commit that other members rely on.
    """
    ctx, intent = swap.ctx, swap.intent
    has_jobs = intent.is_filled_by_a_job
    ending = copy_job.end(ctx, swap.entry) if has_jobs else None  # guard: copy-job-is-ended
    members = intent.commit.members if intent.commit and intent.commit.is_made else ()
    others = (ctx.inputs.swaps.get(each) for each in members if each != intent.serial)
    if not ending and (behind := next(filter(None, others), None)):  # guard: commit-is-kept
        return ctx.propose(swap.edit, reasons.change.after(behind.key))
    return ending


# Whether the swap is still wanted


def _is_asked_for(ctx: VolumeContext, entry: Replacing, intent: Intent) -> bool:
    """Whether the files still ask for this very swap. An unrelated edit undoes no copy."""
    if intent.action == "restore":
        return True
    is_declared = ctx.key in ctx.inputs.specs
    if intent.action == "delete":
        return not is_declared and removal.is_meant(ctx.inputs, entry)
    if not is_declared or ctx.settings.paused:
        return False
    if not _has_same_nodes(ctx, intent):  # guard: avoid-nodes-is-followed
        return False
    if intent.retires_first:
        return intent.request == ctx.file_digest  # this file's consent may purge the old volume
    return _has_same_consent(ctx, intent) and _has_same_source(ctx, intent) and _fits(ctx, intent)


def _has_same_nodes(ctx: VolumeContext, intent: Intent) -> bool:
    """Whether `avoid_nodes` still lists the node that a move leaves, and not its target."""
    new = ctx.inputs.cluster.hosts.with_id(intent.new_id) if intent.new_id else None
    may_stay = intent.avoided and not ctx.avoids(intent.old.node_id)
    return not (may_stay or (new and ctx.avoids(new.node_id)))


def _has_same_consent(ctx: VolumeContext, intent: Intent) -> bool:
    if intent.discard and not consent.allows_a_discard(ctx.settings) and intent.old.plugin_id:
        return False
    return intent.consent in ("", ctx.consent_digest)  # guard: consent-lasts-the-swap


def _has_same_source(ctx: VolumeContext, intent: Intent) -> bool:
    if set(ctx.restore_lines) != {intent.restore_from} - {""}:
        return False
    if intent.retypes:
        return ctx.settings.renamed_from == intent.old.key.id
    is_a_clone = intent.vacant and not intent.restore_from
    return not is_a_clone or intent.old.key._replace(node="") in ctx.spec.clone_sources


def _fits(ctx: VolumeContext, intent: Intent) -> bool:
    """Whether the new disk matches the file in every field that cannot change later."""
    old, new, want = intent.old, intent.new, masked(ctx.want)
    if new is None:
        return False
    chosen_by_volward = {"name"} if not want.name else set()
    chosen_by_volward |= {"external_id"} if intent.creates or not want.external_id else set()
    if any(c.field not in chosen_by_volward for c in fields.fixed_changes(new, want, exact=True)):
        return False
    if fields.reformats(old, new) and want.fs_type != new.fs_type:
        return False
    return not 0 < new.capacity_max < old.capacity or want.capacity_max == new.capacity_max


def _why_leave_alone(
    ctx: VolumeContext, entry: Replacing, intent: Intent, is_asked_for: bool
) -> str:
    """Why this run must not touch the swap, if so.

    Only the ledger's own files, at their newest commit, may roll a change back.
    """
    inputs = ctx.inputs
    if intent.action == "restore" or inputs.ledger.pin is None:
        return ""  # a person's own command needs no file, and with no pin no files are the newest
    if ctx.key not in inputs.specs:
        excluded = "its file is excluded" if removal.is_excluded(inputs, entry) else ""
        return "" if is_asked_for else inputs.other_source or inputs.stale_checkout or excluded
    if is_asked_for:
        return "" if intent.action == "create" else inputs.stale_checkout
    return inputs.not_the_newest(ctx.spec)


def _left_alone(swap: Swap, why: str) -> Proposal:
    ctx, reason = swap.ctx, reasons.change.left_alone(swap.intent, why)
    if ctx.key not in ctx.inputs.specs and swap.is_preparing:
        return ctx.noting(reason.text).in_sync()  # another run's volume, still in service
    return ctx.propose(swap.edit, reason).at("building")
