"""The volumes and files whose trouble was reported. Nomad keeps the list for the next leader."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from volward.cluster.variables import Variables
from volward.model.decision import Plan
from volward.model.volume import Key, digest
from volward.report import phrases
from volward.state.format import Format
from volward.state.shards import Shards


class Trouble(Struct, frozen=True, omit_defaults=True):
    kind: Literal["csi", "host", "file"]
    subject: str
    state: Literal["blocked", "failed"]
    reason: str = ""  # not stored
    cause: str = ""  # only of a block, since a failure's cause may differ at each try

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject}"


class Transitions(NamedTuple):
    troubled: list[Trouble]
    recovered: list[Trouble]
    gone: list[Trouble]  # volumes that the plan no longer has


def transitions(plan: Plan, told: Mapping[str, Trouble]) -> Transitions:
    """Compare a plan with the troubles that were already reported.

    A volume has recovered once it is in sync. A retry or a wait in between is no news.
    """
    current: dict[str, Trouble] = {}
    for problem in reversed(plan.problems):
        if problem.severity == "error":
            where = f"line {problem.line}: " if problem.file else ""
            file = Trouble("file", problem.file or "the plan", "failed", where + problem.message)
            current[file.key] = file
    has_errors, states = bool(current), {}
    for each in plan.decisions:
        if each.state == "blocked" or each.state == "failed":
            cause = each.cause if each.state == "blocked" else ""
            volume = Trouble(
                each.key.type, _subject(each.key), each.state, phrases.why(each), cause
            )
            current[volume.key] = volume
        elif told:
            states[f"{each.key.type} {_subject(each.key)}"] = each.state
    troubled = [each for key, each in current.items() if told.get(key) != replace(each, reason="")]
    ended = [each for key, each in told.items() if key not in current]
    recovered = [e for e in ended if e.kind == "file" or states.get(e.key) in ("in_sync", "done")]
    gone = [e for e in ended if e.kind != "file" and e.key not in states and not has_errors]
    return Transitions(troubled, recovered, gone)


class TroubleStore:
    def __init__(self, variables: Variables) -> None:
        purge = f"nomad var purge -namespace={variables.namespace}"
        self._shards = Shards[str, Trouble](
            variables,
            "told/troubles",
            Format("the list of troubles", Trouble, lambda path: f"Drop it: {purge} {path}"),
            key=lambda trouble: trouble.key,
            label=lambda key: digest(key, length=16),
        )

    def load(self, listing: Mapping[str, int]) -> Mapping[str, Trouble]:
        self._shards.load(listing, must_persist=False)
        return self._shards.records

    def save(self, news: Transitions) -> None:
        """Store the transitions with check-and-set, so only one of two processes sends them."""
        changes: dict[str, Trouble | None] = {e.key: None for e in news.recovered + news.gone}
        self._shards.save(changes | {e.key: replace(e, reason="") for e in news.troubled})


def _subject(key: Key) -> str:
    """A trouble is saved under its subject, so a node goes by its ID, which never changes."""
    return phrases.name(key, {})
