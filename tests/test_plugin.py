"""A volume's life on any CSI controller, judged by what that plugin says it can do.

`make test` runs this on the sandbox's plugins, and `make test-plugin` on the one at CSI_SOCKET.
"""

import json
import os
from pathlib import Path

import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from support.files import GIB

# CSI_FIELDS adds to each file, as in '{"parameters": {"pool": "a"}, "secrets": {"key": "b"}}'.
FIELDS = json.loads(os.environ.get("CSI_FIELDS", "{}"))


class Subject:
    """`folder`, where a plugin keeps each disk under its external ID, lets the data be checked."""

    def __init__(self, site, name, folder):
        self.site, self.name, self.folder = site, name, folder

        def abilities():
            controllers = (site.cluster.get(f"plugin/csi/{name}") or {}).get("Controllers") or {}
            return next((c["ControllerInfo"] for c in controllers.values() if c["Healthy"]), None)

        self.can = eventually(abilities, "the controller to be healthy")
        assert self.can["SupportsCreateDelete"], "this plugin creates nothing"
        site.set_variable("storage/a", **FIELDS.get("secrets", {"none": "none"}))
        site.csi("waits", plugin_id="absent", volward={"paused": True})  # so that pruning works

    def declare(self, size=1, name="db", **settings):
        secrets = {key: f"${{nomad:storage/a#{key}}}" for key in FIELDS.get("secrets", ())}
        own = {"name": self.site.name(name), "plugin_id": self.name, "secrets": secrets or None}
        settings = {"on_remove": "delete", "grace": "1h"} | settings
        self.site.csi(**FIELDS | own, capacity_min=f"{size}GiB", volward=settings)

    @property
    def disk(self):
        return self.site.volume()["ExternalID"]

    def mark(self):
        if self.folder:
            (self.folder / self.disk / "marker").touch()

    def expect_data(self, disk, present=True):
        if self.folder:
            assert (self.folder / disk / "marker").exists() == present

    def clear(self):
        for volume_id in self.site.ids():
            self.site.cluster.api(
                "DELETE", f"volume/csi/{volume_id}/delete", namespace=self.site.ns
            )


@pytest.fixture(params=["folders", "offline", "nfs", pytest.param("own", marks=pytest.mark.plugin)])
def plugin(request, site):
    if request.param == "own":
        socket = Path(os.environ["CSI_SOCKET"].removeprefix("unix://")).resolve(strict=True)
        site.cluster.submit(jobs.plugin("own", socket, "controller", node="n1"))
        folder = os.environ.get("CSI_FOLDER") and Path(os.environ["CSI_FOLDER"])
    else:
        folder = site.cluster.plugins[request.param].folder
    subject = Subject(site, request.param, folder)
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
    if not plugin.can["SupportsClone"]:
        plugin.declare(name="other", discard_once=site.token_in(site.apply().expect(3), "db"))
    assert site.apply().expect(0).of("db") == ("recreate", "done")
    new = plugin.disk
    assert new != old
    plugin.expect_data(new, plugin.can["SupportsClone"])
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
