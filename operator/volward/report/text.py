"""The plan as text, for a terminal or a log. Colours are stripped off a terminal."""

import textwrap
from collections.abc import Iterable, Sequence

from click import style

from volward.model.decision import Plan
from volward.model.spec import Problem
from volward.report import phrases
from volward.report.phrases import printable

_COLOURS = {"+": "green", "~": "yellow", "-": "red", "!": "red", "?": "cyan", "=": None}
_INDENT = " " * 18
_IN_COMMAND = "%\r\n"


def plan(shown: Plan, columns: int | None = None) -> str:
    """Long lines are wrapped only for a terminal, whose `columns` are then given."""
    lines = [style(printable(str(shown.freeze)), fg="cyan", bold=True)] if shown.freeze else []
    lines += problems(shown.problems)
    decisions, nodes = phrases.shown(shown), phrases.node_labels(shown.node_names)
    width = min(40, max((len(phrases.name(each.key, nodes)) for each in decisions), default=0))
    for decision in decisions:
        sign, word = phrases.heading(decision)
        facts = phrases.facts(decision)
        first = facts.pop(0) if facts and len(facts[0]) <= 48 else ""
        name = printable(phrases.name(decision.key, nodes))
        place = printable(phrases.place(decision))
        rest = f"{decision.key.type:5} {name:{width}}  {first:36}  {place}"
        lines.append(f"{style(f'{sign} {word:9}', fg=_COLOURS[sign], bold=True)} {rest}")
        wrapped = [part for fact in facts for part in _wrap(fact, columns)]
        # Advice is there to be pasted, so it is never wrapped.
        lines += [_INDENT + line for line in (*wrapped, *phrases.advice(decision))]
    lines += phrases.unchecked_secrets(shown)
    if lines:
        lines.append("")
    if any(decision.state == "ready" for decision in decisions):
        lines.append(f"Plan {shown.id}")
    return "\n".join([*lines, phrases.tally(shown)])


def _wrap(line: str, columns: int | None) -> list[str]:
    if not columns:
        return [line]
    width = max(40, columns - len(_INDENT))
    return textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)


def problems(found: Iterable[Problem]) -> list[str]:
    return [
        style(printable(str(each)), fg="red" if each.severity == "error" else "yellow")
        for each in found
    ]


def annotations(found: Iterable[Problem]) -> list[str]:
    """GitHub Actions' workflow commands."""

    def escaped(text: str, special: str) -> str:
        return "".join(f"%{ord(each):02X}" if each in special else each for each in text)

    return [
        f"::{each.severity} file={escaped(each.file, _IN_COMMAND + ':,')},"
        f"line={each.line},col={each.column}::{escaped(each.message, _IN_COMMAND)}"
        for each in found
        if each.file
    ]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
