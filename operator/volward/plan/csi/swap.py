"""The steps that take a CSI disk out from under its ID: for a recreate, a removal or a restore.

Nomad's delete erases a claimed volume before it says "in use"; only its deregister checks
atomically. So the old disk first gets a second, retired ID, then loses its real one, and the new
disk takes that. The next step follows from what is observed, so a crash is no special case.
"""

import re

from msgspec import Struct
from msgspec.structs import replace

from volward.model.decision import Change, Decision, Reason
from volward.model.errors import Fault
from volward.model.ledger import Entry, Intent, Refusal
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Deregister, Op, Record, Register
from volward.model.secrets import MASK, Seal, is_masked
from volward.model.volume import RETIRED_PREFIX, Key, Volume, digest
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks
from volward.plan.rules import fields

RETRY_AFTER = 3600.0
_DEFINITE = (Fault.REFUSED, Fault.GONE, Fault.NO_ROOM)


def retired_id(disk: Volume) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]", "-", disk.id)[:40]
    return f"{RETIRED_PREFIX}{readable}-{digest(disk.key, disk.storage)}"


def request(ctx: VolumeContext) -> str:
    """Changes when the file no longer asks for the same swap."""
    return digest(disks.fixed_fields(ctx.want), ctx.settings.recreate, ctx.settings.discard_once)


def remembered_refusal(ctx: VolumeContext) -> Reason | None:
    """Why the swap that this very file asks for is not begun again."""
    refusal = ctx.entry and ctx.entry.refusal
    if not refusal or refusal.request != ctx.file_digest or ctx.seal not in (None, refusal.seal):
        return None
    lapsed = refusal.until is not None and ctx.inputs.now >= refusal.until
    return None if lapsed else reasons.refused_before(refusal)


def decide(ctx: VolumeContext, *, removed: bool = False) -> Decision | None:
    """`removed` says that the file is gone, and that this pass may act on that."""
    entry = ctx.entry
    if entry is None or entry.intent is None:
        return None
    intent = entry.intent
    match intent.action:
        case "recreate":
            asked = ctx.key in ctx.inputs.specs and intent.request == request(ctx)
        case "delete":
            asked = removed and entry.on_remove == "delete"
        case "restore":
            asked = True
    swap = _Swap(ctx, entry, intent, wanted=asked and not intent.failure)
    return replace(swap.next_step(), underway=True)


