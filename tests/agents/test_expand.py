"""Sizes, and changes to a volume that is in use."""

from support.files import GIB, READER

FLAGS = {"fs_type": "ext4", "mount_flags": ["noatime"]}


def grown(site, **fields):
    site.csi(capacity_min="1GiB", **fields)
    site.apply().expect(0)
    site.csi(capacity_min="2GiB", **fields)
    return site.mark()


def test_a_larger_minimum_grows_the_same_disk(site):
    disk = grown(site)
    plan = site.diff().expect(1)
    assert plan["db"]["changes"] == [{"field": "capacity_min", "from": GIB, "to": 2 * GIB}]
    assert "1 GiB -> 2 GiB, cannot be undone" in site.run("diff", site.folder).out
    assert site.apply().expect(0).of("db") == ("expand", "done")
    assert (site.disk(), disk.size, site.volume()["Capacity"]) == (disk, 2 * GIB, 2 * GIB)
    # Under a second ID first, and then under its own.
    assert [call.method for call in site.calls()] == [
        "CreateVolume",
        *["ControllerExpandVolume"] * 2,
    ]


def test_growth_in_use_keeps_secrets_mount_options_and_context(site):
    disk = grown(site, secrets={"key": "hunter2"}, mount_options=FLAGS)
    allocation = site.claim()
    assert f"job app (alloc {allocation}): grows online" in site.apply().expect(0).words("db")
    assert dict(site.calls("ControllerExpandVolume")[0].request.secrets) == {"key": "hunter2"}
    assert len(site.calls("NodeExpandVolume")) == 1
    site.release()
    site.claim()
    mounted = site.calls("NodePublishVolume")[-1].request
    assert (dict(mounted.secrets), dict(mounted.context)) == (
        {"key": "hunter2"},
        {"folder": disk.id},
    )
    assert list(mounted.capability.mount.mount_flags) == ["noatime"]


def test_growth_in_use_needs_no_mount_options_block(site):
    disk = grown(site)
    site.claim()
    site.apply().expect(0)
    assert disk.size == 2 * GIB


def test_a_plugin_that_grows_only_offline_waits_for_the_release(site):
    disk = grown(site, plugin_id="offline")
    allocation = site.claim()
    result = site.apply().expect(1)
    assert result.of("db") == ("expand", "waiting")
    assert allocation in result.words("db")
    assert disk.size == GIB
    site.release()
    site.apply().expect(0)
    assert disk.size == 2 * GIB


def test_new_flags_wait_for_the_release_and_do_not_hold_up_growth(site):
    disk = grown(site, mount_options=FLAGS)
    allocation = site.claim()
    site.csi(capacity_min="2GiB", mount_options=FLAGS | {"mount_flags": ["sync"]})
    result = site.apply().expect(1)
    assert (result.of("db"), disk.size) == (("update", "waiting"), 2 * GIB)
    assert allocation in result.words("db")
    assert f"nomad job stop -namespace={site.ns} app" in result.words("db")
    site.release()
    site.apply().expect(0)
    site.claim()
    assert list(site.calls("NodePublishVolume")[-1].request.capability.mount.mount_flags) == [
        "sync"
    ]
    assert site.disks() == [disk]


def test_dropping_the_capability_in_use_waits(site):
    site.csi()
    site.apply().expect(0)
    site.claim()
    site.csi(capability=READER)
    assert site.apply().expect(1).of("db") == ("update", "waiting")


def test_a_lower_minimum_or_a_higher_maximum_calls_no_plugin(site):
    site.csi(capacity_min="2GiB", capacity_max="2GiB")
    site.apply().expect(0)
    for sizes in ({"capacity_max": "9GiB", "capacity_min": "2GiB"}, {"capacity_min": "1GiB"}):
        site.csi(**sizes)
        assert "nothing grows" in site.apply().expect(0).words("db")
    assert (site.disk().size, len(site.calls())) == (2 * GIB, 1)


def test_a_plugin_that_reports_too_little_is_a_failure(site):
    grown(site)
    site.intercept("ControllerExpandVolume", lambda call: {"capacity_bytes": GIB})
    for _ in range(2):
        assert "the plugin reports 1 GiB" in site.apply().expect(2).words("db")


def test_a_growth_that_nomad_accepts_and_ignores_is_a_failure(site, proxy):
    grown(site)
    proxy.before = lambda r: (200, b"{}") if r.is_write and r.path.startswith("volume") else None
    assert "does not read back" in site.apply().expect(2).words("db")


def test_a_refused_growth_is_still_in_the_next_plan(site):
    grown(site)
    site.fail("ControllerExpandVolume", "OUT_OF_RANGE")
    assert site.apply().expect(2).of("db") == ("expand", "failed")
    assert site.diff().expect(1).of("db") == ("expand", "ready")


def test_a_failed_node_step_is_not_in_sync_and_is_repeated(site):
    grown(site)
    site.claim()
    site.fail("NodeExpandVolume", "INTERNAL")
    assert site.apply().expect(2).of("db") == ("expand", "failed")
    tried = len(site.calls("NodeExpandVolume"))
    site.heal()
    site.apply().expect(0)
    assert len(site.calls("NodeExpandVolume")) == tried + 1


def test_a_plugin_with_no_sizes_gets_a_note_and_other_updates_still_work(site):
    grown(site, plugin_id="nfs")
    assert "has no sizes" in site.apply().expect(0).words("db")
    site.csi(plugin_id="nfs", capacity_min="2GiB", mount_options=FLAGS)
    assert site.apply().expect(0).of("db") == ("update", "done")


def test_a_plugin_that_has_sizes_and_cannot_expand_blocks(site):
    disk = {"capacity_bytes": GIB, "volume_id": "fixed"}
    site.intercept("CreateVolume", lambda call: {"volume": disk}, plugin="nfs")
    for size, code in (("1GiB", 0), ("2GiB", 3)):
        site.csi(plugin_id="nfs", capacity_min=size, volward={"recreate": "discard"})
        result = site.apply().expect(code)
    assert "cannot expand" in result.words("db")
    assert len(site.calls()) == 1


def test_a_registered_volume_grows_and_is_never_asked_to_shrink(site):
    disk = site.cluster.plugins["folders"].add_disk(site.name("old"), 2 * GIB)
    for size in ("2GiB", "1GiB", "3GiB"):
        site.csi(external_id=disk.id, capacity_min=size)
        site.apply().expect(0)
    assert {call.request.capacity_range.required_bytes for call in site.calls()} == {3 * GIB}
