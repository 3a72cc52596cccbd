"""The sandbox's plugins, as Nomad and a test's site see them."""

import pytest
import requests

from sandbox.habits import (
    PRESETS,
)


def test_a_site_sees_and_fails_the_snapshots_of_its_own_disks(site, new_site, driver):
    plugin = driver("zfs")

    def ask(method, asker, body=None, **more):
        where = {"namespace": asker.ns, "plugin_id": plugin}
        return site.cluster.api(method, "volumes/snapshot", body, **where, **more)

    ask("GET", site)
    other = new_site(site.cluster)
    for each in (site, other):
        each.csi(plugin_id=plugin)
        each.apply()
        for name in (f"z-{each.ns}", f"a-{each.ns}"):
            ask("PUT", each, {"Snapshots": [{"SourceVolumeID": "db", "Name": name}]})
    assert [each.name for each in site.snapshots()] == [f"z-{site.ns}", f"a-{site.ns}"]
    assert [len(each.calls("ListSnapshots")) for each in (site, other)] == [1, 0]
    site.fail("DeleteSnapshot", "INTERNAL", plugin=plugin, disk="db")
    site.fail("ListSnapshots", "INTERNAL", plugin=plugin)
    ask("DELETE", other, snapshot_id=other.snapshots()[0].id)
    for method in ("DELETE", "GET"):
        with pytest.raises(requests.HTTPError, match="as asked"):
            ask(method, site, snapshot_id=site.snapshots()[0].id)
    assert [len(each.snapshots()) for each in (site, other)] == [2, 1]
    calls = site.calls("CreateSnapshot", "DeleteSnapshot")
    assert [call.disk for call in calls] == [site.name("db")] * 3


def test_a_secret_for_the_list_holds_for_no_other_test(site, driver):
    guarded = driver("zfs", snapshot_secret="key")
    with pytest.raises(requests.HTTPError, match="the secret key is not given"):
        site.get("volumes/snapshot", plugin_id=guarded)
    assert "Snapshots" in site.get("volumes/snapshot", plugin_id=driver("zfs"))


def test_nomad_sees_a_preset_under_the_name_of_the_real_driver(site, driver):
    site.csi(plugin_id=driver("linode"), name=site.name("x" * 40))
    site.apply()
    assert site.volume()["Provider"] == PRESETS["linode"].provider
    assert len(site.disk().name) == 32
    site.claim()
    assert site.disk().mounts
