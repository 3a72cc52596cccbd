"""The steps that take a CSI disk out from under its ID: for a recreate, a removal or a restore.

Nomad's delete erases a claimed volume before it says "in use"; only its deregister checks
atomically. So the old disk first gets a second, retired ID, then loses its real one, and the new
disk takes that. The next step follows from what is observed, so a crash is no special case.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from volward.model.decision import Action, Change, Decision
from volward.model.errors import Fault
from volward.model.ledger import Entry, Intent, Refusal, Retirement
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Deregister, Op, Record, Register
from volward.model.secrets import MASK, Seal, is_masked, masked
from volward.model.volume import RETIRED_PREFIX, Key, Volume, digest
from volward.plan import fields
from volward.plan.context import DEFINITE, VolumeContext
from volward.plan.csi_absent import registration

RETRY_AFTER = 3600.0


def retired_id(disk: Volume) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]", "-", disk.id)[:40]
    return f"{RETIRED_PREFIX}{readable}-{digest(disk.key, disk.storage)}"


def request(case: VolumeContext) -> str:
    """Changes when the file no longer asks for the same swap."""
    fixed = [getattr(case.want, field) for field in fields.FIXED["csi"].values()]
    return digest(fixed, case.settings.recreate, case.settings.discard_once)


def describe(intent: Intent) -> str:
    if intent.action == "delete":
        return f"its disk is kept as {intent.retired_id} until its grace ends, then deleted"
    if intent.action == "restore":
        kept = f"; the one in its place is kept as {intent.retired_id}" * bool(intent.retired_id)
        return f"a retired disk comes back{kept}"
    if not intent.retired_id:
        return "deregistered and registered again; the storage is not touched"
    if intent.discard:
        return f"starts empty; the old disk is kept as {intent.retired_id} until its grace ends"
    return f"a copy with the data; the old disk is kept as {intent.retired_id}"


def remembered_refusal(
    case: VolumeContext, action: Action, changes: Sequence[Change] = ()
) -> Decision | None:
    refusal = case.entry and case.entry.refusal
    if (
        not refusal
        or refusal.request != _whole_request(case)
        or case.seal not in (None, refusal.seal)
    ):
        return None
    if refusal.until is None:
        advice = "The old disk is back in place. Revert the edit; any other change tries again."
        return case.decide(action, "failed", refusal.message, advice=advice, changes=changes)
    if case.inputs.now < refusal.until:
        advice = "The old disk is in place. This is tried every hour; revert the edit to stop that."
        return case.decide(action, "blocked", refusal.message, advice=advice, changes=changes)
    return None


def _whole_request(case: VolumeContext) -> str:
    return digest(masked(case.want), case.settings)


def resume(case: VolumeContext, entry: Entry, intent: Intent, *, removed: bool = False) -> Decision:
    """`removed` says that the file is gone, and that this pass may act on that."""
    decision = _Swap(case, entry, intent, removed).next_step()
    return replace(decision, underway=True)


class _Swap:
    def __init__(self, case: VolumeContext, entry: Entry, intent: Intent, removed: bool) -> None:
        self.case, self.entry, self.intent = case, entry, intent
        self.inputs = case.inputs
        self.declared = case.key in case.inputs.specs
        self.aside = Key("csi", case.key.namespace, intent.retired_id)
        self.applied = intent.new and replace(intent.new, name=fields.plain_name(intent.new.name))
        self.changes = fields.fixed_changes(intent.old, self.applied) if self.applied else []
        if intent.action == "recreate":
            asked = self.declared and intent.request == request(case)
        else:
            asked = removed or intent.action == "restore"
        self.wanted = asked and not intent.failure

    def next_step(self) -> Decision:
        case, intent, live = self.case, self.intent, self.case.live
        aside = self.inputs.cluster.observed(self.aside) if intent.retired_id else ()
        if isinstance(aside, Unknown):
            return case.decide(intent.action, "failed", aside.reason)
        if live and not self._is_old(live.volume):
            return self._arrived(live)
        if live:
            return self._leave(live, is_aside=bool(aside))
        if intent.retired_id and not aside:
            # Somebody else took the ID, before the disk had its second one.
            return self._give_up()
        if intent.action == "delete" and not self.declared:
            return self._finish(None)
        if is_masked(case.want) and not self.declared:
            reason = "left half way, and it takes the secrets in its file to go on"
            return case.decide(intent.action, "waiting", reason, advice="Apply that file.")
        return self._arrive() if self.wanted and intent.new else self._put_back()

    def _is_old(self, have: Volume) -> bool:
        return (
            not fields.fixed_changes(have, self.intent.old, exact=True)
            and have.name == self.intent.old.name
        )

    def _step(self, *ops: Op) -> Decision:
        intent = self.intent
        if self.wanted:
            return self.case.decide(
                intent.action, "ready", describe(intent), *ops, changes=self.changes
            )
        return self.case.decide("restore", "ready", f"the {intent.action} is undone", *ops)

    def _with_plugin(self, op: Create | Register) -> Decision:
        if trouble := self.inputs.plugin(op.volume.plugin_id).trouble:
            return self.case.decide(self.intent.action, "waiting", trouble, changes=self.changes)
        return self._step(op)

    def _save(self, **changed: object) -> Record:
        return Record(self.case.key, replace(self.entry, **changed))

    def _retirement(self) -> Register:
        """Nomad deletes a disk with the secrets that it was registered with."""
        last, old = self.entry.applied, self.intent.old
        moved = self.case.want.plugin_id != old.plugin_id
        secrets = (
            last.secrets if moved and MASK not in last.secrets.values() else self.case.want.secrets
        )
        volume = replace(old, id=self.aside.id, secrets=secrets, mount_flags=())
        return Register(self.inputs.secrets.resolve(volume))

    def _leave(self, live: Live, *, is_aside: bool) -> Decision:
        """The old disk still has the real ID."""
        case, intent = self.case, self.intent
        if not self.wanted or case.usage.claims(live.volume, live.allocations):
            self.wanted = False
            if is_aside:
                return self._step(Deregister(replace(intent.old, id=self.aside.id), "listed"))
            refusal = self._refusal(intent.failure, intent.passing) if intent.failure else None
            return self._step(*case.wake_jobs(), self._save(intent=None, refusal=refusal))
        if is_aside or not intent.retired_id:
            # Nomad deregisters without a plugin, and would then refuse every further step.
            if trouble := self.inputs.plugin((intent.new or intent.old).plugin_id).trouble:
                return case.decide(intent.action, "waiting", trouble, changes=self.changes)
            return self._step(Deregister(live.volume))
        second_id = self._retirement()
        if refused := case.failure(second_id, *DEFINITE):
            message = f"the disk cannot be set aside under a second ID: {refused.message}"
            return self._step(self._save(intent=None, refusal=self._refusal(message, passing=True)))
        return self._with_plugin(second_id)

    def _refusal(self, message: str, passing: bool) -> Refusal:
        until = self.inputs.now + RETRY_AFTER if passing else None
        return Refusal(_whole_request(self.case), message, self.case.seal or Seal(), until)

    def _arrive(self) -> Decision:
        """The real ID is free."""
        intent = self.intent
        assert intent.new
        volume = registration(self.case, intent.new)
        op = (
            Create(volume)
            if intent.mode == "create" and intent.action == "recreate"
            else Register(volume)
        )
        if refused := self.case.failure(op, *DEFINITE):
            return self._fail(refused.message, passing=refused.fault is Fault.NO_ROOM)
        return self._with_plugin(op)

    def _fail(self, message: str, *, passing: bool = False) -> Decision:
        return self._step(self._save(intent=replace(self.intent, failure=message, passing=passing)))

    def _put_back(self) -> Decision:
        old = registration(self.case, self.intent.old)
        if self.case.want.plugin_id != old.plugin_id and not is_masked(self.entry.applied):
            last = self.inputs.secrets.resolve(self.entry.applied)
            old = replace(old, secrets=last.secrets, mount_flags=last.mount_flags)
        if self.intent.retired_id and self.case.failure(Register(old), Fault.GONE):
            return self._give_up(Deregister(replace(self.intent.old, id=self.aside.id), "listed"))
        if not self.intent.retired_id and self.case.failure(Register(old), *DEFINITE):
            return self._give_up()
        return self._with_plugin(Register(old))

    def _give_up(self, *first: Op) -> Decision:
        """From here it is a volume that vanished."""
        self.wanted = False
        return self._step(*first, self._save(intent=None))

    def _arrived(self, live: Live) -> Decision:
        """Another disk has the real ID."""
        intent, have = self.intent, live.volume
        created = intent.action == "recreate" and intent.mode == "create"
        ours = intent.new is not None and have.name == intent.new.name
        known = have.storage == intent.old.storage or self.inputs.cluster.csi.sharing(have)
        if created and ours and known:
            if not intent.failure:
                return self._fail(
                    f"the plugin answered with disk {have.external_id}, which is not new"
                )
            if claims := self.case.usage.holders(have, live.allocations):
                return self.case.wait_for(claims, intent.action)
            return self._step(Deregister(have, "listed"))
        self.wanted = True
        return self._finish(live if ours else None)

    def _finish(self, live: Live | None) -> Decision:
        intent, entry, now = self.intent, self.entry, self.inputs.now
        self.wanted = True
        if intent.retired_id and self.aside not in self.inputs.ledger.entries:
            # A grace starts only if all went as intended.
            expires = intent.discard and (live or not self.case.live)
            retirement = Retirement(
                entry.key.id, intent.action, now, now + entry.grace if expires else None
            )
            aside = replace(
                entry,
                key=self.aside,
                disk=intent.old,
                index=0,
                intent=None,
                refusal=None,
                retirement=retirement,
            )
            return self._step(Record(self.aside, aside))
        if live is None or self.applied is None:
            return self._step(Record(entry.key, None))
        done = Entry(
            entry.key,
            intent.mode,
            self.applied,
            entry.path,
            intent.seal,
            entry.on_remove,
            entry.grace,
            live.volume,
            live.index,
            restores=entry.restores + (intent.action == "restore"),
        )
        return self._step(*self.case.wake_jobs(), Record(entry.key, done))
