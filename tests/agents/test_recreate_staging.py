"""A recreate builds its new disk beside the old one, and swaps only if that is new and fresh."""

import json
import signal
import threading

import pytest

from sandbox.cluster import eventually
from sandbox.habits import UNACCEPTABLE
from support.command import finish
from support.files import GIB, HOUR, MIB
from support.hanging import Hang

pytestmark = pytest.mark.usefixtures("files_at_rest")

HDD, SSD = {"pool": "hdd"}, {"pool": "ssd"}
NOW = "--copy-wait=0"


@pytest.fixture
def old(site):
    """The disk of a volume whose file asks for a recreate."""
    site.csi(parameters=HDD)
    site.apply().expect(0)
    site.csi(parameters=SSD)
    return site.mark()


@pytest.fixture
def gate(driver):
    """A copy goes on in the background until this is set."""
    done = threading.Event()
    driver(while_copying="aborts", copy_gate=done)
    yield done
    done.set()


def given_up(site):
    listed = site.run("retired", "list", "--format=json").json["retired"]
    return [each["id"] for each in listed if each["cause"] == "attempt"]


def write(disk, text):
    (disk.folder / "marker").write_text(text)


def read(site):
    return (site.disk().folder / "marker").read_text()


def test_while_it_copies_the_old_disk_keeps_its_id_and_others_go_on(site, old, gate):
    site.csi("other", capacity_min="1GiB")
    result = site.apply(NOW).expect(1)
    told = [result["db"][key] for key in ("action", "state", "cause", "data")]
    assert told == ["recreate", "waiting", "copying", "copied"]
    assert site.diff().expect(1)["db"]["cause"] == "copying"
    assert (site.ids(), site.disk()) == (["db", "other"], old)
    gate.set()
    assert site.apply().expect(0).of("db") == ("recreate", "done")
    assert (site.disk().parameters, site.has_data()) == (SSD, True)


@pytest.mark.parametrize("habit", [{"copy_calls": 2}, {"copy_seconds": 2, "deadline": 0.1}])
def test_one_apply_sees_a_short_copy_in_the_background_through(site, old, driver, habit):
    driver(while_copying="aborts" if "copy_calls" in habit else "blocks", **habit)
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data(), len(site.disks())) == (SSD, True, 2)


def test_a_parameter_that_is_refused_as_internal_fails_and_takes_nothing_away(site, old, driver):
    driver(refusal_code="INTERNAL")
    site.csi(parameters={"pool": UNACCEPTABLE})
    assert "Internal" in site.apply().expect(2).words("db")
    assert (site.ids(), site.disk()) == (["db"], old)
    site.csi(parameters=HDD)
    site.apply().expect(0)
    assert (site.disks(), given_up(site)) == ([old], [])


def test_one_that_is_refused_as_aborted_is_blocked_after_the_copy_timeout(site, old, driver):
    driver(refusal_code="ABORTED")
    site.csi(parameters={"pool": UNACCEPTABLE})
    assert "Aborted" in site.apply(NOW).expect(1).words("db")
    site.skip(12 * HOUR)
    blocked = site.apply(NOW).expect(3)
    assert all(word in blocked.words("db") for word in ("--copy-timeout", "--copy-image IMAGE"))
    assert (site.ids(), site.disk()) == (["db"], old)
    site.csi(parameters=HDD)
    site.apply().expect(0)
    site.run("retired", "purge", *given_up(site)).expect(0)
    assert given_up(site) == []


def test_a_refused_clone_is_blocked_with_the_line_that_starts_empty(site, old, driver):
    driver(clone_refuses=("pool",))
    assert "discard_once" not in site.apply().expect(3).words("db")  # a job could copy it
    site.csi(parameters=SSD, volward={"copy": "clone"})
    blocked = site.apply().expect(3)
    assert (blocked["db"]["cause"], site.disks()) == ("cannot_copy", [old])
    site.csi(parameters=SSD, volward={"discard_once": site.token_in(blocked, "db")})
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data()) == (SSD, False)


