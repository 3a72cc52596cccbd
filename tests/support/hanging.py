"""Plugin calls that hang until a test lets them go."""

import threading

from sandbox.cluster import eventually


class Hang:
    """Holds each call of a method for the disks whose name begins with `stem`."""

    def __init__(self, site, method, stem=""):
        self._site, self._method, self._prefix = site, method, site.name(stem)
        self._released = threading.Event()
        site.intercept(method, self._hold)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._released.set()

    def _hold(self, call):
        if call.disk.startswith(self._prefix):
            self._released.wait(100)

    @property
    def calls(self):
        return [c for c in self._site.calls(self._method) if c.disk.startswith(self._prefix)]

    def reached(self, count=1):
        eventually(lambda: len(self.calls) >= count, f"{count} of {self._method}")
