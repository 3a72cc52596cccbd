"""The gate before every delete: consent, use, sharing, and files that still need the disk."""

import pytest

from sandbox.cluster import eventually
from support.snapshots import data_in

pytestmark = pytest.mark.usefixtures("files_at_rest")

AT_ONCE = {"on_remove": "delete", "grace": "0s"}


# Sources


def test_one_commit_that_removes_a_volume_and_adds_its_clone_keeps_the_data(site):
    site.csi("old", volward=AT_ONCE)
    site.apply().expect(0)
    (site.disk("old").folder / "data").write_text("rows")
    site.remove("old")
    site.csi("new", volward={"clone_from": "old"})
    site.apply("--prune").expect(0)
    assert (site.ids(), list(map(data_in, site.disks()))) == (["new"], ["rows"])


# Sharing


def register_inside(site, folder, node):
    (inner := folder / "inner").mkdir()
    (inner / "rows").write_text("1")
    volume = {"Name": site.name("inner"), "NodeID": node, "HostPath": str(inner)}
    site.cluster.api("PUT", "volume/host/register", {"Volume": volume}, namespace=site.ns)
    return inner / "rows"


def host_to_remove(site):
    site.csi("kept")
    site.host(plugin_id="mkdir", volward=AT_ONCE)
    site.apply().expect(0)
    site.remove("data")
    return site.host_folder(), site.hosts()[0]["NodeID"]


def test_a_host_volume_with_another_registered_inside_it_is_not_removed(site):
    folder, node = host_to_remove(site)
    rows = register_inside(site, folder, node)
    eventually(lambda: site.name("inner") in site.get(f"node/{node}")["HostVolumes"], "its path")
    assert site.apply("--prune").expect(3)[site.name("data")]["cause"] == "shared_disk"
    assert rows.exists()


def test_a_volume_that_is_registered_inside_after_the_plan_is_not_erased(site, proxy):
    place, rows = host_to_remove(site), []

    def register_at_the_last_record(request):
        if request.is_write and b"doomed" in request.body and not rows:
            rows.append(register_inside(site, *place))

    proxy.before = register_at_the_last_record
    assert "is shared with" in site.apply("--prune").out
    assert rows[0].exists()


def test_a_share_that_is_registered_inside_a_disk_keeps_it_from_its_purge(site, driver):
    site.csi("kept")
    site.csi(plugin_id=driver("csi-nfs"), volward={"on_remove": "delete"})
    site.apply().expect(0)
    disk, context = site.mark(), site.volume()["Context"]
    site.remove("db")
    site.apply("--prune").expect(0)
    inner = {
        key: f"{each}/inner" if key.lower() == "subdir" else each for key, each in context.items()
    }
    by_hand = site.csi("inner", plugin_id="shares", external_id="dummy", context=inner)
    site.cluster.cli("volume", "register", by_hand)
    site.remove("inner")
    assert "is shared with" in site.run("retired", "purge", "db").out
    assert (disk.folder / "marker").exists()


# --max-destroy
