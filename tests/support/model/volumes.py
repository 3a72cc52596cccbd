"""The model's volumes, and the disks that its plugins keep behind them."""

import math
from itertools import count

from msgspec.structs import replace

from support.model.refusals import RefusedError
from volward.model.errors import Fault
from volward.model.live import Plugin
from volward.model.ops import Delete
from volward.model.secrets import MASK
from volward.model.volume import RETIRED_PREFIX, STAGING_PREFIX

OWN_IDS = RETIRED_PREFIX, STAGING_PREFIX
PLUGIN = Plugin("p", can_create=True, can_expand=True, can_clone=True, can_list=True)
SNAPSHOTTING = replace(PLUGIN, can_snapshot=True, can_list_snapshots=True)


class Disk:
    def __init__(self, name, size, data=None, origin=""):
        self.name, self.size, self.data = name, size, data
        self.origin = origin  # the ID of the snapshot that it was made from


class Volumes:
    def __init__(self):
        super().__init__()
        self.volumes = {}  # by ID
        self.disks = {}  # by external ID or path
        self.served = set()  # the disks that have had an ID by which a job could mount them
        self.indexes = {}  # each volume's CreateIndex and ModifyIndex
        self.plugin = PLUGIN
        self.refuses_creates = self.refuses_clones = self.clone_is_its_source = False
        self.room = math.inf  # for so many more disks; an erased disk gives its place back
        self._serial, self._raft = count(), count(1)

    def live(self, name):
        return next((each for each in self.volumes.values() if each.key.id == name), None)

    def disk(self, name):
        volume = self.live(name)
        return volume and self.disks.get(volume.storage[1])

    def ids(self):
        """Nomad's volumes, without the retired and staging ones."""
        every = (each.key.id for each in self.volumes.values())
        return sorted(each for each in every if not each.startswith(OWN_IDS))

    def deregister(self, name):
        """As a person would, behind volward's back. The disk stays."""
        return self._drop(self.live(name).id)

    def erase(self, disk_id):
        if self.disks.pop(disk_id, None):
            self.room += 1

    def _create(self, volume):
        """A host volume has its node by now. Gives the volume as Nomad stores it."""
        if self.refuses_creates or (self.refuses_clones and volume.clone_id):
            raise RefusedError(Fault.REFUSED)
        if (source := self._source(volume)) is None:
            raise RefusedError(Fault.GONE)
        disk_id = f"disk{next(self._serial)}"
        if volume.type == "host":
            places = ((each.name, each.node_id) for each in self.volumes.values())
            assert (volume.name, volume.node_id) not in places
            volume = replace(volume, host_path=disk_id)
        else:
            assert volume.id not in self.volumes
            disk_id = next(
                (known for known, d in self.disks.items() if d.name == volume.name), disk_id
            )
            if self.clone_is_its_source and volume.clone_id:
                disk_id = volume.clone_id
            if disk_id in self.disks and 0 < volume.capacity_max < self.disks[disk_id].size:
                raise RefusedError(Fault.REFUSED)  # the name is taken by a disk that does not fit
            volume = replace(volume, external_id=disk_id)
        if volume.capacity_min < source.size:
            assert self._has_had_clone_from, "too small"
            raise RefusedError(Fault.REFUSED)  # another volume may grow at any time
        if disk_id not in self.disks:
            self._take_room()
            size = volume.capacity_min or 1
            self.disks[disk_id] = Disk(volume.name, size, source.data, volume.snapshot_id)
        return self._store(replace(volume, capacity=self.disks[disk_id].size))

    def _source(self, volume):
        if volume.snapshot_id:
            return self.store.by_id(volume.snapshot_id)
        return self.disks.get(volume.clone_id) if volume.clone_id else Disk("", 0)

    def _take_room(self):
        if self.room < 1:
            raise RefusedError(Fault.NO_ROOM, "ResourceExhausted")
        self.room -= 1

    def _register(self, volume):
        if (volume.external_id or volume.host_path) not in self.disks:
            raise RefusedError(Fault.GONE)
        assert volume.id not in self.volumes
        self._store(volume)

    def _update(self, volume):
        have = self.volumes[volume.id]
        if have.storage[1] not in self.disks and volume.capacity_min > have.capacity:
            raise RefusedError(Fault.GONE)  # only a growth reaches the plugin
        disk = self.disks.get(have.storage[1], Disk("", have.capacity))
        is_host = volume.type == "host"
        disk.size = volume.capacity_min if is_host else max(disk.size, volume.capacity_min)
        assert disk.size >= have.capacity, "shrunk"
        self._store(replace(volume, capacity=disk.size))

    def _take_away(self, op):
        assert not self._allocations_on(self.volumes[op.volume.id]), "taken from under a job"
        have = self._drop(op.volume.id)
        if isinstance(op, Delete) or (have.type == "host" and have.plugin_id):
            assert have.type == "host" or have.id.startswith(OWN_IDS)
            self.erase(have.storage[1])

    def _drop(self, volume_id):
        volume = self.volumes.pop(volume_id)
        if volume.type == "host":
            self._forget_name(volume)
        return volume

    def _store(self, volume):
        volume_id = volume.id or f"id{next(self._serial)}"
        if volume_id not in self.volumes:
            self.indexes.pop(volume_id, None)
        self._touch(volume_id)
        # Nomad places no job on a host volume without capabilities, whatever its name.
        is_mountable = volume.type == "csi" or volume.capabilities
        if is_mountable and not volume.key.id.startswith(OWN_IDS):
            self.served.add(volume.storage[1])
        flags = (MASK,) * bool(volume.mount_flags)
        self.volumes[volume_id] = replace(volume, id=volume_id, secrets={}, mount_flags=flags)
        return self.volumes[volume_id]

    def _touch(self, volume_id):
        index = next(self._raft)
        self.indexes[volume_id] = self.indexes.get(volume_id, (index,))[0], index
