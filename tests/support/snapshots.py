"""A volume on a plugin that takes snapshots, and the data on it."""

from sandbox.habits import CLONE, CREATE_DELETE, EXPAND, LIST, LIST_SNAPSHOTS, SNAPSHOT
from support import drivers
from volward.model.snapshot import Snapshot
from volward.model.volume import Key

ABLE = (CREATE_DELETE, LIST, SNAPSHOT, LIST_SNAPSHOTS, CLONE, EXPAND)
READY = Snapshot(
    name="db-1",
    volume=Key("csi", "default", "db"),
    kind="manual",
    plugin_id="ebs",
    disk="vol-1",
    asked=1.0,
    snapshot_id="snap-1",
    ready=True,
)


class Database:
    """The volume `db`. With no preset its plugin is an ideal one, apart from the switches."""

    def __init__(self, site, preset="folders", **switches):
        self.site, self._preset = site, preset
        self._switches = ({"abilities": ABLE} if preset == "folders" else {}) | switches
        self.plugin_id = self.behave()
        self._fields = {"capacity_min": "1GiB", "parameters": {"v": "1"}}

    def behave(self, **switches):
        return drivers.plugin_for(self.site, self._preset, **(self._switches | switches))

    def declare(self, volume_id="db", *, fields=None, **settings):
        """The fields stay as they were last given, and the settings do not."""
        self._fields |= fields or {}
        volward = settings or None
        self.site.csi(volume_id, plugin_id=self.plugin_id, **self._fields, volward=volward)

    def start(self, text="good", **settings):
        self.declare(**settings)
        self.site.apply().expect(0)
        self.write(text)
        return self

    def write(self, text, volume_id="db"):
        (self.site.disk(volume_id).folder / "data").write_text(text)

    def read(self, volume_id="db"):
        return data_in(self.site.disk(volume_id))

    def take(self, volume_id="db"):
        """Gives its name, or the names for a set."""
        taken = self.command("create", volume_id, self.site.folder).expect(0).json
        return taken[0]["name"] if len(taken) == 1 else [each["name"] for each in taken]

    def command(self, *arguments, **env):
        return self.site.run("snapshot", *arguments, "--format=json", **env)

    def listed(self, *volume_id):
        return self.command("list", *volume_id).expect(0).json

    def stored(self):
        """The data of each snapshot that the plugin has, all of which must be recorded."""
        there = self.site.snapshots()
        recorded = {each["name"]: each["snapshot_id"] for each in self.listed()}
        assert {each.name: each.id for each in there} == {n: i for n, i in recorded.items() if i}
        return [data_in(each) for each in there]

    def fail(self, method, code="INTERNAL", **how):
        self.site.fail(method, code, plugin=self.plugin_id, **how)


def data_in(disk_or_snapshot):
    path = disk_or_snapshot.folder / "data"
    return path.read_text() if path.exists() else None
