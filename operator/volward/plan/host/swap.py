"""The steps that pass a host volume's name on: for a removal, a move, a restore or a clone.

Once any new volume is built, the old one gets a retired name and no capabilities. The new one then
gets the name, and its capabilities only once its path is seen to be the same. Up to that last step
it can all be undone. The next step follows from what is observed, so a crash is no special case.
"""

from msgspec import Struct
from msgspec.structs import replace

from volward.model.decision import Data, Decision, Reason
from volward.model.errors import Fault
from volward.model.ledger import Entry, Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Op, Record, Rename
from volward.model.volume import Capability, Key
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import build, fit, identity, names, together, undo
from volward.plan.rules import copy_job, fields, retype, timing

_LOOK_EVERY = 3.0


def decide(ctx: VolumeContext, *, removed: bool = False) -> Decision | None:
    """`removed` says that a removal which has begun is still meant."""
    decision = _on_its_own(ctx, removed=removed)
    if decision is None or ctx.entry is None or not _retires_next(decision, ctx.entry):
        return decision
    if behind := _companion_behind(ctx, ctx.entry):  # guard: companions-swap-together
        reason = reasons.host.awaits_companion(behind, ctx.inputs.now + _LOOK_EVERY)
        return replace(decision, ops=()).because(reason)
    return decision


def _retires_next(decision: Decision, entry: Entry) -> bool:
    intent, renames = entry.intent, (op for op in decision.ops if isinstance(op, Rename))
    return bool(intent and intent.build and any(op.if_free for op in renames))


def _companion_behind(ctx: VolumeContext, entry: Entry) -> Key | None:
    """One that is not ready to leave with it. A job could start with neither in between."""
    inputs = ctx.inputs
    assert entry.intent
    staged = inputs.cluster.hosts.named(names.of_the_new(entry.intent))
    if any(each.node_id == entry.node for each in staged):
        return None  # it stays on its node
    for spec in (each.spec for each in together.companions_of(ctx)):
        other = identity.entry_of(inputs, spec)
        if other and other.disk and other.node == entry.node:
            its_step = _on_its_own(VolumeContext.of(inputs, spec, other))
            has_name = names.find(inputs, spec.key, other.disk.id) is not None
            if has_name and not (its_step and _retires_next(its_step, other)):
                return spec.key
    return None


def _on_its_own(ctx: VolumeContext, *, removed: bool = False) -> Decision | None:
    entry, inputs = ctx.entry, ctx.inputs
    if entry is None or entry.intent is None or not entry.is_changing_names:
        return None
    intent = entry.intent
    old = names.find(inputs, intent.old.key, intent.old.id, intent.retired_id)
    new = names.find_new(inputs, ctx.key, intent)
    if isinstance(old, Unknown) or isinstance(new, Unknown):
        why = next(each.reason for each in (old, new) if isinstance(each, Unknown))
        return replace(ctx.decide(intent.action, reasons.unreadable(why)), underway=True)
    ctx = replace(ctx, live=None if intent.vacant else old)
    swap = _Swap(ctx, entry, intent, old, new)
    wanted = not intent.failure and _is_asked_for(ctx, intent, removed)
    decision = swap.next_step(wanted=wanted)
    if decision and (wanted or decision.action == intent.action):
        decision = described(retype.told(ctx, decision) if intent.retypes else decision, intent)
    return replace(decision or undo.next_step(ctx, entry, old, new), underway=True)


def described(decision: Decision, intent: Intent) -> Decision:
    """With what is edited, and what becomes of the data."""
    data: Data = "copied" if intent.by_job else "retired" if intent.discard else "kept"
    edits = fields.fixed_changes(intent.old, intent.new) if intent.new and not intent.vacant else []
    changes = decision.changes or tuple(edits)
    return replace(decision, changes=changes, data=data, means="job" if intent.by_job else "")


def _is_asked_for(ctx: VolumeContext, intent: Intent, removed: bool) -> bool:
    if intent.action == "delete":
        return removed
    if intent.action == "restore":
        return True
    return ctx.key in ctx.inputs.specs and intent.request == ctx.file_digest


