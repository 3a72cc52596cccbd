"""The steps that pass a host volume's name on to another volume.

The new volume is made under one staging name and then given another. That shows whether its plugin
keeps a volume's folder through a rename, before any data is at stake. The old volume then gets a
retired name and no capabilities. The new volume gets the real name, and its capabilities only once
its path is seen to be the same.

A node takes 5 to 10 s to report a name, and goes on reporting it after a rename. So a volume that
moves to another node has the real name for a moment before its job is stopped. Until it has the
name for good, it offers only an access mode that no job but the copy job asks for.
"""

from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import (
    Abandoned,
    Refusal,
    Replacing,
)
from volward.model.errors import Fault
from volward.model.intent import Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Evaluate, Op, Record
from volward.model.usage import Claim
from volward.model.volume import Capability
from volward.plan import edits, fields, reasons
from volward.plan.backends.host import destination, fit, identity, names, together
from volward.plan.backends.host.placement import Placer, node_down
from volward.plan.backends.swap import Swap
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import copy_job, copy_mounts, retype, timing

_LOOK_EVERY = 3.0


@dataclass(frozen=True)
class HostSwap(Swap):
    old: Live | None  # under whatever name; for a clone, its source

    @classmethod
    def observe(cls, ctx: VolumeContext, entry: Replacing, intent: Intent) -> Self | Unknown:
        old = names.find(ctx.inputs, intent.old.key, intent.old.id, intent.retired_id)
        if isinstance(old, Unknown):
            return old
        new = names.find_new(ctx.inputs, ctx.key, intent)
        if isinstance(new, Unknown):
            return new
        source = old and replace(old, volume=replace(old.volume, name=intent.old.name))
        ctx = replace(ctx, live=None if intent.vacant else old)
        return cls(ctx, entry, intent, source, new, old)

    # How far the swap has come

    def _has_name(self, live: Live | None) -> bool:
        return live is not None and live.volume.name == self.ctx.key.id

    @property
    def is_preparing(self) -> bool:
        is_staged = self._is_announcing or not self._has_name(self.new)
        return is_staged and (self.intent.vacant or self._has_name(self.old))

    @property
    def _is_announcing(self) -> bool:
        """Whether the new volume has the name only so that its node begins to report it."""
        return self.intent.is_before_stop and self._has_name(self.new)

    def _changes_node(self, new: Live) -> bool:
        return not self.intent.vacant and new.volume.node_id != self.intent.old.node_id

    @property
    def is_spoiled(self) -> bool:
        intent, old, new = self.intent, self.old, self.new
        if intent.new_id and new is None:
            return intent.copies or not self.is_committed  # a copy can always be rolled back
        if intent.vacant and intent.backup:
            # If the stranded volume's node is back, the restore begins anew, and retires it.
            is_back = old is not None and self.ctx.inputs.is_up(old.volume.node_id)
            is_open = not (self.is_committed or self._has_name(new))
            return is_open and (is_back or self._has_a_twin)
        if intent.vacant:
            return (old is None and not (intent.retypes and new)) or self._has_a_twin
        if old is None:
            return not self.is_committed
        if not self._has_name(old):
            was_claimed = self._was_claimed(old)  # guard: job-gets-its-host-volume-back
            return was_claimed and not self.is_committed
        if self._has_name(new) and not self._is_announcing:
            return True  # a rollback has come that far
        must_be_free = (intent.copies and not intent.is_before_stop) or not intent.build
        if must_be_free and copy_job.users(self.ctx, old):  # guard: job-comes-before-a-move
            return True
        return new is not None and self._leaves_one_behind(old, new)

    def _was_claimed(self, old: Live) -> bool:
        """Whether a job claimed the old volume during its rename. A waiting job gets the new."""
        as_named, usage = replace(old.volume, name=self.ctx.key.id), self.ctx.usage
        return bool(usage.holders(as_named) if self.new else usage.claims(as_named))

    def _leaves_one_behind(self, old: Live, new: Live) -> bool:
        leaves = self.intent.action == "recreate" and old.volume.node_id != new.volume.node_id
        return leaves and bool(together.staying(together.companions_of(self.ctx), old.volume))

    @property
    def _has_a_twin(self) -> bool:
        """Whether somebody else has made a volume of this name since the swap began."""
        found = self.ctx.inputs.cluster.observed(self.ctx.key)
        _, matches = identity.as_found(self.ctx, found if isinstance(found, tuple) else ())
        return any(
            each.volume.id not in (self.intent.new_id, self.intent.old.id) for each in matches
        )

    @property
    def arrived(self) -> Live | None:
        new = self.new
        is_served = new and self._has_name(new) and new.volume.capabilities
        return new if is_served else None  # guard: served-volume-stays

    @property
    def is_to_retire(self) -> bool:
        return self.old is not None and self.intent.old.id not in self.ctx.inputs.set_aside

    @property
    def claims(self) -> list[Claim]:
        """The old volume's claims. Jobs ask for its real name, even while it has a retired name."""
        return self.ctx.claims(self.source) if self.source and not self.intent.vacant else []

    # The steps

    def catch_up(self, *, is_wanted: bool) -> Proposal | None:
        if records := self._records_due():
            return self.step(*records).at("building") if is_wanted else self.back(*records)
        return self._clear_the_way(is_wanted=is_wanted) if self.intent.retires_first else None

    def _records_due(self) -> list[Record]:
        """Bring the ledger up to date: one entry for the volume, with the new volume's ID.

        An edit of `node_id` changes the key, and the entry under the old key must not stay.
        """
        ctx, entry, entries = self.ctx, self.entry, self.ctx.inputs.ledger.entries
        if ctx.key not in entries:
            return [Record(ctx.key, entry)]
        keys = (key for key in ctx.inputs.namesakes(ctx.key) if entries[key].holds(entry.disk))
        # With no file, both entries are planned, and both plans must keep the same entry.
        _, *stale = sorted({ctx.key, *keys}, key=lambda key: (key not in ctx.inputs.specs, key))
        if stale:
            return [Record(key, None) for key in stale]
        if self.new and not self.intent.new_id:
            return [Record(ctx.key, entry.new_volume_is(self.new.volume))]
        return []

    def _clear_the_way(self, *, is_wanted: bool) -> Proposal | None:
        """Return the next step where the new volume is made only after the old is retired."""
        ctx, intent = self.ctx, self.intent
        retired = ctx.inputs.set_aside.get(intent.old.id)
        if retired and not is_wanted:
            waiting = timing.open_delete(ctx.inputs, retired)
            return ctx.propose(self.undoing, waiting).at("undoing") if waiting else None
        if retired and intent.mode == "create":  # guard: new-host-waits-for-the-purge
            reason = reasons.host.purged_first(intent, ctx.inputs.now + _LOOK_EVERY)
            return ctx.propose(self.edit, reason).at("committed")
        if retired or self.old is None:
            cleared = Record(ctx.key, self.entry.nothing_to_retire())
            return self.step(cleared).at("committed")
        return None

    def stage(self) -> Proposal | None:
        is_stranded = self.intent.vacant and self.intent.backup
        if down := node_down(self.ctx.inputs, None if is_stranded else self.old, self.new):
            return self.ctx.propose(self.edit, down)
        if self.intent.build is None:
            return None
        return self._check(self.new) if self.new else self._create()

    def _create(self) -> Proposal:
        ctx, intent = self.ctx, self.intent
        assert intent.build
        if intent.vacant and not (intent.backup and intent.old.id):
            placer, has_data = Placer(ctx.inputs), intent.backup is not None
            target = placer.place(ctx, in_turn=False, staged=True, from_backup=has_data)
        else:
            target = destination.choose(ctx, intent.old, {}, discard=not intent.copies)
        if isinstance(target, Reason):
            return ctx.propose(self.edit, target) if target.settling else self.call_off()
        name = names.creation_name(intent.build.staging_id)
        create = Create(replace(target.volume, id="", name=name), target.nodes)
        if ctx.failure(create, Fault.UNFIT):
            reason = reasons.host.fits_nowhere(ctx.want)
            refusal = Refusal(destination.question(ctx), reason.text)
            undone = Record(ctx.key, self.entry.swap_undone().refused(refusal))
            return ctx.propose(self.edit, reason, undone)
        if failure := ctx.failure(create, Fault.REFUSED, Fault.NO_ROOM):
            return self.fail(failure.message, passing=failure.fault is Fault.NO_ROOM)
        return self.step(create)

    def _check(self, staged: Live) -> Proposal | None:
        """Check the new volume. None once it is ready under its staging name, in its own folder."""
        ctx, intent, have = self.ctx, self.intent, staged.volume
        assert intent.build
        others = [intent.old.key] if intent.old.contains(have) else ctx.inputs.sharers(have)
        if others:  # guard: new-folder-is-new
            return self.fail(reasons.host.answered_with(have, others[0].id), obstacle="not_new")
        if other := destination.member_on(ctx, have.node_id):  # guard: distinct-hosts-stay-distinct
            return self.fail(reasons.host.shares_a_node(other), passing=True)
        # A name that shows in the path spares the trial rename, which would leave a folder behind.
        is_in_path = have.name in have.host_path and not self._is_announcing
        follows_its_name = have.host_path != intent.new_path or is_in_path
        if follows_its_name:  # guard: folder-outlasts-a-rename
            return self.fail(reasons.host.path_follows_name(have), obstacle="not_copied")
        if have.name != intent.build.staging_id:
            return self._announce(staged) or self._give_staging_name(staged)
        if staged.state == "ready":
            return None
        until = intent.build.since + ctx.inputs.policy.copy_timeout
        if ctx.inputs.now >= until:
            return self.fail(reasons.host.never_ready(staged), passing=True)
        return ctx.propose(self.edit, reasons.host.new_one_not_ready(staged, until))

    def _announce(self, staged: Live) -> Proposal | None:
        """Give the new volume the real name for a moment, so that its node begins to report it.

        None if that is done or impossible. Skipping it costs only time.
        """
        ctx, have, name = self.ctx, staged.volume, self.ctx.key.id
        if not (self.intent.is_before_stop and self._changes_node(staged)) or self._is_announcing:
            return None
        ops: list[Op] = [*names.freed(ctx.inputs, have, name), names.rename_unmountable(have, name)]
        has_failed = any(ctx.failure(op, *Fault) for op in ops)
        return None if has_failed or ctx.inputs.is_name_taken(have, name) else self.step(*ops)

    def _give_staging_name(self, staged: Live) -> Proposal:
        have, build = staged.volume, self.entry.build
        offered = have.capabilities or names.WRITER
        if self._is_announcing:  # guard: announced-volume-takes-no-job
            offered = (copy_mounts.FOR_COPY_JOBS,)
        rename = names.set_up(have, build.staging_id, offered)
        failure = self.ctx.failure(rename, Fault.REFUSED)
        return self.fail(failure.message) if failure else self.step(rename)

    def take_out(self) -> Proposal:
        assert self.old
        step = self.step(
            names.rename_unmountable(self.old.volume, self.intent.retired_id, if_free=True)
        )
        users = copy_job.users(self.ctx, self.old)
        return step.blocked_by(self.ctx.in_use(self.claims if users else ()))

    def put_in(self) -> Proposal | None:
        ctx, intent, new = self.ctx, self.intent, self.new
        if new is None:
            return self.fail(reasons.host.NEW_ONE_IS_GONE) if intent.new_id else None
        if intent.retypes and (waiting := retype.advance(ctx, self.entry, self.source, new)):
            return waiting.at("building")
        if self._may_be_stale(new):  # guard: last-look-after-retiring
            back = self._name_back()
            return replace(back, edit=self.edit, why=self.why if back.ops else back.why).at(
                "building"
            )
        step = self._give_name(new)
        return step.at("building" if Record in map(type, step.ops) else "out")

    def _may_be_stale(self, new: Live) -> bool:
        """Whether the copy must be checked again, for which the old volume needs its name."""
        intent, source = self.intent, self.source
        if not (intent.by_job and source) or intent.vacant:
            return False
        is_too_late = self.is_committed or self._has_name(new)
        return not is_too_late and copy_job.advance(self.ctx, self.entry, source, new) is not None

    def _give_name(self, new: Live) -> Proposal:
        ctx, intent, have, name = self.ctx, self.intent, new.volume, self.ctx.key.id
        if down := node_down(ctx.inputs, new):
            return self.fail(down.text, passing=True)
        if ctx.inputs.is_name_taken(have, name):
            taken = reasons.host.name_taken(ctx.inputs.cluster.nodes[have.node_id])
            return self.fail(taken.text, passing=True)
        ops: list[Op]
        if not self._has_name(new):
            before = None if intent.vacant else self.old
            ops = [*names.freed(ctx.inputs, have, name, before), names.set_up(have, name)]
        elif have.host_path != intent.new_path:  # guard: rename-keeps-the-path
            return self.fail(reasons.host.path_follows_name(have), obstacle="not_copied")
        else:
            ops = [names.set_up(have, name, self._capabilities), *ctx.wake_jobs()]
        if failure := next(filter(None, (ctx.failure(op, *Fault) for op in ops)), None):
            return self.fail(reasons.host.not_renamed(failure), passing=True)
        return self.step(*ops)

    @property
    def _capabilities(self) -> tuple[Capability, ...]:
        intent = self.intent
        assert intent.new
        if intent.vacant:
            return intent.new.capabilities or names.WRITER
        ignored = self.ctx.settings.ignore if intent.build else ()
        asked = fields.ignoring(intent.new, intent.old, ignored).capabilities
        return asked or intent.old.capabilities or names.WRITER

    def conclude(self, arrived: Live, wake: tuple[Evaluate, ...]) -> Proposal:
        ctx, intent = self.ctx, self.intent
        assert intent.new
        if was_aside := ctx.inputs.set_aside.get(arrived.volume.id):
            return self.step(Record(was_aside.key, None))
        done = self.entry.swap_finished(intent.new, arrived, "")
        judged = done.judged(fit.known_to_meet(intent, arrived.volume))
        return self.step(*wake, Record(ctx.key, judged))

    def put_back(self) -> Proposal | None:
        ctx, intent, old, new = self.ctx, self.intent, self.old, self.new
        if new and self._has_name(new) and ctx.inputs.is_up(new.volume.node_id):
            creation_name = replace(new.volume, host_path=intent.new_path)
            leave = names.rename_unmountable(creation_name, names.interim_name(intent))
            return self.back(names.free(new.volume, ctx.key.id), leave)
        if not intent.retired_id:
            return None
        # A purge that was cut off leaves the volume with its name, and no capabilities.
        lost_capabilities = old and intent.old.capabilities and not old.volume.capabilities
        if old and (old.volume.name == intent.retired_id or lost_capabilities):
            return self._name_back()
        retired = ctx.inputs.set_aside.get(intent.old.id)
        return self.back(Record(retired.key, None)) if retired else None

    def _name_back(self) -> Proposal:
        assert self.old
        ctx, have, name = self.ctx, self.old.volume, self.ctx.key.id
        if down := node_down(ctx.inputs, self.old):
            return ctx.propose(self.undoing, down)
        if ctx.inputs.is_name_taken(have, name):
            node = ctx.inputs.cluster.nodes[have.node_id]
            return ctx.propose(self.undoing, reasons.host.name_back_taken(node, have))
        back = names.set_up(have, name, self.intent.old.capabilities)
        return self.back(*names.freed(ctx.inputs, have, name, self.new), back)

    @property
    def releases(self) -> tuple[Op, ...]:
        new = self.new
        is_announced = new and new.volume.capabilities == (copy_mounts.FOR_COPY_JOBS,)
        if not (new and is_announced and self.ctx.inputs.is_up(new.volume.node_id)):
            return ()
        return (names.free(new.volume, self.ctx.key.id),)

    def abandoned(self) -> Abandoned | None:
        inputs, intent, old, new = self.ctx.inputs, self.intent, self.old, self.new
        if not (new and intent.build) or new.volume.id in inputs.set_aside:
            return None
        staged = replace(new.volume, name=names.interim_name(intent), host_path=intent.new_path)
        given_up = self.entry.attempt_given_up(staged, inputs.now)
        is_missed = old is None or not inputs.is_up(old.volume.node_id)
        if is_missed and intent.copies:  # guard: last-copy-is-kept
            return given_up.purge_refused(reasons.host.MAY_BE_THE_LAST_COPY)
        return given_up

    @property
    def why(self) -> Reason:
        return reasons.host.swap(self.intent)

    @property
    def edit(self) -> edits.Edit:
        edit = super().edit
        if isinstance(edit, edits.Replace) and self.new:
            return replace(edit, nodes=(self.new.volume.node_id,))
        return edit
