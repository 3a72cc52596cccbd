"""The model's copy jobs."""

from msgspec.structs import replace

from volward.model.copy_job import CopyRun
from volward.model.progress import Progress


class Copies:
    def __init__(self):
        super().__init__()
        self.runs = {}  # by the job's key
        self.copies_end = "succeeded"  # the state in which a job that pulls is found
        self.failing_copies = set()  # the names of volumes from which every copy fails
        self.trials_end = "succeeded"  # the same for a first pass or a trial run
        self.has_room_for_first_pass = True
        self.pulls = 0  # last passes
        self.started = []  # every job
        self._sources = {}  # the volume that each job reads, by the job's key
        self._targets = {}  # the volume that each job fills

    def finish_copies(self):
        """Ends the jobs that `copies_end = "running"` has kept at work."""
        self.copies_end = "succeeded"
        for key, run in list(self.runs.items()):
            if key in self._targets and run.state == "running":
                self._pull(key)

    def _start_copy(self, job):
        self.started.append(job)
        if job.order:
            self._start_order(job)
            return
        if job.work != "last":
            self._start_before_the_stop(job)
            return
        source = self._attach(job.source.volume) if job.source else self._sources[job.server]
        self._sources[job.key] = source
        if job.target is None:
            self.runs[job.key] = CopyRun(job.key, "running", address="somewhere")
            return
        self._targets[job.key] = self._attach(job.target.volume)
        self.pulls += 1
        self._pull(job.key)

    def _start_before_the_stop(self, job):
        """A first pass leaves what is stale by the time of the stop."""
        if job.work != "trial" and not self.has_room_for_first_pass:
            self.runs[job.key] = CopyRun(job.key, "unplaced", lacks_room=True)
            return
        state = self.trials_end if job.target else "running"
        for side in filter(None, (job.source, job.target)):
            volume = self._attach(side.volume)
            if side is job.target and job.work != "trial":
                self.disks[volume.storage[1]].data = "stale"
        node = next(iter(job.placement.nodes), "n0")
        told = Progress("ahead", left=2) if job.work != "trial" and state == "succeeded" else None
        self.runs[job.key] = CopyRun(job.key, state, address="somewhere", node=node, progress=told)

    def _pull(self, key):
        source, target = self._sources[key], self._targets[key]
        state = "failed" if source.key.id in self.failing_copies else self.copies_end
        if is_whole := state == "succeeded":
            self.disks[target.storage[1]].data = self.disks[source.storage[1]].data
        self.runs[key] = CopyRun(key, state, is_fresh=is_whole)

    def _attach(self, asked):
        if asked.type == "csi":
            return self.volumes[asked.id]
        volume = self._mountable(asked.node_id, asked.name)
        assert volume, "Nomad would not place the copy job"
        return volume

    def _end_copy(self, op):
        if op.purge:
            del self.runs[op.job]
        else:
            self.runs[op.job] = CopyRun(op.job, "failed", is_stopped=True)

    def _copies_go_stale(self, source_id=None):
        """All of them, or those that have read this volume."""
        for key, run in self.runs.items():
            if source_id is None or (key in self._sources and self._sources[key].id == source_id):
                self.runs[key] = replace(run, is_fresh=False)

    def _copy_runs(self):
        filled = (e for e in self.entries.values() if e.intent and e.intent.is_filled_by_a_job)
        prefixes = {entry.key: entry.copy_family for entry in filled}
        prefixes |= {r.key: r.family.prefix for r in self.backup_runs.values() if r.is_active}
        return {
            key: tuple(run for run in self.runs.values() if run.key.id.startswith(prefix))
            for key, prefix in prefixes.items()
        }
