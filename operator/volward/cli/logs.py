"""Logs go to standard error: for people on a terminal, and as JSON lines anywhere else."""

import sys

import structlog

from volward.cli.output import colour


def configure(level: str | None) -> None:
    on_terminal = sys.stderr.isatty()
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if on_terminal:
        renderer = structlog.dev.ConsoleRenderer(colors=colour() is None, repr_native_str=True)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            level or ("warning" if on_terminal else "info")
        ),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
