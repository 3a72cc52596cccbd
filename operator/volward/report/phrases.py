"""The phrases that the text and Markdown plans share."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from volward.model.decision import HIDDEN_FIELDS, TROUBLE_FIRST, UNCHECKED, Change, Decision, Plan
from volward.model.spec import Problem
from volward.model.units import size
from volward.model.volume import Key

_SIGNS = {
    "create": "+",
    "register": "+",
    "restore": "+",
    "retain": "-",
    "deregister": "-",
    "delete": "-",
}
_PAST = {
    "retain": "retained",
    "expand": "expanded",
    "register": "registered",
    "deregister": "deregistered",
}


def printable(text: str) -> str:
    """Escape control characters, so that no name can move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shown(plan: Plan) -> list[Decision]:
    """Return the decisions worth printing, without the note that `unchecked_secrets` sums up."""
    noted = (
        _without_unchecked(each) for each in plan.decisions if each.state != "in_sync" or each.notes
    )
    return [each for each in noted if each.state != "in_sync" or each.notes]


def _without_unchecked(decision: Decision) -> Decision:
    return replace(decision, notes=tuple(n for n in decision.notes if not n.startswith(UNCHECKED)))


def unchecked_secrets(plan: Plan) -> list[str]:
    """Return one line if the token could not compare some volumes' secrets."""
    found = [(d, n) for d in plan.decisions for n in d.notes if n.startswith(UNCHECKED)]
    if not found:
        return []
    first, *others = dict.fromkeys(note.removeprefix(UNCHECKED) for _, note in found)
    which = str(found[0][0].key) if len(found) == 1 else counted(len(found), "volume")
    more = f", and {counted(len(others), 'other reason')}" if others else ""
    return [printable(f"{UNCHECKED}{first}{more} ({which})")]


def heading(decision: Decision) -> tuple[str, str]:
    """Return the sign and the word that begin a decision's line."""
    match decision.state:
        case "ready":
            return _SIGNS.get(decision.action, "~"), decision.action
        case "done":
            sign = "!" if decision.alarm else _SIGNS.get(decision.action, "~")
            return sign, past(verb(decision.action, decision.data))
        case "in_sync":
            return "=", "in sync"
    return "!" if decision.state in ("blocked", "failed") else "?", decision.state


def why(decision: Decision) -> str:
    """Return a decision's changes and reason as one line."""
    changes = ", ".join(map(change, decision.changes))[:80]
    return ": ".join(filter(None, (changes, decision.reason or decision.action)))


def verb(action: str, data: str) -> str:
    """Return the action's verb. A delete that keeps the disk for its grace is a "retire"."""
    return "retire" if (action, data) == ("delete", "retired") else action


def past(action: str) -> str:
    return _PAST.get(action, action + "d")


def node_labels(names: Mapping[str, str]) -> dict[str, str]:
    """Return each node's name by its ID. Nodes that share a name also get their short ID."""
    counts = Counter(names.values())
    return {
        node_id: f"{name}({node_id[:8]})" if counts[name] > 1 else name
        for node_id, name in names.items()
    }


def node(node_id: str, labels: Mapping[str, str]) -> str:
    """Return a node's name, or its short ID if Nomad does not show the node."""
    return labels.get(node_id) or node_id[:8]


def name(key: Key, labels: Mapping[str, str]) -> str:
    """Return a volume's name, with its node if the volume is pinned to one."""
    return f"{key}@{node(key.node, labels)}" if key.node else str(key)


def place(decision: Decision) -> str:
    if at := decision.overlaid_at:
        return at if at.rpartition(":")[0] == decision.file else f"{decision.file}, {at}"
    troubled = decision.line and decision.state not in ("ready", "done")
    return f"{decision.file}:{decision.line}" if troubled else decision.file


def details(decision: Decision) -> list[str]:
    """Return the lines that say what changes, why, who is affected, and what to do."""
    return [*facts(decision), *advice(decision)]


def facts(decision: Decision) -> list[str]:
    moving = decision.state in ("ready", "done")
    growth = moving and decision.action == "expand"
    lines = [
        change(each) for each in decision.changes if not (growth and each.field == "capacity_min")
    ]
    reason = decision.reason
    if not moving and decision.action != "none" and decision.state in ("waiting", "paused"):
        reason = f"to {decision.action}: {reason}".rstrip(": ")
    lines.insert(0 if growth else len(lines), reason)
    if decision.state != "done":
        lines.append(_fate_of_data(decision))
    lines += decision.notes
    users = [f"job {job}" for job in decision.jobs if job not in decision.stops]
    if users and not decision.claims:
        lines.append(f"used by {', '.join(users)}")
    return [printable(line) for line in lines if line]


def _fate_of_data(decision: Decision) -> str:
    match decision.data, decision.means:
        case "copied", "snapshot":
            return "data: to be copied to the new disk by way of a snapshot"
        case "copied", "job":
            return "data: to be copied to the new volume by a job, and verified"
        case "copied", _:
            return "data: to be copied to the new disk by the plugin's clone"
        case "retired", "snapshot":
            return "data: AS IN THE SNAPSHOT; the present disk is retired, and kept until purged"
        case "retired", "job":
            return "data: AS IN THE BACKUP; the present disk is retired, and kept until purged"
        case "retired", _ if decision.action == "delete":
            return "data: retired, and deleted after its grace"
        case "retired", _:
            return "data: NOT COPIED, so it starts empty; the old disk is deleted after its grace"
        case "erased", _:
            return "data: ERASED"
    return ""


def advice(decision: Decision) -> list[str]:
    return [printable(line) for line in map(str.strip, decision.advice.split("\n")) if line]


def change(each: Change) -> str:
    if each.field in HIDDEN_FIELDS:
        how = "changed" if each.old and each.new else "added" if each.new else "removed"
        return f"{each.field}: {how}"
    return f"{each.field}: {_value(each.old)} -> {_value(each.new)}"


def _value(value: str | int | None) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return size(value) if value else "none"


def tally(plan: Plan) -> str:
    counts: Counter[str] = Counter()
    order = ("done", "ready", *(state for state in TROUBLE_FIRST if state not in ("done", "ready")))
    for each in sorted(plan.decisions, key=lambda each: (order.index(each.state), each.action)):
        counts[f"to {each.action}" if each.state == "ready" else heading(each)[1]] += 1
    parts = [f"{count} {word}" for word, count in counts.items()] or ["no volumes"]
    return ", ".join([*parts, *problem_counts(plan.problems)])


def problem_counts(problems: Iterable[Problem]) -> list[str]:
    counts = Counter(problem.severity for problem in problems)
    return [counted(count, severity) for severity, count in sorted(counts.items())]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
