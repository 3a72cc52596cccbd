"""The steps that take a volume's ID from one CSI disk, and give it to another.

Nomad's delete erases a claimed volume before it says "in use"; only its deregister checks
atomically. So the old disk gets a second, retired ID and then loses its real ID. The new disk is
built under a staging ID and a name of its own, and is checked before any job can name it, since a
plugin may answer a name that it knows with an empty or a stale disk.
"""

from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Abandoned, Replacing, Retired
from volward.model.errors import Fault
from volward.model.intent import Intent, Obstacle
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Deregister, Evaluate, OpFailure, Record, Register
from volward.model.secrets import is_masked
from volward.model.volume import Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import disks, growth, prior
from volward.plan.backends.swap import Swap
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal


@dataclass(frozen=True)
class CsiSwap(Swap):
    aside: Live | None  # the old disk, under its retired ID

    @classmethod
    def observe(cls, ctx: VolumeContext, entry: Replacing, intent: Intent) -> Self | Unknown:
        aside_key = ctx.key._replace(id=intent.retired_id) if intent.retired_id else None
        source_key = intent.old.key if intent.by_job else None
        found = []
        for key in (aside_key, entry.staging_key, source_key):
            lives = ctx.inputs.cluster.observed(key) if key else ()
            if isinstance(lives, Unknown):
                return lives
            found.append(lives)
        aside, staged = (next(iter(each), None) for each in found[:2])
        source = next((e for e in found[2] if e.volume.storage == intent.old.storage), None)
        return cls(ctx, entry, intent, source, staged, aside)

    # How far the swap has come

    @property
    def _old(self) -> Live | None:
        """The old disk, while it has the volume's ID."""
        live, old = self.ctx.live, self.intent.old
        if live is None or self.intent.vacant or live.volume.name != old.name:
            return None
        changes = fields.fixed_changes(live.volume, old, exact=True)
        return live if all(change.setting == "mount_options" for change in changes) else None

    @property
    def is_preparing(self) -> bool:
        return self._old is not None or (self.intent.vacant and not self.is_committed)

    @property
    def is_spoiled(self) -> bool:
        intent, live = self.intent, self.ctx.live
        if intent.vacant:
            return live is not None or (self.is_committed and not self._can_go_on)
        if live:
            return self._is_stale(live) or (bool(self.claims) and not intent.build)
        if intent.retired_id and not self.aside:  # guard: id-taken-away-by-hand
            return True  # somebody else took the ID, before the disk had its second one
        return not self._can_go_on

    @property
    def _can_go_on(self) -> bool:
        """Whether the new disk exists, or can be asked for again by its name after a commit.

        A disk that a job filled is never asked for again, since it could come back empty. The old
        disk has the same data.
        """
        is_by_plugin = not self.intent.is_filled_by_a_job
        is_made_again = self.is_committed and is_by_plugin  # guard: committed-is-rebuilt
        return is_made_again or self._arrival is not None

    def _is_stale(self, old: Live) -> bool:
        """Whether a job may have written to the old disk since the plugin began to copy it."""
        build = self.intent.build
        if build is None or not self.intent.copies or self.intent.by_job:
            return False  # a copy job's own claim moves the index, so it has other proof
        return bool(old.allocations) or old.index != build.source_index  # guard: stale-copy

    @property
    def arrived(self) -> Live | None:
        live, new = self.ctx.live, self.intent.new
        return live if live and new and not self._old and live.volume.name == new.name else None

    @property
    def has_a_stranger(self) -> bool:
        return self.ctx.live is not None and not (self._old or self.arrived)

    @property
    def is_over(self) -> bool:
        if self.ctx.live:
            return bool(self.arrived) or (self.has_a_stranger and not self.intent.vacant)
        is_removed = self.intent.action == "delete" and self.ctx.key not in self.ctx.inputs.specs
        return is_removed and self.aside is not None

    @property
    def is_to_retire(self) -> bool:
        key = self.ctx.key._replace(id=self.intent.retired_id)
        retired = self.ctx.inputs.ledger.entries.get(key)
        return not isinstance(retired, Retired) or retired.is_missed

    @property
    def is_committed(self) -> bool:
        """Also true once the new disk has had the volume's ID, since a job may have written."""
        was_served = self.new is not None and not self.is_to_retire and not self._old
        return super().is_committed or was_served

    # The steps

    def catch_up(self, *, is_wanted: bool) -> Proposal | None:
        ctx, arrived = self.ctx, self.arrived
        if arrived and self.intent.creates and arrived.volume.overlaps(self.intent.old):
            return self._drop_false_arrival(arrived)
        needs_its_file = is_masked(ctx.want) and ctx.key not in ctx.inputs.specs
        is_out = ctx.live is None and not (self.is_preparing or self.is_over)
        if needs_its_file and is_out and (self.aside or not self.intent.retired_id):
            return ctx.propose(self.edit, reasons.csi.NEEDS_ITS_FILE).at("out")
        return None

    def _drop_false_arrival(self, arrived: Live) -> Proposal:
        """Fail and deregister a supposedly new disk that is the old disk under a new name."""
        have = arrived.volume
        if not self.intent.failure:
            return self.fail(reasons.csi.answered_with(have), obstacle="not_new").at("undoing")
        holders = self.ctx.usage.holders(have, arrived.allocations)
        return self.back(Deregister(have, "listed")).blocked_by(self.ctx.in_use(holders))

    def stage(self) -> Proposal | None:
        if self.intent.build is None:
            return None
        if self.new is None:
            return self._create()
        have = self.new.volume
        is_known = have.overlaps(self.intent.old) or self.ctx.inputs.sharers(have)
        if is_known:  # guard: new-disk-is-new
            return self.fail(reasons.csi.answered_with(have), obstacle="not_new")
        return None

    def _create(self) -> Proposal:
        ctx, intent = self.ctx, self.intent
        assert intent.new
        assert intent.build
        if down := ctx.plugin_down(intent.new.plugin_id):
            return ctx.propose(self.edit, down)
        create = Create(replace(disks.registration(ctx, intent.new), id=intent.build.staging_id))
        failure = ctx.failure(create, *Fault)
        if failure and (given_up := self._after_failed_create(failure, intent.build.since)):
            return given_up
        if failure and failure.is_busy:
            return ctx.propose(self.edit, reasons.csi.copying(intent, failure))
        if self._is_filled_by_plugin:
            return ctx.propose(self.edit, reasons.csi.copying(intent, failure), create)
        return self.step(create)

    @property
    def _is_filled_by_plugin(self) -> bool:
        return self.intent.source.means in ("clone", "snapshot")

    def _after_failed_create(self, failure: OpFailure, since: float) -> Proposal | None:
        """Give the build up, unless the plugin may yet make the disk."""
        ctx, entry, timeout = self.ctx, self.entry, self.ctx.inputs.policy.copy_timeout
        if self.is_committed:
            return None if failure.is_busy else self.fail(failure.message)
        if failure.fault is Fault.REFUSED and self._source_has_grown:
            return self.step(Record(ctx.key, entry.called_off().nothing_built()))
        timed_out = failure.is_busy and ctx.inputs.now >= since + timeout
        if not timed_out and failure.fault not in disks.DEFINITE:
            return None
        message = reasons.csi.timed_out(failure, timeout) if timed_out else failure.message
        passing = failure.fault is Fault.NO_ROOM
        obstacle: Obstacle = "not_copied" if self.intent.source.means == "clone" else "not_restored"
        obstacle = obstacle if self._is_filled_by_plugin and not passing else ""
        failed = entry.swap_failed(message, passing=passing, obstacle=obstacle)
        if failure.fault in (Fault.REFUSED, Fault.NO_ROOM):
            failed = failed.nothing_built()
        return self.step(Record(ctx.key, failed))

    @property
    def _source_has_grown(self) -> bool:
        """Whether a `clone_from` source has grown meanwhile. No copy may be smaller than it."""
        inputs, old = self.ctx.inputs, self.intent.old
        source = inputs.cluster.one(old.key) if self.intent.vacant else None
        return source is not None and growth.real_size(inputs, source.volume) > old.capacity

    def take_out(self) -> Proposal:
        ctx, live = self.ctx, self._old
        assert live
        if self.claims:
            waiting = self._take_id_from_old(live).blocked_by(ctx.in_use(self.claims))
            return replace(waiting, upkeep=(self._drop_second_id,) if self.aside else ())
        if self._must_be_unused and self.aside and live.index > self.aside.index:
            # The last check for jobs counts from the retired ID's index, and would find a past job.
            return self.step(self._drop_second_id)
        step = self._take_id_from_old(live)
        if self._needs_a_snapshot and not step.blockers:  # guard: snapshot-is-fresh-at-the-swap
            # A job may have had the disk since the swap began, or the file has only now asked.
            return prior.before_change(ctx, live, step)
        return step

    @property
    def _needs_a_snapshot(self) -> bool:
        """Whether a fresh `before_change` snapshot must precede the cut-over.

        Not after a copy job, whose own claim moves the index that proves a snapshot fresh.
        """
        is_asked = self.ctx.settings.snapshots.before_change
        return is_asked and self.intent.action == "recreate" and not self.intent.by_job

    @property
    def _must_be_unused(self) -> bool:
        """Whether a job's last-moment write would be missing from a copy or a snapshot."""
        return self.intent.copies or self._needs_a_snapshot

    def _take_id_from_old(self, live: Live) -> Proposal:
        intent = self.intent
        if intent.retired_id and not self.aside:  # guard: second-id-first
            return self._set_aside()
        leave = Deregister(live.volume, index=live.index if self._must_be_unused else 0)
        arrive = (self._arrival,) if intent.build and self._arrival else ()
        # Nomad deregisters without a plugin, and would then refuse every further step.
        down = self.ctx.plugin_down((intent.new or intent.old).plugin_id)
        return replace(self.step(leave), sequel=arrive).blocked_by(down)

    def _set_aside(self) -> Proposal:
        """Register the old disk's retired ID, with the secrets that Nomad's delete will use."""
        ctx, old = self.ctx, self.intent.old
        volume = disks.registration(ctx, old)
        second_id = Register(replace(volume, id=self.intent.retired_id, mount_flags=()))
        if self.intent.restore_from and ctx.failure(second_id, Fault.GONE):
            # A restore goes on without the old disk, which stays in the ledger in case it is found.
            missed = self.entry.missed(self.intent.retired_id, ctx.inputs.now)
            if missed.key not in ctx.inputs.ledger.entries:
                return self.step(Record(missed.key, missed))
            return self.step(Record(ctx.key, self.entry.nothing_to_retire()))
        if refused := ctx.failure(second_id, *disks.DEFINITE):
            return self.fail(reasons.csi.not_set_aside(refused), passing=True)
        return self.step(second_id).blocked_by(ctx.plugin_down(old.plugin_id))

    @property
    def _arrival(self) -> Register | None:
        """The op that gives the new disk the volume's ID."""
        ctx, intent, old = self.ctx, self.intent, self.intent.old
        if self.new is None:
            existing = None if intent.creates else intent.new
            return Register(disks.registration(ctx, existing)) if existing else None
        new = disks.as_built(self.new.volume)
        is_alike = (new.plugin_id, new.topology_request) == (old.plugin_id, old.topology_request)
        if is_alike and not intent.vacant:
            # Some plugins leave the topology out when a create is repeated.
            new = replace(new, topologies=new.topologies or old.topologies)
        looks_back = self._must_be_unused and not self.is_committed
        since = self.aside.index if self.aside and looks_back else 0
        return Register(disks.registration(ctx, new), unused_since=since)

    def put_in(self) -> Proposal:
        arrival = self._arrival
        if arrival is None:
            return self._create()
        failure = self.ctx.failure(arrival, *Fault)
        if failure and failure.fault is Fault.IN_USE and arrival.unused_since:
            return self.call_off().at("undoing")
        if failure and (failure.fault in disks.DEFINITE or failure.is_plugin_failure):
            is_final = failure.fault in (Fault.REFUSED, Fault.GONE) and not self.new
            return self.fail(failure.message, passing=not is_final).at("building")
        down = self.ctx.plugin_down(arrival.volume.plugin_id)
        return self.step(arrival).blocked_by(down).at("out")

    def conclude(self, arrived: Live, wake: tuple[Evaluate, ...]) -> Proposal:
        ctx, entry = self.ctx, self.entry
        assert self.intent.new
        # A disk that volward has had before keeps the name under which the plugin knows it.
        earlier = (entry, *ctx.inputs.retired_from(ctx.key))  # guard: disk-keeps-its-first-name
        made_as = next((each.made_as for each in earlier if each.holds(arrived.volume)), "")
        applied = edits.as_declared(self.intent.new)
        done = Record(ctx.key, entry.swap_finished(applied, arrived, made_as))
        if self.new:  # the disk keeps its staging ID until the ledger has it
            return self.step(done, *wake, Deregister(self.new.volume, "listed"))
        return self.step(*wake, done)

    def put_back(self) -> Proposal | None:
        ctx, intent = self.ctx, self.intent
        can_return = self.aside or not (intent.retired_id or intent.vacant)
        if ctx.live is None and can_return:
            again = Register(disks.registration(ctx, intent.old))
            if not ctx.failure(again, *((Fault.GONE,) if self.aside else disks.DEFINITE)):
                return self.back(again).blocked_by(ctx.plugin_down(intent.old.plugin_id))
        return self.back(self._drop_second_id) if self.aside else None

    @property
    def _drop_second_id(self) -> Deregister:
        return Deregister(replace(self.intent.old, id=self.intent.retired_id), "listed")

    def abandoned(self) -> Abandoned | None:
        key, inputs = self.entry.staging_key, self.ctx.inputs
        new: Volume | None = self.intent.new
        if key is None or new is None or key in inputs.ledger.entries:
            return None
        given_up = self.entry.attempt_given_up(replace(new, id=key.id), inputs.now)
        old = self._old
        has_lost_its_id = old is None or old.created_index > self.entry.build.source_index
        # With no record of its old disk, a folder that the file names may be that very disk.
        may_be_old = self.intent.vacant and self.intent.backup and new.folder
        if may_be_old or (self.intent.cuts_over and has_lost_its_id):  # guard: served-disk-is-kept
            return given_up.kept_for_its_writes()
        return given_up

    @property
    def why(self) -> Reason:
        return reasons.csi.swap(self.intent)
