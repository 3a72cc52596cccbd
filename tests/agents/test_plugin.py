"""A volume's life on any CSI controller, judged by what that plugin says it can do.

`make test` runs this on the sandbox's plugins, and `make test-plugin` on the one at CSI_SOCKET.
"""

import json
import os
from pathlib import Path

import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from sandbox.habits import CAN_DO_ALL
from support import drivers
from support.files import GIB, HOUR

# CSI_FIELDS adds to each file, as in '{"parameters": {"pool": "a"}, "secrets": {"key": "b"}}'.
FIELDS = json.loads(os.environ.get("CSI_FIELDS", "{}"))
SNAPSHOTS = "SupportsCreateDeleteSnapshot"


class Subject:
    """`folder`, where a plugin keeps each disk under its external ID, lets the data be checked.

    `snapshot_folder` does the same for a plugin that keeps each snapshot as a folder.
    """

    def __init__(self, site, name, folder, snapshot_folder):
        self.site, self.name = site, name
        self.folder, self.snapshot_folder = folder, snapshot_folder

        def abilities():
            controllers = (site.cluster.get(f"plugin/csi/{name}") or {}).get("Controllers") or {}
            return next((c["ControllerInfo"] for c in controllers.values() if c["Healthy"]), None)

        self.can = eventually(abilities, "the controller to be healthy")
        assert self.can["SupportsCreateDelete"], "this plugin creates nothing"
        site.set_variable("storage/a", **FIELDS.get("secrets", {"none": "none"}))
        site.csi("waits", plugin_id="absent", volward={"paused": True})  # so that pruning works

    def declare(self, size=1, name="db", volume_id="db", **settings):
        secrets = {key: f"${{nomad:storage/a#{key}}}" for key in FIELDS.get("secrets", ())}
        own = {"name": self.site.name(name), "plugin_id": self.name, "secrets": secrets or None}
        settings = {"on_remove": "delete", "grace": "1h"} | settings
        self.site.csi(volume_id, **FIELDS | own, capacity_min=f"{size}GiB", volward=settings)

    @property
    def disk(self):
        return self.site.volume()["ExternalID"]

    def mark(self, text="first"):
        if self.folder:
            (self.folder / self.disk / "marker").write_text(self.site.name(text))

    def expect_mark(self, text, volume_id="db"):
        if self.folder:
            marker = self.folder / self.site.volume(volume_id)["ExternalID"] / "marker"
            assert marker.read_text() == self.site.name(text)

    def expect_data(self, disk, present=True):
        if self.folder:
            assert (self.folder / disk / "marker").exists() == present

    def snapshot(self, *arguments):
        return self.site.run("snapshot", *arguments, "--format=json")

    @property
    def snapshots(self):
        return self.snapshot("list").expect(0).json

    def expect_snapshots(self, *texts):
        """That these marks, and no others, are in the snapshots."""
        assert [each["ready"] for each in self.snapshots] == [True] * len(texts)
        if self.folder and self.snapshot_folder:
            disks = {self.site.volume(each)["ExternalID"] for each in self.site.ids()}
            markers = self.snapshot_folder.glob("*/marker")
            marks = (each.read_text() for each in markers if each.parent.name not in disks)
            own = [each for each in marks if each.startswith(self.site.ns)]
            assert sorted(own) == sorted(map(self.site.name, texts))

    def expect_no_leftover(self, text):
        """A copy's snapshot stays only if the plugin refuses to delete what a disk is made from."""
        self.expect_snapshots(*(text for each in self.snapshots if each["error"]))

    def clear(self):
        self._delete_snapshots()
        for volume_id in self.site.ids():
            self.site.cluster.api(
                "DELETE", f"volume/csi/{volume_id}/delete", namespace=self.site.ns
            )
        self._delete_snapshots()  # those that a disk depended on

    def _delete_snapshots(self):
        for each in self.snapshots:
            self.snapshot("delete", each["name"], self.site.folder)


def _folder(variable):
    return Path(os.environ[variable]) if os.environ.get(variable) else None


OWN = pytest.param("own", marks=pytest.mark.plugin)
# The plugins that differ in how they can copy a disk.
by_means_of_copy = pytest.mark.parametrize("plugin", ["able", "offline", "nfs", OWN], indirect=True)


@pytest.fixture(params=["folders", "offline", "nfs", OWN])
def plugin(request, site):
    name = request.param
    if name == "able":
        name = drivers.plugin_for(site, abilities=CAN_DO_ALL.abilities)
    if name == "own":
        socket = Path(os.environ["CSI_SOCKET"].removeprefix("unix://")).resolve(strict=True)
        site.cluster.submit(jobs.plugin("own", socket, "controller", node="n1"))
        folders = _folder("CSI_FOLDER"), _folder("CSI_SNAPSHOT_FOLDER")
    else:
        folders = (site.cluster.plugins[name].folder,) * 2
    subject = Subject(site, name, *folders)
    subject.declare()
    assert site.apply().expect(0).of("db") == ("create", "done")
    subject.mark()
    yield subject
    subject.clear()


