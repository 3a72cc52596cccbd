"""Completes the volward commands in a message, so that they reach the right ledger when pasted.

A reason names a command without knowing how volward was started. The flags are added here, once.
"""

import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.decision import Decision, Plan

_RUNS_A_JOB = "backup (?:create|verify|delete)"
_READS_FILES = f"apply|diff|show|audit|retired restore|snapshot (?:create|delete)|{_RUNS_A_JOB}"
_READS_THE_LEDGER = (
    "status|history|thaw|retired purge|(?:retired|snapshot|backup) list"
    "|state (?:export|import|forget)"
)
_COMMAND = re.compile(rf"\bvolward ({_READS_FILES}|{_READS_THE_LEDGER})\b(?=(.*))")


class RunFlags(NamedTuple):
    """The flags of this run that a printed command has to repeat."""

    name: str = "default"
    state_namespace: str = "default"
    environment: str = ""
    copy_image: str = ""
    copy_image_auth: str = ""

    @property
    def of_ledger(self) -> str:
        """The flags that a printed command needs to reach this ledger, each after a space."""
        return "".join(self._spelt(["name", "state_namespace"]).values())

    def added_to(self, message: str) -> str:
        """Return the message with each command's flags between the command and its arguments."""
        return _COMMAND.sub(self._completed, message) if "volward " in message else message

    def added_to_plan(self, plan: Plan) -> Plan:
        if self == RunFlags():
            return plan
        return replace(
            plan,
            decisions=tuple(map(self._added_to_decision, plan.decisions)),
            job_steps=tuple(map(self._added_to_decision, plan.job_steps)),
            problems=tuple(replace(p, message=self.added_to(p.message)) for p in plan.problems),
        )

    def _added_to_decision(self, decision: Decision) -> Decision:
        if not (decision.reason or decision.advice or decision.notes):
            return decision
        reason, advice, *notes = map(
            self.added_to, (decision.reason, decision.advice, *decision.notes)
        )
        return replace(decision, reason=reason, advice=advice, notes=tuple(notes))

    def _completed(self, found: re.Match[str]) -> str:
        command, rest_of_line = found.groups()
        fields = ["state_namespace"]
        if "--name" not in rest_of_line:  # such a command is for another ledger, or is complete
            fields.insert(0, "name")
            fields += ["environment"] if re.fullmatch(_READS_FILES, command) else []
        fields += ["copy_image", "copy_image_auth"] if re.fullmatch(_RUNS_A_JOB, command) else []
        flags = self._spelt(fields)
        return found[0] + "".join(text for flag, text in flags.items() if flag not in rest_of_line)

    def _spelt(self, fields: Iterable[str]) -> dict[str, str]:
        """Return ` --flag VALUE` by the flag, for each of these fields that was given."""
        flags = {f"--{field.replace('_', '-')}": field for field in fields}
        return {
            flag: f" {flag} {shlex.quote(value)}"
            for flag, field in flags.items()
            if (value := getattr(self, field)) != self._field_defaults[field]
        }
