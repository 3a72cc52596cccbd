"""Real PostgreSQL as a site's workload: start it, load it, and check what it has kept."""

import os
import subprocess
import threading
from contextlib import contextmanager, suppress

import psycopg

from sandbox import jobs, postgresql
from sandbox.cluster import eventually
from sandbox.writer import Writer
from support import postgres_job


class Postgres:
    """A job on two volumes that exist and are empty. It runs within `with`.

    `kind` is "csi" or "host", and `settings` are the server's. `writer` is a client that commits
    a row every `pause` seconds within its own `with`.
    """

    def __init__(
        self, site, data="pgdata", wal="pgwal", kind="csi", job="postgres", pause=0.05, **settings
    ):
        self.site, self.job = site, job
        self.writer = Writer(self._session, psycopg.OperationalError, pause)
        self._programs = postgresql.install(site.cluster.root)
        self.folder = site.cluster.root / site.name(job)  # of the socket, on whichever node
        path = f"{self._programs}:{os.defpath}"
        self._env = {"PATH": path, "PGHOST": str(self.folder), "PGUSER": "postgres"}
        sources = (site.name(each) if kind == "host" else each for each in (data, wal))
        mounts = (jobs.mount(source, kind) for source in sources)
        self.spec = postgres_job.job(job, *mounts, self._env, settings)

    def declare_action(self, name, script):
        """Give the server's task an action, before the job starts."""
        server = self.spec["TaskGroups"][0]["Tasks"][1]
        action = {"Name": name, "Command": "/bin/sh", "Args": ["-ec", script]}
        server.setdefault("Actions", []).append(action)

    def __enter__(self):
        self.folder.mkdir(mode=0o700)
        os.chown(self.folder, *postgres_job.OWNER)
        (self.folder / "first-start").touch()
        self.start()
        self.query("CREATE TABLE commits (number bigint PRIMARY KEY)")
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.site.cluster.submit(self.spec, self.site.ns)
        self.await_ready()

    def stop(self):
        self.site.cluster.api("DELETE", f"job/{self.job}", namespace=self.site.ns)
        eventually(lambda: not self.site.cluster.running(self.job, self.site.ns), "the stop")

    def await_ready(self):
        def answers():
            try:
                return self.query("SELECT 1")
            except psycopg.OperationalError:
                assert not self._has_failed(), f"job {self.job} has failed"
                return False

        try:
            eventually(answers, "PostgreSQL to answer", timeout=180)
        except (AssertionError, TimeoutError) as error:
            error.add_note(self.log[-2000:])
            raise

    def _has_failed(self):
        every = self.site.get(f"job/{self.job}/allocations")
        newest = max(every, key=lambda each: each["CreateIndex"], default=None)
        return newest and (newest["ClientStatus"], newest["DesiredStatus"]) == ("failed", "run")

    @property
    def log(self):
        """What the server has written in all its runs."""
        file = self.folder / "log"
        return file.read_text() if file.exists() else ""

    def connect(self):
        return psycopg.connect(host=str(self.folder), port=5432, user="postgres", autocommit=True)

    @contextmanager
    def _session(self):
        with self.connect() as connection:
            yield lambda number: connection.execute("INSERT INTO commits VALUES (%s)", [number])

    def query(self, statement):
        """Return the first column of each row."""
        with self.connect() as connection:
            cursor = connection.execute(statement)
            return [row[0] for row in cursor] if cursor.description else []

    def run(self, program, *arguments):
        """Run one of PostgreSQL's clients on this database, and return what it printed."""
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, f"{program} failed:\n{done.stdout}{done.stderr}"
        return done.stdout

    def load(self, scale=1):
        """Add pgbench's tables, which take 15 MB for each unit of scale."""
        self.run("pgbench", "--initialize", "--quiet", f"--scale={scale}")

    @contextmanager
    def under_pgbench(self, rate=50):
        def load():
            while not ending.wait(0.2):
                with suppress(AssertionError):  # it ends with each stop of the server
                    self.run("pgbench", "--no-vacuum", "--client=2", f"--rate={rate}", "--time=5")

        ending, thread = threading.Event(), threading.Thread(target=load)
        thread.start()
        try:
            yield
        finally:
            ending.set()
            thread.join()

    def await_query(self, statement):
        eventually(lambda: self.query(statement), statement)

    def commits(self):
        """Return the numbers of the writer's commits that the database has, in order."""
        self.await_ready()
        return self.query("SELECT number FROM commits ORDER BY number")

    def expect_no_lost_commit(self):
        acknowledged = set(self.writer.acknowledged)  # read first, since the writer goes on
        assert acknowledged, "the writer has not committed"
        lost = sorted(acknowledged - set(self.commits()))
        assert not lost, f"{len(lost)} acknowledged commits are lost, from {lost[0]} to {lost[-1]}"

    def expect_no_corruption(self):
        """Have pg_amcheck read each table and index, and find each row in its indexes."""
        self.await_ready()
        self.run("pg_amcheck", "--install-missing", "--heapallindexed")
