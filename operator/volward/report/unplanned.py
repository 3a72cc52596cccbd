"""Rows for the volumes that the ledger has, and that a plan says nothing of."""

from collections.abc import Iterator
from posixpath import basename, dirname

from msgspec.structs import replace

from volward.model.decision import Plan
from volward.model.entry import Entry
from volward.model.spec import Problem
from volward.model.status import RetiredDisk, Row
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs


def rows(inputs: PlanInputs, plan: Plan) -> Iterator[Row]:
    """Yield a row for each volume whose file is broken, unread or gone, or that is in its grace."""
    errors = Errors(plan.problems)
    for key in plan.unchecked:
        is_spoken_for = key in inputs.successors or key in inputs.retyped
        if inputs.has_disk(key) and not is_spoken_for:
            yield row(inputs, key, errors)
    removed = (
        each for each in plan.retired if each.retirement and each.retirement.cause == "delete"
    )
    keys = (each.former_key for each in removed if each.retirement)
    yield from (row(inputs, key, errors) for key in dict.fromkeys(keys) if not inputs.entry(key))


class Errors:
    """Finds the error that keeps a file from being read."""

    def __init__(self, problems: tuple[Problem, ...]) -> None:
        self._by_name: dict[str, list[Problem]] = {}
        for each in problems:
            if each.severity == "error":
                self._by_name.setdefault(basename(each.file), []).append(each)

    def about(self, path: str) -> Problem | None:
        """Return the error about a ledger path. A problem names its file as it was typed."""
        folder = dirname(path)
        own = [
            each
            for each in self._by_name.get(basename(path), ())
            if _is(dirname(each.file), folder)
        ]
        while not own:
            own = [
                each
                for each in self._by_name.get("volward.hcl", ())
                if _is(dirname(each.file), folder)
            ]
            if folder == (folder := dirname(folder)):
                break
        return next(iter(own), None)


def _is(typed: str, folder: str) -> bool:
    ends = (each.lstrip("./").split("/")[::-1] for each in (typed, folder))
    return all(one == other or "" in (one, other) for one, other in zip(*ends, strict=False))


def row(inputs: PlanInputs, key: Key, errors: Errors) -> Row:
    """Return the row of a volume for which the plan has no decision. It is never in sync."""
    entry = inputs.entry(key)
    removed = (each for each in inputs.retired_of(key) if each.retirement.cause == "delete")
    last: Entry | None = entry or next(removed, None)
    found = Row(
        *key[:3], "paused", cause="removed", reason="no file here declares it", node=key.node
    )
    if last is None:
        return found
    found = Row.in_ledger(key, last, inputs.node_name(last.node))
    if entry is None:
        until = RetiredDisk.of(last).kept_until
        reason = f"its file was removed, and its disk is kept until {until}"
        return replace(found, state="paused", cause="removed", reason=reason, size=0)
    desired = inputs.desired
    is_there = last.path in desired.paths or key in desired.held
    if is_there and last.path not in desired.unread and (error := errors.about(last.path)):
        return replace(found, state="failed", cause="invalid", reason=str(error))
    if last.path in inputs.skipped:
        return replace(found, state="paused", reason="its file has skip = true")
    if last.path in desired.unread or key in desired.held:
        return replace(
            found,
            state="paused",
            cause="unreadable",
            reason="its file is not read, so nothing checks it",
        )
    if key in inputs.specs:
        return replace(found, state="paused", reason="its set does not need it now")
    cause = "unreadable" if inputs.other_source or not desired.paths else "removed"
    return replace(found, state="paused", cause=cause, reason="no file here declares it")
