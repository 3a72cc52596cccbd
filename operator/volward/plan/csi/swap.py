"""The steps that take a CSI disk out from under its ID: for a recreate, a removal or a restore.

Nomad's delete erases a claimed volume before it says "in use"; only its deregister checks
atomically. So once any new disk is built, the old disk gets a second, retired ID, then loses its
real one, and the new disk takes that. The next step follows from what is observed, so a crash is
no special case.
"""

from msgspec import Struct
from msgspec.structs import replace

from volward.model.decision import Data, Decision, Means
from volward.model.errors import Fault
from volward.model.ledger import Entry, Intent, Obstacle, Refusal
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Deregister, Op, Record, Register
from volward.model.secrets import is_masked
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import build, disks, fill, prior
from volward.plan.rules import copy_job, fields, retype


def remembered_refusal(ctx: VolumeContext) -> Refusal | None:
    """The answer that this very file has had, if it still counts."""
    refusal = ctx.entry and ctx.entry.refusal
    if not refusal or refusal.request != copy_job.asked(ctx, ctx.file_digest, refusal.obstacle):
        return None
    if ctx.seal not in (None, refusal.seal):
        return None
    return None if refusal.until is not None and ctx.inputs.now >= refusal.until else refusal


def data(intent: Intent) -> Data:
    if intent.restore_from and intent.action == "recreate":
        return "retired"
    if intent.fills:
        return "copied"
    return "retired" if intent.discard and (intent.creates or intent.retired_id) else "kept"


def _means(intent: Intent) -> Means:
    if not intent.fills or intent.new is None:
        return ""
    return "job" if intent.by_job else "snapshot" if intent.new.snapshot_id else "clone"


def decide(ctx: VolumeContext, *, removed: bool = False) -> Decision | None:
    """`removed` says that a removal which has begun is still meant."""
    entry = ctx.entry
    if entry is None or entry.intent is None:
        return None
    intent = entry.intent
    others = []
    for volume_id in (intent.retired_id, intent.build and intent.build.staging_id):
        found = ctx.inputs.cluster.observed(ctx.key._replace(id=volume_id)) if volume_id else ()
        if isinstance(found, Unknown):
            unreadable = ctx.decide(intent.action, reasons.unreadable(found.reason))
            return replace(unreadable, underway=True)
        others.append(found[0] if found else None)
    wanted = not intent.failure and _is_asked_for(ctx, intent, removed)
    aside, staged = others
    if intent.vacant:
        decision = fill.next_step(ctx, entry, staged, wanted=wanted)
    else:
        decision = _Swap(ctx, entry, intent, wanted, aside, staged).next_step()
    goes_on = decision.action == intent.action
    if intent.by_job and _drops_the_intent(ctx, decision):  # guard: copy-job-is-ended
        decision = copy_job.end(ctx, entry) or decision
    if not goes_on:
        return replace(decision, underway=True, data="kept")
    decision = retype.told(ctx, decision) if intent.retypes else decision
    changes = decision.changes or tuple(disks.swap_changes(intent) if intent.by_job else ())
    return replace(
        decision, underway=True, changes=changes, data=data(intent), means=_means(intent)
    )


def _drops_the_intent(ctx: VolumeContext, decision: Decision) -> bool:
    own = (op.entry for op in decision.ops if isinstance(op, Record) and op.key == ctx.key)
    return any(entry is None or entry.intent is None for entry in own)


def _is_asked_for(ctx: VolumeContext, intent: Intent, removed: bool) -> bool:
    if intent.action == "delete":
        return removed
    if intent.action == "restore":
        return True
    if ctx.settings.paused or (intent.retypes and ctx.settings.renamed_from != intent.old.key.id):
        return False
    assert intent.new
    reformats = fields.reformats(intent.old, intent.new)
    same_fs = not reformats or ctx.want.fs_type == intent.new.fs_type
    return ctx.key in ctx.inputs.specs and intent.request == disks.request(ctx) and same_fs


