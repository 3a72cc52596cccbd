"""A guided run of volward on the sandbox, with the files in `manifests/`."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import click
from google.protobuf import text_format

from sandbox import jobs
from sandbox.cluster import Cluster, eventually
from sandbox.docker import IMAGE
from sandbox.etcd import Etcd
from sandbox.habits import CAN_DO_ALL, HABITS
from sandbox.stores import Store

MANIFESTS = Path(__file__).parents[2] / "manifests"
VOLWARD = [sys.executable, "-m", "volward"]
PLUGINS = {"folders": CAN_DO_ALL, "nfs": HABITS["nfs"]}
ETCD_VOLUMES = """\
type      = "host"
name      = "etcd"
plugin_id = "mkdir"

volward {
  per_alloc { count = 3 }
  restart_jobs = ["etcd"]
}
"""
UPLOADS = """\
type      = "host"
name      = "uploads"
plugin_id = "mkdir"

volward {
  backup {
    repository  = "REPOSITORY"
    credentials = "storage/backup"
  }
}
"""


def prepare(cluster: Cluster) -> Path:
    """A copy of the manifests to edit, and what they refer to."""
    cluster.api("PUT", "var/storage/folders", {"Items": {"key": "only-for-the-demo"}})
    return shutil.copytree(MANIFESTS, cluster.root / "repo" / "manifests")


class Demo:
    def __init__(self, cluster: Cluster, store: Store) -> None:
        self.cluster, self.store = cluster, store
        self.plugin = cluster.plugins["folders"]
        self.repo = prepare(cluster).parent
        ours = ("NOMAD_", "VOLWARD_", "GIT_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= cluster.env | {"VOLWARD_LOG_LEVEL": "error", "GIT_CONFIG_GLOBAL": os.devnull}
        self.env["VOLWARD_COPY_IMAGE"] = IMAGE
        self.remote = cluster.root / "remote.git"
        self._git("init", "--quiet", "--initial-branch=main")
        self._git("init", "--quiet", "--initial-branch=main", "--bare", str(self.remote))
        self._git("remote", "add", "origin", str(self.remote))
        self._commit("Add the volumes")

    def run(self) -> None:
        kafka = {"log": jobs.mount("kafka", PerAlloc=True)}
        self.cluster.submit(jobs.user("kafka", kafka, count=3))
        heading("The plan. Nothing exists yet, and job kafka is waiting for three disks")
        self._volward("diff", "manifests", expect=1)
        heading("Apply it")
        self._volward("apply", "manifests", expect=0)

        heading("Run a job on db, and put some data on its disk")
        self.cluster.submit(jobs.user("postgres", {"data": jobs.mount("db")}))
        eventually(lambda: self.cluster.running("postgres"), "the job")
        (self._disk() / "orders.txt").write_text("41 orders")
        click.echo(f"postgres is running; {self._disk().name}/orders.txt holds: 41 orders")

        heading("Raise its capacity while it is in use")
        self._edit('"10GiB"', '"20GiB"')
        self._volward("apply", "manifests", expect=0)
        self._show_expansion()

        with self._operator():
            self._recreate()
            self._undo_damage()
            self._empty_a_node()
            self._lose_a_node()

    @contextmanager
    def _operator(self) -> Iterator[None]:
        heading("From here on, volward run follows the git remote")
        self._commit("Grow db")
        flags = ["--path=manifests", "--interval=1s", f"--cache-dir={self.cluster.root}/cache"]
        loop = subprocess.Popen([*VOLWARD, "run", str(self.remote), *flags], env=self.env)
        try:
            yield
        finally:
            loop.terminate()
            loop.wait()

    def _recreate(self) -> None:
        heading("Edit a field that Nomad cannot change. That needs a new disk, and the job stopped")
        self._edit('"hdd"', '"ssd"')
        self._volward("diff", "manifests", expect=1)
        heading("Push it, and watch")
        self._push("Move db to the ssd pool")
        self._show_data(expect="41 orders")
        (allocation,) = self.cluster.running("postgres")
        click.echo(f"postgres runs on it, as version {allocation['JobVersion']} of its job")

    def _undo_damage(self) -> None:
        heading("Write more, and take a snapshot. The file asked for one before each change")
        (self._disk() / "orders.txt").write_text("42 orders")
        self._volward("snapshot", "create", "db", "manifests", expect=0)
        self._volward("snapshot", "list", "db", expect=0)
        name = max(self.plugin.snapshots.values(), key=lambda each: each.taken).name

        heading("A migration goes wrong")
        (self._disk() / "orders.txt").write_text("0 orders")
        self._show_data(expect="0 orders")

        heading("One line brings the data back, and the damaged disk is kept")
        line = f'restore_from = "{name}"'
        self._edit("volward {\n", f"volward {{\n  {line}\n\n", told=f"+ {line}")
        self._volward("diff", "manifests", expect=1)
        self._push("Restore db")
        self._show_data(expect="42 orders")

    def _empty_a_node(self) -> None:
        heading("Run etcd: three members on host volumes, and a client that never stops writing")
        folder = self.repo / "manifests" / "etcd"
        folder.mkdir()
        (folder / "data.hcl").write_text(ETCD_VOLUMES)
        self._push("Add etcd")
        etcd = Etcd(self.cluster, "etcd", "host", "default")
        etcd.start()
        click.echo(f"etcd's members run on {', '.join(etcd.nodes())}")

        heading("One line takes the host volumes off node n1")
        line = 'volward { avoid_nodes = ["n1"] }'
        (folder / "volward.hcl").write_text(f"{line}\n")
        click.echo(f"manifests/etcd/volward.hcl: + {line}")
        self._volward("diff", "manifests", expect=1)
        with etcd.writer as client:
            self._push("Empty n1")
        lost = etcd.lost_commits()
        click.echo(f"\netcd's members run on {', '.join(etcd.nodes())}")
        click.echo(
            f"The client made {len(client.acknowledged)} writes meanwhile, and lost {len(lost)}. "
            f"Its longest wait was {client.longest_gap:.2f} s"
        )
        if lost or "n1" in etcd.nodes():
            raise click.ClickException("no write should be lost, and no member be left on n1")

    def _lose_a_node(self) -> None:
        heading("Add node n4 with a host volume, and back that up to an S3 server")
        self.cluster.api("PUT", "var/storage/backup", {"Items": self.store.credentials})
        node = self.cluster.add_client()
        self.cluster.await_clients()
        file = self.repo / "manifests" / "shop" / "uploads.hcl"
        file.write_text(UPLOADS.replace("REPOSITORY", self.store.url))
        with self._only_on(node.name):
            self._commit("Add uploads")
            eventually(
                lambda: self.cluster.get("volumes", type="host", filter='Name == "uploads"'), "it"
            )
        self._volward("status", "--wait", "HEAD", expect=0)
        (self._uploads() / "photos.txt").write_text("7 photos")
        self._volward("backup", "create", "uploads", "manifests", expect=0)

        heading("Node n4 dies, and its disk with it")
        node.kill()
        shutil.rmtree(self._uploads())
        path = f"node/{self.cluster.node_id(node.name)}"
        eventually(lambda: self.cluster.get(path)["Status"] == "down", "the node to be down")
        plan = self._volward("diff", "manifests", expect=1, stdout=subprocess.PIPE)
        click.echo(plan)

        heading("One line brings the data up on another node")
        (line,) = re.findall('restore_from = "uploads-.*"', plan)
        file.write_text(file.read_text().replace("volward {\n", f"volward {{\n  {line}\n"))
        click.echo(f"manifests/shop/uploads.hcl: + {line}")
        self._push("Restore uploads")
        self._show(self._uploads() / "photos.txt", expect="7 photos")

    @contextmanager
    def _only_on(self, name: str) -> Iterator[None]:
        """Have a new volume land on one node, although its file names none."""

        def set_others(state: str) -> None:
            for each in (node for node in self.cluster.get("nodes") if node["Name"] != name):
                self.cluster.api("PUT", f"node/{each['ID']}/eligibility", {"Eligibility": state})

        set_others("ineligible")
        yield
        set_others("eligible")

    def _uploads(self) -> Path:
        stubs = self.cluster.get("volumes", type="host")
        newest = max((s for s in stubs if s["Name"] == "uploads"), key=itemgetter("CreateIndex"))
        return Path(self.cluster.get(f"volume/host/{newest['ID']}")["HostPath"])

    def _push(self, message: str) -> None:
        click.secho(f"$ git commit -am '{message}' && git push", bold=True)
        self._commit(message)
        self._volward("status", "--wait", "HEAD", "--timeout", "3m", expect=0)

    def _volward(self, *arguments: str, expect: int, stdout: int | None = None) -> str:
        click.secho(f"$ volward {' '.join(arguments)}", bold=True)
        command = [*VOLWARD, *arguments]
        done = subprocess.run(command, cwd=self.repo, env=self.env, stdout=stdout, text=True)
        if (code := done.returncode) != expect:
            raise click.ClickException(f"volward exited with {code}, and {expect} was expected")
        return done.stdout or ""

    def _git(self, *arguments: str) -> None:
        identity = ["-c", "user.name=volward demo", "-c", "user.email=demo@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=self.repo, env=self.env, check=True)

    def _commit(self, message: str) -> None:
        self._git("add", ".")
        self._git("commit", "--quiet", "--message", message)
        self._git("push", "--quiet", "origin", "main")

    def _edit(self, old: str, new: str, told: str = "") -> None:
        file = self.repo / "manifests" / "shop" / "db.hcl"
        file.write_text(file.read_text().replace(old, new))
        click.echo(f"manifests/shop/db.hcl: {told or f'{old} -> {new}'}")

    def _disk(self) -> Path:
        return self.plugin.disks[self.cluster.get("volume/csi/db")["ExternalID"]].folder

    def _show_data(self, *, expect: str) -> None:
        self._show(self._disk() / "orders.txt", expect=expect)

    def _show(self, file: Path, *, expect: str) -> None:
        text = file.read_text()
        click.echo(f"\n{file.parent.name}/{file.name} holds: {text}")
        if text != expect:
            raise click.ClickException(f"it should hold: {expect}")

    def _show_expansion(self) -> None:
        call = [each for each in self.plugin.calls if each.method == "ControllerExpandVolume"][-1]
        names = json.dumps(sorted(call.request.secrets))
        call.request.ClearField("secrets")
        request = text_format.MessageToString(call.request, as_one_line=True)
        click.echo(f"\nThe plugin received {call.method} {{ {request} }}, with secrets {names}")


def heading(text: str) -> None:
    click.secho(f"\n== {text}", fg="cyan", bold=True)
