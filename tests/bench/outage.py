"""How long a service is down for a move, beside a full stop with the whole copy inside it."""

import os
import shutil
import subprocess
from contextlib import closing
from itertools import count
from statistics import median

from bench.measure import Row, seconds
from sandbox import etcd, programs
from sandbox.cluster import Cluster
from sandbox.habits import HABITS
from support.busy_files import BusyFiles
from support.copies import Copies
from support.files import MIB
from support.postgres import Postgres
from support.service import most_down_at_once
from support.site import Site

RUNS = 3
FILES, FILE_MIB = 64, 64
EMPTY_HOST, MORE_THAN_EMPTY = 8, 3  # seconds
PGBENCH_SCALE, PGBENCH_RATE, PG_SHARE = 134, 50, 1 / 3


def rows(cluster, folder):
    with programs.on_path(programs.FOR_COPIES):
        with Cluster(clients=2, plugins={"folders": HABITS["folders"]}) as own:
            for kind in ("host", "csi"):
                yield from _files(own, folder / kind, kind)
            yield _postgres(own, folder / "postgres")
        with Cluster(clients=2 * etcd.MEMBERS, plugins=()) as own:
            yield _etcd(own, folder / "etcd")


class _Volumes:
    """Each move is by a copy job: to the other node, or to a disk with other parameters."""

    def __init__(self, site, kind, stems, job):
        self._site, self._kind, self._stems, self._job = site, kind, stems, job
        self._rounds = count()
        self._declare()
        site.apply().expect(0)
        site.await_hosts()

    def folder(self):
        return self._site.host_folder("db") if self._kind == "host" else self._site.disk().folder

    def medians(self, service, outage):
        """Return the outage by volward, and that with the job stopped first. They take turns."""
        own, full = [], []
        for _ in range(RUNS):
            own.append(outage(self._move))
            self._purge()
            full.append(outage(lambda: (service.stop(), self._move(), service.start())))
            self._purge()
        return median(own), median(full)

    def _move(self):
        self._declare()
        self._site.apply().expect(0)

    def _purge(self):
        for stem in self._stems:
            name = self._site.name(stem) if self._kind == "host" else stem
            self._site.run("retired", "purge", name).expect(0)
        subprocess.run(["sync"], check=True)

    def _declare(self):
        site, number = self._site, next(self._rounds)
        settings = {"restart_jobs": [self._job], "copy": "job"}
        for stem in self._stems:
            if self._kind == "host":
                node = site.cluster.node_id(f"n{number % 2 + 1}")
                site.host(stem, plugin_id="mkdir", node_id=node, volward=settings)
            else:
                parameters = {"round": str(number)}
                site.csi(stem, capacity_min="8GiB", parameters=parameters, volward=settings)


def _files(cluster, folder, kind):
    (empty, empty_full), (large, large_full) = (
        _outages_with(cluster, folder / str(files), kind, files) for files in (0, FILES)
    )
    name = {"host": "a host volume to another node", "csi": "a CSI volume to another disk"}[kind]
    yield Row(
        f"Outage of a move of {name}: empty",
        seconds(empty),
        f"{EMPTY_HOST} s" if kind == "host" else "",
        empty <= EMPTY_HOST or kind != "host",
        floor=f"{seconds(empty_full)} (a full stop)",
    )
    yield Row(
        f"The same with {FILES * FILE_MIB // 1024} GiB, of which {FILE_MIB} MiB is being written",
        seconds(large),
        f"{MORE_THAN_EMPTY} s more than empty",
        large <= empty + MORE_THAN_EMPTY,
        floor=f"{seconds(large_full)} (a full stop)",
    )


def _outages_with(cluster, folder, kind, files):
    with closing(Site(cluster, folder)) as site, Copies(site):
        volumes = _Volumes(site, kind, ["db"], "app")
        for number in range(files - 1):
            (volumes.folder() / str(number)).write_bytes(os.urandom(FILE_MIB * MIB))
        subprocess.run(["sync"], check=True)
        app = BusyFiles(site, kind, FILE_MIB if files else 0)
        app.start()
        found = volumes.medians(app, lambda move: (move(), app.last_outage())[1])
        app.stop()
        assert len(list(volumes.folder().iterdir())) == max(files, 1)
        shutil.rmtree(volumes.folder())
    return found


def _postgres(cluster, folder):
    def outage(move):
        db.writer.longest_gap = 0
        move()
        db.writer.await_commits()
        return db.writer.longest_gap

    with closing(Site(cluster, folder)) as site, Copies(site):
        volumes = _Volumes(site, "host", ["pgdata", "pgwal"], "postgres")
        with Postgres(site, kind="host", shared_buffers="128MB", max_wal_size="256MB") as db:
            db.load(PGBENCH_SCALE)
            db.query("CHECKPOINT")
            with db.writer, db.under_pgbench(PGBENCH_RATE):
                own, full = volumes.medians(db, outage)
            db.expect_no_lost_commit()
            db.expect_no_corruption()
    return Row(
        "PostgreSQL, 2 GB under pgbench, to another node: the client's longest wait",
        f"{seconds(own)}, no commit lost, `pg_amcheck` clean",
        "a third",
        own <= full * PG_SHARE,
        floor=f"{seconds(full)} (a full stop)",
    )


def _etcd(cluster, folder):
    def declare(**settings):
        volward = {"per_alloc": {"count": etcd.MEMBERS}, "restart_jobs": ["etcd"]} | settings
        site.host("db", plugin_id="mkdir", volward=volward)
        site.apply().expect(0)

    def longest_wait(restart):
        before, service.writer.longest_gap = service.nodes(), 0
        declare(restart=restart, avoid_nodes=before)
        service.writer.await_commits()
        assert len(set(service.nodes()) - set(before)) == etcd.MEMBERS
        return service.writer.longest_gap

    with closing(Site(cluster, folder)) as site, Copies(site):
        declare()
        site.await_hosts()
        service = etcd.Etcd(cluster, site.name("db"), "host", site.ns)
        service.start()
        with service.writer:
            waits = [longest_wait("rolling") for _ in range(RUNS)]
            assert most_down_at_once(site, "etcd") == 1, "the quorum was lost"
            full = median(longest_wait("together") for _ in range(RUNS))
        assert not service.lost_commits()
    return Row(
        "etcd, each of three members to another node: the client's longest wait",
        f"{seconds(median(waits))}, at most {seconds(max(waits))}; no write lost, quorum kept",
        "one election",
        max(waits) <= 2 * etcd.ELECTION,
        floor=f"{seconds(full)} (a full stop)",
    )
