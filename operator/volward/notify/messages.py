"""The text of chat messages. One message carries all the news of a pass."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from volward.model.history import Event
from volward.notify.troubles import Trouble
from volward.report import history, phrases

_MOST_LINES = 6  # of each kind; with these, a message fits Discord's 2,000 characters
_LONGEST_LINE = 240
_ROOM = 1700
_STATE_PHRASES = {"blocked": "is blocked", "failed": "has failed"}
# Where a chat would see a mention, a command, a tag or a link begin.
_CHAT_MARKUP = re.compile(r"[@<#]|(?<!\w)/(?=\w)|[.:](?=[^\s\d])|\.(?=\d+\.)|\](?=[(\[])")
_BREAK = "\u200b"  # a space of no width


class Message(NamedTuple):
    title: str
    body: str
    level: Literal["info", "success", "warning", "failure"] = "info"


def inert(text: str) -> str:
    """Return text that reads the same in a chat, but mentions nobody and forms no link."""
    return _CHAT_MARKUP.sub(lambda found: found[0] + _BREAK, phrases.printable(text))


def news(
    name: str, done: Sequence[Event], troubled: Sequence[Trouble], recovered: Sequence[Trouble]
) -> Message:
    counts: Counter[str] = Counter(each.state for each in troubled)
    counts.update(history.outcome(each) for each in done)
    counts.update("recovered" for _ in recovered)
    at_stake_first = sorted(done, key=lambda each: (each.data == "kept", not each.stops))
    kinds = (
        [f"{each.subject} {_STATE_PHRASES[each.state]}: {each.reason}" for each in troubled],
        [f"{each.subject} has recovered" for each in recovered],
        [history.line(each) for each in at_stake_first],
    )
    lines, room = [], _ROOM
    for line in (inert(each[:_LONGEST_LINE]) for kind in kinds for each in kind[:_MOST_LINES]):
        if (room := room - len(line) - 1) >= 0:
            lines.append(line)
    if more := sum(map(len, kinds)) - len(lines):
        lines.append(f"and {more:,} more; see volward status and volward history")
    title = ", ".join(f"{count:,} {word}" for word, count in counts.items())
    has_failed = counts["failed"] or any(each.cause == "disk_lost" for each in done)
    level: Literal["success", "warning", "failure"] = "warning" if troubled else "success"
    return Message(f"volward/{name}: {title}", "\n".join(lines), "failure" if has_failed else level)


def trial(name: str, by: str) -> Message:
    return Message(f"volward/{name}: a test", inert(f"{by} has sent this with volward notify."))