def test_after_a_revert_in_mid_copy_the_same_edit_copies_afresh(site, old, gate):
    site.apply(NOW).expect(1)
    site.csi(parameters=HDD)
    site.apply().expect(0)
    (attempt,) = given_up(site)
    assert attempt in site.run("audit", site.folder).expect(1).out
    write(old, "newer")
    site.csi(parameters=SSD)
    site.apply(NOW).expect(1)
    gate.set()
    site.apply().expect(0)
    assert (read(site), len(site.disks()), given_up(site)) == ("newer", 2, [])


def test_a_job_that_had_the_disk_during_the_copy_gets_a_new_copy(site, old, gate):
    site.apply(NOW).expect(1)
    site.claim()
    assert old.mounts, "the job gets its volume while that is being copied"
    write(old, "newer")
    site.release()
    gate.set()
    site.apply().expect(0)
    assert (read(site), len(site.disks())) == ("newer", 2)


@pytest.mark.parametrize("purged", [False, True], ids=["stopped", "purged"])
def test_a_job_that_comes_and_goes_at_the_last_moment_loses_nothing(site, proxy, old, purged):
    """Between volward's last look and its deregister, which Nomad then allows."""
    todo = [True]

    def run_a_job(request):
        if (request.method, request.path) == ("DELETE", "volume/csi/db") and todo and todo.pop():
            site.claim()
            write(old, "newer")
            site.release()
            if purged:
                site.cluster.api("DELETE", "job/app", namespace=site.ns, purge="true")

    proxy.before = run_a_job
    site.apply().expect(0)
    assert (read(site), site.disk().parameters, len(site.disks())) == ("newer", SSD, 2)


def test_a_job_that_arrives_inside_the_swap_is_woken_on_the_new_disk(site, proxy, old):
    def submit(request):
        if (request.method, request.path) == ("DELETE", "volume/csi/db"):
            site.submit()

    proxy.after = submit
    site.apply().expect(0)
    site.running()
    eventually(lambda: site.disk().mounts, "the mount")
    assert (site.disk().parameters, site.has_data()) == (SSD, True)


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_clone_that_lands_after_its_revert_is_cleaned_up(site, old, end):
    landed = threading.Event()

    def hold_the_clone(call):
        if call.request.source.volume.id:
            landed.wait(100)

    site.intercept("CreateVolume", hold_the_clone)
    process = site.spawn("apply", site.folder)
    eventually(lambda: len(site.calls("CreateVolume")) == 2, "the clone")
    process.send_signal(end)
    finish(process)
    site.free_write_lock()
    site.csi(parameters=HDD)
    assert site.apply("--lock-wait=0").of("db")[1] in ("in_sync", "done")
    landed.set()
    eventually(lambda: len(site.ids()) == 2, "the clone to land")
    site.apply().expect(0)
    assert (site.ids(), site.disks(), given_up(site)) == (["db"], [old], [])


def test_another_volumes_disk_that_the_plugin_answers_with_is_never_deleted(site, old):
    site.csi(parameters=HDD)
    site.csi("other")
    site.apply().expect(0)
    other = site.mark("other")
    site.csi(parameters=SSD)
    site.intercept("CreateVolume", lambda call: {"volume": {"volume_id": other.id}})
    assert site.apply().expect(3)["db"]["cause"] == "shared_disk"
    assert (site.ids(), site.disk(), site.has_data("other")) == (["db", "other"], old, True)


def test_copies_that_hang_leave_workers_for_a_growth(site):
    names = [f"db{number}" for number in range(8)]
    for parameters in (HDD, SSD):
        site.csi("other", capacity_min="1GiB")
        for name in names:
            site.csi(name, parameters=parameters)
        if parameters is HDD:
            site.apply().expect(0)
    with Hang(site, "CreateVolume") as clones:
        loop = site.loop("--max-destroy=8", "--interval=200ms")
        clones.reached(len(names) + 1 + 4)
        site.csi("other", capacity_min="2GiB")
        eventually(lambda: site.disk("other").size == 2 * GIB, "the growth")
        assert "copying" in loop.until("db7", "waiting")["reason"]
    eventually(lambda: len(site.retired()) == len(names) and loop.status["settled"], "every swap")
    for name in names:
        loop.until(name, "in_sync")
        assert site.disk(name).parameters == SSD


