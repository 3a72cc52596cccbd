"""One volume's file, ledger entry and live state, and how to make a decision about it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from volward.model.copy_job import COPY_PREFIX
from volward.model.decision import Action, Change, Decision, Reason
from volward.model.errors import Fault
from volward.model.ledger import Entry, RemovalPolicy
from volward.model.live import Live
from volward.model.ops import Evaluate, Op, OpFailure, Record
from volward.model.secrets import Seal, masked
from volward.model.snapshot import name_in
from volward.model.spec import Settings, Spec
from volward.model.usage import Claim, Usage
from volward.model.volume import Key, Mode, Volume, digest
from volward.plan import reasons
from volward.plan.inputs import PlanInputs

_NO_CONSENT = RemovalPolicy("retain", 0.0)


class VolumeContext(Struct, frozen=True):
    inputs: PlanInputs
    spec: Spec
    entry: Entry | None
    live: Live | None
    mode: Mode
    seal: Seal | None  # None where the secrets are out of reach
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, inputs: PlanInputs, spec: Spec, entry: Entry | None, live: Live | None = None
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
        """With the last applied file standing in for the one that is gone."""
        settings = Settings(on_remove=entry.on_remove, grace=entry.grace)
        spec = Spec(entry.key, entry.applied, settings, entry.path, entry.path)
        return cls.of(inputs, spec, entry, live)

    def noting(self, *notes: str) -> "VolumeContext":
        """Empty notes are left out."""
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
        """As Nomad has it, or else as it last had it."""
        return self.live.volume if self.live else self.entry.disk if self.entry else None

    @property
    def file_digest(self) -> str:
        """Of the file and its settings, secrets apart."""
        return digest(masked(self.want), self.settings.for_digest)

    @property
    def restore_lines(self) -> list[str]:
        """The unspent `restore_from` lines that name no snapshot of another volume."""
        known = self.inputs.snapshots.named
        named = ((line, known.get(name_in(line))) for line in self.inputs.unspent(self.spec))
        return [line for line, snapshot in named if not snapshot or snapshot.volume == self.key]

    def claims(self, live: Live) -> list[Claim]:
        """Everything that forbids taking a volume away."""
        return live.claims(self.usage)

    def failure(self, op: Op, *faults: Fault) -> OpFailure | None:
        """How this very op failed, if it did so with one of these faults."""
        found = self.inputs.failures.get(self.key)
        return found if found and found.fault in faults and found.op == op else None

    # Decisions

    def decide(
        self, action: Action, reason: Reason, *ops: Op, changes: Sequence[Change] = ()
    ) -> Decision:
        have, acts = self.disk, action != "none"
        jobs = (job.id for job in self.usage.jobs_naming(self.key)) if acts else ()
        return Decision(
            self.key,
            action,
            changes=tuple(changes),
            notes=self.notes,
            ops=ops,
            file=self.spec.file,
            line=self.spec.lines.get(changes[0].setting, 0) if changes else 0,
            overlaid_at=self.spec.overlaid.get(changes[0].field, "") if changes else "",
            mode=self.mode,
            plugin=(have or self.want).plugin_id,
            disk=have.disk_id if have else "",
            asked=self.file_digest if acts else "",
            node=have.node_id if have else self.key.node,
            size=(have.capacity or have.capacity_min) if have else 0,
            jobs=tuple(sorted(job for job in jobs if not job.startswith(COPY_PREFIX))),
        ).because(reason)

    def in_sync(self, *upkeep: Op) -> Decision:
        return self.decide("none", reasons.IN_SYNC, *upkeep)

    def wait_for(
        self, claims: Sequence[Claim], action: Action, changes: Sequence[Change] = ()
    ) -> Decision:
        return self.decide(action, reasons.in_use(claims, self.key.namespace), changes=changes)

    def wait_for_plugin(
        self, plugin: str, action: Action, changes: Sequence[Change] = ()
    ) -> Decision | None:
        """None if that CSI plugin is healthy."""
        trouble = self.inputs.plugin(plugin).trouble
        if not trouble:
            return None
        return self.decide(action, reasons.plugin_down(trouble), changes=changes)

    # Ops

    def record(self, entry: Entry) -> tuple[Record, ...]:
        """Nothing, if that is already what the ledger says."""
        old = self.inputs.ledger.entries.get(self.key)
        return (Record(self.key, entry),) if old is None or old.differs_from(entry) else ()

    def wake_jobs(self) -> tuple[Evaluate, ...]:
        """Nomad does not look at a blocked job again just because its volume has come."""
        jobs = self.usage.jobs_naming(self.key)
        holders = self.usage.holders(self.live.volume) if jobs and self.live else ()
        running = {claim.job for claim in holders}
        running |= {job.id for job in jobs if self.usage.is_let_go(self.key, job.id)}
        return tuple(
            Evaluate(j.namespace, j.id)
            for j in jobs
            if not j.parent and j.id not in running and not j.id.startswith(COPY_PREFIX)
        )

    # Entries

    def synced(self, live: Live | None) -> Entry:
        """The entry that says: this file has been applied, and this is its disk."""
        applied = masked(self.want)
        entry = self.entry or Entry.new(self.key, self.mode, applied)
        if self.entry is None and live:  # guard: adoption-spends-restore-from
            # Its ledger may have been lost, and with it the record that this was done long ago.
            earlier = self.inputs.ledger.entries.get(self.key)
            entry = entry.spent((*(earlier.restored_from if earlier else ()), *self.restore_lines))
        return self.declared(entry).synced(self.mode, applied, self.seal or entry.seal, live)

    def declared(self, entry: Entry) -> Entry:
        """What a removal goes by follows the file, even while an edit is held up."""
        pin = self.inputs.ledger.pin
        elsewhere = self.inputs.other_source and not (pin and pin.origin.holds(self.spec.path))
        path = self.entry.path if self.entry and elsewhere else self.spec.path
        return entry.declared(self.key, path, _policy(self.inputs, self.spec, entry))


def _policy(inputs: PlanInputs, spec: Spec, entry: Entry | None) -> RemovalPolicy:
    """Files that may not prune can take consent back, but not give it."""
    asked = RemovalPolicy.of(spec.settings)
    if inputs.distrust(spec):  # guard: distrusted-gives-no-consent
        return asked.at_least(entry.policy if entry else _NO_CONSENT)
    return asked