class _Swap(Struct, frozen=True):
    ctx: VolumeContext
    entry: Entry
    intent: Intent
    wanted: bool  # if not, it is being undone

    def next_step(self) -> Decision:
        ctx, intent, live = self.ctx, self.intent, self.ctx.live
        aside = ctx.inputs.cluster.observed(self._aside) if intent.retired_id else ()
        if isinstance(aside, Unknown):
            return ctx.decide(intent.action, reasons.unreadable(aside.reason))
        if live and self._is_old(live.volume):
            return self._old_disk_has_the_id(live, is_aside=bool(aside))
        if live:
            return self._another_disk_has_the_id(live)
        if intent.retired_id and not aside:  # guard: id-taken-away-by-hand
            # Somebody else took the ID, before the disk had its second one.
            return self._give_up()
        declared = ctx.key in ctx.inputs.specs
        if intent.action == "delete" and not declared:
            return self._finish(None)
        if is_masked(ctx.want) and not declared:
            return ctx.decide(intent.action, reasons.csi.NEEDS_ITS_FILE)
        return self._put_new(intent.new) if self.wanted and intent.new else self._put_back()

    def _old_disk_has_the_id(self, live: Live, *, is_aside: bool) -> Decision:
        ctx, intent = self.ctx, self.intent
        if not self.wanted or ctx.claims(live):
            if is_aside:
                return self._backward(self._drop_second_id)
            refusal = self._refusal(intent.failure, intent.passing) if intent.failure else None
            undone = self.entry.swap_undone().refused(refusal)
            return self._backward(*ctx.wake_jobs(), Record(ctx.key, undone))
        if intent.retired_id and not is_aside:  # guard: second-id-first
            return self._set_aside()
        # Nomad deregisters without a plugin, and would then refuse every further step.
        return self._through((intent.new or intent.old).plugin_id, Deregister(live.volume))

    def _set_aside(self) -> Decision:
        """Nomad deletes a disk with the secrets that it was registered with."""
        ctx, last, old = self.ctx, self.entry.applied, self.intent.old
        moved = ctx.want.plugin_id != old.plugin_id
        secrets = last.secrets if moved and MASK not in last.secrets.values() else ctx.want.secrets
        volume = replace(old, id=self._aside.id, secrets=secrets, mount_flags=())
        second_id = Register(ctx.inputs.secrets.resolve(volume))
        if refused := ctx.failure(second_id, *_DEFINITE):
            message = f"the disk cannot be set aside under a second ID: {refused.message}"
            undone = self.entry.swap_undone().refused(self._refusal(message, passing=True))
            return self._forward(Record(ctx.key, undone))
        return self._through(old.plugin_id, second_id)

    def _put_new(self, new: Volume) -> Decision:
        volume = disks.registration(self.ctx, new)
        op = Create(volume) if self._creates else Register(volume)
        if refused := self.ctx.failure(op, *_DEFINITE):
            return self._fail(refused.message, passing=refused.fault is Fault.NO_ROOM)
        return self._through(volume.plugin_id, op)

    def _put_back(self) -> Decision:
        ctx, intent = self.ctx, self.intent
        old = disks.registration(ctx, intent.old)
        if ctx.want.plugin_id != old.plugin_id and not is_masked(self.entry.applied):
            last = ctx.inputs.secrets.resolve(self.entry.applied)
            old = replace(old, secrets=last.secrets, mount_flags=last.mount_flags)
        if intent.retired_id and ctx.failure(Register(old), Fault.GONE):
            return self._give_up(self._drop_second_id)
        if not intent.retired_id and ctx.failure(Register(old), *_DEFINITE):
            return self._give_up()
        return self._through(old.plugin_id, Register(old))

    def _another_disk_has_the_id(self, live: Live) -> Decision:
        intent, have = self.intent, live.volume
        ours = intent.new is not None and have.name == intent.new.name
        known = have.storage == intent.old.storage or self.ctx.inputs.sharers(have)
        if self._creates and ours and known:  # guard: new-disk-is-new
            if not intent.failure:
                answer = f"the plugin answered with disk {have.external_id}, which is not new"
                return self._fail(answer)
            if claims := self.ctx.usage.holders(have, live.allocations):
                return self.ctx.wait_for(claims, intent.action)
            return self._backward(Deregister(have, "listed"))
        return self._finish(live if ours else None)

    def _finish(self, new: Live | None) -> Decision:
        """`new` is the disk that was meant to come, if it has."""
        ctx, entry, intent = self.ctx, self.entry, self.intent
        if intent.retired_id and self._aside not in ctx.inputs.ledger.entries:
            as_intended = new is not None or ctx.live is None
            consented = entry.on_remove == "delete" if intent.action == "delete" else intent.discard
            aside = entry.set_aside(ctx.inputs.now, expires=consented and as_intended)
            return self._forward(Record(aside.key, aside))
        if new is None or self._applied is None:
            return self._forward(Record(ctx.key, None))
        # A disk that volward has had before keeps the name under which the plugin knows it.
        earlier = (entry, *ctx.inputs.retired_from(ctx.key))  # guard: disk-keeps-its-first-name
        made_as = next((each.made_as for each in earlier if each.holds(new.volume)), "")
        done = entry.swap_finished(self._applied, new, made_as)
        return self._forward(*ctx.wake_jobs(), Record(ctx.key, done))

    def _fail(self, message: str, *, passing: bool = False) -> Decision:
        return self._step(Record(self.ctx.key, self.entry.swap_failed(message, passing=passing)))

    def _give_up(self, *first: Op) -> Decision:
        """From here it is a volume that vanished."""
        return self._backward(*first, Record(self.ctx.key, self.entry.swap_undone()))

    def _through(self, plugin: str, op: Op) -> Decision:
        waiting = self.ctx.wait_for_plugin(plugin, self.intent.action, self._changes)
        return waiting or self._step(op)

    def _step(self, *ops: Op) -> Decision:
        return self._forward(*ops) if self.wanted else self._backward(*ops)

    def _forward(self, *ops: Op) -> Decision:
        reason = reasons.csi.swap(self.intent)
        return self.ctx.decide(self.intent.action, reason, *ops, changes=self._changes)

    def _backward(self, *ops: Op) -> Decision:
        return self.ctx.decide("restore", reasons.csi.undone(self.intent), *ops)

    def _refusal(self, message: str, passing: bool) -> Refusal:
        until = self.ctx.inputs.now + RETRY_AFTER if passing else None
        return Refusal(self.ctx.file_digest, message, self.ctx.seal or Seal(), until)

    def _is_old(self, have: Volume) -> bool:
        old = self.intent.old
        return have.name == old.name and not fields.fixed_changes(have, old, exact=True)

    @property
    def _creates(self) -> bool:
        return self.intent.action == "recreate" and self.intent.mode == "create"

    @property
    def _aside(self) -> Key:
        return self.ctx.key._replace(id=self.intent.retired_id)

    @property
    def _drop_second_id(self) -> Deregister:
        return Deregister(replace(self.intent.old, id=self.intent.retired_id), "listed")

    @property
    def _applied(self) -> Volume | None:
        """The new disk, as its file has it."""
        new = self.intent.new
        return new and replace(new, name=fields.plain_name(new.name))

    @property
    def _changes(self) -> list[Change]:
        return fields.fixed_changes(self.intent.old, self._applied) if self._applied else []
