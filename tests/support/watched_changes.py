"""The model cluster, which fails if a job starts on a mix, or a pass does what `diff` did not name.

It judges by the files, the storage, the jobs and the JSON plan, and never reads the ledger.
"""

from itertools import count
from typing import NamedTuple

from support.model import OWN_IDS, Disk, Model
from volward.model.usage import split_index
from volward.plan.reasons import NO_GRACE

HARM = ("kept", "copied", "retired", "erased")  # the words of `data`, the mildest first
REPLACES = ("recreate", "restore")


class Serving(NamedTuple):
    """The disk that a job gets by some name, or got last."""

    disk: Disk
    fields: tuple  # those whose edit needs another disk


class Birth(NamedTuple):
    """What the files asked for when a disk was made."""

    lines: dict  # each volume's `restore_from`
    due: dict  # the disk of each volume that every plan since then was to replace
    restores: frozenset  # the volumes among those that were to be restored


def _fields(volume):
    return volume.parameters, volume.plugin_id, volume.node_id


class Watched(Model):
    """Each allocation writes something new to its disks as it starts."""

    def __init__(self):
        super().__init__(nodes=3)
        self._serving = {}  # by the volume's name
        self._in_service = set()  # the names that a job can mount now
        self._removed = set()  # the names that went out of service while they had no file
        self._spent = set()  # a volume's name, with a `restore_from` that has been carried out
        self._births = {}  # by disk
        self._replaced_with = {}  # for each disk that has served: the old disks of its change
        self._names = {}  # under which each disk has served
        self._told = None  # the rows of the `diff` from just before the pass that is under way
        self._ids = {}  # the IDs that each disk has had at any `diff`
        self._ran = set()  # the jobs that were not stopped at that `diff`
        self._stopped = set()  # those among them that the pass has stopped
        self._contents = count()

    def apply(self, crash_after=None, rounds=120):
        self._told = self.diff().json["volumes"]
        self._look()
        self._stopped = set()
        self._ran = {name for name, app in self.apps.items() if not app.current.is_stopped}
        for volume in self.volumes.values():
            self._ids.setdefault(volume.storage[1], set()).add(volume.key.id)
        due = self._due().items()
        for disk in self._births.keys() - self._replaced_with.keys():
            birth = self._births[disk]
            self._births[disk] = birth._replace(due=dict(birth.due.items() & due))
        try:
            return super().apply(crash_after, rounds)
        finally:
            self._told = None

    def carry_out(self, op):
        stops = {name: app.stops for name, app in self.apps.items()}
        answer = super().carry_out(op)
        self._look()
        for name in (name for name, app in self.apps.items() if app.stops > stops[name]):
            assert any(name in row["stops"] for row in self._told), self._untold(f"stopped {name}")
            self._stopped |= {name} & self._ran
        return answer

    def erase(self, disk_id):
        if name := self._names.get(self.disks.get(disk_id)):
            erased = {
                r["id"] for r in self._told if r["data"] == "erased" or NO_GRACE in r["notes"]
            }
            assert erased & {name, *self._ids.get(disk_id, ())}, self._untold(
                f"erased an old {name}"
            )
        super().erase(disk_id)

    def start_allocation(self, app, index, placed):
        self._look()
        super().start_allocation(app, index, placed)
        mounted = {name: disk for each in app.placed.values() for name, disk in each.disks.items()}
        for name, disk in mounted.items():
            old = sorted(n for n, d in self._replaced_with[disk].items() if mounted.get(n) is d)
            assert not old, f"job {app.name} runs on a mix: a new {name}, and the old {old}"
        content = f"write {next(self._contents)}"
        for disk in placed.disks.values():
            disk.data = content

    def _file_of(self, name):
        return self.file(name) or self.file(split_index(name)[0])

    def _line(self, name):
        """The volume's `restore_from`, unless that is spent."""
        line = self._file_of(name).settings.restore_from if self._file_of(name) else ()
        return () if (name, line) in self._spent else line

    def _due(self):
        """The present disk of each volume that its file and the plan both want replaced."""
        planned = {row["id"] for row in self._told if row["action"] != "none"}
        due = {}
        for name in planned & self._serving.keys() - self._removed:
            if file := self._file_of(name):
                pairs = zip(_fields(file.volume), self._serving[name].fields, strict=True)
                if self._line(name) or any(want and want != have for want, have in pairs):
                    due[name] = self._serving[name].disk
        return due

    def _look(self):
        """Notes each new disk, and each name that has lost or got a disk."""
        for disk in set(self.disks.values()) - self._births.keys():
            due = self._due()
            lines = {name: self._line(name) for name in self._serving}
            self._births[disk] = Birth(lines, due, frozenset(filter(lines.get, due)))
        mountable = {
            each.key.id: each
            for each in self.volumes.values()
            if each.capabilities and not each.key.id.startswith(OWN_IDS)
        }
        for name in sorted(self._in_service - mountable.keys()):
            self._expect_told(name, "took a disk out of service", (*REPLACES, "delete"), "copied")
        self._in_service = set(mountable)
        self._removed |= {name for name in self._serving if not self._file_of(name)}
        self._removed -= self._in_service
        for name, volume in mountable.items():
            disk = self.disks[volume.storage[1]]
            if disk not in self._replaced_with:
                self._enters_service(name, disk)
            self._serving[name] = Serving(disk, _fields(volume))

    def _enters_service(self, name, disk):
        birth, before = self._births[disk], self._serving.get(name)
        is_restore = name in birth.restores
        self._replaced_with[disk] = {
            other: old
            for other, old in birth.due.items()
            if name in birth.due
            and (_share_an_index(name, other) or (is_restore and other in birth.restores))
        }
        self._names[disk] = name
        if disk.origin:
            self._spent.add((name, birth.lines.get(name, ())))
        if before is None or before.disk not in self.disks.values():
            self._expect_told(name, "made a disk", ("create", *REPLACES), "kept")
        elif disk.data == before.disk.data and disk.data is not None:
            self._expect_told(name, "moved data to another disk", REPLACES, "copied")
        else:
            harm = "copied" if disk.data == before.disk.data else "retired"
            self._expect_told(name, "brought a disk without the data into service", REPLACES, harm)

    def _expect_told(self, name, deed, actions, harm):
        rows = [row for row in self._told if row["id"] == name]
        jobs = {job for job in self._stopped if split_index(name)[0] in self.apps[job].volumes}
        assert any(
            row["action"] in actions
            and HARM.index(row["data"]) >= HARM.index(harm)
            and jobs <= set(row["stops"])
            for row in rows
        ), self._untold(f"{deed}: {name}" + f", with {sorted(jobs)} stopped" * bool(jobs))

    def _untold(self, deed):
        keys = "id", "action", "state", "cause", "data", "stops"
        rows = (row for row in self._told if row["state"] != "in_sync")
        shown = "\n".join(" ".join(str(row[key]) for key in keys) for row in rows)
        return f"the plan did not tell: apply {deed}. diff had said:\n{shown}"


def _share_an_index(name, other):
    """Whether one allocation can mount both volumes."""
    indexes = {split_index(name)[1], split_index(other)[1]}
    return len(indexes - {None}) <= 1
