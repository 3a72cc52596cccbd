"""A model cluster that judges each op on a snapshot, or by way of one, as it is carried out."""

import re
from collections import defaultdict

from support.model import OWN_IDS, Model
from support.model.snapshots import HALF
from volward.model.ops import (
    Create,
    DeleteSnapshot,
    Deregister,
    Record,
    RecordSnapshot,
    Register,
    TakeSnapshot,
    Update,
)
from volward.model.snapshot import name_in


def stem(volume_id):
    """The same for `db[0]` and `db1[0]`, which is what a rename makes of it."""
    return re.sub(r"^db\d+", "db", volume_id)


class Watched(Model):
    def __init__(self):
        super().__init__()
        self.latest = {}  # what the next job must find, by the stem of its volume
        self.scheduled = defaultdict(dict)  # all that were ever taken, by that stem and their name
        self.deleted_by_hand = set()
        self._held = {}  # the data of each snapshot when it was recorded as ready
        self._protected = {}  # the change that each snapshot has let through
        self._restored = {}  # the disk that each `restore_from` line has made
        self._filled = set()  # the disks that were made from a source

    def settings(self, volume_id):
        files = (f for f in self.files.values() if stem(volume_id).startswith(stem(f.key.id)))
        return next((each.settings for each in files), None)

    def carry_out(self, op):
        self._before(op)
        answer = super().carry_out(op)
        self._after(op)
        return answer

    def _before(self, op):
        match op:
            case TakeSnapshot(_, name):
                assert name in self.records, "it is asked for before it is recorded"
                assert name not in self._held, "one that was ready is asked for again"
            case DeleteSnapshot(_, name):
                assert self.records[name].deleting, "it is deleted while it seems usable"
            case RecordSnapshot(name, None):
                assert name not in self.store.named, "one that the plugin has is forgotten"
            case RecordSnapshot(name, new) if new.deleting and not self.records[name].deleting:
                self._may_go(self.records[name])
            case Update(volume) if volume.capacity_min > self.volumes[volume.id].capacity:
                self._is_protected(volume, "growth")
            case Deregister(volume) if self._intent(volume, "recreate"):
                self._is_protected(volume, "recreate")
            case Create(volume) if not volume.id.startswith(OWN_IDS):
                self._may_start_empty(volume)

    def _after(self, op):
        match op:
            case TakeSnapshot(volume, name):
                if self.records[name].kind == "scheduled" and not self.records[name].spoiled:
                    self.scheduled[stem(volume.id)][name] = self.store.named[name]
            case RecordSnapshot(name, new) if new and new.is_usable:
                assert name in self.store.named, "one that is gone is recorded as usable"
                data = self.store.named[name].data
                assert self._held.setdefault(name, data) == data != HALF
            case Create(volume) if volume.clone_id or volume.snapshot_id:
                self._filled.add(self.disk(volume.id))
            case Register(volume) if intent := self._intent(volume, "recreate", "create"):
                if volume.name == intent.new.name:
                    self._arrives(volume.id, intent)
            case Record(_, None) if self.settings("db") is None:
                self._restored.clear()  # declared again, it is a new volume

    def _intent(self, volume, *actions):
        entry = self.entries.get(volume.key)
        return entry.intent if entry and entry.intent and entry.intent.action in actions else None

    def _may_go(self, old):
        if old.name in self.deleted_by_hand or old.spoiled or old.kind == "copy":
            return
        rule = self.settings(old.volume.id).snapshots
        assert {"scheduled": rule.schedule, "before_change": rule.before_change}.get(old.kind)
        alike = (s for s in self.records.values() if (s.volume, s.kind) == (old.volume, old.kind))
        newer = [s for s in alike if s.is_usable and s.asked >= old.asked and s != old]
        assert len(newer) >= rule.keep, "keep leaves too few ready ones"

    def _is_protected(self, volume, action):
        settings, disk = self.settings(volume.id), self.disks.get(volume.external_id)
        if not (settings and settings.snapshots.before_change and disk):
            return
        change = action, volume.external_id, disk.size
        fitting = [
            name
            for name, each in self.records.items()
            if each.kind == "before_change" and each.is_usable and each.disk == volume.external_id
            if self._protected.get(name, change) == change
            if volume.id in self.claimed or self._held[name] == disk.data  # a job writes on
        ]
        assert fitting, f"no snapshot was taken for this {action}"
        self._protected[fitting[-1]] = change

    def _may_start_empty(self, volume):
        settings, entry = self.settings(volume.id), self.entries[volume.key]
        usable = [s.name for s in self.records.values() if s.volume == volume.key and s.is_usable]
        if entry.disk:
            assert not usable, "an empty disk stands in for one that has a snapshot"
        else:
            assert not settings.clone_from
            assert not set(usable).intersection(map(name_in, settings.restore_from))
        self.latest[stem(volume.id)] = None

    def _arrives(self, volume_id, intent):
        """A new disk gets an ID that a job can name."""
        disk = self.disk(volume_id)
        assert intent.discard or disk in self._filled, "it has an empty disk"
        if line := intent.restore_from:
            if line not in self._restored:
                self.latest[stem(volume_id)] = self._held[name_in(line)]
            assert self._restored.setdefault(line, disk) is disk, "a line restores twice"
        elif intent.discard or intent.vacant:
            self.latest[stem(volume_id)] = disk.data
