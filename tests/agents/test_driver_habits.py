"""What drivers do instead of the specification, on stand-ins that have their habits."""

import threading

import pytest

from support.files import GIB, HOUR
from support.model import Model, spec

pytestmark = pytest.mark.usefixtures("files_at_rest")

V1, V2 = {"v": "1"}, {"v": "2"}
LONG = "x" * 24  # with the site's prefix, a name of 34 characters


def applied(site, **fields):
    site.csi(**fields)
    site.apply().expect(0)
    return site.mark()


def retired(site):
    return site.run("retired", "list", "--format=json").json["retired"]


def test_members_whose_names_are_cut_never_share_a_disk(site, driver):
    members = {"per_alloc": {"count": 3}}
    site.csi(plugin_id=driver(name_limit=32), name=site.name(LONG), volward=members)
    for _ in range(2):
        result = site.apply().expect(3)
        assert "shorter name" in result.words("db[1]")
        assert (site.ids(), len(site.calls("CreateVolume"))) == (["db[0]"], 3)
    site.csi(name=site.name("db"), volward=members)
    site.apply().expect(0)
    assert len({site.disk(f"db[{index}]").id for index in range(3)}) == 3


def test_like_names_are_created_in_turn_until_the_plugin_has_told_them_apart(site):
    seen, lock = [], threading.Lock()

    def note(call):
        with lock:
            seen.append(len(site.ids()))

    site.intercept("CreateVolume", note)
    site.csi(name=site.name(LONG), volward={"per_alloc": {"count": 6}})
    site.apply().expect(0)
    assert (seen[:3], len(site.disks())) == ([0, 1, 2], 6)


def test_a_plan_has_one_create_for_names_that_begin_alike():
    """Nomad often takes creates in turn by itself, which would hide a plan that has them all."""
    model = Model()
    model.declare(spec("a", disk_name=f"{LONG}-a"), spec("b", disk_name=f"{LONG}-b"), spec("c"))
    assert [each.key.id for each in model.plan().decisions if each.ops] == ["a", "c"]
    assert (model.apply().exit, len(model.disks)) == (0, 3)


def test_a_clone_whose_suffix_is_cut_is_blocked(site, driver):
    fields = {"plugin_id": driver(name_limit=32), "name": site.name(LONG)}
    old = applied(site, parameters=V1, **fields)
    site.csi(parameters=V2, **fields)
    assert "not new" in site.apply().expect(3).words("db")
    assert (site.ids(), site.disks(), site.has_data()) == (["db"], [old], True)


@pytest.mark.parametrize("settings", [{}, {"recreate": "discard", "grace": "0s"}])
def test_a_fixed_subdir_blocks_a_recreate_until_that_changes_too(site, driver, settings):
    fields = {"plugin_id": driver(ids="share"), "volward": settings}
    old = applied(site, parameters=V1 | {"subDir": site.name("a")}, **fields)
    site.csi(parameters=V2 | {"subDir": site.name("a")}, **fields)
    assert "subDir" in site.apply().expect(3).words("db")
    assert (len(site.calls("CreateVolume")), (old.folder / "marker").exists()) == (1, True)
    site.csi(parameters=V2 | {"subDir": site.name("b")}, **fields)
    site.apply().expect(0)
    assert site.has_data() == (not settings)


def test_a_folder_that_two_ids_name_is_not_deleted_through_either(site, driver):
    fields = {"plugin_id": driver(ids="share"), "parameters": {"subDir": site.name("a")}}
    by_hand = site.csi("other", **fields)
    site.cluster.cli("volume", "create", by_hand)
    site.cluster.cli("volume", "create", site.csi(**fields))
    site.csi(volward={"on_remove": "delete", "grace": "0s"}, **fields)
    site.apply().expect(0)
    site.mark("other")
    site.remove("db")
    assert site.apply("--prune").expect(3)["db"]["cause"] == "shared_disk"
    assert site.has_data("other")


def test_a_purge_of_a_clones_origin_is_reported_once(site, driver):
    driver(pins_origin=True)
    applied(site, parameters=V1)
    applied(site, parameters=V2)
    assert "depend on it" in site.run("retired", "purge", "db").expect(2).out
    site.apply().expect(0)
    assert len(site.calls("DeleteVolume")) == 1
    assert "refused" in retired(site)[0]["note"]
    site.csi(parameters=V1)
    assert "unshared" in site.run("retired", "restore", "db", site.folder).expect(0).out


def test_so_is_the_delete_of_an_origin_at_the_end_of_its_grace(site):
    applied(site, volward={"on_remove": "delete", "grace": "1h"})
    site.csi("kept")
    site.remove("db")
    site.apply("--prune").expect(0)
    site.fail("DeleteVolume", "FAILED_PRECONDITION")
    site.skip(HOUR)
    assert site.apply().expect(2).of(*site.retired()) == ("delete", "failed")
    site.apply().expect(0)
    assert (len(site.calls("DeleteVolume")), retired(site)[0]["expires"]) == (1, None)


@pytest.mark.parametrize("settings", [{}, {"recreate": "discard"}], ids=["safe", "discard"])
def test_not_found_for_a_disk_that_the_plugin_lists_gives_no_empty_one(site, driver, settings):
    old = applied(site, volward=settings)
    site.deregister()
    driver(on_register="never_found")
    assert "does not prove" in site.apply().expect(3).words("db")
    driver()
    site.apply().expect(0)
    assert site.disks() == [old] == [site.disk()]


