"""One file's text, and the problems found in it."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Literal

from volward.manifest import opaque, syntax, tokens
from volward.model.spec import Problem
from volward.model.spelling import near_miss
from volward.source.tree import MAX_BYTES, File

MAX_PROBLEMS = 100
_NOT_TEXT = re.compile("[\0\ufffd]")
_UNINDENTED_TYPE = re.compile(r'^"?type"?[ \t]*[=:][ \t]*\W?(?:csi|host)\b', re.I | re.M)
_MARKER_KEYS = frozenset(("type", "plugin_id", "id", "name", "job"))
JOB = re.compile(r'^job[ \t]+"', re.M)


class Document:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.problems: list[Problem] = []
        self.failed = False
        self._too_large = len(data) > MAX_BYTES
        self.opaque = opaque.cause(data)
        text = data.decode(json.detect_encoding(data), "replace")
        self.text = text.replace("\r\n" if "\n" in text else "\r", "\n")
        self.is_json = tokens.is_json(self.text)

    @cached_property
    def tokens(self) -> list[tokens.Token]:
        return tokens.scan(self.text)

    @cached_property
    def _line_starts(self) -> list[int]:
        lines = self.text.split("\n")[:-1]
        return list(accumulate([len(line) + 1 for line in lines], initial=0))

    def line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def error(self, offset: int, message: str) -> None:
        if not self.failed or len(self.problems) < MAX_PROBLEMS:
            self._report("error", offset, message)
        self.failed = True

    def warn(self, offset: int, message: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self._report("warning", offset, message)

    def _report(self, severity: Literal["error", "warning"], offset: int, message: str) -> None:
        line = self.line(offset)
        column = offset - self._line_starts[line - 1] + 1
        problem = Problem(severity, self.name, line, column, message)
        if problem not in self.problems:  # two checks can find the same mistake
            self.problems.append(problem)

    def parse(self) -> syntax.Block | None:
        if self.opaque:
            self.error(0, self.opaque)
        elif self._too_large:
            self.error(0, f"larger than {MAX_BYTES >> 20} MiB, the limit for a volume file")
        elif found := _NOT_TEXT.search(self.text):
            self.error(found.start(), "not valid UTF-8 text; save the file as UTF-8")
        else:
            try:
                return syntax.parse(self.tokens, json=self.is_json)
            except syntax.MalformedError as error:
                self.error(error.offset, error.message)
        return None

    def declares_volume(self) -> bool:
        """Whether this is a volume file rather than a job or another file, even if it is broken."""
        lowered = self.text.lower()
        if "type" not in lowered and "plugin_id" not in lowered:
            return False
        if "job" in lowered and self._is_job():
            return False
        if any(key == "type" and value in ("csi", "host") for key, value in self._top_level()):
            return True
        top = dict(self._top_level())
        if "plugin_id" in top and ("id" in top or "name" in top):
            return True
        # A bracket, string or comment left open hides all that follows it from the scan.
        return bool(_UNINDENTED_TYPE.search(self.text)) and self._is_unbalanced()

    def _is_job(self) -> bool:
        return bool(not self.is_json and JOB.search(self.text)) or "job" in dict(self._top_level())

    def _top_level(self) -> Iterable[tuple[str, str]]:
        """Yield the top-level pairs that tell a volume file from a job or another file."""
        depth = -self.is_json
        found = self.tokens
        for index, token in enumerate(found[:-1]):
            if token.kind in "{[":
                depth += 1
            elif token.kind in "}]":
                depth -= 1
            elif not depth and found[index + 1].kind == "=" and token.text.lower() in _MARKER_KEYS:
                values = (each for each in found[index + 2 : index + 4] if each.kind != "bad")
                yield token.text.lower(), next(values, token).text.lower()

    def _is_unbalanced(self) -> bool:
        kinds = [token.kind for token in self.tokens]
        return "bad" in kinds or any(kinds.count(a) != kinds.count(b) for a, b in ("{}", "[]"))


def unreadable(file: File, error: OSError) -> Problem:
    return Problem("error", file.shown, 1, 1, f"unreadable: {error.strerror}")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    names = list(known)
    near = near_miss(word, names)
    return f"did you mean {near}?" if near else f"expected one of {', '.join(names)}"
