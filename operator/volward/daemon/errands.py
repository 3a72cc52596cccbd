"""Calls to Nomad on behalf of a web page, which must load even if Nomad hangs."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from volward.cluster.errors import UnreachableError

T = TypeVar("T")
PATIENCE = 3.0


class Errands:
    def __init__(self, address: str) -> None:
        self._address = address
        self._under_way: dict[object, float] = {}  # when each unfinished call began

    def run(self, call: Callable[[], T]) -> T:
        """Make a call. Raise if it takes over PATIENCE, and at once while an earlier call hangs."""
        now = time.monotonic()
        deadline = min([now, *list(self._under_way.values())]) + PATIENCE
        result: Future[T] = Future()

        def carry_out() -> None:
            try:
                result.set_result(call())
            except Exception as error:
                result.set_exception(error)
            finally:
                del self._under_way[result]

        if deadline > now:
            self._under_way[result] = now
            threading.Thread(target=carry_out, name="errand", daemon=True).start()
        try:
            return result.result(PATIENCE if deadline > now else 0)
        except TimeoutError:
            message = f"Nomad at {self._address} has not answered within {PATIENCE:g} s"
            raise UnreachableError(message) from None
