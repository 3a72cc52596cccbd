"""A point: the snapshots, or the backups, that share one name."""

from collections.abc import Sequence
from functools import cached_property
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from volward.model.take import HooksRun
from volward.model.volume import Key


class _Saved(Protocol):
    @property
    def volume(self) -> Key: ...
    @property
    def point_size(self) -> int: ...
    @property
    def time(self) -> float: ...
    @property
    def hooks(self) -> HooksRun: ...
    @property
    def is_usable(self) -> bool: ...


T_co = TypeVar("T_co", bound=_Saved, covariant=True)


class Point(Struct, Generic[T_co], frozen=True, dict=True):
    name: str
    members: Sequence[T_co]  # in the order in which they were taken

    def of(self, volume: Key) -> T_co | None:
        return self._by_volume.get(volume)

    @cached_property
    def _by_volume(self) -> dict[Key, T_co]:
        """Each volume's member. Where it has a failed and a usable member, the usable one wins."""
        return {each.volume: each for each in (*self.members, *self.usable)}

    @cached_property
    def usable(self) -> Sequence[T_co]:
        return [each for each in self.members if each.is_usable]

    @property
    def size(self) -> int:
        return max(1, *(each.point_size for each in self.members))

    @cached_property
    def is_complete(self) -> bool:
        return len({each.volume for each in self.usable}) >= self.size

    @property
    def time(self) -> float:
        return self.members[0].time

    @cached_property
    def hooks(self) -> HooksRun:
        found = {each.hooks for each in self.usable}
        return "ran" if "ran" in found else "idle" if "idle" in found else ""
