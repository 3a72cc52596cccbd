"""One volume's file, ledger entry and surroundings, with the words to decide about it."""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from volward.model.decision import Action, Change, Decision, State
from volward.model.errors import Fault
from volward.model.ledger import Entry
from volward.model.live import Live
from volward.model.ops import Evaluate, Op, OpFailure, Record
from volward.model.secrets import Seal, masked
from volward.model.spec import OnRemove, Spec
from volward.model.units import moment
from volward.model.usage import Claim, in_use_by
from volward.model.volume import Mode, Volume, digest
from volward.plan import fields
from volward.plan.inputs import PlanInputs

NEW_SOURCE = "If these files are the right ones, run once with --new-source."
PULL_FIRST = f"Pull first. {NEW_SOURCE}"
DEFINITE = (Fault.REFUSED, Fault.GONE, Fault.NO_ROOM)


def emptied(lost: str) -> str:
    return f"its disk {lost} is gone, so an empty one takes its place"


class VolumeContext:
    def __init__(self, inputs: PlanInputs, spec: Spec, entry: Entry | None) -> None:
        self.inputs = inputs
        self.spec = spec
        self.entry = entry
        self.key = spec.key
        self.want = spec.volume
        self.settings = spec.settings
        self.usage = inputs.usage(spec.key.namespace)
        self.seal = inputs.secrets.seal(spec.volume)
        self.mode: Mode = entry.mode if entry else spec.declared_mode
        self.live: Live | None = None
        self.notes: list[str] = [entry.note] if entry and entry.note else []
        if self._policy(entry)[0] != self.settings.on_remove:
            self.notes.append(f'on_remove = "delete" is not recorded: {inputs.distrust(spec)}')

    @property
    def disk(self) -> Volume | None:
        """As Nomad has it, or else as it last had it."""
        return self.live.volume if self.live else self.entry.disk if self.entry else None

    def decide(
        self,
        action: Action,
        state: State,
        reason: str = "",
        *ops: Op,
        advice: str = "",
        changes: Sequence[Change] = (),
    ) -> Decision:
        have = self.disk
        naming = self.usage.jobs_naming(self.key) if action != "none" else ()
        return Decision(
            self.key,
            action,
            state,
            reason,
            advice,
            tuple(changes),
            tuple(self.notes),
            ops,
            file=self.spec.file,
            line=self.spec.lines.get(changes[0].setting, 0) if changes else 0,
            mode=self.mode,
            disk=(have.external_id or have.id) if have else "",
            asked=digest(masked(self.want), self.settings) if action != "none" else "",
            node=have.node_id if have else self.key.node,
            size=(have.capacity or have.capacity_min) if have else 0,
            jobs=tuple(sorted(job.id for job in naming)),
        )

    def wait_for(
        self, claims: list[Claim], action: Action, changes: Sequence[Change] = ()
    ) -> Decision:
        return self.decide(
            action, "waiting", in_use_by(claims), advice=self.remedies(claims), changes=changes
        )

    def remedies(self, claims: list[Claim]) -> str:
        flag = f"-namespace={self.key.namespace}"
        commands = {
            shlex.join(["nomad", *claim.remedy[:-1], flag, claim.remedy[-1]])
            for claim in claims
            if claim.remedy
        }
        return f"It goes ahead once free: {'; '.join(sorted(commands)[:5])}" if commands else ""

    def fixed_changes(self, have: Volume, *, exact: bool = False) -> list[Change]:
        """Where the file differs from a CSI disk in what cannot change in place."""
        skipped = set(self.settings.ignore)
        if self.mode == "create":
            skipped.add("external_id")
        # A member that was made by hand keeps its name, until the set's name is edited.
        name_edited = self.entry and self.entry.applied.name != self.want.name
        if self.spec.member_of and not name_edited:
            skipped.add("name")
        changes = fields.fixed_changes(have, self.want, exact=exact)
        return [change for change in changes if change.setting not in skipped]

    def failure(self, op: Op, *faults: Fault) -> OpFailure | None:
        """How this very op failed, if it did so with one of these faults."""
        found = self.inputs.failures.get(self.key)
        return found if found and found.fault in faults and found.op == op else None

    def token(self, disk: str, changes: Sequence[Change] = ()) -> str:
        """Names one disk and one change, so that consent to it covers nothing else."""
        asked = [(change.field, change.new) for change in changes]
        return digest(self.key[:3], disk, asked, self.entry.restores if self.entry else 0)

    def consents(self, token: str) -> bool:
        return token in self.settings.discard_once and self.settings.recreate != "never"

    def offer(self, token: str, lead: str = "To start empty") -> str:
        if self.settings.recreate == "never":
            return 'While recreate = "never", nothing replaces it.'
        if self.spec.member_of:
            tokens = ", ".join(f'"{each}"' for each in (*self.settings.discard_once, token))
            return f"{lead}, add:\nvolward {{ discard_once = [{tokens}] }}"
        return f'{lead}, add:\nvolward {{ discard_once = "{token}" }}'

    def entry_for(self, live: Live | None) -> Entry:
        """The entry that says: this file has been applied, and this is its disk."""
        old = self.entry
        on_remove, grace = self._policy(old)
        return Entry(
            self.key,
            self.mode,
            masked(self.want),
            path=self._path(),
            seal=self.seal or (old.seal if old else Seal()),
            on_remove=on_remove,
            grace=grace,
            disk=live.volume if live else None,
            index=live.index if live else 0,
            made_as=old.made_as if old else "",
            restores=old.restores if old else 0,
            abandoned=old.abandoned if old else (),
            note=old.note if old else "",
        )

    def with_policy(self, entry: Entry) -> Entry:
        """What a removal goes by follows the file, even while an edit is held up."""
        on_remove, grace = self._policy(entry)
        return replace(entry, path=self._path(), on_remove=on_remove, grace=grace)

    def record(self, entry: Entry) -> tuple[Record, ...]:
        """Nothing, if that is already what the ledger says."""
        old = self.inputs.ledger.entries.get(self.key)
        # Every claim moves the index, which is not worth a write.
        same = old is not None and (old == entry or replace(old, index=entry.index) == entry)
        return () if same else (Record(self.key, entry),)

    def wake_jobs(self) -> tuple[Evaluate, ...]:
        """Nomad does not look at a blocked job again just because its volume has come."""
        jobs = self.usage.jobs_naming(self.key)
        holders = self.usage.holders(self.live.volume) if jobs and self.live else ()
        running = {claim.job for claim in holders}
        return tuple(
            Evaluate(j.namespace, j.id) for j in jobs if not j.parent and j.id not in running
        )

    def report_loss(self, lost: str) -> Decision:
        """An empty disk stands in for one that is gone: an alarm once, and then a note."""
        note = f"started empty on {moment(self.inputs.now)}: its disk {lost} was gone"
        entry = replace(self.entry_for(self.live), note=note, made_as="")
        ops: tuple[Op, ...] = (*self.wake_jobs(), Record(self.key, entry))
        return replace(self.decide("restore", "ready", emptied(lost), *ops), alarm=True)

    def _policy(self, old: Entry | None) -> tuple[OnRemove, float]:
        """Files that may not prune can take consent back, but not give it."""
        on_remove, grace = self.settings.on_remove, self.settings.grace
        if not self.inputs.distrust(self.spec):
            return on_remove, grace
        if old is None or old.on_remove == "retain":
            on_remove = "retain"
        return on_remove, max(grace, old.grace if old else 0.0)

    def _path(self) -> str:
        pin = self.inputs.ledger.pin
        elsewhere = self.inputs.other_source and not (pin and pin.origin.holds(self.spec.path))
        return self.entry.path if self.entry and elsewhere else self.spec.path