class _Swap(Struct, frozen=True):
    ctx: VolumeContext
    entry: Entry
    intent: Intent
    wanted: bool  # if not, it is being undone
    aside: Live | None  # the old disk, under its retired ID
    staged: Live | None  # the new disk, under its staging ID

    def next_step(self) -> Decision:
        ctx, intent, live = self.ctx, self.intent, self.ctx.live
        if live and self._is_old(live.volume):
            return self._old_disk_has_the_id(live)
        if live:
            return self._another_disk_has_the_id(live)
        if intent.retired_id and not self.aside:  # guard: id-taken-away-by-hand
            # Somebody else took the ID, before the disk had its second one.
            return self._give_up()
        declared = ctx.key in ctx.inputs.specs
        if intent.action == "delete" and not declared:
            return self._finish(None)
        if is_masked(ctx.want) and not declared:
            return ctx.decide(intent.action, reasons.csi.NEEDS_ITS_FILE)
        arrival = self._arrival if self.wanted or self._was_swapped else None
        return self._put_new(arrival) if arrival else self._put_back()

    def _old_disk_has_the_id(self, live: Live) -> Decision:
        ctx, intent, claims = self.ctx, self.intent, self.ctx.claims(live)
        if not self.wanted or build.is_stale(intent, live) or (claims and not intent.build):
            return self._undo()
        if intent.creates and not intent.build:
            # The first release began this one. It builds last, under a name that it reuses.
            again = build.begin(ctx, live, discard=intent.discard)
            return self._through(ctx.want.plugin_id, Record(ctx.key, self.entry.swap_begun(again)))
        if intent.build and (building := build.decide(ctx, self.entry, self.staged)):
            return building
        if intent.by_job:
            assert self.staged
            if copying := copy_job.advance(ctx, self.entry, live, self.staged):
                return copying
        if claims:
            waiting = ctx.wait_for(claims, intent.action, disks.swap_changes(intent))
            return replace(waiting, ops=(self._drop_second_id,) if self.aside else ())
        if self._needs_a_snapshot and self.aside and live.index > self.aside.index:
            # The last look for jobs goes back to the second ID, and would find one that has left.
            return self._forward(self._drop_second_id)
        step = self._take_its_id(live)
        if step.ops and self._needs_a_snapshot:  # guard: snapshot-is-fresh-at-the-swap
            # A job may have had the disk since the swap began, or the file has only now asked.
            return prior.before_change(ctx, live, step)
        return step

    @property
    def _needs_a_snapshot(self) -> bool:
        """A copy job's own claim moves the index by which a snapshot is known to be fresh."""
        is_asked = self.ctx.settings.snapshots.before_change
        return is_asked and self.intent.action == "recreate" and not self.intent.by_job

    @property
    def _must_be_unused(self) -> bool:
        """Whether a job's last-moment write would be missing from a copy or a snapshot."""
        return self.intent.copies or self._needs_a_snapshot

    def _take_its_id(self, live: Live) -> Decision:
        intent = self.intent
        if intent.retired_id and not self.aside:  # guard: second-id-first
            return self._set_aside()
        leave = Deregister(live.volume, index=live.index if self._must_be_unused else 0)
        arrive = (self._arrival,) if intent.build and self._arrival else ()
        # Nomad deregisters without a plugin, and would then refuse every further step.
        return self._through((intent.new or intent.old).plugin_id, leave, *arrive)

    def _set_aside(self) -> Decision:
        """Nomad deletes a disk with the secrets that it was registered with."""
        ctx, old = self.ctx, self.intent.old
        volume = disks.registration(ctx, old)
        second_id = Register(replace(volume, id=self.intent.retired_id, mount_flags=()))
        if self.intent.restore_from and ctx.failure(second_id, Fault.GONE):
            # That is what snapshots are for. The disk stays in the ledger, in case it is found.
            missed = self.entry.missed(self.intent.retired_id, ctx.inputs.now)
            if missed.key not in ctx.inputs.ledger.entries:
                return self._forward(Record(missed.key, missed))
            return self._forward(Record(ctx.key, self.entry.old_disk_missed()))
        if refused := ctx.failure(second_id, *disks.DEFINITE):
            return self._fail(reasons.csi.not_set_aside(refused), passing=True)
        return self._through(old.plugin_id, second_id)

    @property
    def _arrival(self) -> Create | Register | None:
        """The op that gives the new disk the real ID."""
        ctx, intent = self.ctx, self.intent
        if intent.new is None or (intent.build and not self.staged):
            return None
        if self.staged is None:
            volume = disks.registration(ctx, intent.new)
            return Create(volume) if intent.creates else Register(volume)
        new, old = disks.as_built(self.staged.volume), intent.old
        if (new.plugin_id, new.topology_request) == (old.plugin_id, old.topology_request):
            # Some plugins leave it out when a create is repeated.
            new = replace(new, topologies=new.topologies or old.topologies)
        looks_back = self._must_be_unused and not self._was_swapped
        since = self.aside.index if self.aside and looks_back else 0
        return Register(disks.registration(ctx, new), unused_since=since)

    def _put_new(self, op: Create | Register) -> Decision:
        failure = self.ctx.failure(op, *Fault)
        if failure and failure.fault is Fault.IN_USE and self.staged:
            return self._forward(Record(self.ctx.key, self.entry.copy_went_stale()))
        if failure and (failure.fault in disks.DEFINITE or failure.is_plugins_no):
            final = failure.fault in (Fault.REFUSED, Fault.GONE) and not self.staged
            return self._fail(failure.message, passing=not final)
        return self._through(op.volume.plugin_id, op)

    def _put_back(self) -> Decision:
        ctx, intent = self.ctx, self.intent
        old = disks.registration(ctx, intent.old)
        if ctx.failure(Register(old), *((Fault.GONE,) if self.aside else disks.DEFINITE)):
            return self._give_up()
        waiting = ctx.wait_for_plugin(old.plugin_id, intent.action, disks.swap_changes(intent))
        return waiting or self._backward(Register(old))

    def _another_disk_has_the_id(self, live: Live) -> Decision:
        intent, have = self.intent, live.volume
        ours = intent.new is not None and have.name == intent.new.name
        known = have.overlaps(intent.old) or self.ctx.inputs.sharers(have)
        if intent.creates and ours and known and not intent.build:
            # The first release created this disk under the real ID, unchecked.
            if not intent.failure:
                return self._fail(reasons.csi.answered_with(have), obstacle="not_new")
            if claims := self.ctx.usage.holders(have, live.allocations):
                return self.ctx.wait_for(claims, intent.action)
            return self._backward(Deregister(have, "listed"))
        if not ours and (given_up := build.given_up(self.ctx, self.entry)):
            return self._forward(given_up)
        return self._finish(live if ours else None)

    def _finish(self, new: Live | None) -> Decision:
        """`new` is the disk that was meant to come, if it has."""
        ctx, entry, intent = self.ctx, self.entry, self.intent
        wake = ctx.wake_jobs() if new else ()
        if intent.retired_id and not self._old_disk_is_retired:
            as_intended = new is not None or ctx.live is None
            consented = entry.on_remove == "delete" if intent.action == "delete" else intent.discard
            retired = entry.set_aside(ctx.inputs.now, expires=consented and as_intended)
            return self._forward(*(wake if self.staged else ()), Record(retired.key, retired))
        applied = disks.as_declared(intent)
        if new is None or applied is None:
            return self._forward(Record(ctx.key, None))
        # A disk that volward has had before keeps the name under which the plugin knows it.
        earlier = (entry, *ctx.inputs.retired_from(ctx.key))  # guard: disk-keeps-its-first-name
        made_as = next((each.made_as for each in earlier if each.holds(new.volume)), "")
        done = Record(ctx.key, entry.swap_finished(applied, new, made_as))
        if self.staged:  # it keeps that ID until the ledger has it
            return self._forward(done, *wake, Deregister(self.staged.volume, "listed"))
        return self._forward(*wake, done)

    @property
    def _old_disk_is_retired(self) -> bool:
        retired = self.ctx.inputs.ledger.entries.get(
            self.ctx.key._replace(id=self.intent.retired_id)
        )
        return retired is not None and not retired.is_missed

    @property
    def _was_swapped(self) -> bool:
        """Whether the new disk has had the real ID, so that a job may have written to it."""
        return self.staged is not None and self._old_disk_is_retired

    def _undo(self) -> Decision:
        """The old disk has its ID, and keeps it."""
        ctx, entry = self.ctx, self.entry
        if step := (self._drop_second_id if self.aside else build.given_up(ctx, entry)):
            return self._backward(step)
        return self._backward(*ctx.wake_jobs(), Record(ctx.key, build.undone(ctx, entry)))

    def _give_up(self) -> Decision:
        """From here it is a volume that vanished."""
        if given_up := build.given_up(self.ctx, self.entry):
            return self._backward(given_up)
        drop = (self._drop_second_id,) if self.aside else ()
        return self._backward(*drop, Record(self.ctx.key, self.entry.swap_undone()))

    @property
    def _drop_second_id(self) -> Deregister:
        return Deregister(replace(self.intent.old, id=self.intent.retired_id), "listed")

    def _fail(self, message: str, *, passing: bool = False, obstacle: Obstacle = "") -> Decision:
        failed = self.entry.swap_failed(message, passing=passing, obstacle=obstacle)
        return self._step(Record(self.ctx.key, failed))

    def _through(self, plugin: str, *ops: Op) -> Decision:
        action, changes = self.intent.action, disks.swap_changes(self.intent)
        return self.ctx.wait_for_plugin(plugin, action, changes) or self._step(*ops)

    def _step(self, *ops: Op) -> Decision:
        return self._forward(*ops) if self.wanted else self._backward(*ops)

    def _forward(self, *ops: Op) -> Decision:
        return build.step(self.ctx, self.intent, *ops)

    def _backward(self, *ops: Op) -> Decision:
        return self.ctx.decide("restore", reasons.csi.undone(self.intent), *ops)

    def _is_old(self, have: Volume) -> bool:
        changes = fields.fixed_changes(have, self.intent.old, exact=True)
        same = all(change.setting == "mount_options" for change in changes)
        return same and have.name == self.intent.old.name
