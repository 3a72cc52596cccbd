"""New CSI volumes, and those that are already there."""

import time

import pytest

from support.files import GIB, READER, WRITER


def test_diff_plans_a_create_with_get_requests_only(site, proxy):
    site.csi(capacity_min="1GiB", secrets={"key": "value"})
    assert site.diff().expect(1).of("db") == ("create", "ready")
    assert {request.method for request in proxy.requests} == {"GET"}
    assert site.disks() == []


def test_create_hands_the_plugin_what_the_file_says(site):
    site.csi(
        capacity_min="1GiB",
        capacity_max="2GiB",
        parameters={"tier": "ssd"},
        secrets={"key": "hunter2"},
        mount_options={"fs_type": "xfs", "mount_flags": ["noatime"]},
    )
    assert site.apply().expect(0).of("db") == ("create", "done")
    (call,) = site.calls()
    request = call.request
    assert (request.capacity_range.required_bytes, request.capacity_range.limit_bytes) == (
        GIB,
        2 * GIB,
    )
    assert (dict(request.parameters), dict(request.secrets)) == (
        {"tier": "ssd"},
        {"key": "hunter2"},
    )
    assert list(request.capabilities[0].mount.mount_flags) == ["noatime"]
    assert site.disk().size == GIB


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"capacity_min": "0GiB", "capacity_max": "0GiB"},
        {"capacity_min": "1.5GB", "capacity_max": "1.5GB"},  # which the plugin rounds up
        {"plugin_id": "nfs", "capacity_min": "2GiB"},  # which reports no size
        {"secrets": {"key": "k"}, "mount_options": {"mount_flags": ["ro", "password=p"]}},
        {"topology_request": {"required": {"topology": {"segments": {"zone": "a"}}}}},
    ],
    ids=["no size", "size zero", "rounded", "sizeless plugin", "secrets", "topology"],
)
def test_a_second_apply_writes_nothing(site, proxy, fields):
    site.csi(**fields)
    site.apply().expect(0)
    proxy.requests.clear()
    for _ in range(3):
        assert site.apply().expect(0).of("db") == ("none", "in_sync")
    assert proxy.writes == []
    assert len(site.calls()) == 1


def test_what_the_cli_made_is_adopted_without_a_volume_write(site, proxy):
    options = {"fs_type": "ext4", "mount_flags": ["noatime"]}
    site.cluster.cli(
        "volume",
        "create",
        site.csi(capacity_min="1GiB", secrets={"key": "k"}, mount_options=options),
    )
    assert site.diff().expect(0).of("db") == ("none", "in_sync")
    assert site.apply().expect(0).of("db") == ("none", "in_sync")
    assert proxy.volume_writes == []
    shard = site.variables()[f"volward/{site.ns}/ledger/0"]["Items"]
    assert shard["format"] == "5"
    assert site.disk().id in shard[f"csi {site.ns}/db"]


def test_external_id_registers_the_disk_that_exists(site):
    disk = site.cluster.plugins["folders"].add_disk(site.name("old"), GIB)
    site.csi(external_id=disk.id, context={"export": "/a"})
    result = site.apply().expect(0)
    assert (result.of("db"), result["db"]["mode"]) == (("register", "done"), "register")
    assert (site.disk(), site.volume()["Context"]) == (disk, {"export": "/a"})
    assert site.calls() == []


def test_a_plugin_with_no_controller_means_register(site):
    site.csi("share", plugin_id="shares", context={"server": "nas"})
    site.csi("bare", plugin_id="shares")
    site.csi("forced", plugin_id="shares", volward={"mode": "create"})
    result = site.apply().expect(3)
    assert result.of("share") == result.of("bare") == ("register", "done")
    assert "cannot create" in result.words("forced")
    assert site.ids() == ["bare", "share"]


def test_external_id_equal_to_id_needs_a_mode(site):
    site.csi(external_id="db")
    assert 'mode = "create"' in site.apply().expect(3).words("db")
    assert site.disks() == []
    site.csi(external_id="db", volward={"mode": "create"})
    site.apply().expect(0)
    site.lose_ledger()
    site.csi(external_id="db")
    assert site.diff().expect(0)["db"]["mode"] == "create"


