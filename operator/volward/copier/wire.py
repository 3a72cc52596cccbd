"""The messages between `pull` and `serve`, apart from rsync's: MessagePack with a length prefix.

Both ends run the same image, so the format may change with any release.
"""

from typing import Generic, TypeVar

import msgspec

from volward.copier.reader import File, Listing, Want

_T = TypeVar("_T")
_HEADER = 4
BEAT = bytes(_HEADER)  # the heartbeat is an empty frame


class AskSurvey(msgspec.Struct, frozen=True, tag=True):
    pass


class AskInspection(msgspec.Struct, frozen=True, tag=True):
    pass


class AskFiles(msgspec.Struct, frozen=True, tag=True):
    listing: Listing | None


class AskOutline(msgspec.Struct, frozen=True, tag=True):
    file: File


class AskWindows(msgspec.Struct, frozen=True, tag=True):
    wants: list[Want]


Question = AskSurvey | AskInspection | AskFiles | AskOutline | AskWindows
_QUESTIONS: msgspec.msgpack.Decoder[Question] = msgspec.msgpack.Decoder(Question)


class Reply(msgspec.Struct, Generic[_T], frozen=True, omit_defaults=True):
    value: _T | None = None  # None from a server that has no source
    error: str = ""
    kind: str = ""  # the name of the error's class


def frame(message: msgspec.Struct) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(_HEADER) + body


def question(body: bytes) -> Question:
    return _QUESTIONS.decode(body)


class Frames:
    """Buffers the bytes from a connection, and hands out whole frames. Heartbeats are dropped."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def add(self, chunk: bytes) -> None:
        self._unread += chunk
        self._drop_beats()

    def take(self) -> bytes | None:
        end = _HEADER + int.from_bytes(self._unread[:_HEADER])
        if len(self._unread) < end:
            return None
        body = bytes(memoryview(self._unread)[_HEADER:end])
        del self._unread[:end]
        self._drop_beats()
        return body

    def _drop_beats(self) -> None:
        while self._unread.startswith(BEAT):
            del self._unread[:_HEADER]
