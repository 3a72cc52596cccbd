"""What a file asks of its volume. The edit alone determines what happens to the data."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from volward.model.decision import Action, Change, Data
from volward.model.intent import Intent
from volward.model.sources import Empty, Means, Restored, Source
from volward.model.volume import Mode, Volume
from volward.plan import fields

_HARM: tuple[Data, ...] = ("kept", "copied", "retired", "erased")


class Edit(Struct, frozen=True, kw_only=True):
    """The base of all edits. A plain `Edit` leaves the volume as it is."""

    changes: tuple[Change, ...] = ()
    then: "Edit | None" = None  # what the same file asks for once this edit is made

    @property
    def action(self) -> Action:
        return "none"

    @property
    def _data(self) -> Data:
        return "kept"

    @property
    def _means(self) -> Means:
        return ""

    @property
    def data(self) -> Data:
        """The worst that this edit, or the edit after it, does to the volume's data."""
        return max(self._data, self.then.data if self.then else "kept", key=_HARM.index)

    @property
    def means(self) -> Means:
        return self._means if self.then is None or self.data == self._data else self.then.means

    @property
    def destroys(self) -> bool:
        """Whether the edit counts towards --max-destroy."""
        return self.then is not None and self.then.destroys


class Create(Edit, frozen=True):
    """A volume gets its first disk."""

    mode: Mode = "create"
    source: Source = Empty()

    @property
    def action(self) -> Action:
        return self.mode

    @property
    def _data(self) -> Data:
        return "copied" if self.source.means else "kept"

    @property
    def _means(self) -> Means:
        return self.source.means


class Update(Edit, frozen=True):
    """The volume keeps its disk, and Nomad's record of the volume changes."""

    grows: bool = False

    @property
    def action(self) -> Action:
        return "expand" if self.grows else "update"


class Rename(Edit, frozen=True):
    """A CSI disk gets another ID."""

    @property
    def action(self) -> Action:
        return "rename"


class Replace(Edit, frozen=True):
    """A new disk replaces the volume's current disk."""

    source: Source | None = None  # None while the file or the plugin allows no source
    nodes: tuple[str, ...] = ()  # where a new host volume may go
    is_staged: bool = True  # the new disk is built before the old one is touched
    is_tentative: bool = False  # a probe may yet show that the volume can stay
    is_vacant: bool = False  # the volume's own disk is lost, so nothing is taken away
    copies_ahead: bool = False  # a first pass or a trial of the copy job comes before the stop

    @property
    def action(self) -> Action:
        return "recreate"

    @property
    def _data(self) -> Data:
        if isinstance(self.source, Empty | Restored):
            return "retired"
        return "copied" if self.source and self.source.is_copy else "kept"

    @property
    def _means(self) -> Means:
        return self.source.means if self.source else ""

    @property
    def destroys(self) -> bool:
        return not self.is_vacant

    @property
    def builds_in_service(self) -> bool:
        """Whether the work on the new disk begins while jobs still write to the old one."""
        return self.copies_ahead or (self.is_staged and isinstance(self.source, Empty | Restored))


class Recover(Edit, frozen=True):
    """A volume gets back a former disk, which vanished, was retired, or was in a swap."""

    starts_empty: bool = False  # the former disk is gone, so an empty disk stands in

    @property
    def action(self) -> Action:
        return "restore"

    @property
    def _data(self) -> Data:
        return "erased" if self.starts_empty else "kept"


class Remove(Edit, frozen=True):
    """The volume's file is gone."""

    how: Literal["retain", "deregister", "delete"] = "delete"

    @property
    def action(self) -> Action:
        return self.how

    @property
    def _data(self) -> Data:
        return "retired" if self.how == "delete" else "kept"

    @property
    def destroys(self) -> bool:
        return self.how != "retain"


class Purge(Edit, frozen=True):
    """A retired disk, an abandoned disk or a snapshot is deleted."""

    only_forgets: bool = False  # Nomad lacks the disk, or no plugin erases it

    @property
    def action(self) -> Action:
        return "delete"

    @property
    def _data(self) -> Data:
        return "kept" if self.only_forgets else "erased"


KEEP = Edit()


def of_swap(intent: Intent) -> Edit:
    """The edit that a swap carries out."""
    if intent.action == "delete":
        return Remove()
    changes = tuple(_changes(intent))
    if intent.action == "restore":
        return Recover(changes=changes)
    if intent.action == "create":
        return Create(source=intent.source, changes=changes)
    is_vacant = intent.vacant and not intent.retypes
    return Replace(
        intent.source,
        is_staged=bool(intent.build),
        is_vacant=is_vacant,
        copies_ahead=intent.is_before_stop,
        changes=changes,
    )


def as_declared(new: Volume) -> Volume:
    """A swap's new disk as its file has it, without the suffix that makes its name unique."""
    return replace(new, name=fields.plain_name(new.name)) if new.type == "csi" else new


def _changes(intent: Intent) -> list[Change]:
    if intent.retypes and intent.new:
        return [Change("type", intent.old.type, intent.new.type)]
    restore = [Change("restore_from", None, intent.restore_from)] if intent.restore_from else []
    if intent.new is None or intent.vacant:
        return restore
    avoided = [Change(fields.AVOID, None, intent.avoided)] if intent.avoided else []
    return restore + avoided + fields.fixed_changes(intent.old, as_declared(intent.new))
