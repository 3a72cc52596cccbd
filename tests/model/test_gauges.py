"""From a node's mounts to each volume's reading, and to the volumes that count as full."""

import pytest

from model.test_backup_rules import cluster, started
from model.test_backup_rules import file as backed_up
from model.test_grow import file
from support.files import GIB
from support.model import Model
from support.node_stats import csi_path
from volward.cluster.disk_stats import NodeStats
from volward.cluster.errors import UnreachableError
from volward.model.fullness import FileSystem, Mounted, readings
from volward.model.status import Row
from volward.model.volume import Volume
from volward.reconcile import gauges
from volward.report import rows

CSI = Volume(type="csi", namespace="default", id="db[0]", capacity=10 * GIB)
HOST = Volume(
    type="host", namespace="default", id="1", name="db", node_id="n", host_path="/srv/v/1"
)
MOUNTED = csi_path("a1", "db[0]")


def system(path, device="/dev/sdb", size=9 * GIB, used=3 * GIB):
    return FileSystem(device, path, size, used, size - used, 2.0)


ROOT = system("/", "/dev/sda", 100 * GIB, 50 * GIB)


@pytest.mark.parametrize(
    ("volume", "mounts", "used_and_free"),
    [
        (CSI, [system(MOUNTED), system("/nomad/client/csi/staging/default/db[0]/rw")], (3, 6)),
        (CSI, [system(MOUNTED), system("/var/lib/plugin/global")], (3, 6)),
        (CSI, [ROOT._replace(mount_point=MOUNTED)], (None, 50)),
        (CSI, [system(csi_path("another", "db[0]"))], None),
        (CSI, [system(MOUNTED.replace("file-system", "block-device"))], None),
        (CSI, [system(MOUNTED, size=0, used=0)], None),
        (CSI, [], None),
        (HOST, [system("/srv/v/1")], (3, 6)),
        (HOST, [system("/srv"), system("/srv/v/11", "/dev/sdc", GIB, 0)], (None, 6)),
        (HOST, [], (None, 50)),
    ],
)
def test_a_volume_gets_the_figures_of_its_own_mount_or_none(volume, mounts, used_and_free):
    found = readings([Mounted(volume, "a1" * (volume is CSI))], [ROOT, *mounts], 0.0).values()
    figures = [(r.used and r.used // GIB, r.available // GIB) for r in found]
    assert figures == ([used_and_free] if used_and_free else [])


class Node:
    """Answers for the node of the model's one allocation."""

    def __init__(self, monkeypatch):
        self.model, self.answers, self.asked = Model(), [], 0
        self.model.settle(file())
        self.model.run()
        monkeypatch.setattr(gauges, "CONFIRM_AFTER", 0.0)
        monkeypatch.setattr(gauges.disk_stats, "read", self._read)
        self.gauges = gauges.Gauges(None, lambda: self.model.now)

    def measure(self, *answers):
        self.answers += answers
        self.gauges.read_now(self.model.world())
        return bool(self.gauges.full())

    def _read(self, *_):
        if not self.answers:
            raise UnreachableError("down")
        collected, gib = self.answers.pop(0)
        (allocation,) = self.model.world().usage("default").allocations
        return NodeStats(collected, [system(csi_path(allocation.id, "db"), used=gib * GIB)])


@pytest.mark.parametrize(
    ("answers", "is_full"),
    [
        ([(1, 8), (2, 8)], True),
        ([(1, 8), (2, 3)], False),
        ([(1, 8), (1, 8)], False),
        ([(1, 8), (1, 8), (1, 8), (2, 8)], True),
        ([(1, 8)], False),
    ],
)
def test_a_volume_is_full_only_if_two_readings_agree(monkeypatch, answers, is_full):
    assert Node(monkeypatch).measure(*answers) == is_full


def test_the_figure_of_a_silent_node_goes_stale_and_shows_its_age(monkeypatch):
    node = Node(monkeypatch)
    assert node.measure((1, 8), (2, 8))
    node.model.now += 600
    assert not node.measure()
    (reading,) = node.gauges.readings.values()
    row = Row("csi", "default", "db", "in_sync", size=10 * GIB).measured(reading)
    assert rows.usage(row, node.model.now) == "8 GiB, 89%, 10 minutes ago"


def test_a_disk_that_has_grown_is_measured_again_without_the_minutes_wait(monkeypatch):
    node = Node(monkeypatch)
    node.measure((1, 3))
    node.model.settle(file(fields={"capacity_min": 11 * GIB}))
    node.answers.append((2, 4))
    node.gauges.follow(node.model.world())
    assert node.gauges.readings == {}
    node.gauges.read_due_nodes()
    assert [each.used for each in node.gauges.readings.values()] == [4 * GIB]


def test_a_volume_that_no_node_measures_has_the_size_of_its_last_backup():
    model = started(backed_up(), model=cluster())
    found = gauges.Gauges(None, lambda: model.now)
    found.follow(model.world())
    (reading,) = found.readings.values()
    newest = model.series[backed_up().key].newest
    assert (reading.used, reading.counted_at, reading.available) == (newest.size, newest.time, None)
