"""Whether a CSI volume's disk may be swapped for a new one. `plan.replace` takes the steps."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.intent import Intent
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.secrets import masked
from volward.model.sources import CloneOf, Empty, Existing, SnapshotOf, Source
from volward.model.take import Kind
from volward.model.volume import Volume
from volward.plan import edits, reasons
from volward.plan.backends.csi import disks, prior, seed
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import build, means, update
from volward.plan.rules import consent, copy_job, copy_mounts, refusals


def decide(ctx: VolumeContext, live: Live) -> Proposal | None:
    have = live.volume
    discarded = disks.discarded_match(ctx, have)
    changes = disks.fixed_changes(ctx, have, exact=bool(discarded))
    conflict = consent.conflict(ctx, have, changes, disks.sizing(ctx, have).too_large, discarded)
    if conflict is None:
        return None
    proposal = consent.objection(ctx, have, conflict) or _recreate(ctx, live, conflict)
    return update.alongside(ctx, live, proposal)


def _recreate(ctx: VolumeContext, live: Live, conflict: consent.Conflict) -> Proposal:
    have, offer = live.volume, reasons.token_offer(ctx.spec, conflict.token)
    refusal = refusals.remembered(ctx)  # guard: refusal-is-remembered
    if refusal and not refusal.is_of_copy_method:
        refused = reasons.refused_before(refusal, offer)
        return ctx.propose(edits.Replace(changes=conflict.changes), refused)
    source, why = means.for_recreate(ctx, have, conflict)
    # Nomad deregisters without a plugin, and would then refuse every further step.
    needs_old_plugin = ctx.mode == "create" or not isinstance(source, Empty | Existing)
    down = ctx.plugin_down(ctx.want.plugin_id)
    down = down or (ctx.plugin_down(have.plugin_id) if needs_old_plugin else None)
    if source is None and not down:
        cannot = reasons.cannot_copy("disk", why, offer)
        return ctx.propose(edits.Replace(changes=conflict.changes), cannot)
    # The abilities of a plugin that is down are unknown, so assume a clone.
    return _begin(ctx, live, conflict, source or CloneOf(), down)


def _begin(
    ctx: VolumeContext, live: Live, conflict: consent.Conflict, source: Source, down: Reason | None
) -> Proposal:
    have = live.volume
    kind: Kind = "before_change" if ctx.settings.snapshots.before_change else "copy"
    snapshot = prior.snapshot(ctx, live, kind) if isinstance(source, SnapshotOf) else None
    is_built = means.mode_of_new(ctx, have) == "create"
    intent = build.begin(ctx, live, source, snapshot) if is_built else _register(ctx, have, source)
    intent = copy_job.before_stop(intent, ctx.claims(live))
    contradiction, note = copy_mounts.contradiction(ctx, have)
    ctx = ctx.noting(note, copy_job.foretold(ctx, intent, live, seed.means(ctx, live)))
    if (
        intent.discard
        and intent.retired_id
        and (own := disks.snapshots_at_stake(ctx, ctx.key, have))
    ):
        ctx = ctx.noting(reasons.snapshots.may_die_with_disk(own))
    entry = ctx.declared(ctx.entry or ctx.synced(live).sent(have))
    edit = edits.Replace(
        source, is_staged=is_built, copies_ahead=intent.is_before_stop, changes=conflict.changes
    )
    in_use = ctx.in_use(ctx.claims(live))  # guard: claimed-is-not-recreated
    proposal = ctx.propose(
        edit, reasons.csi.swap(intent), Record(ctx.key, entry.swap_begun(intent))
    )
    obstacle = build.obstacle(ctx, intent) if is_built else None
    proposal = proposal.blocked_by(down, obstacle, contradiction, in_use)
    if intent.by_job:
        proposal = copy_job.vetted(ctx, have, proposal)
    if snapshot and not proposal.blockers:
        return prior.after(ctx, snapshot, proposal)
    return prior.before_change(ctx, live, proposal)


def _register(ctx: VolumeContext, have: Volume, source: Source) -> Intent:
    """Return the intent to register the storage that the file names, in place of `have`."""
    intent = ctx.intent("recreate", have, _new_registration(ctx, have), source)
    aside = disks.retired_id(have) if ctx.mode == "create" else ""
    return replace(intent, mode="register", retired_id=aside, discard=isinstance(source, Empty))


def _new_registration(ctx: VolumeContext, have: Volume) -> Volume:
    new = masked(ctx.want)
    if new.plugin_id != have.plugin_id or new.external_id not in ("", have.external_id):
        return new
    fits = not new.capacity_max or have.capacity <= new.capacity_max
    return replace(
        new,
        capacity=have.capacity if fits else 0,
        external_id=have.external_id,
        context=have.context | new.context,
    )