class _Swap(Struct, frozen=True):
    """Each method gives the next step, or None if the swap is to be undone."""

    ctx: VolumeContext
    entry: Entry
    intent: Intent
    old: Live | None  # for a clone, its source
    new: Live | None

    def next_step(self, *, wanted: bool) -> Decision | None:
        ctx, intent, old, new = self.ctx, self.intent, self.old, self.new
        if records := self._records_due():
            return self._step(*records) if wanted else undo.step(ctx, intent, *records)
        if new and self._has_name(new) and new.volume.capabilities:  # guard: served-volume-stays
            return self._finish(new)
        if intent.retires_first and (clearing := self._clear_the_way(wanted=wanted)):
            return clearing
        if not wanted or (intent.new_id and new is None):
            return None
        if intent.retypes and new and (old is None or self._has_name(new)):
            return retype.advance(ctx, self.entry, old, new) or self._give_name(new)
        if old is None:
            return None
        if new and self._has_name(new):
            is_back = self._has_name(old) and not intent.vacant  # an undo has got that far
            return None if is_back or self._is_held(old) else self._give_name(new)
        if intent.vacant or self._has_name(old):
            return self._prepare(old)
        if self._is_held(old):  # guard: job-gets-its-host-volume-back
            return None
        if new and intent.by_job and self._copy(old, new):  # guard: last-look-after-retiring
            return undo.name_back(ctx, self.entry, old, new)
        return self._give_name(new) if new else self._finish(None)

    def _clear_the_way(self, *, wanted: bool) -> Decision | None:
        """The steps after the old volume is retired, where the new one is made only then."""
        ctx, intent = self.ctx, self.intent
        retired = ctx.inputs.set_aside.get(intent.old.id)
        if retired and not wanted:
            waiting = timing.open_delete(ctx.inputs, retired)
            return ctx.decide("restore", waiting) if waiting else None
        if retired and intent.mode == "create":  # guard: new-host-waits-for-the-purge
            reason = reasons.host.purged_first(intent, ctx.inputs.now + _LOOK_EVERY)
            return ctx.decide(intent.action, replace(reason, settling=True))
        if retired or self.old is None:
            return self._step(Record(ctx.key, self.entry.old_volume_is_out_of_the_way()))
        return None

    def _records_due(self) -> list[Record]:
        """An edit of node_id changes the key. The entry under the old one must not outlive that."""
        ctx, entry, entries = self.ctx, self.entry, self.ctx.inputs.ledger.entries
        if ctx.key not in entries:
            return [Record(ctx.key, entry)]
        others = (key for key in ctx.inputs.namesakes(ctx.key) if key != ctx.key)
        if stale := [Record(key, None) for key in others if entries[key].holds(entry.disk)]:
            return stale
        is_news = self.new is not None and not self.intent.new_id
        return (
            [Record(ctx.key, entry.new_volume_is(self.new.volume))] if self.new and is_news else []
        )

    def _prepare(self, old: Live) -> Decision | None:
        """All that comes before a job can see any change."""
        ctx, entry, intent, new = self.ctx, self.entry, self.intent, self.new
        if not intent.vacant and copy_job.users(ctx, old):  # guard: job-comes-before-a-move
            return None
        if new and self._leaves_one_behind(old, new):
            return None
        if waiting := undo.stranded(ctx, intent.action, old, new):
            return waiting
        if intent.build and new is None:
            return build.create(ctx, entry, intent)
        if new and intent.build and (building := build.check(ctx, entry, intent, new)):
            return building
        if new and intent.by_job and (copying := self._copy(old, new)):
            return copying
        if new and intent.vacant:
            return self._give_name(new)
        return self._step(names.out_of_reach(old.volume, intent.retired_id, if_free=True))

    def _leaves_one_behind(self, old: Live, new: Live) -> bool:
        leaves = self.intent.action == "recreate" and old.volume.node_id != new.volume.node_id
        return leaves and bool(together.staying(together.companions_of(self.ctx), old.volume))

    def _copy(self, old: Live, new: Live) -> Decision | None:
        """None while the copy is whole and fresh."""
        if self.intent.retypes:
            return retype.advance(self.ctx, self.entry, old, new)
        source = replace(old, volume=replace(old.volume, name=self.intent.old.name))
        return copy_job.advance(self.ctx, self.entry, source, new)

    def _is_held(self, old: Live) -> bool:
        """Whether a job has come while it lost its name. One that only waits gets any new one."""
        as_named, usage = replace(old.volume, name=self.ctx.key.id), self.ctx.usage
        claims = usage.holders(as_named) if self.new else usage.claims(as_named)
        return bool(claims) and not self.intent.vacant

    def _give_name(self, new: Live) -> Decision | None:
        ctx, intent, have, name = self.ctx, self.intent, new.volume, self.ctx.key.id
        if intent.vacant and self._has_a_twin(new):
            return None
        if waiting := undo.stranded(ctx, intent.action, new):
            return self._fail(waiting.reason)
        if ctx.inputs.is_name_taken(have, name):
            taken: Reason = reasons.host.name_taken(ctx.inputs.cluster.nodes[have.node_id])
            return self._fail(taken.text)
        ops: list[Op]
        if not self._has_name(new):
            before = None if intent.vacant else self.old
            ops = [*names.freed(ctx.inputs, have, name, before), names.set_up(have, name)]
        elif have.host_path != intent.new_path:  # guard: rename-keeps-the-path
            return build.fail(ctx, self.entry, reasons.host.path_follows_name(have), "not_copied")
        else:
            ops = [names.set_up(have, name, self._capabilities), *ctx.wake_jobs()]
        failure = next(filter(None, (ctx.failure(op, *Fault) for op in ops)), None)
        return self._fail(reasons.host.not_renamed(failure)) if failure else self._step(*ops)

    def _has_a_twin(self, new: Live) -> bool:
        """Whether somebody has made the volume meanwhile."""
        found = self.ctx.inputs.cluster.observed(self.ctx.key)
        _, matches = identity.as_found(self.ctx, found if isinstance(found, tuple) else ())
        return any(each.volume.id != new.volume.id for each in matches)

    @property
    def _capabilities(self) -> tuple[Capability, ...]:
        intent = self.intent
        assert intent.new
        if intent.vacant:
            return intent.new.capabilities or names.WRITER
        ignored = self.ctx.settings.ignore if intent.build else ()
        asked = fields.ignoring(intent.new, intent.old, ignored).capabilities
        return asked or intent.old.capabilities or names.WRITER

    def _finish(self, new: Live | None) -> Decision:
        """One record at a time, since two are not saved as one."""
        ctx, entry, intent = self.ctx, self.entry, self.intent
        if intent.retired_id and self.old and intent.old.id not in ctx.inputs.set_aside:
            consented = entry.on_remove == "delete" if intent.action == "delete" else intent.discard
            retired = entry.set_aside(ctx.inputs.now, expires=consented)
            return self._step(Record(retired.key, retired))
        if new is None or intent.new is None:
            return self._step(Record(ctx.key, None))
        if was_aside := ctx.inputs.set_aside.get(new.volume.id):
            return self._step(Record(was_aside.key, None))
        if ending := copy_job.end(ctx, entry):  # guard: host-copy-job-is-ended
            return ending
        done = entry.swap_finished(intent.new, new, "").judged(
            fit.known_to_meet(intent, new.volume)
        )
        return self._step(*replace(ctx, live=new).wake_jobs(), Record(ctx.key, done))

    def _has_name(self, live: Live) -> bool:
        return live.volume.name == self.ctx.key.id

    def _fail(self, message: str) -> Decision:
        return self._step(Record(self.ctx.key, self.entry.swap_failed(message, passing=True)))

    def _step(self, *ops: Op) -> Decision:
        return build.step(self.ctx, self.intent, *ops)
