"""The steps that take a host volume's name away: for a removal, a move or a restore.

The old volume gets a retired name and no capabilities. Any new one then gets the name, and its
capabilities only once its path is seen to be the same. Up to that last step it can all be undone.
The next step follows from what is observed, so a crash is no special case.
"""

from msgspec import Struct
from msgspec.structs import replace

from volward.model.decision import Action, Change, Data, Decision, Reason
from volward.model.errors import Fault
from volward.model.ledger import Entry, Intent, Obstacle, Refusal
from volward.model.live import Live, Unknown
from volward.model.ops import Op, Record, Rename
from volward.model.volume import Capability, Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import names
from volward.plan.rules import fields

RETRY_AFTER = 3600.0
WRITER = (Capability("single-node-writer", "file-system"),)  # Nomad's default


def decide(ctx: VolumeContext, *, removed: bool = False) -> Decision | None:
    """`removed` says that the file is gone, and that this pass may act on that."""
    entry, inputs = ctx.entry, ctx.inputs
    if entry is None or entry.intent is None or not entry.is_changing_names:
        return None
    intent = entry.intent
    old = names.find(inputs, ctx.key, intent.old.id, intent.retired_id)
    new = names.find(inputs, ctx.key, intent.new_id, _own_name(intent))
    if isinstance(old, Unknown) or isinstance(new, Unknown):
        why = next(each.reason for each in (old, new) if isinstance(each, Unknown))
        return replace(ctx.decide(intent.action, reasons.unreadable(why)), underway=True)
    wanted = not intent.failure and _is_asked_for(ctx, entry, intent, removed)
    decision = _Swap(replace(ctx, live=old), entry, intent, wanted, old, new).next_step()
    return replace(decision, underway=True)


def _own_name(intent: Intent) -> str:
    """The new volume's name, while it does not have the real one."""
    return names.retired(replace(intent.old, id=intent.new_id))


def _is_asked_for(ctx: VolumeContext, entry: Entry, intent: Intent, removed: bool) -> bool:
    if intent.action == "delete":
        return removed and entry.on_remove == "delete"
    return True


def data(intent: Intent) -> Data:
    return "retired" if intent.discard else "kept"


def changes(intent: Intent) -> list[Change]:
    return fields.fixed_changes(intent.old, intent.new) if intent.new else []


