"""The log: each event has a fixed name, and its details as fields."""

import logging
from collections.abc import Callable
from typing import cast


class _LateLogger:
    """Imports structlog at the first event, since structlog loads rich and `diff` logs nothing."""

    def __getattr__(self, level: str) -> Callable[..., None]:
        import structlog

        if structlog.is_configured():
            logger = structlog.get_logger()
        else:  # structlog's default would print every event on the importing program's stdout
            renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
            logger = structlog.wrap_logger(logging.getLogger("volward"), [renderer])
        return cast("Callable[..., None]", getattr(logger, level))


log = _LateLogger()
