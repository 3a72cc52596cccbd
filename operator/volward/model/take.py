"""A take: the snapshots of one allocation's volumes, made in order and between its hooks.

The field names here are the format of the records. A new field needs a default.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from volward.model.volume import Key

# A "copy" is taken only to fill a new disk, and is deleted after that.
Kind = Literal["scheduled", "before_change", "manual", "copy"]
HooksRun = Literal["", "ran", "idle"]  # "idle": there are hooks, and no allocation to run them in
_MAX_ERROR = 1200
_AND_THEN = "; and then "


class Hooks(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The `hooks` block: the names of two actions of the job that mounts a volume."""

    before: str = ""
    after: str = ""
    timeout: float = 30.0  # for `before` and the snapshots together, and again for `after`


def take_key(first: Key) -> Key:
    """Return the executor's key for a take. A retry has the same key, and so backs off."""
    return first._replace(id=f"{first.id}/take")


class Take(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A take's record: written before a hook runs, and kept for an owed `after` or an error."""

    snapshots: tuple[str, ...]  # names, in the order in which they are taken
    volumes: tuple[Key, ...]  # in the same order
    kind: Kind | Literal["backup"]
    began: float
    hooks: tuple[tuple[Key, Hooks], ...] = ()  # of the volumes that have any
    is_open: bool = False  # what became of its snapshots is not recorded yet
    owes_after: bool = False
    after_has_failed: bool = False
    error: str = ""
    by_hook: bool = False  # the error is a hook's, and not the plugin's

    @property
    def name(self) -> str:
        return self.snapshots[0]

    @property
    def key(self) -> Key:
        return take_key(self.volumes[0])

    @property
    def after_key(self) -> Key:
        """The executor's key for the step that runs an owed `after` hook."""
        return self.volumes[0]._replace(id=f"{self.name}/after")

    @property
    def timeout(self) -> float:
        return min((hooks.timeout for _, hooks in self.hooks), default=0.0)

    def opened(self, hooks: tuple[tuple[Key, Hooks], ...]) -> "Take":
        owes_after = any(each.after for _, each in hooks)  # guard: after-is-recorded-first
        return replace(self, hooks=hooks, is_open=True, owes_after=owes_after)

    def closed(self) -> "Take":
        return replace(self, is_open=False)

    def failed(self, error: str, *, by_hook: bool) -> "Take":
        """Record an error. The first error stays too, since a later one often follows from it."""
        first = self.error.partition(_AND_THEN)[0]
        if first in ("", error[:_MAX_ERROR]):
            return replace(self, error=error[:_MAX_ERROR], by_hook=by_hook)
        return replace(self, error=f"{first}{_AND_THEN}{error[:_MAX_ERROR]}", by_hook=by_hook)

    def after_done(self) -> "Take":
        return replace(self, owes_after=False)

    def after_failed(self, error: str) -> "Take":
        return replace(self.failed(error, by_hook=True), owes_after=True, after_has_failed=True)

    def if_still_needed(self) -> "Take | None":
        return self if self.is_open or self.owes_after or self.error else None
