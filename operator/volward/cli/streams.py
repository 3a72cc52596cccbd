"""Standard streams that are closed, full, or have lost their reader."""

import io
import os
import sys
from typing import Any, TextIO

from volward.model.errors import VolwardError


def prepare() -> None:
    # A closed descriptor's number would go to the next socket, and with it whatever is printed.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout = _text(_Results(1, "w", closefd=False), like=sys.stdout)
    sys.stderr = _text(_Diagnostics(2, "w", closefd=False), like=sys.stderr)


def _text(raw: io.FileIO, like: TextIO | None) -> TextIO:
    encoding = like.encoding if like else "utf-8"
    return io.TextIOWrapper(
        io.BufferedWriter(raw), encoding, errors="backslashreplace", line_buffering=True
    )


class _Results(io.FileIO):
    """Standard output. After one failed write it discards, so the flush at exit cannot fail."""

    _failed = False

    def write(self, data: Any, /) -> int:
        if self._failed:
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            self._failed = True
            if isinstance(error, BrokenPipeError):
                raise
            raise VolwardError(f"cannot write to standard output: {error.strerror}") from None


class _Diagnostics(io.FileIO):
    """Standard error. It drops failed writes, so a lost log line never interrupts a change."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data) or len(data)  # None if the write would block
        except OSError:
            return len(data)
