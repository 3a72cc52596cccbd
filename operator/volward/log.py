"""The log: each event has a fixed name, and its details as fields."""

import logging
from collections.abc import Callable
from typing import cast


class _LateLogger:
    """Imports structlog at the first event, since structlog loads rich and `diff` logs nothing."""

    def __init__(self) -> None:
        self._set_up: Callable[[], None] | None = None

    def defer(self, set_up: Callable[[], None] | None) -> None:
        """Drop all events below a warning, and run `set_up` only once a warning comes."""
        self._set_up = set_up

    def __getattr__(self, level: str) -> Callable[..., None]:
        if set_up := self._set_up:
            if level in ("debug", "info"):
                return lambda *_, **__: None
            set_up()
            self._set_up = None
        import structlog

        if structlog.is_configured():
            logger = structlog.get_logger()
        else:  # structlog's default would print every event on the importing program's stdout
            renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
            logger = structlog.wrap_logger(logging.getLogger("volward"), [renderer])
        return cast("Callable[..., None]", getattr(logger, level))


log = _LateLogger()