class _Swap(Struct, frozen=True):
    ctx: VolumeContext
    entry: Entry
    intent: Intent
    wanted: bool  # if not, it is being undone
    old: Live | None
    new: Live | None

    def next_step(self) -> Decision:
        old, new = self.old, self.new
        if records := self._under_one_key():
            return self._step(*records)
        if new and self._has_name(new) and new.volume.capabilities:  # guard: served-volume-stays
            return self._finish(new)
        if not self.wanted or old is None or (self.intent.new_id and new is None):
            return self._undo()
        if self._has_name(old):
            return self._retire(old)
        if self._is_held(old):  # guard: job-gets-its-host-volume-back
            return self._undo()
        return self._give_name(new) if new else self._finish(None)

    def _under_one_key(self) -> list[Record]:
        """An edit of node_id changes the key. The entry under the old one must not outlive that."""
        ctx, entries = self.ctx, self.ctx.inputs.ledger.entries
        if ctx.key not in entries:
            return [Record(ctx.key, self.entry)]
        others = (key for key in ctx.inputs.namesakes(ctx.key) if key != ctx.key)
        return [Record(key, None) for key in others if entries[key].holds(self.entry.disk)]

    def _retire(self, old: Live) -> Decision:
        if self.ctx.claims(old):
            return self._undo()
        leave = names.out_of_reach(old.volume, self.intent.retired_id, if_free=True)
        return self._stranded(old, self.new) or self._forward(leave)

    def _is_held(self, old: Live) -> bool:
        """Whether a job has come while it lost its name. One that only waits gets any new one."""
        as_named, usage = replace(old.volume, name=self.ctx.key.id), self.ctx.usage
        return bool(usage.holders(as_named) if self.new else usage.claims(as_named))

    def _give_name(self, new: Live) -> Decision:
        ctx, intent, have, name = self.ctx, self.intent, new.volume, self.ctx.key.id
        assert intent.new
        if waiting := self._stranded(new):
            return self._fail(waiting.reason, passing=True)
        if names.is_taken(ctx.inputs, have, name):
            return self._fail(reasons.host.name_taken(ctx.inputs.cluster.nodes[have.node_id]).text)
        ops: list[Op]
        if not self._has_name(new):
            ops = [*names.freed(ctx.inputs, have, name, self.old), names.set_up(have, name)]
        elif have.host_path != intent.new_path:  # guard: rename-keeps-the-path
            return self._fail(reasons.host.path_follows_name(have), obstacle="not_copied")
        else:
            ops = [names.set_up(have, name, intent.new.capabilities or WRITER)]
        if failure := next(filter(None, (ctx.failure(op, *Fault) for op in ops)), None):
            is_final = failure.fault in (Fault.REFUSED, Fault.GONE)
            return self._fail(reasons.host.not_renamed(failure), passing=not is_final)
        return self._forward(*ops)

    def _finish(self, new: Live | None) -> Decision:
        """One record at a time, since two are not saved as one."""
        ctx, entry, intent = self.ctx, self.entry, self.intent
        if self.old and intent.old.id not in ctx.inputs.set_aside:
            consented = entry.on_remove == "delete" if intent.action == "delete" else intent.discard
            retired = entry.set_aside(ctx.inputs.now, expires=consented)
            return self._forward(Record(retired.key, retired))
        if new is None or intent.new is None:
            return self._forward(Record(ctx.key, None))
        if was_retired := ctx.inputs.set_aside.get(new.volume.id):
            return self._forward(Record(was_retired.key, None))
        done = Record(ctx.key, entry.swap_finished(intent.new, new, ""))
        return self._forward(*ctx.wake_jobs(), done)

    def _undo(self) -> Decision:
        ctx, old, new = self.ctx, self.old, self.new
        if new and self._has_name(new) and not self._stranded(new):
            at_first = replace(new.volume, host_path=self.intent.new_path)
            leave = names.out_of_reach(at_first, _own_name(self.intent))
            return self._backward(names.free(new.volume, ctx.key.id), leave)
        if old and not self._has_name(old):
            return self._stranded(old) or self._name_back(old.volume)
        if retired := ctx.inputs.set_aside.get(self.intent.old.id):
            return self._backward(Record(retired.key, None))
        return self._backward(*ctx.wake_jobs(), Record(ctx.key, self._undone))

    def _name_back(self, have: Volume) -> Decision:
        ctx, name = self.ctx, self.ctx.key.id
        if names.is_taken(ctx.inputs, have, name):
            node = ctx.inputs.cluster.nodes[have.node_id]
            return ctx.decide("restore", reasons.host.name_back_taken(node, have))
        back: Rename = names.set_up(have, name, self.intent.old.capabilities)
        return self._backward(*names.freed(ctx.inputs, have, name, self.new), back)

    @property
    def _undone(self) -> Entry:
        """A failure is remembered, so that it is not tried for ever."""
        intent, entry = self.intent, self.entry.swap_undone()
        if not intent.failure:
            return entry
        until = self.ctx.inputs.now + RETRY_AFTER if intent.passing else None
        refusal = Refusal(intent.request, intent.failure, until=until, obstacle=intent.obstacle)
        return entry.refused(refusal)

    def _has_name(self, live: Live) -> bool:
        return live.volume.name == self.ctx.key.id

    def _stranded(self, *lives: Live | None) -> Decision | None:
        for have in (each.volume for each in lives if each):
            node = self.ctx.inputs.cluster.nodes.get(have.node_id)
            if not (node and node.ready):
                reason = reasons.host.stranded(have, node, reasons.host.give_up_advice(have))
                action: Action = self.intent.action if self.wanted else "restore"
                return self.ctx.decide(action, reason, changes=changes(self.intent))
        return None

    def _fail(self, message: str, *, passing: bool = False, obstacle: Obstacle = "") -> Decision:
        failed = self.entry.swap_failed(message, passing=passing, obstacle=obstacle)
        return self._forward(Record(self.ctx.key, failed))

    def _step(self, *ops: Op) -> Decision:
        return self._forward(*ops) if self.wanted else self._backward(*ops)

    def _forward(self, *ops: Op) -> Decision:
        reason: Reason = reasons.host.swap(self.intent)
        decision = self.ctx.decide(self.intent.action, reason, *ops, changes=changes(self.intent))
        return replace(decision, data=data(self.intent))

    def _backward(self, *ops: Op) -> Decision:
        return self.ctx.decide("restore", reasons.csi.undone(self.intent), *ops)
