"""The plan as a pull request's comment. All text from users stays in one fenced block."""

import re
from collections.abc import Iterable

from click import unstyle

from volward.model.decision import TROUBLE_FIRST, Plan
from volward.report import phrases, text

LIMIT = 65_536  # GitHub's, for one comment
_LONGEST_LINE = 1000


def plan(shown: Plan, limit: int = LIMIT) -> str:
    blocks = [[f"! {phrases.printable(str(shown.freeze))}"]] if shown.freeze else []
    blocks += [
        [f"! {unstyle(line)}"]
        for line in text.problems(p for p in shown.problems if p.severity == "error")
    ]
    nodes = phrases.node_labels(shown.node_names)
    for decision in sorted(phrases.shown(shown), key=lambda each: TROUBLE_FIRST.index(each.state)):
        sign, word = phrases.heading(decision)
        name, place = phrases.name(decision.key, nodes), phrases.place(decision)
        title = f"{sign} {word} {decision.key.type} {name} ({place})"
        blocks.append(
            [phrases.printable(title), *(f"    {line}" for line in phrases.details(decision)[:30])]
        )
    blocks += [
        [f"# {unstyle(line)}"]
        for line in text.problems(p for p in shown.problems if p.severity != "error")
    ]
    blocks += [[f"# {line}"] for line in phrases.unchecked_secrets(shown)]
    revision = f" at `{shown.revision[:12]}`" if shown.revision else ""
    where = f"`{shown.environment}`: " if shown.environment else ""
    return document(where + phrases.tally(shown), blocks, f"Plan `{shown.id}`{revision}", limit)


def document(title: str, blocks: Iterable[list[str]], footer: str = "", limit: int = LIMIT) -> str:
    kept: list[str] = []
    room, left_out = limit - 3 * _LONGEST_LINE - 500, 0
    for block in blocks:
        lines = [line[:_LONGEST_LINE] for line in block]
        room -= sum(len(line.encode(errors="replace")) + 1 for line in lines)
        if room < 0:
            left_out += 1
        else:
            kept += lines
    body = "\n".join(kept)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    parts = [
        f"### volward: {title}",
        body and f"{fence}diff\n{body}\n{fence}",
        f"{left_out} more did not fit; see `--format text`." if left_out else "",
        footer,
    ]
    return "\n\n".join(filter(None, parts))
