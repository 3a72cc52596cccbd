"""`make soak`: random pushes, claims, freezes, faults and kills against three loops.

Every mounted disk is written to all along, and each volume must end with its latest write.
Some jobs are named in `restart_jobs` and never stopped by the soak, and each must end running.
Some volumes are backed up every minute or two, and each must end with a backup that restores.
"""

import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil
import requests

from sandbox import programs, stores
from sandbox.cluster import Cluster, eventually
from sandbox.plugin import RefusedError
from support.backups import Backups
from support.repository import Repository
from support.site import Site

KEPT = {f"db{number}": "nfs" if number > 8 else "folders" for number in range(12)}
HOSTS = ("local0", "local1", "local2")
SERVED = ("db0", "db1", "db9", "local0")  # each by a job that volward may stop
BACKED_UP = ("db0", "db2", "db3", "local1")
BACKUPS = {"every": "90s", "keep": {"last": 2}, "verify": {"every": "5m"}, "allow_changes": True}
SECRET = {"key": "${nomad:storage/a#key}"}
SLACK = {"MiB": 8, "threads": 8, "descriptors": 8}


class Soak:
    def __init__(self, site, backups, dice):
        self.backups = backups
        self.site, self.cluster, self.dice = site, site.cluster, dice
        self.repo = Repository(site)
        self.sizes, self.versions = dict.fromkeys([*KEPT, *HOSTS], 1), dict.fromkeys(KEPT, 0)
        self.written = {}
        self.later = []  # when, and what
        self.events = Counter()
        self.samples = []
        self.quiet_until = {"leader": 0.0, "server": 0.0, "store": 0.0}

    def declare(self, name):
        size = f"{self.sizes[name]}GiB"
        settings = {"restart_jobs": [name]} if name in SERVED else {}
        settings |= {"backup": self.backups.rule(**BACKUPS)} if name in BACKED_UP else {}
        if name in HOSTS:
            self.site.host(name, size=size, volward=settings)
        else:
            fields = {"parameters": {"v": str(self.versions[name])}, "secrets": SECRET}
            self.site.csi(name, plugin_id=KEPT[name], capacity_min=size, volward=settings, **fields)

    def start_copy(self, number, *flags):
        """Through a client, as the system job does, so that it outlives any one server."""
        address = f"http://127.0.0.1:{self.cluster.clients[number].http}"
        flags = "--path=volumes", "--interval=2s", "--prune", "--max-destroy=99", *flags
        cache = f"--cache-dir={self.repo.work}/cache{number}{len(flags)}"
        return self.site.loop(*flags, cache, source=self.repo.url, NOMAD_ADDR=address)

    def begin(self):
        self.site.set_variable("storage/a", key="0")
        for name in self.sizes:
            self.declare(name)
        commit = self.repo.push()
        self.copies = [self.start_copy(number) for number in range(3)]
        # The first copy is only ever frozen, and the observer never disturbed, so both grow old.
        self.old = {"copy": self.copies[0], "observer": self.start_copy(1, "--dry-run")}
        self.site.run("status", "--wait", commit).expect(0)
        for name in self.sizes:
            self.write(name, self.folder(name))
        for name in SERVED:
            self.submit(name)
        for plugin in set(KEPT.values()):
            self.site.intercept("DeleteVolume", self.watch_delete, plugin)
        self.faults = []
        for method in ("CreateVolume", "ControllerExpandVolume", "ValidateVolumeCapabilities"):
            self.site.intercept(method, lambda _: (self.faults and self.faults.pop()()) or None)

    def folder(self, name):
        return self.site.host_folder(name) if name in HOSTS else self.site.disk(name).folder

    def write(self, name, folder):
        self.written[name] = str(time.time())
        (folder / "marker").write_text(self.written[name])

    def watch_delete(self, call):
        if any(disk.mounts for disk in self.site.disks() if disk.name == call.disk):
            self.events["deleted while mounted"] += 1

    # What can happen

    def grow(self):
        name = self.dice.choice(list(self.sizes))
        self.sizes[name] += 1
        self.declare(name)
        self.repo.push()

    def edit_immutable(self):
        name = self.dice.choice(list(KEPT))
        self.versions[name] += 1
        self.declare(name)
        self.repo.push()

    def add_or_remove(self):
        name = f"scratch{self.dice.randrange(4)}"
        if (self.site.folder / f"{name}.hcl").exists():
            self.site.remove(name)
        else:
            self.site.csi(name, volward={"on_remove": "delete", "grace": "10s"})
        self.repo.push()

    def rotate_secret(self):
        self.site.set_variable("storage/a", key=str(time.time()))

    def submit(self, name):
        self.site.submit(name, "host" if name in HOSTS else "csi", job=name)

    def redeploy(self):
        name = self.dice.choice(SERVED)
        job = self.site.get(f"job/{name}") | {"Stop": False, "Meta": {"at": str(time.time())}}
        self.cluster.submit(job | {"VersionTag": None}, self.site.ns)

    def collect_garbage(self):
        self.cluster.api("PUT", "system/gc")

    def freeze(self):
        self.site.run("freeze", f"--for={self.dice.randrange(2, 20)}s")
        if self.dice.random() < 0.5:
            self.after(self.dice.uniform(1, 10), lambda: self.site.run("thaw"))

    def claim(self):
        name = self.dice.choice([each for each in self.sizes if each not in SERVED])
        self.submit(name)
        self.after(self.dice.uniform(2, 20), lambda: self.stop_job(name))

    def stop_job(self, name):
        self.cluster.api("DELETE", f"job/{name}", namespace=self.site.ns)

    def deregister(self):
        self.site.deregister(self.dice.choice(list(KEPT)))

    def delete_outside(self):
        path = f"volume/csi/scratch{self.dice.randrange(4)}/delete"
        self.cluster.api("DELETE", path, namespace=self.site.ns)

    def plugin_fault(self):
        def refuse():
            raise RefusedError(self.dice.choice(["UNAVAILABLE", "INTERNAL", "ABORTED"]), "soak")

        self.faults += self.dice.choice([[refuse] * 6, [lambda: time.sleep(5)]])

    def kill_leader(self):
        leading = [each for each in self.copies if self.leads(each)]
        if not leading or not self.is_due("leader"):
            return False
        process, number = leading[0].process, self.copies.index(leading[0])
        if number == 0:
            process.send_signal(signal.SIGSTOP)
            self.after(30, lambda: process.send_signal(signal.SIGCONT))
        else:
            process.kill()
            process.wait()
            self.after(30, lambda: self.copies.__setitem__(number, self.start_copy(number)))
        return True

    def kill_server(self):
        if not self.is_due("server"):
            return False
        servers = self.cluster.servers
        servers.append(servers.pop(self.dice.randrange(3)))  # this script talks to the first
        servers[-1].kill()
        self.after(20, servers[-1].start)
        return True

    def kill_backup_job(self):
        running = [job for _, job in list(self.backups.jobs) if job.running]
        if running:
            self.dice.choice(running).kill()
        return bool(running)

    def kill_store(self):
        if not self.is_due("store"):
            return False
        self.backups.store.kill()
        self.after(self.dice.uniform(1, 10), self.backups.store.start)
        return True

    def leads(self, copy):
        process = copy.process
        awake = process.poll() is None and psutil.Process(process.pid).status() != "stopped"
        return awake and copy.metric("volward_leader")

    def is_due(self, kind):
        due = time.monotonic() > self.quiet_until[kind]
        if due:
            self.quiet_until[kind] = time.monotonic() + 60
        return due

    def after(self, seconds, work):
        self.later.append((time.monotonic() + seconds, work))

    def catch_up(self):
        for item in [each for each in self.later if each[0] <= time.monotonic()]:
            with suppress(requests.RequestException):  # in an election; it is tried again
                item[1]()
                self.later.remove(item)

    def step(self):
        weights = {self.grow: 5, self.edit_immutable: 3, self.add_or_remove: 3, self.claim: 3}
        weights |= {self.deregister: 2, self.delete_outside: 1, self.rotate_secret: 1}
        weights |= {self.plugin_fault: 1, self.kill_leader: 1, self.kill_server: 1}
        weights |= {self.freeze: 0.5, self.redeploy: 0.5, self.collect_garbage: 0.5}
        weights |= {self.kill_backup_job: 1, self.kill_store: 0.2}
        (event,) = self.dice.choices(list(weights), list(weights.values()))
        with suppress(requests.RequestException):  # Nomad refused it, or is holding an election
            happened = event() is not False
            self.events[event.__name__.replace("_", " ")] += happened
        self.catch_up()
        for disk in self.site.disks():
            if disk.mounts and (found := re.search(r"-(db\d+)", disk.name)):
                self.write(found[1], disk.folder)
        self.samples.append({name: usage(each.process) for name, each in self.old.items()})

    def failures(self):
        self.faults.clear()
        eventually(lambda: self.catch_up() or not self.later, "the last restarts")
        for copy in (*self.copies, self.old["observer"]):
            if copy.process.poll() is not None:
                yield f"a copy ended: {copy.log.read_text()[-500:]}"
        self.replace_lost_claims()
        yield from self.jobs_left_stopped()
        for name in SERVED:  # a stop that was in vain is only repeated after an edit
            self.sizes[name] += 1
            self.declare(name)
        self.repo.push()
        try:
            eventually(lambda: self.site.diff("--prune").code == 0, "convergence", timeout=400)
        except TimeoutError:
            yield f"not converged:\n{self.site.run('diff', self.site.folder, '--prune')}"
            return
        yield from self.jobs_left_stopped()
        for name, text in self.written.items():
            marker = self.folder(name) / "marker"
            if not marker.exists() or marker.read_text() != text:
                yield f"{name} lacks its latest write"
        yield from self.backups_that_fail()
        named = {each["ExternalID"] for each in self.site.get("volumes", type="csi")}
        logs = "".join(log.read_text() for log in self.repo.work.glob("loop*.log"))
        for disk in self.site.disks():
            was_told = f"has a disk named {disk.name}, it stays" in logs
            if disk.id not in named and not (was_told and not any(disk.folder.iterdir())):
                yield f"stray disk {disk.name}"
        if len(self.site.hosts()) != len(HOSTS) or self.events["deleted while mounted"]:
            yield "a host volume has a twin, or a mounted disk was deleted"
        if "internal error" in logs:
            yield "a copy logged an internal error"
        print(f"""{logs.count('"op": "stopjob"')} job stops""")
        yield from self.growth()

    def replace_lost_claims(self):
        """Nomad drops a claim that is made during a slow growth. Do as the plan then says."""
        told = self.site.diff("--prune").out
        for allocation in re.findall(r"nomad alloc stop \S+ ([0-9a-f-]{36})", told):
            print(f"Nomad had dropped the claim of allocation {allocation[:8]}")
            self.cluster.api("PUT", f"allocation/{allocation}/stop", namespace=self.site.ns)

    def backups_that_fail(self):
        """Also ends the schedules, so that no temporary disk is counted as a stray one."""
        made = len(self.backups.containers("BackUp"))
        print(f"{made} backup jobs, and {len(self.backups.listed())} backups are left")
        BACKUPS.update(dict.fromkeys(("every", "keep", "verify")))
        for name in BACKED_UP:
            self.declare(name)
        self.site.run("status", "--wait", self.repo.push())
        for name in BACKED_UP:
            volume = self.site.name(name) if name in HOSTS else name
            (last,) = self.backups.run("create", volume).expect(0).json
            if self.backups.read(last, "marker") != self.written[name]:
                yield f"the last backup of {name} lacks its latest write"
        for each in self.backups.listed():
            if self.backups.run("verify", each["name"]).code:
                yield f"backup {each['name']} does not restore"
        if sorted(self.backups.in_store()) != sorted(b["name"] for b in self.backups.listed()):
            yield "volward and restic list different backups"
        self.backups.store.restic("check", "--read-data", "--no-lock")

    def jobs_left_stopped(self):
        for name in SERVED:
            try:
                eventually(lambda name=name: self.cluster.running(name, self.site.ns), "it", 300)
            except TimeoutError:
                yield f"job {name} does not run:\n{self.site.run('status')}"

    def growth(self):
        half = len(self.samples) // 2
        for name in self.old:
            for measure, slack in SLACK.items():
                values = [sample[name][measure] for sample in self.samples]
                early, late = max(values[:half]), max(values[half:])
                print(f"{name}: peak {measure} {early} in the first half, {late} in the second")
                if late > early + slack:
                    yield f"the {name}'s {measure} grew"


def usage(child):
    process = psutil.Process(child.pid)
    values = process.memory_info().rss >> 20, process.num_threads(), process.num_fds()
    return dict(zip(SLACK, values, strict=True))


def main(minutes, seed=1):
    cluster = Cluster(servers=3, clients=3, plugins=sorted(set(KEPT.values())))
    folder = Path(tempfile.mkdtemp(prefix="volward-soak-"))
    print(f"Seed {seed}; the logs are in {folder}", flush=True)
    with (
        stores.restic_on_path(),
        programs.on_path(programs.FOR_COPIES),
        cluster,
        closing(Site(cluster, folder)) as site,
        Backups(site) as backups,
    ):
        soak = Soak(site, backups, random.Random(seed))
        soak.begin()
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            soak.step()
            time.sleep(1)
        print(", ".join(f"{count} {event}" for event, count in soak.events.most_common()))
        failures = list(soak.failures())
        print(f"{len(site.calls('CreateVolume'))} creates, {len(site.retired())} retired disks")
    sys.exit("\n".join(failures) or print("Every marker is intact, and the cluster has converged"))


main(*map(int, sys.argv[1:]))
