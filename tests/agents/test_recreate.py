"""Edits that cannot be made in place."""

import pytest

from support.files import GIB, HOUR

HDD, SSD = {"pool": "hdd"}, {"pool": "ssd"}
DISCARD = {"recreate": "discard"}


def edited(site, **fields):
    site.csi(parameters=HDD, **fields)
    site.apply().expect(0)
    site.csi(parameters=SSD, **fields)
    return site.mark()


@pytest.mark.parametrize("plugin", ["folders", "nfs"])
def test_by_default_the_disk_is_cloned_and_the_old_one_kept(site, proxy, plugin):
    old = edited(site, plugin_id=plugin, capacity_min="1GiB")
    plan = site.diff().expect(1)
    assert plan["db"]["changes"] == [{"field": "parameters.pool", "from": "hdd", "to": "ssd"}]
    proxy.requests.clear()
    assert site.apply().expect(0).of("db") == ("recreate", "done")
    (retired,) = site.retired()
    staging = proxy.volume_writes[0].json["Volumes"][0]["ID"]
    assert staging.startswith("volward-next-db-")
    assert [(each.method, each.path) for each in proxy.volume_writes] == [
        ("PUT", f"volume/csi/{staging}/create"),
        ("PUT", f"volume/csi/{retired}"),
        ("DELETE", "volume/csi/db"),
        ("PUT", "volume/csi/db"),
        ("DELETE", f"volume/csi/{staging}"),
    ]
    assert (site.disk().parameters, site.has_data()) == (SSD, True)
    assert (site.disk(retired), site.has_data(retired)) == (old, True)
    proxy.requests.clear()
    assert site.apply().expect(0).of("db") == ("none", "in_sync")
    assert proxy.writes == []


def test_steps_that_go_round_in_a_circle_come_to_an_end(site, proxy):
    """Somebody writes to the volume during each copy, which makes that stale."""
    old = edited(site)

    def touch(request):
        if request.path.endswith("/create"):
            site.cluster.api("PUT", "volume/csi/db", {"Volumes": [site.volume()]})

    proxy.after = touch
    assert "40 steps" in site.apply().expect(2).words("db")
    assert site.disk() == old
    proxy.after = lambda request: None
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data()) == (SSD, True)
    assert len(site.disks()) == 2


def test_a_clone_is_as_large_as_its_source_and_can_grow_and_be_cloned_again(site):
    edited(site, capacity_min="2GiB")
    site.csi(parameters=SSD, capacity_min="1GiB")
    assert site.apply().expect(0).of("db") == ("recreate", "done")
    assert site.disk().size == 2 * GIB
    for fields in ({"parameters": SSD, "capacity_min": "3GiB"}, {"parameters": HDD}):
        site.csi(**fields)
        site.apply().expect(0)
    assert (site.disk().size, site.disk().parameters, site.has_data()) == (3 * GIB, HDD, True)
    assert len(site.retired()) == 2


def test_discard_starts_empty_and_deletes_the_old_disk_after_its_grace(site):
    old = edited(site, volward=DISCARD | {"grace": "0s"}, secrets={"key": "hunter2"})
    result = site.apply("--log-level=info").expect(0)
    assert not site.has_data()
    assert old not in site.disks()
    assert site.ids() == ["db"]
    assert dict(site.calls("DeleteVolume")[0].request.secrets) == {"key": "hunter2"}
    steps = [line for line in result.err.splitlines() if '"deregister"' in line]
    assert all(word in steps[0] for word in ("parameters.pool", "hdd", "ssd", "revision"))


def test_within_its_grace_a_discarded_disk_stays(site):
    old = edited(site, volward=DISCARD)
    site.apply().expect(0)
    site.skip(23 * HOUR)
    site.apply().expect(0)
    assert (old.folder / "marker").exists()
    site.skip(HOUR)
    site.apply().expect(0)
    assert not old.folder.exists()


def test_a_plugin_that_cannot_clone_blocks_until_the_printed_line_is_pasted(site):
    old = edited(site, plugin_id="offline", volward={"copy": "clone"})
    blocked = site.apply().expect(3)
    assert site.disks() == [old]
    consent = {"discard_once": site.token_in(blocked, "db")}
    site.csi(plugin_id="offline", parameters=SSD, volward=consent)
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data()) == (SSD, False)
    for parameters in ({"pool": "nvme"}, SSD | {"more": "1"}):
        site.csi(plugin_id="offline", parameters=parameters, volward=consent)
        site.apply().expect(3)


