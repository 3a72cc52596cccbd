"""One volume's file, ledger entry and live state, with helpers to propose an edit."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from volward.model.copy_job import COPY_PREFIX
from volward.model.decision import Change, Reason
from volward.model.entry import (
    Creating,
    Entry,
    InService,
    Managed,
    RemovalPolicy,
    SetAside,
    differs,
)
from volward.model.errors import Fault
from volward.model.intent import Intent, SwapAction
from volward.model.live import Live
from volward.model.ops import Evaluate, Op, OpFailure, Record
from volward.model.secrets import Seal, masked
from volward.model.sources import Empty, Source
from volward.model.spec import Settings, Spec
from volward.model.usage import Claim, Usage
from volward.model.volume import Key, Mode, Volume, digest
from volward.plan import reasons
from volward.plan.edits import KEEP, Edit
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal

_EMPTY = Empty()
_NO_CONSENT = RemovalPolicy("retain", 0.0)


class VolumeContext(Struct, frozen=True):
    inputs: PlanInputs
    spec: Spec
    entry: InService | None
    live: Live | None
    mode: Mode
    seal: Seal | None  # None where the secrets are out of reach
    notes: tuple[str, ...] = ()
    set_aside: SetAside | None = None  # in place of `entry`, for a retired or abandoned disk

    @classmethod
    def of(
        cls, inputs: PlanInputs, spec: Spec, entry: InService | None, live: Live | None = None
    ) -> "VolumeContext":
        notes = [entry.note] if entry and entry.note else []
        if _policy(inputs, spec, entry).on_remove != spec.settings.on_remove:
            notes.append(f'on_remove = "delete" is not recorded: {inputs.distrust(spec)}')
        mode = entry.mode if entry else spec.declared_mode
        return cls(inputs, spec, entry, live, mode, inputs.secrets.seal(spec.volume), tuple(notes))

    @classmethod
    def without_file(
        cls, inputs: PlanInputs, entry: Entry, live: Live | None = None
    ) -> "VolumeContext":
        """Return the context of a volume whose file is gone, using its last applied file."""
        settings = Settings(on_remove=entry.on_remove, grace=entry.grace)
        spec = Spec(entry.key, entry.applied, settings, entry.path, entry.path)
        if entry.retirement is None:
            return cls.of(inputs, spec, entry, live)
        seal = inputs.secrets.seal(spec.volume)
        return cls(inputs, spec, None, live, entry.mode, seal, set_aside=entry)

    def noting(self, *notes: str) -> "VolumeContext":
        """Return the context with these notes added. Empty notes are left out."""
        return replace(self, notes=(*self.notes, *filter(None, notes))) if any(notes) else self

    def in_mode(self, mode: Mode) -> "VolumeContext":
        return replace(self, mode=mode)

    @property
    def key(self) -> Key:
        return self.spec.key

    @property
    def want(self) -> Volume:
        return self.spec.volume

    @property
    def settings(self) -> Settings:
        return self.spec.settings

    @property
    def usage(self) -> Usage:
        return self.inputs.usage(self.key.namespace)

    @property
    def disk(self) -> Volume | None:
        """The volume's disk as Nomad reports it, or else as the ledger last recorded it."""
        entry = self.entry or self.set_aside
        return self.live.volume if self.live else entry.disk if entry else None

    @property
    def file_digest(self) -> str:
        return file_digest(self.spec)

    @property
    def consent_digest(self) -> str:
        """A digest of the settings that say what may become of the volume's data."""
        settings = self.settings
        return digest(settings.recreate, settings.discard_once, settings.copy)

    @property
    def restore_lines(self) -> list[str]:
        """The unspent `restore_from` lines, without those that are only for other volumes."""
        inputs, spec = self.inputs, self.spec
        return [
            line
            for line in inputs.unspent(spec)
            if inputs.restores.saved(spec, line) or not inputs.restores.point(line)
        ]

    def avoids(self, node_id: str) -> bool:
        """Whether `avoid_nodes` bars this node. A `per_node` volume cannot move, so is exempt."""
        settings = self.settings
        node = self.inputs.cluster.nodes.get(node_id) if settings.avoid_nodes else None
        return node is not None and settings.avoids(node) and not settings.per_node

    def claims(self, live: Live) -> list[Claim]:
        """Everything that forbids taking a volume away."""
        return live.claims(self.usage)

    def failure(self, op: Op, *faults: Fault) -> OpFailure | None:
        """Return the failure of exactly this op, if it failed with one of these faults."""
        found = self.inputs.failures.get(self.key)
        return found if found and found.fault in faults and found.op == op else None

    def in_use(self, claims: Sequence[Claim]) -> Reason | None:
        """The blocker for these claims, if there are any."""
        return reasons.in_use(claims, self.key.namespace) if claims else None

    def plugin_down(self, plugin: str) -> Reason | None:
        """The blocker for a CSI plugin that is not healthy."""
        trouble = self.inputs.plugin(plugin).trouble
        return reasons.plugin_down(trouble) if trouble else None

    # Proposals

    def propose(self, edit: Edit, reason: Reason, *ops: Op) -> Proposal:
        """Propose an edit. A reason that holds the edit up and has no ops becomes a blocker."""
        have = self.disk
        blocks = not ops and reason.state not in ("ready", "in_sync")
        return Proposal(
            self.key,
            edit,
            reasons.UPDATED if blocks else reason,
            ops,
            (reason,) if blocks else (),
            notes=self.notes,
            spec=self.spec,
            entry=self.entry,
            disk=have,
            mode=self.mode,
            size=(have.capacity or have.capacity_min) if have else 0,
        )

    def in_sync(self, *upkeep: Op) -> Proposal:
        return self.propose(KEEP, reasons.IN_SYNC, *upkeep)

    def followed_by(
        self, proposal: Proposal, then: Edit | None, changes: Sequence[Change]
    ) -> Proposal:
        """Add the edit that the file asks for next, and the jobs that will block that edit."""
        edit = replace(proposal.edit, changes=(*proposal.edit.changes, *changes), then=then)
        naming = self.usage.jobs_naming(self.key) if then else ()
        return replace(proposal, edit=edit, holders=tuple(Claim("job", job.id) for job in naming))

    def after_swap(self, step: Proposal, foretold: Proposal) -> Proposal:
        """Return a swap's step together with the edit that follows the swap.

        Only a dry run spells the later edit out, since a real pass reports each step it takes.
        """
        if self.inputs.policy.dry_run:
            return foretold
        return replace(
            step, edit=replace(step.edit, then=foretold.edit.then), holders=foretold.holders
        )

    # Ops

    def record(self, entry: Entry) -> tuple[Record, ...]:
        """Return the op that writes this entry, or no op if the ledger already has it."""
        old = self.inputs.ledger.entries.get(self.key)
        return (Record(self.key, entry),) if old is None or differs(old, entry) else ()

    def wake_jobs(self) -> tuple[Evaluate, ...]:
        """Evaluate the jobs that wait for this volume, which Nomad does not retry by itself."""
        jobs = self.usage.jobs_naming(self.key)
        holders = self.usage.holders(self.live.volume) if jobs and self.live else ()
        running = {claim.job for claim in holders}
        running |= {job.id for job in jobs if self.usage.is_stopped_for(self.key, job.id)}
        return tuple(
            Evaluate(j.namespace, j.id)
            for j in jobs
            if not j.parent and j.id not in running and not j.id.startswith(COPY_PREFIX)
        )

    # Entries

    def intent(
        self, action: SwapAction, old: Volume, new: Volume | None = None, source: Source = _EMPTY
    ) -> Intent:
        """Return a new swap's intent, with digests that later show if the file still wants it."""
        seal, request, consent = self.seal or Seal(), self.file_digest, self.consent_digest
        return Intent(action, old, new, source, seal=seal, request=request, consent=consent)

    def synced(self, live: Live | None) -> Creating | Managed:
        """Return the entry that records this file as applied, with `live` as its disk."""
        applied = masked(self.want)
        entry = self.entry or Creating(key=self.key, mode=self.mode, applied=applied)
        if self.entry is None and live:  # guard: adoption-spends-restore-from
            # The ledger may have been lost, along with its record that this restore was done.
            earlier = self.inputs.ledger.entries.get(self.key)
            entry = entry.spent((*(earlier.restored_from if earlier else ()), *self.restore_lines))
        if lines := self.inputs.spent_before_a_loss(self.spec):
            entry = entry.spent(lines)
        return self.declared(entry).synced(self.mode, applied, self.seal or entry.seal, live)

    def declared(self, entry: InService) -> InService:
        """Copy the file's path and removal policy to the entry, even while an edit is held up."""
        pin = self.inputs.ledger.pin
        elsewhere = self.inputs.other_source and not (pin and pin.origin.holds(self.spec.path))
        path = self.entry.path if self.entry and elsewhere else self.spec.path
        return entry.declared(self.key, path, _policy(self.inputs, self.spec, entry))


def file_digest(spec: Spec) -> str:
    """A digest of a file and its settings, secrets apart."""
    return digest(masked(spec.volume), spec.settings.for_digest)


def _policy(inputs: PlanInputs, spec: Spec, entry: InService | None) -> RemovalPolicy:
    """Return the removal policy. A distrusted file can withdraw consent, but not give it."""
    asked = RemovalPolicy.of(spec.settings)
    if inputs.distrust(spec):  # guard: distrusted-gives-no-consent
        return asked.at_least(entry.policy if entry else _NO_CONSENT)
    return asked
