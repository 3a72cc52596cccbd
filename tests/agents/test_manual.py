"""The tour and the how-to pages, typed on a cluster."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox import demo, jobs
from sandbox.agent import free_ports
from sandbox.cluster import eventually
from sandbox.stores import Store
from support.files import GIB
from support.manual import blocks
from support.service import most_down_at_once

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
QUEUE = """\
type = "csi"
id   = "queue"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

plugin_id = "folders"

volward {
  per_alloc { job = "queue" }
}
"""


class Reader:
    """Does what a page says: saves each file, makes each edit, and types each command."""

    def __init__(self, cluster, folder, store):
        self.cluster, self.folder, self.loop = cluster, folder, None
        programs = os.pathsep.join([str(Path(sys.executable).parent), str(cluster.root)])
        self.env = os.environ | cluster.env | store.env
        self.env |= {"PATH": f"{programs}:{os.environ['PATH']}"}
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "volward tests", f"GIT_{role}_EMAIL": "t@a.invalid"}
        self.env["XDG_CACHE_HOME"] = str(folder / "cache")
        self.own = {"9464": str(free_ports(1)[0])}  # what stands for the page's examples
        self.own["s3:https://s3.example.com/backups"] = store.url

    def follow(self, page, then=lambda command: None, *, diff_exits=1):
        self.diff_exits = diff_exits
        for kind, body in blocks(DOCS / page):
            if kind == "hcl":
                (self.folder / body.split()[1]).write_text(body)
            elif kind == "diff":
                self._edit(self._as_typed(body).splitlines(keepends=True))
            for line in body.replace("\\\n", "").splitlines() if kind == "sh" else ():
                self.type(self._as_typed(line))
                then(line)

    def _as_typed(self, text):
        for example, own in self.own.items():
            text = text.replace(example, own)
        return text

    def _edit(self, lines):
        old, new = ("".join(e[1:] for e in lines if e[0] != other) for other in "+-")
        files = (each for each in self.folder.glob("volumes/*") if each.name != "volward.hcl")
        (file,) = [each for each in files if old in each.read_text()]
        file.write_text(file.read_text().replace(old, new))

    def type(self, line):
        how = {"shell": True, "cwd": self.folder, "env": self.env}
        if line.startswith("cd "):
            self.folder /= line[3:]
        elif line == "make sandbox":
            pass  # the fixture has started the same cluster
        elif line.startswith("kill $!"):
            self.loop.send_signal(signal.SIGTERM)
            self.loop.wait()
        elif line.endswith("&"):
            self.loop = subprocess.Popen(f"exec {line[:-1]}", **how)
        else:
            done = subprocess.run(line, capture_output=True, text=True, **how)
            expected = self.diff_exits if line.startswith("volward diff") else 0
            assert done.returncode == expected, done
            self.said = done.stdout

    def disk(self, namespace="default", volume_id="db"):
        volume = self.cluster.get(f"volume/csi/{volume_id}", namespace=namespace)
        return self.cluster.plugins[volume["PluginID"]].disks[volume["ExternalID"]]

    def data(self, namespace="default"):
        return (self.disk(namespace).folder / "data").read_text()

    def cache(self):
        """The member of the set that is on n1, or was."""
        stubs = self.cluster.get("volumes", type="host")
        first = (each["Name"] for each in stubs if each["NodeID"] == self.cluster.node_id("n1"))
        name = self.own.setdefault("cache[0]", next(first, None))
        (stub,) = [each for each in stubs if each["Name"] == name]
        return self.cluster.get(f"volume/host/{stub['ID']}")


@pytest.fixture
def reader(own_cluster, tmp_path):
    with Store(tmp_path / "store", "s3") as store:
        made = Reader(own_cluster(clients=3, plugins=demo.PLUGINS), tmp_path, store)
        yield made
    if made.loop:
        made.loop.kill()
        made.loop.wait()


def test_the_tour_and_each_how_to_do_what_they_say(reader):
    cluster = reader.cluster
    if not cluster.has_host_volumes:
        pytest.skip("the sandbox of the tour has host volumes")
    reader.follow("start.md")
    (reader.disk().folder / "data").write_text("good")

    reader.follow("how-to/grow.md")
    assert reader.disk().size == 20 * GIB
    reader.follow("how-to/change-a-parameter.md")
    assert (reader.data(), len(cluster.plugins["folders"].disks)) == ("good", 1)
    assert len((reader.disk().folder / "starts").read_text().splitlines()) == 2

    seen = []

    def damage(command):
        if command.startswith("volward snapshot list"):
            reader.own["db-20270104-030000-1a2b3c"] = re.search(r"db-\d\S+", reader.said)[0]
            (reader.disk().folder / "data").write_text("later")
        seen.extend([reader.data()] if command.startswith("volward status") else [])

    reader.follow("how-to/roll-back.md", damage)
    assert seen == ["good", "good", "later"]
    reader.follow("how-to/copy-production-to-staging.md")
    assert (reader.data("staging"), reader.disk("staging") is reader.disk()) == ("later", False)
    reader.follow("how-to/move-to-another-plugin.md")
    assert (reader.data(), cluster.get("volume/csi/db")["PluginID"]) == ("later", "nfs")

    def fill(command):
        if command.startswith("volward status") and reader.cache()["NodeID"] == first_node:
            Path(reader.cache()["HostPath"], "data").write_text("cached")

    first_node = cluster.node_id("n1")
    reader.follow("how-to/retire-a-node.md", fill)
    assert Path(reader.cache()["HostPath"], "data").read_text() == "cached"
    assert first_node not in [each["NodeID"] for each in cluster.get("volumes", type="host")]

    def lose_the_data(command):
        if command.startswith("volward backup list"):
            reader.own["db-20270104-030000-1a2b3c"] = re.search(r"db-\d\S+", reader.said)[0]
            (reader.disk().folder / "data").unlink()

    reader.follow("how-to/handle-a-full-disk.md")
    reader.follow("how-to/back-up.md")
    reader.follow("how-to/restore-a-database.md", lose_the_data)
    assert reader.data() == "later"

    reader.type("kill $!")
    cluster.api("DELETE", "job/postgres")
    eventually(lambda: not cluster.get("volume/csi/db")["WriteAllocs"], "the release")
    for each in cluster.get("vars", prefix="volward/default/"):
        cluster.api("DELETE", f"var/{each['Path']}")
    for each in cluster.get("volumes", type="csi"):
        cluster.api("DELETE", f"volume/csi/{each['ID']}")
    reader.follow("how-to/recover-a-cluster.md")
    assert reader.data() == "later"


def test_adopting_changes_no_volume(reader):
    (volume_file,) = [body for _, body in blocks(DOCS / "start.md") if "# volumes/db" in body]
    (reader.folder / "db.hcl").write_text(volume_file)
    reader.type("nomad volume create db.hcl")
    before = reader.cluster.get("volume/csi/db")

    reader.follow("how-to/adopt.md", diff_exits=0)

    assert reader.cluster.get("volume/csi/db")["ModifyIndex"] == before["ModifyIndex"]
    assert reader.cluster.get("vars", prefix="volward/default/ledger/")
    assert list(reader.folder.glob("exported/**/db.hcl"))


def test_a_replicated_service_moves_without_a_stop_of_its_job(reader):
    cluster, members = reader.cluster, [f"queue[{index}]" for index in range(3)]
    if cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")
    reader.follow("start.md")
    cluster.submit(jobs.user("queue", {"data": jobs.mount("queue", PerAlloc=True)}, count=3))
    (reader.folder / "volumes/queue.hcl").write_text(QUEUE)
    reader.type('git add . && git commit -m "Add queue" && git push && volward status --wait HEAD')
    eventually(lambda: len(cluster.running("queue")) == 3, "the three replicas")
    for each in members:
        (reader.disk(volume_id=each).folder / "data").write_text(each)

    reader.follow("how-to/move-a-replicated-service.md")

    assert {cluster.get(f"volume/csi/{each}")["PluginID"] for each in members} == {"nfs"}
    data = [(reader.disk(volume_id=each).folder / "data").read_text() for each in members]
    assert (data, len(cluster.running("queue"))) == (members, 3)
    assert most_down_at_once(cluster, "queue") == 1
