"""A plugin's call that takes long holds up its own volume, and nothing else."""

import signal
import time

import pytest

from sandbox.cluster import eventually
from sandbox.plugin import RefusedError
from support.command import finish
from support.hanging import Hang
from volward.apply.steps import SLOW_AFTER
from volward.model.ops import CALLS_PER_PLUGIN, LONGEST_CALL


def handed_over(site, count=1):
    def found():
        variable = site.cluster.get(f"var/volward/{site.ns}/calls")
        return variable and variable["Items"]["calls"].count('"sender"') == count

    eventually(found, f"{count} calls to be made known")


def outcome(result, volume_id):
    return result[volume_id]["state"], result[volume_id]["cause"]


@pytest.mark.parametrize("command", ["run", "apply"])
def test_another_process_gets_the_lock_and_does_not_send_the_call_again(site, command):
    site.csi("slow")
    with Hang(site, "CreateVolume", "slow") as creates:
        first = site.loop() if command == "run" else site.spawn("apply", site.folder)
        handed_over(site)
        other = site.folder.parent / "quick.hcl"
        site.csi("quick").rename(other)
        result = site.run("apply", site.folder, other, "--format=json", "--lock-wait=2s").expect(1)
        assert outcome(result, "slow") == ("waiting", "in_progress")
        assert site.ids() == ["quick"]
        reader = site.token("diff")
        assert outcome(site.diff(NOMAD_TOKEN=reader), "slow") == ("waiting", "in_progress")
    if command == "run":
        first.until("slow", "in_sync")
    else:
        assert "created" in finish(first).expect(0).out
    handed_over(site, 0)
    assert (len(creates.calls), site.ids()) == (1, ["quick", "slow"])


def test_after_ctrl_c_the_call_is_waited_for_until_it_lands(site):
    site.csi()
    with Hang(site, "CreateVolume") as creates:
        process = site.spawn("apply", site.folder)
        creates.reached()
        process.send_signal(signal.SIGINT)
        finish(process).expect(130)
        site.remove("db")
        site.csi("pg", name=site.name("db"))
        assert outcome(site.apply("--lock-wait=0s").expect(1), "pg") == ("waiting", "in_progress")
    eventually(site.volume, "the create to land")
    assert outcome(site.apply().expect(3), "pg") == ("blocked", "name_taken")
    assert len(creates.calls) == 1


def test_a_call_that_never_lands_is_sent_again_once_nomad_must_have_given_it_up(site):
    site.csi()
    with Hang(site, "CreateVolume") as creates:
        site.fail("CreateVolume", "INTERNAL", times=1)
        process = site.spawn("apply", site.folder)
        creates.reached()
        process.send_signal(signal.SIGINT)
        finish(process).expect(130)
    site.apply("--lock-wait=0s").expect(1)
    site.skip(LONGEST_CALL)
    site.apply().expect(0)
    assert (len(creates.calls), site.ids()) == (2, ["db"])


@pytest.mark.parametrize("command", ["run", "apply"])
def test_a_read_that_fails_in_mid_pass_sends_no_create_twice(site, proxy, command):
    site.csi()
    with Hang(site, "CreateVolume") as creates:
        first = site.loop() if command == "run" else site.spawn("apply", site.folder)
        creates.reached()
        proxy.before = lambda request: (
            (403, b"Permission denied") if request.path == "vars" else None
        )
        if command == "run":
            eventually(lambda: first.events("pass.failed"), "the pass to fail")
        else:
            finish(first).expect(2)
        proxy.before = lambda request: None
        assert outcome(site.apply("--lock-wait=0s").expect(1), "db") == ("waiting", "in_progress")
        if command == "run":
            first.until("db", "waiting")
    eventually(lambda: site.apply().code == 0, "the create to land")
    assert len(creates.calls) == 1


def test_a_plugin_that_answers_nothing_gets_no_more_calls_and_all_are_made_in_the_end(site):
    names = [f"db{number}" for number in range(CALLS_PER_PLUGIN + 2)]
    for name in names:
        site.csi(name)
    with Hang(site, "CreateVolume") as creates:
        process = site.spawn("apply", site.folder)
        handed_over(site, CALLS_PER_PLUGIN)
        result = site.apply("--lock-wait=0s").expect(1)
        assert {outcome(result, name) for name in names} == {("waiting", "in_progress")}
        assert len(creates.calls) == CALLS_PER_PLUGIN
    finish(process).expect(0)
    assert (site.ids(), len(creates.calls)) == (names, len(names))


def test_a_slow_call_that_fails_for_the_moment_is_tried_again(site):
    site.csi()
    failures = [RefusedError("DEADLINE_EXCEEDED", "still busy")]

    def time_out(call):
        if failures:
            handed_over(site)
            raise failures.pop()

    site.intercept("CreateVolume", time_out)
    assert site.apply().expect(0).of("db") == ("create", "done")
    assert len(site.calls("CreateVolume")) == 2


def test_the_step_after_a_slow_one_is_taken(site, proxy):
    """A retired disk gets its secrets again, which takes long each time, and then its delete."""
    site.set_variable("storage/key", key="one")
    settings = {"on_remove": "delete", "grace": "1h"}
    site.csi(secrets={"key": "${nomad:storage/key#key}"}, volward=settings)
    site.csi("kept")
    site.apply().expect(0)
    disk = site.mark()
    site.remove("db")
    site.apply("--prune").expect(0)
    site.skip(3600)
    proxy.requests.clear()
    proxy.before = lambda r: time.sleep(SLOW_AFTER + 1.5) if r.path.endswith("/create") else None
    site.apply("--prune").expect(0)
    assert [each.method for each in proxy.volume_writes] == ["PUT", "DELETE"]
    assert not disk.folder.exists()


def test_a_step_that_the_newest_plan_no_longer_wants_is_not_sent(site, proxy):
    """The file comes back while the worker takes its last look before the delete."""
    site.csi("kept")
    file = site.host(volward={"on_remove": "delete", "grace": "0s"})
    loop = site.loop("--prune", "--interval=100ms")
    loop.until(site.name("data"), "in_sync")
    folder, text, (volume,) = site.host_folder(), file.read_text(), site.hosts()

    def bring_the_file_back(request):
        is_due = any(each["op"] == "delete" for each in loop.events("volume.step"))
        if request.path == f"volume/host/{volume['ID']}" and is_due and not file.exists():
            site.write(file.name, text)
            loop.until(site.name("data"), "waiting")

    proxy.before = bring_the_file_back
    file.unlink()
    eventually(lambda: loop.events("volume.step_dropped") or not folder.exists(), "the step")
    assert folder.exists()


def test_a_call_that_a_gateway_gives_up_on_is_not_sent_again(site, proxy):
    site.csi()

    def time_out(request):
        if request.path.endswith("/create"):
            time.sleep(SLOW_AFTER)
            return 504, b"<html>Gateway Time-out</html>"
        return None

    proxy.before = time_out
    for _ in range(2):
        assert outcome(site.apply("--lock-wait=0s").expect(1), "db") == ("waiting", "in_progress")
    assert len(proxy.volume_writes) == 1
    proxy.before = lambda request: None
    site.skip(LONGEST_CALL)
    site.apply().expect(0)