def test_another_plugin_needs_consent(site):
    old = edited(site)
    site.csi(plugin_id="nfs")
    assert "between plugins" in site.apply().expect(3).words("db")
    site.csi(plugin_id="nfs", volward=DISCARD)
    site.apply().expect(0)
    assert (site.volume()["PluginID"], site.disk(site.retired()[0])) == ("nfs", old)


def test_a_claimed_volume_waits_and_grows_meanwhile(site):
    old = edited(site, capacity_min="1GiB", volward=DISCARD)
    allocation = site.claim()
    site.csi(parameters=SSD, capacity_min="2GiB", volward=DISCARD)
    result = site.apply().expect(1)
    assert result.of("db") == ("recreate", "waiting")
    assert allocation in result.words("db")
    assert (site.disks(), old.size) == ([old], 2 * GIB)
    site.release()
    assert site.apply().expect(0).of("db") == ("recreate", "done")


def test_a_registered_volume_is_only_registered_again(site):
    first, second = (site.cluster.plugins["folders"].add_disk(site.name(n)) for n in "ab")
    for disk in (first, second):
        site.csi(external_id=disk.id)
        site.apply().expect(0)
    assert (site.ids(), site.disk(), site.calls()) == (["db"], second, [])
    site.csi(external_id="no-such-disk")
    site.apply().expect(2)
    assert site.disk() == second


@pytest.mark.parametrize("code", ["INVALID_ARGUMENT", "ALREADY_EXISTS"])
def test_a_refused_create_leaves_the_old_disk_and_is_not_repeated(site, proxy, code):
    old = edited(site, secrets={"key": "hunter2"}, volward=DISCARD | {"grace": "0s"})
    site.fail("CreateVolume", code, detail="no such pool")
    assert "no such pool" in site.apply().expect(2).words("db")
    assert (site.ids(), site.disk(), site.has_data()) == (["db"], old, True)
    assert all("volward-next-" in each.path for each in proxy.volume_writes[1:])
    proxy.requests.clear()
    assert "no such pool" in site.apply().expect(2).words("db")
    assert proxy.writes == []
    site.heal()
    site.csi(parameters={"pool": "nvme"})
    site.apply().expect(0)
    assert site.has_data()


def test_a_create_that_found_no_room_is_tried_again_after_an_hour(site, proxy):
    old = edited(site)
    site.fail("CreateVolume", "RESOURCE_EXHAUSTED", detail="pool is full")
    assert "pool is full" in site.apply().expect(3).words("db")
    assert (site.ids(), site.disk()) == (["db"], old)
    site.heal()
    proxy.requests.clear()
    site.apply().expect(3)
    assert proxy.writes == []
    site.skip(HOUR)
    site.apply().expect(0)
    assert (site.volume()["Parameters"], site.has_data()) == (SSD, True)


def test_a_plugin_that_answers_with_the_old_disk_is_blocked(site):
    old = edited(site, volward=DISCARD | {"grace": "0s"})
    site.intercept("CreateVolume", lambda call: {"volume": {"volume_id": old.id}})
    assert "not new" in site.apply().expect(3).words("db")
    assert (site.ids(), site.volume()["Parameters"], site.has_data()) == (["db"], HDD, True)


def test_a_plugin_that_refuses_the_second_id_blocks(site):
    old = edited(site)
    site.fail("ValidateVolumeCapabilities", "UNIMPLEMENTED")
    assert site.apply().expect(3).of("db") == ("recreate", "blocked")
    assert (site.ids(), site.disks()) == (["db"], [old])
    site.csi(parameters=HDD, capacity_min="1GiB")
    site.apply().expect(0)


def test_a_revert_half_way_puts_the_old_disk_back(site):
    old = edited(site, secrets={"key": "hunter2"})
    site.fail("ValidateVolumeCapabilities", "UNAVAILABLE", disk="db-vw")
    site.apply().expect(2)
    assert site.volume() is None
    site.csi(parameters=HDD, secrets={"key": "hunter2"})
    site.apply().expect(0)
    assert (site.ids(), site.disks(), site.has_data()) == (["db"], [old], True)
    assert dict(site.calls("ValidateVolumeCapabilities")[-1].request.secrets) == {"key": "hunter2"}
