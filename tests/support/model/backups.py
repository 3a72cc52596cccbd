"""The model's repository, and the jobs that run restic on it."""

from itertools import count

from msgspec.structs import replace

from volward.model.backup import SetName
from volward.model.backup_order import BackUp, Restore
from volward.model.backup_run import Backups as Known
from volward.model.copy_job import CopyRun
from volward.model.progress import REFUSED, Progress
from volward.plan.backups import lists

_serial = count(1)


class Repository:
    """Several models may share one, as clusters do."""

    def __init__(self):
        self.exists = False
        self.backups = {}  # by restic's ID, each with its data
        self.deleted = []

    def contents(self, volume="db"):
        own = (pair for pair in self.backups.values() if pair[0].volume.id == volume)
        return [data for _, data in sorted(own, key=lambda pair: pair[0].time)]


class Backups:
    def __init__(self):
        super().__init__()
        self.repository = Repository()
        self.series, self.backup_runs, self.lists = {}, {}, {}
        self.refusals = {}  # what restic says to an order, by the order's kind or its volume's ID
        self.killed = set()  # the kinds of order whose jobs die
        self.held_orders = set()  # the kinds of order whose jobs get nowhere
        self.orders = []  # of every job that has started
        self._backing_up = {}  # each job's order, its volume, and the data of its last pass

    def release_orders(self):
        self.held_orders = set()
        for job in (each for each in self.started if each.order and each.key in self.runs):
            if self.runs[job.key].state == "starting":
                self._carry_out_order(job)

    def _known_backups(self, inputs):
        """Return what a reader gives a plan: only the lists that it has a use for."""
        due, found = set(lists.wanted(inputs).sets), {}
        while due:
            name = due.pop()
            own = (listed for key, listed in self.lists.items() if SetName.of(key) == name)
            found[name] = [each for listed in own for each in listed]
            due |= {mate for each in found[name] for mate in each.mates} - found.keys()
        return replace(inputs.backups, lists=found)

    def _bare_backups(self):
        return Known(dict(self.series), dict(self.backup_runs))

    def _record_backups(self, op):
        key = op.volume._replace(type="csi")
        self.lists[key] = op.applied_to(self.lists.get(key, ()))

    def _start_order(self, job):
        self.orders.append(job.order)
        self.runs[job.key] = CopyRun(job.key, "starting")
        if type(job.order) not in self.held_orders:
            self._carry_out_order(job)

    def _carry_out_order(self, job):
        order = job.order
        volume = order.backup.volume.id if isinstance(order, BackUp) else None
        why = self.refusals.get(type(order)) or self.refusals.get(volume)
        if not (self.repository.exists or getattr(order, "may_create", False)):
            why = "there is no repository"
        if why or type(order) in self.killed:
            told, code = (Progress("refused", why=why), REFUSED) if why else (None, 137)
            self.runs[job.key] = CopyRun(job.key, "failed", progress=told, exit_code=code)
        elif isinstance(order, BackUp):
            self._backing_up[job.key] = [order, self._attach(job.source.volume), None]
            self._signal(job.key, job.signal)
        elif isinstance(order, Restore):
            target = self.disks[self._attach(job.target.volume).storage[1]]
            target.data = self.repository.backups[order.backup.snapshot_id][1]
            self._done(job.key)
        else:
            self._tend(job.key, order)

    def _signal(self, key, signal):
        order, volume, read = self._backing_up[key]
        if signal.step != "wait" and read is None:
            read = self._backing_up[key][2] = [self.disks[volume.storage[1]].data, signal.hooks]
        if signal.step != "keep":
            told = Progress("held" if read else "ahead")
            self.runs[key] = CopyRun(key, "running", progress=told, signal=signal)
            return
        stored = (backup for backup, _ in self.repository.backups.values())
        made = next((each for each in stored if each.name == order.backup.name), None)
        if made is None:
            made = replace(order.backup, snapshot_id=f"r{next(_serial)}", hooks=read[1])
            self.repository.backups[made.snapshot_id] = made, read[0]
        self._done(key, made)

    def _tend(self, key, order):
        stored = self.repository.backups
        self.repository.exists = True
        self.repository.deleted += (stored.pop(each)[0] for each in order.delete if each in stored)
        every, asked = [backup for backup, _ in stored.values()], set(order.sets)
        asked |= {mate for b in every if SetName.of(b.volume) in asked for mate in b.mates}
        self._done(key, *(each for each in every if SetName.of(each.volume) in asked))

    def _done(self, key, *backups):
        self.runs[key] = CopyRun(key, "succeeded", progress=Progress("done", backups=backups))
