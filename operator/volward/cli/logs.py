"""Logs go to standard error: as text, or as JSON lines if a level is set off a terminal."""

import sys
from functools import partial
from typing import TYPE_CHECKING

from volward.cli.output import colour
from volward.log import log

if TYPE_CHECKING:
    from structlog.typing import EventDict, Processor


def configure(level: str | None) -> None:
    """Set up the log. Without a level, only warnings are shown, and as text."""
    # Most commands end with no warning, and loading structlog is a twentieth of an `apply`.
    log.defer(None if level else partial(_configure_structlog, None))
    if level:
        _configure_structlog(level)


def _configure_structlog(level: str | None) -> None:
    import structlog

    on_terminal = sys.stderr.isatty()
    renderer: Processor = structlog.processors.JSONRenderer()
    if on_terminal or level is None:
        renderer = structlog.dev.ConsoleRenderer(
            colors=on_terminal and colour() is None,
            repr_native_str=True,
            sort_keys=False,
            pad_level=False,
        )
    structlog.configure(
        processors=[
            _drop_traceback,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%dT%H:%M:%S.%fZ"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level or "warning"),
        # Called for each line, so that a progress bar can put its own stream in stderr's place.
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


def _drop_traceback(_logger: object, _level: str, event: "EventDict") -> "EventDict":
    """A traceback's locals, and the text of its exception, may hold secrets."""
    event.pop("exc_info", None)
    return event
