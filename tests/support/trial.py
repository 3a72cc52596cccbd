"""One volume on one driver, with one disturbance at one write, and the rules that must hold."""

import http.client
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import count

from sandbox.cluster import eventually
from sandbox.habits import HABITS, PRESETS
from support import drivers, stories
from support.proxy import DROP, Proxy
from volward.model.ops import LONGEST_CALL
from volward.model.volume import STAGING_PREFIX

EVERY_TRIAL = os.environ.get("FAULTS") == "all"
KILL = "kill"  # the process is killed once Nomad has done the write
CLAIM = "claim"  # a job mounts the volume before the write, and stays until the command ends
VISIT = "visit"  # a job mounts it, writes and is gone again, all before the write
KILL_AND_VISIT = "kill_and_visit"  # that job comes while no process runs
PAUSE = 0.25  # between two looks at a job; many trials wait side by side


class Trial:
    def __init__(self, site, forks, preset, fault=None, at=None, **switches):
        self.site, self.preset, self._switches = site, preset, switches
        self.habits = replace((HABITS | PRESETS)[preset], **switches)
        self.plugin_id = self.behave()
        self.fault, self.at = fault, at
        self.writes = []  # of the commands that may be disturbed
        self.log = []
        self.latest = None  # what the next job must find on the volume
        self.kept = {}  # what each disk that must survive was given last, by its folder
        self.swaps_back = False  # a person asks for an older disk, so each has its own latest
        self.unwritten = None  # and one that no job has had must have this
        self._forks, self._versions, self._has_job = forks, count(1), False
        self._errors = []  # from the proxy's threads
        site.set_variable("storage/a", key="hunter2")

    @property
    def struck(self):
        return self.at is not None and self.at < len(self.writes)

    def declare(self, **fields):
        stories.csi(self.site, plugin_id=self.plugin_id, **fields)

    def behave(self, **switches):
        return drivers.plugin_for(self.site, self.preset, **(self._switches | switches))

    # Commands

    def calmly(self, *arguments):
        with self._forks.borrow() as fork:
            result = fork.run(self.site, *arguments, "--format=json")
        self._note(arguments, result)
        return result

    def disturbed(self, *arguments):
        """The result, or None if the command was killed or met a job, and must be given again."""
        was_struck = self.struck
        with Proxy(self.site.cluster.address) as proxy, self._forks.borrow() as fork:
            proxy.after = lambda request: self._after(request, fork)
            proxy.before = lambda request: self._before(request) or _with_secrets(proxy, request)
            result = fork.run(self.site, *arguments, "--format=json", NOMAD_ADDR=proxy.address)
        self._note(arguments, result)
        if self._errors:
            raise self._errors[0]
        if self.struck == was_struck:
            return result
        if self.fault in (KILL, KILL_AND_VISIT):
            self.site.free_write_lock()
            self.site.skip(LONGEST_CALL)
            if self.fault == KILL_AND_VISIT and self.site.volume():
                self._arrive()
        else:
            assert result.code != 2
        if self._has_job:
            self._leave()
        return None

    def apply(self, *flags):
        arguments = "apply", self.site.folder, "--prune", *flags
        return self.disturbed(*arguments) or self.disturbed(*arguments)

    def _note(self, arguments, result):
        self.log.append(f"{arguments[0]}: {' '.join(str(result or 'killed').split())}")

    def _before(self, request):
        if not request.is_write or request.lock == "renew":
            return
        self.writes.append(request)
        self.log.append(f"  write {len(self.writes) - 1}: {request.method} {request.target}")
        if self.fault in (CLAIM, VISIT) and len(self.writes) - 1 == self.at:
            try:
                if self._arrive() and self.fault == VISIT:
                    self._leave()
            except Exception as error:
                self._errors.append(error)

    def _after(self, request, fork):
        if self.fault in (KILL, KILL_AND_VISIT) and self.struck and self.writes[self.at] is request:
            fork.kill()
            return DROP
        return None

    # The job

    def _arrive(self):
        """Whether it runs. With the ID missing it is left to wait."""
        self.site.submit()
        self._has_job = True
        if self.site.volume():
            self._work()
            return True
        return False

    def _work(self):
        eventually(lambda: self.site.cluster.running("app", self.site.ns), "the job", 60, PAUSE)
        (mounted,) = [disk for disk in self.site.disks() if disk.mounts]
        assert mounted is self.site.disk(), "the ID was taken from under a job"
        self.write()

    def _leave(self):
        if self.site.volume():
            self._work()
        self.site.release(pause=PAUSE)
        self._has_job = False

    def write(self):
        """As a job does: it must find what the last one left."""
        disk = self.site.disk()
        self._expect_latest(disk)
        self.latest = self.kept[disk.folder] = f"version {next(self._versions)}"
        (disk.folder / "data").write_text(self.latest)
        self.log.append(f"  {self.latest} is written to {disk.name}")

    # Judging

    def _expect_latest(self, disk):
        wanted = self.kept.get(disk.folder, self.unwritten) if self.swaps_back else self.latest
        assert _data(disk.folder) == wanted, f"{disk.name} lacks the latest data"

    def entries(self):
        shards = (v["Items"] for path, v in self.site.variables().items() if "/ledger/" in path)
        found = (
            json.loads(text) for each in shards for key, text in each.items() if key != "format"
        )
        return {entry["key"][2]: entry for entry in found}

    def expect_order(self):
        """Each disk has one ID and its data, the ledger names each ID, and nothing is under way."""
        site, entries = self.site, self.entries()
        named = {each: site.disk(each) for each in site.ids()}
        folders = sorted(disk.folder for disk in named.values())
        assert folders == sorted(set(folders)), "two IDs are on one disk"
        assert folders == sorted({disk.folder for disk in site.disks()}), "a disk has no ID"
        there = {k: e for k, e in entries.items() if e.get("retirement", {}).get("cause") != "lost"}
        recorded = {key: each.get("disk", {}).get("external_id") for key, each in there.items()}
        assert recorded == {key: disk.id for key, disk in named.items()}
        assert [key for key, entry in entries.items() if "intent" in entry] == []
        assert [each for each in named if each.startswith(STAGING_PREFIX)] == []
        assert {folder: _data(folder) for folder in self.kept} == self.kept
        if "db" in named:
            self._expect_latest(named["db"])
            assert named["db"].mountable

    def close(self):
        """Every later pass would list what is left here."""
        self.site.close()
        self.site.lose_ledger()
        for volume_id in self.site.ids():
            if not self.site.volume(volume_id)["WriteAllocs"]:
                self.site.deregister(volume_id)


