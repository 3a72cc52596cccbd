"""What the loop tells of itself, on its page and through Nomad."""

from msgspec import Struct

from volward.model.decision import Action, Decision, State
from volward.model.spec import Problem


class Row(Struct, frozen=True):
    type: str
    namespace: str
    id: str
    state: State
    action: Action = "none"
    reason: str = ""
    node: str = ""
    size: int = 0
    file: str = ""
    since: float | None = None  # when a volume that is not in sync came to this state

    @classmethod
    def of(cls, decision: Decision, since: float | None) -> "Row":
        kind, namespace, name, _ = decision.key
        reason = "\n".join(filter(None, (decision.explanation, *decision.notes)))
        return cls(
            kind,
            namespace,
            name,
            decision.state,
            decision.action,
            reason,
            decision.node,
            decision.size,
            decision.file,
            since,
        )


class Status(Struct, frozen=True):
    format_version: int = 1
    leader: str = ""
    revision: str = ""
    subject: str = ""  # of that commit
    history: tuple[str, ...] = ()  # it and the commits before it, shortened
    changed_at: float = 0.0
    settled: bool = False  # nothing is left to do now
    exit_code: int = 1
    error: str = ""  # what stops the passes or the fetches
    dry_run: bool = False
    volumes: tuple[Row, ...] = ()
    omitted: int = 0  # volumes in trouble for which the Variable had no room
    problems: tuple[Problem, ...] = ()
    unchecked: tuple[str, ...] = ()  # digests of the ledger's keys that the pass did not look at

    def covers(self, revision: str) -> bool:
        """Whether the pass was over this commit or a later one."""
        return any(each[: len(revision)] == revision[: len(each)] for each in self.history)
