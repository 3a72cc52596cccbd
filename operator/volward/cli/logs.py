"""Logs go to standard error: for people on a terminal, and as JSON lines anywhere else."""

import json
import logging
import sys
from datetime import UTC, datetime

import click

from volward.cli.output import colour

_COLOURS = {"warning": "yellow", "error": "red"}


class _Stderr(logging.Handler):
    """Looks the stream up for each line, since a progress bar puts its own in that place."""

    def __init__(self, *, on_terminal: bool) -> None:
        super().__init__()
        self._on_terminal = on_terminal

    def emit(self, record: logging.LogRecord) -> None:
        fields, level = vars(record)["fields"], record.levelname.lower()
        time = f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        if self._on_terminal:
            head = click.style(f"[{level}] {record.msg}", fg=_COLOURS.get(level))
            line = " ".join([time, head, *(f"{name}={each!r}" for name, each in fields.items())])
        else:
            own = {"event": record.msg, "level": level, "timestamp": time}
            line = json.dumps(fields | own, default=repr)
        click.echo(line, sys.stderr, color=colour())


def configure(level: str | None) -> None:
    on_terminal = sys.stderr.isatty()
    logger = logging.getLogger("volward")
    logger.setLevel((level or ("warning" if on_terminal else "info")).upper())
    logger.handlers, logger.propagate = [_Stderr(on_terminal=on_terminal)], False
