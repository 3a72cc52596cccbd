"""What looks like an order to wipe a disk, and is not."""

import pytest

from support.files import GIB

pytestmark = pytest.mark.usefixtures("files_at_rest")

V1, V2 = {"v": "1"}, {"v": "2"}
EAGER = {"recreate": "discard", "grace": "0s"}


def applied(site, **fields):
    site.csi(**fields)
    site.apply().expect(0)
    return site.mark()


def test_a_difference_found_at_adoption_is_blocked_whatever_recreate_says(site, proxy):
    site.cluster.cli("volume", "create", site.csi(parameters=V1))
    disk = site.mark()
    site.csi(parameters=V2, volward=EAGER)
    for _ in range(2):
        blocked = site.apply().expect(3)
    assert 'ignore = ["parameters"]' in blocked.words("db")
    site.csi(parameters=V2, volward=EAGER | {"ignore": ["parameters"]})
    site.apply().expect(0)
    site.csi(parameters=V2, volward=EAGER)
    site.apply().expect(3)
    assert (proxy.volume_writes, site.disks()) == ([], [disk])
    site.csi(parameters=V2, volward={"discard_once": site.token_in(blocked, "db")})
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data()) == (V2, False)


def test_reverting_a_growth_wipes_nothing(site):
    for size in ("1GiB", "2GiB"):
        disk = applied(site, capacity_min=size, capacity_max=size, volward=EAGER)
    site.csi(capacity_min="1GiB", capacity_max="1GiB", volward=EAGER)
    blocked = site.apply().expect(3)
    assert "cannot shrink" in blocked.words("db")
    assert site.disks() == [disk]
    consent = {"discard_once": site.token_in(blocked, "db")}
    site.csi(capacity_min="1GiB", capacity_max="1GiB", volward=consent)
    site.apply().expect(0)
    assert (site.disk().size, site.has_data()) == (GIB, False)


@pytest.mark.parametrize("before", [V1, None], ids=["parameters", "no parameters"])
def test_a_revert_after_a_discard_is_blocked_and_the_disk_can_be_restored(site, before):
    old = applied(site, parameters=before)
    site.csi(parameters=V2, volward={"recreate": "discard"})
    site.apply().expect(0)
    empty, (retired,) = site.disk(), site.retired()
    assert "loop would undo" in site.run("retired", "restore", retired, site.folder).expect(3).out
    site.csi(parameters=before, volward=EAGER)
    assert f"retired restore --name {site.ns} {retired}" in site.apply().expect(3).words("db")
    (listed,) = site.run("retired", "list", "--format=json").json["retired"]
    assert (listed["external_id"], listed["held"]) == (old.id, True)
    site.run("retired", "restore", retired, site.folder).expect(0)
    assert (site.disk(), site.has_data()) == (old, True)
    assert [site.disk(each) for each in site.retired()] == [empty]
    assert site.apply().expect(0).of("db") == ("none", "in_sync")
    assert len(site.disks()) == 2


def test_a_paused_file_lets_any_retired_disk_be_restored_once_free(site):
    old = applied(site, parameters=V1)
    site.csi(parameters=V2)
    site.apply().expect(0)
    site.csi(parameters=V2, volward={"paused": True})
    site.claim()
    site.run("retired", "restore", "db", site.folder).expect(1)
    site.release()
    site.run("retired", "restore", "db", site.folder).expect(0)
    assert site.apply().expect(0)["db"]["state"] == "paused"
    assert site.disk() == old


def test_purge_deletes_only_the_disk_that_was_set_aside(site):
    old = applied(site, parameters=V1)
    site.csi(parameters=V2, volward={"grace": "0s"})
    site.apply().expect(0)
    (retired,) = site.retired()
    assert retired in site.run("retired", "list").expect(0).out
    site.run("retired", "purge", "nonesuch").expect(2)

    site.cluster.cli("volume", "register", site.csi("copy", file="x.txt", external_id=old.id))
    assert f"shared with {site.ns}/copy" in site.run("retired", "purge", retired).expect(3).out
    site.deregister("copy")

    site.deregister(retired)
    other = site.cluster.plugins["folders"].add_disk(site.name("other"))
    site.cluster.cli("volume", "register", site.csi(retired, file="x.txt", external_id=other.id))
    assert other.id in site.run("retired", "purge", retired).expect(3).out
    site.deregister(retired)
    assert site.calls("DeleteVolume") == []

    site.cluster.cli("volume", "register", site.csi(retired, file="x.txt", external_id=old.id))
    site.run("retired", "purge", retired).expect(0)
    assert [call.disk for call in site.calls("DeleteVolume")] == [old.name]
    assert site.run("retired", "list").out == "0 retired disks\n"
    assert site.has_data()


def test_never_blocks_even_with_a_token(site):
    disk = applied(site, parameters=V1, plugin_id="offline")
    site.csi(parameters=V2, plugin_id="offline", volward={"copy": "clone"})
    token = site.token_in(site.diff(), "db")
    site.csi(
        parameters=V2, plugin_id="offline", volward={"recreate": "never", "discard_once": token}
    )
    site.apply().expect(3)
    assert site.disks() == [disk]


def test_a_paused_volume_is_reported_and_left_alone(site, proxy):
    applied(site, capacity_min="1GiB")
    site.csi(capacity_min="2GiB", volward={"paused": True})
    site.csi("new", volward={"paused": True})
    proxy.requests.clear()
    result = site.apply().expect(0)
    assert (result.of("db"), result.of("new")) == (("expand", "paused"), ("create", "paused"))
    site.deregister()
    site.apply().expect(0)
    assert proxy.writes == []


def test_a_difference_that_no_edit_made_causes_no_recreate(site):
    disk = applied(site, parameters=V1, volward=EAGER)
    site.deregister()
    site.cluster.cli("volume", "create", site.csi(file="x.txt", parameters=V2))
    assert "was not edited" in site.apply().expect(3).words("db")
    assert site.disks() == [disk]


def test_a_shared_disk_is_neither_recreated_nor_deleted(site, new_site):
    other = new_site(site.cluster)
    disk = applied(site, parameters=V1, volward=EAGER | {"on_remove": "delete"})
    other.cluster.cli("volume", "register", other.csi("b", external_id=disk.id))
    site.csi(parameters=V2, volward=EAGER | {"on_remove": "delete"})
    assert f"{other.ns}/b" in site.apply().expect(3).words("db")
    site.remove("db")
    site.csi("kept")
    assert f"{other.ns}/b" in site.apply("--prune").expect(3).words("db")
    assert (site.disk(), site.has_data()) == (disk, True)


def test_a_disk_that_another_name_has_retired_is_not_offered_for_a_rename(site):
    applied(site, volward={"on_remove": "delete"})
    site.remove("db")
    site.csi("kept")
    site.apply("--prune").expect(0)
    told = site.run("apply", site.csi(), "--name", f"{site.ns}-b").expect(3).out
    assert (f"named {site.ns}" in told, "renamed_from" in told) == (True, False)


def test_another_names_volume_is_blocked_until_it_lets_go(site):
    applied(site, volward={"on_remove": "delete", "grace": "0s"})
    second = f"{site.ns}-b"
    told = site.apply("--name", second).expect(3).words("db")
    assert (f"named {site.ns}" in told, 'on_remove = "retain"' in told) == (True, True)
    applied(site, volward={"on_remove": "retain"})
    moved = site.folder.parent / "db.hcl"
    (site.folder / "db.hcl").rename(moved)
    site.csi("kept")
    site.apply("--prune").expect(0)
    site.run("apply", moved, "--name", second).expect(0)
    assert site.has_data()
