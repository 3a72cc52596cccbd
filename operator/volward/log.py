"""The log: each event has a fixed name, and its details as fields."""

import logging
from collections.abc import MutableMapping
from typing import Any


class _Events(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: str, kwargs: MutableMapping[str, Any]) -> tuple[str, dict[str, Any]]:
        return msg, {"extra": {"fields": kwargs}}


log: Any = _Events(logging.getLogger("volward"))  # `Any`, since its keywords are the fields