def test_raise_capacity(site, plugin):
    disk, has_size = plugin.disk, site.volume()["Capacity"] > 0
    assert site.diff().expect(0).of("db") == ("none", "in_sync")
    plugin.declare(size=2)
    if plugin.can["SupportsExpand"]:
        assert site.apply().expect(0).of("db") == ("expand", "done")
        assert site.volume()["Capacity"] >= 2 * GIB * has_size
    elif has_size:
        assert site.apply().expect(3).of("db") == ("expand", "blocked")
    else:
        assert "no sizes" in site.apply().expect(0).words("db")
    assert plugin.disk == disk
    plugin.expect_data(disk)


def test_recreate_and_get_the_old_disk_back(site, plugin):
    old = plugin.disk
    plugin.declare(name="other")
    copies = plugin.can["SupportsClone"] or plugin.can[SNAPSHOTS]
    if not copies:
        plugin.declare(name="other", copy="clone")
        plugin.declare(name="other", discard_once=site.token_in(site.apply().expect(3), "db"))
    assert site.apply().expect(0).of("db") == ("recreate", "done")
    new = plugin.disk
    assert new != old
    plugin.expect_data(new, copies)
    plugin.expect_data(old)

    plugin.declare()
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.run("retired", "purge", "db").expect(0)
    site.apply().expect(0)
    assert (site.ids(), plugin.disk) == (["db"], old)
    plugin.expect_data(old)
    plugin.expect_data(new, False)


def test_remove_undo_and_remove_for_good(site, plugin):
    disk = plugin.disk
    site.remove("db")
    site.apply("--prune").expect(0)
    assert site.ids() == site.retired() != []
    plugin.declare(grace="0s")
    site.apply("--prune").expect(0)
    assert (site.ids(), plugin.disk) == (["db"], disk)
    plugin.expect_data(disk)
    site.remove("db")
    site.apply("--prune").expect(0)
    assert site.ids() == []
    plugin.expect_data(disk, False)


def test_restore_with_its_own_disk_or_else_an_empty_one(site, plugin):
    disk = plugin.disk
    site.deregister()
    assert site.apply().expect(0).of("db") == ("restore", "done")
    assert plugin.disk == disk
    plugin.expect_data(disk)
    plugin.clear()
    result = site.apply()
    if result.code == 0 and plugin.name == "own":
        assert plugin.disk == disk
        pytest.skip("this plugin lets any ID be registered, so a lost disk shows only at a mount")
    if not plugin.can["SupportsListVolumes"]:
        assert (result.of("db"), site.ids()) == (("restore", "blocked"), [])
        plugin.declare(discard_once=site.token_in(result, "db"))
        result = site.apply()
    assert "empty" in result.expect(3).words("db")
    assert plugin.disk != disk


@by_means_of_copy
def test_take_a_snapshot_go_back_to_it_and_delete_one(site, plugin):
    taken = plugin.snapshot("create", "db", site.folder)
    if not plugin.can[SNAPSHOTS]:
        assert "cannot take a snapshot" in taken.expect(2).err
        return
    (good,) = taken.expect(0).json
    plugin.mark("damaged")
    (bad,) = plugin.snapshot("create", "db", site.folder).expect(0).json
    plugin.expect_snapshots("first", "damaged")

    plugin.declare(restore_from=good["name"])
    assert site.apply().expect(0).of("db") == ("recreate", "done")
    plugin.expect_mark("first")
    plugin.expect_mark("damaged", *site.retired())
    plugin.mark("newest")
    assert site.apply().expect(0).of("db") == ("none", "in_sync")
    plugin.expect_mark("newest")

    plugin.snapshot("delete", bad["name"], site.folder).expect(0)
    plugin.expect_snapshots("first")


@by_means_of_copy
def test_a_schedule_keeps_the_newest(site, plugin):
    plugin.declare(snapshots={"every": "1h", "keep": 2})
    if not plugin.can[SNAPSHOTS]:
        assert site.apply().expect(3)["db"]["cause"] == "cannot_snapshot"
        return
    for text in ("1", "2", "3"):
        plugin.mark(text)
        site.skip(2 * HOUR)
        site.apply().expect(0)
    plugin.mark("4")
    site.apply().expect(0)
    plugin.expect_snapshots("2", "3")


@by_means_of_copy
def test_recreate_by_way_of_a_snapshot(site, plugin):
    old = plugin.disk
    plugin.declare(name="other", copy="snapshot")
    can = plugin.can[SNAPSHOTS]
    assert site.apply().expect(0 if can else 3).of("db") == (
        "recreate",
        "done" if can else "blocked",
    )
    assert (plugin.disk != old) == can
    plugin.expect_mark("first")
    plugin.expect_data(old)
    plugin.expect_no_leftover("first")


@by_means_of_copy
@pytest.mark.parametrize("copy", ["auto", "snapshot"])
def test_start_as_a_copy_of_another_volume(site, plugin, copy):
    plugin.declare(name="staging", volume_id="staging", clone_from="db", copy=copy)
    if not (plugin.can[SNAPSHOTS] or (copy == "auto" and plugin.can["SupportsClone"])):
        assert site.apply().expect(3).of("staging") == ("create", "blocked")
        assert site.ids() == ["db"]
        return
    assert site.apply().expect(0).of("staging") == ("create", "done")
    plugin.mark("later")
    site.apply().expect(0)
    plugin.expect_mark("first", "staging")
    plugin.expect_mark("later")
    plugin.expect_no_leftover("first")