def test_not_found_by_a_plugin_with_no_list_needs_a_token_and_the_disk_can_return(site, driver):
    old = applied(site, plugin_id="nfs")
    site.deregister()
    driver("nfs", on_register="never_found")
    token = site.token_in(site.apply().expect(3), "db")
    assert site.disks() == [old]
    site.csi(plugin_id="nfs", volward={"discard_once": token})
    site.apply().expect(3)
    assert [(each["cause"], each["external_id"]) for each in retired(site)] == [("lost", old.id)]
    driver("nfs")
    site.run("retired", "restore", "db", site.folder).expect(0)
    assert (site.disk(), site.apply().code) == (old, 0)


def test_a_loss_that_is_told_as_internal_and_confirmed_by_the_list(site, driver):
    applied(site, plugin_id=driver(on_register="gone_is_internal"))
    site.cluster.api("DELETE", "volume/csi/db/delete", namespace=site.ns)
    assert site.apply().expect(3).of("db") == ("restore", "done")
    assert [each["cause"] for each in retired(site)] == ["lost"]


@pytest.mark.parametrize(
    ("preset", "key", "copy"), [("rbd", "pool", "auto"), ("ebs", "encrypted", "clone")]
)
def test_an_edit_that_the_drivers_clone_ignores_is_blocked(site, driver, preset, key, copy):
    old = applied(site, plugin_id=driver(preset), parameters={key: "false"})
    site.csi(plugin_id=preset, parameters={key: "true"}, volward={"copy": copy})
    assert f"ignores a new {key}" in site.apply().expect(3).words("db")
    assert (site.disks(), site.snapshots()) == ([old], [])


def test_a_clone_that_keeps_its_sources_size_is_grown_afterwards(site, driver):
    applied(site, plugin_id=driver("linode"), parameters=V1, capacity_min="1GiB")
    site.csi(plugin_id="linode", parameters=V2, capacity_min="2GiB")
    site.apply().expect(0)
    assert (site.disk().size, site.has_data()) == (2 * GIB, True)


def test_the_empty_disk_of_a_failed_clone_is_cleaned_up(site, driver):
    old = applied(site, plugin_id=driver(leaves_failed_copy=True), parameters=V1)
    site.cluster.plugins["folders"].erase(old.id)
    site.csi(parameters=V2)
    site.apply().expect(3)
    assert (site.ids(), site.disks(), retired(site)) == (["db"], [], [])


def test_a_repeated_create_without_its_topology_keeps_the_old_disks(site, driver):
    applied(site, plugin_id=driver(topology="always"), parameters=V1)
    before = [each for each in site.volume()["Topologies"] if each]
    driver(topology="none")
    applied(site, parameters=V2)
    assert [each for each in site.volume()["Topologies"] if each] == before != []


class TestAnotherFileSystem:
    XFS, EXT4 = ({"mount_options": {"fs_type": each}} for each in ("xfs", "ext4"))

    def test_is_a_plain_update_for_a_disk_that_no_job_has_had(self, site):
        disk = applied(site, **self.XFS)
        site.csi(**self.EXT4)
        assert site.apply().expect(0).of("db") == ("update", "done")
        assert site.disk() == disk

    def test_needs_a_new_disk_once_it_has_been_used(self, site):
        disk = applied(site, **self.XFS)
        site.claim()
        site.release()
        site.csi(**self.EXT4)
        for _ in range(2):
            assert "formatted" in site.apply().expect(3).words("db")
        assert site.volume()["MountOptions"]["FSType"] == "xfs"
        site.csi(volward={"recreate": "discard"}, **self.EXT4)
        assert site.apply().expect(0)["db"]["data"] == "retired"
        assert (site.volume()["MountOptions"]["FSType"], site.disk(*site.retired())) == (
            "ext4",
            disk,
        )


class TestAFixedFolder:
    @pytest.fixture
    def declare(self, site, driver):
        driver(ids="share")
        return lambda folder, **more: site.csi(parameters={"subDir": site.name(folder)}, **more)

    def test_a_revert_does_not_clone_over_the_retired_disk(self, site, declare):
        for folder in "ab":
            declare(folder)
            site.apply().expect(0)
        declare("a")
        assert site.retired()[0] in site.apply().expect(3).words("db")
        assert len(site.calls("CreateVolume")) == 2

    def test_a_volume_that_no_file_declares_keeps_its_folder(self, site, declare):
        """Its external ID is opaque here, so only a read of it shows the folder."""
        declare("a")
        site.apply().expect(0)
        disk = site.cluster.plugins["folders"].add_disk(site.name("other"))
        context = site.volume()["Context"] | {"subDir": site.name("b")}
        theirs = site.volume() | {"ID": "other", "ExternalID": disk.id, "Context": context}
        site.cluster.api("PUT", "volume/csi/other", {"Volumes": [theirs | {"Parameters": None}]})
        declare("b")
        assert "folder of" in site.apply().expect(3).words("db")
        assert len(site.calls("CreateVolume")) == 1


@pytest.mark.parametrize("how", ["a fixed subDir", "a name that loses its digest"])
def test_a_given_up_copy_is_gone_before_the_plugin_could_answer_with_it(site, driver, how):
    gate, by_folder = threading.Event(), how == "a fixed subDir"
    habit = {"ids": "share"} if by_folder else {"name_limit": 32}
    driver(while_copying="aborts", copy_gate=gate, **habit)

    def declare(version):
        parameters = {"subDir": site.name(version)} if by_folder else {"v": version}
        site.csi(name=site.name("x" * (2 if by_folder else 19)), parameters=parameters)
        return site.apply("--copy-wait=0")

    declare("1").expect(0)
    old = site.mark()
    for version, code in (("2", 1), ("1", 0)):
        declare(version).expect(code)
    (old.folder / "marker").write_text("newer")
    assert "deleted first" in declare("2").expect(1).words("db")
    gate.set()
    site.skip(24 * HOUR)
    site.apply().expect(0)
    assert (site.disk() != old, (site.disk().folder / "marker").read_text()) == (True, "newer")