def try_each(story, new_trial, kinds, seed, sample):
    """Tells the story calmly, and then with each kind of fault at each write. Gives their count."""
    failures = []

    def tell(fault=None, at=None):
        with closing(new_trial(fault, at)) as trial:
            try:
                story(trial)
            except Exception as error:
                error.add_note("\n".join([f"with {fault} at write {at}:", *trial.log]))
                failures.append(error)
        return trial

    def disturb(fault, at):
        """The count of writes varies, with the records that happen to share one."""
        trial = tell(fault, at)
        return trial if trial.struck or failures or not at else disturb(fault, at - 1)

    calm = tell()
    # A lock's request cannot be held while a job starts, and changes no volume.
    faults = [
        (fault, at)
        for fault in kinds
        for at, write in enumerate([] if failures else calm.writes)
        if fault == KILL or not write.lock
    ]
    if not EVERY_TRIAL:
        faults = random.Random(seed).sample(faults, min(sample, len(faults)))
    with ThreadPoolExecutor(8) as pool:
        trials = list(pool.map(lambda fault: disturb(*fault), faults))
    if failures:
        raise ExceptionGroup(f"{len(failures)} of {len(trials)} trials failed", failures)
    assert all(trial.struck for trial in trials)
    return len(trials)


def _with_secrets(proxy, request):
    """The proxy passes on no header but the token, and a snapshot's delete needs another."""
    if "X-Nomad-CSI-Secrets" not in request.headers:
        return None
    headers = {name: request.headers[name] for name in ("X-Nomad-Token", "X-Nomad-CSI-Secrets")}
    with closing(http.client.HTTPConnection(proxy.upstream)) as upstream:
        upstream.request(request.method, request.target, None, headers)
        reply = upstream.getresponse()
        answer = reply.status, reply.read()
    return proxy.after(request) or answer


def _data(folder):
    return (folder / "data").read_text() if (folder / "data").exists() else None