@pytest.mark.parametrize("then", [SSD, HDD], ids=["finished", "reverted"])
@pytest.mark.parametrize("steps", range(3), ids=["recorded", "set aside", "without its ID"])
def test_a_swap_that_the_first_release_left_half_done(site, old, steps, then):
    """That release set the old disk aside first, and had no staging ID in its intent."""
    site.fail("CreateVolume", "UNAVAILABLE")
    site.apply().expect(2)
    site.heal()
    path = f"volward/{site.ns}/ledger/0"
    (label, text), *_ = (i for i in site.variables()[path]["Items"].items() if i[0] != "format")
    entry = json.loads(text)
    del entry["intent"]["build"]
    site.cluster.api("PUT", f"var/{path}", {"Items": {"format": "1", label: json.dumps(entry)}})
    if steps >= 1:
        aside = site.volume() | {"ID": entry["intent"]["retired_id"]}
        site.cluster.api("PUT", "volume/csi/aside", {"Volumes": [aside]})
    if steps >= 2:
        site.deregister()
        made = site.cluster.plugins["folders"].add_disk(entry["intent"]["new"]["name"], MIB, SSD)
        write(made, "its clone had landed at the plugin")
    site.csi(parameters=then)
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data()) == (then, True)
    assert len(site.disks()) == len(site.ids()) == (2 if then is SSD else 1)


def test_the_manuals_way_back_from_a_recreate_makes_no_further_clone(site, old):
    site.apply().expect(0)
    new = site.disk()
    site.csi(parameters=HDD, volward={"paused": True})
    site.apply().expect(0)
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.csi(parameters=HDD)
    assert site.apply().expect(0).of("db") == ("none", "in_sync")
    assert (site.disk(), site.disk(*site.retired()), len(site.disks())) == (old, new, 2)


@pytest.mark.parametrize(
    ("settings", "data", "said", "unsaid"),
    [
        ({}, "copied", "data: to be copied", "empty"),
        ({"recreate": "discard"}, "retired", "starts empty", "data: to be copied"),
    ],
    ids=["clone", "discard"],
)
def test_a_plan_that_waits_says_what_becomes_of_the_data(site, old, settings, data, said, unsaid):
    site.submit(count=0)
    site.csi(parameters=SSD, volward=settings)
    for flags, cause in (((), "in_use"), (("--max-destroy=0",), "max_destroy")):
        told = site.diff(*flags)["db"]
        assert (told["cause"], told["data"]) == (cause, data)
        for form in ("text", "markdown"):
            shown = site.run("diff", site.folder, f"--format={form}", *flags).out
            assert (said in shown, unsaid in shown) == (True, False), shown


def test_a_rename_in_mid_copy_gives_that_copy_up(site, old, gate):
    site.apply(NOW).expect(1)
    site.remove("db")
    site.csi("pg", name=site.name("db"), parameters=SSD, volward={"renamed_from": "db"})
    gate.set()
    site.apply().expect(0)
    assert (site.disk("pg").parameters, site.has_data("pg")) == (SSD, True)
    assert len(site.disks()) == len(site.ids()) == 2


def test_a_restore_is_carried_out_for_a_file_that_was_paused_in_mid_copy(site, old, driver):
    site.apply().expect(0)
    driver(while_copying="aborts", copy_calls=100)
    site.csi(parameters=HDD)
    site.apply(NOW).expect(1)
    site.csi(parameters=HDD, volward={"paused": True})
    site.run("retired", "restore", "db", site.folder).expect(0)
    assert site.disk() == old


def test_a_pause_inside_the_swap_gives_the_old_disk_its_id_back(site, old):
    site.fail("ValidateVolumeCapabilities", "UNAVAILABLE", disk="db-vw")
    site.apply().expect(2)
    assert site.volume() is None
    site.csi(parameters=SSD, volward={"paused": True})
    site.apply().expect(0)
    assert site.disk() == old