def test_mutable_fields_change_in_place(site):
    site.csi()
    site.apply().expect(0)
    disk = site.mark()
    site.csi(capability=(WRITER, READER), mount_options={"fs_type": "xfs"}, context={"a": "b"})
    result = site.apply().expect(0)
    assert result.of("db") == ("update", "done")
    assert {c["field"] for c in result["db"]["changes"]} == {
        "capability",
        "context.a",
        "mount_options.fs_type",
    }
    live = site.volume()
    assert (len(live["RequestedCapabilities"]), live["MountOptions"]["FSType"]) == (2, "xfs")
    assert live["Context"] == {"a": "b", "folder": disk.id}
    assert site.disk() == disk
    assert len(site.calls()) == 1


@pytest.mark.parametrize("volume_id", ["a[0]", "a b", "a?b#c", "a%20b", "é", "create", "delete"])
def test_an_odd_id_reaches_only_its_own_volume(site, volume_id):
    site.csi("a")
    site.csi(volume_id, file="odd.hcl", capacity_min="1GiB")
    site.apply().expect(0)
    site.csi(volume_id, file="odd.hcl", capacity_min="2GiB", parameters={"p": "1"})
    site.apply().expect(0)
    assert site.disk(volume_id).size == 2 * GIB
    assert [call.method for call in site.calls() if call.disk == site.name("a")] == ["CreateVolume"]


def test_an_id_that_is_a_prefix_of_an_undeclared_volume_leaves_that_alone(site):
    site.cluster.cli("volume", "create", site.csi("db-logs"))
    before = site.volume("db-logs")["ModifyIndex"]
    site.remove("db-logs")
    site.csi("db")
    assert site.apply("--prune").expect(0).of("db") == ("create", "done")
    assert site.volume("db-logs")["ModifyIndex"] == before
    assert len(site.disks()) == 2


def test_the_files_namespace_wins_over_the_environment(site):
    site.csi()
    site.apply(NOMAD_NAMESPACE="default").expect(0)
    site.csi("here", namespace=None)
    site.apply("--new-source", NOMAD_NAMESPACE=site.ns).expect(0)
    assert site.ids() == ["db", "here"]


def test_an_invalid_file_and_an_absent_plugin_hold_only_their_volumes(site):
    site.csi("good")
    site.csi("later", plugin_id="not-yet")
    broken = site.csi("broken", capacty_min="1GiB")
    result = site.apply().expect(2)
    (problem,) = result.json["problems"]
    assert (problem["file"], problem["line"]) == (str(broken), 10)
    assert result.of("later") == ("create", "waiting")
    assert site.ids() == ["good"]
    site.remove("broken")
    site.apply().expect(1)


def test_a_missing_namespace_is_caught_before_a_disk_is_made(site):
    site.csi(namespace="nowhere")
    assert "nomad namespace apply nowhere" in site.apply().expect(3).words("db")
    assert site.calls() == []


def test_two_volumes_of_one_name_get_no_disk(site, new_site):
    other = new_site(site.cluster)
    site.csi("a", name=site.name("same"))
    site.csi("b", name=site.name("same"), namespace=other.ns)
    assert f"{other.ns}/b" in site.apply().expect(2).words("a")
    assert site.calls() == []
    site.remove("b")
    site.apply().expect(0)
    other.csi("c", name=site.name("same"))
    assert f"{site.ns}/a" in other.apply().expect(3).words("c")
    assert len(site.calls()) == 1


def test_passing_faults_are_retried_and_refusals_are_not(site):
    site.csi()
    site.fail("CreateVolume", "PERMISSION_DENIED", detail="quota is not yours")
    assert "quota is not yours" in site.apply().expect(2).words("db")
    assert len(site.calls()) == 1
    site.heal()
    site.fail("CreateVolume", "UNAVAILABLE", times=2)
    site.apply().expect(0)
    assert (len(site.calls()), len(site.disks())) == (4, 1)


def test_a_plugin_that_hangs_does_not_hold_up_another(site):
    site.csi("quick", plugin_id="nfs")
    site.apply().expect(0)
    site.csi("quick", plugin_id="nfs", parameters={"p": "1"})
    for number in range(12):
        site.csi(f"a{number}")
    saw_recreate = []

    def hang(_):
        deadline = time.monotonic() + 30
        while (
            not (done := "-vw" in (site.volume("quick") or {}).get("Name", ""))
            and time.monotonic() < deadline
        ):
            time.sleep(0.1)
        saw_recreate.append(done)

    site.intercept("CreateVolume", hang)
    site.apply().expect(0)
    assert saw_recreate == [True] * 12


def test_a_job_that_waits_for_the_volume_is_woken(site):
    site.submit("db")
    site.csi()
    assert site.diff()["db"]["jobs"] == ["app"]
    site.apply().expect(0)
    site.running()
    assert site.disk().mounts
