"""Hooks on real agents: a point is good only if it was taken in the pause, and each pause ends."""

import threading
import time

import pytest

from sandbox.cluster import eventually
from support import command
from support.hooked import FREEZE, HOOKS, LOCK, THAW, VOLUMES, Hooked
from support.site import POLICIES
from support.tls import certificates

HOURLY = {"every": "1h", "keep": 2}
BRIEF = HOOKS | {"timeout": "2s"}

pytestmark = pytest.mark.usefixtures("files_at_rest")


@pytest.fixture
def app(site):
    if site.cluster.version < (1, 7):
        pytest.skip("actions came with Nomad 1.7")
    return Hooked(site).start()


def hang(app, disk="data"):
    """The plugin's call for that volume waits. Gives the events for its arrival and its end."""
    arrived, go_on = threading.Event(), threading.Event()

    def wait(call):
        if call.disk.endswith(disk):
            arrived.set()
            go_on.wait(60)

    app.on_snapshot(wait)
    return arrived, go_on


@pytest.mark.parametrize("freeze", [FREEZE, LOCK], ids=["exits", "says-ready"])
def test_a_point_is_taken_in_order_between_one_before_and_one_after(site, app, freeze):
    app.behave(freeze=freeze)
    app.declare(snapshots=HOURLY)

    site.apply().expect(0)

    data, wal = app.expect_order()
    assert app.log == ["freeze", "thaw"]
    assert (data["volume"], wal["volume"]) == VOLUMES
    assert data["created"] < wal["created"]
    assert data["point"] == wal["point"]
    assert data["point"].startswith("app-")
    assert (data["hooks"], wal["hooks"]) == ("ran", "ran")


def test_each_member_of_a_set_has_its_own_pause_and_all_are_one_point(site):
    app = Hooked(site, members=2).start()

    taken = app.create().expect(0).json

    assert app.log == ["freeze", "thaw"] * 2
    assert len({each["point"] for each in taken}) == 1
    assert len(app.expect_order()) == 4


def test_with_no_running_allocation_no_hook_is_needed(site, app):
    site.release()

    assert [each["hooks"] for each in app.create().expect(0).json] == ["idle", "idle"]
    assert app.log == []


def test_a_before_that_fails_takes_no_point_and_shows_the_end_of_its_output(site, app):
    app.behave(freeze=f"{FREEZE}; seq 200000; printf 'disk \\033[31mfull\\n' >&2; exit 7")
    app.declare(snapshots=HOURLY)

    failed = site.apply().expect(2)

    for row in (failed[each] for each in VOLUMES):
        assert (row["state"], row["cause"]) == ("failed", "hook_failed")
        assert "hook freeze in job app" in row["reason"]
        assert "exited with 7" in row["reason"]
        assert "full" in row["reason"]
        assert len(row["reason"]) < 1000
    assert (app.log, site.calls("CreateSnapshot")) == (["freeze", "thaw"], [])
    assert "exited with 7" in site.diff().expect(0).words("data")
    assert "\033" not in site.run("diff", site.folder).out
    app.behave(freeze=FREEZE)
    site.apply().expect(0)
    assert len(app.expect_order()) == 2
    assert site.diff().words("data").strip() == ""


def test_a_point_whose_after_fails_is_not_kept_and_the_after_is_tried_again(site, app):
    app.behave(thaw="echo busy; exit 1")
    app.declare(snapshots=HOURLY)

    failed = site.apply().expect(2)

    assert "may still be paused" in failed.words("data")
    assert (app.is_frozen, site.snapshots()) == (True, [])
    app.behave(thaw=THAW)
    site.apply().expect(0)
    assert app.log == ["freeze", "thaw", "thaw", "thaw", "freeze", "thaw"]
    assert len(app.expect_order()) == 2


def test_a_lock_that_ends_before_the_snapshots_do_spoils_the_point(site, app):
    app.behave(freeze="echo ready; while [ ! -e asked ]; do sleep 0.05; done")
    app.on_snapshot(lambda _: ((app.folder / "asked").touch(), time.sleep(1.5)))

    assert "ended before its input was closed" in app.create().expect(2).err
    assert app.expect_order() == []


@pytest.mark.parametrize(
    ("ending", "words"), [("echo lost; exit 1", "exited with 1"), ("sleep 30", "still runs")]
)
def test_a_lock_that_does_not_end_well_spoils_the_point(site, app, ending, words):
    app.behave(freeze=f"{LOCK}; {ending}")
    app.declare(hooks=HOOKS | {"timeout": "5s"})

    assert words in app.create().expect(2).err
    assert app.expect_order() == []


def test_an_after_that_fails_is_owed_until_it_succeeds_or_a_later_point_does(site, app):
    app.behave(thaw="test -e frozen -a -e mended && rm frozen")
    assert "may still be paused" in app.create().expect(2).err
    for _ in range(3):
        assert site.apply().expect(2)["data"]["cause"] == "hook_failed"
    assert "may be paused" in site.run("show", "data", site.folder).out
    (app.folder / "frozen").rename(app.folder / "mended")
    site.apply().expect(2)
    site.skip(70)

    app.create().expect(0)

    site.apply().expect(0)
    assert len(app.expect_order()) == 2


def test_a_slow_plugin_does_not_stretch_the_pause_past_the_timeout(site, app):
    app.declare(hooks=BRIEF)
    arrived, go_on = hang(app)
    process = site.spawn("snapshot", "create", *VOLUMES, site.folder)
    assert arrived.wait(60)

    eventually(lambda: app.log == ["freeze", "thaw"] and not app.is_frozen, "the thaw")

    go_on.set()
    assert "within the hooks' timeout of 2s" in command.finish(process).expect(2).err
    assert app.expect_order() == []
    assert not any(call.disk.endswith("awal") for call in site.calls("CreateSnapshot"))


def test_a_before_that_takes_effect_after_its_timeout_is_undone_again(site, app):
    app.behave(freeze=f"until grep -q thaw log; do sleep 0.05; done; sleep 0.5; {FREEZE}")
    app.declare(hooks=BRIEF)

    assert "was not done within 2s" in app.create().expect(2).err
    assert app.log == ["freeze", "thaw", "thaw"]
    assert app.expect_order() == []


def test_an_action_that_the_job_does_not_declare_runs_nothing_and_takes_nothing(site, app):
    app.declare(hooks=HOOKS | {"after": "thow"})

    assert "job app declares no action thow" in app.create().expect(2).err
    assert (app.log, app.expect_order()) == ([], [])


def test_a_task_that_restarts_in_the_pause_spoils_the_point(site, app):
    path = f"client/allocation/{app.allocations[0]['ID']}/restart"

    def started():
        (only,) = site.get("job/app/allocations")
        return (state := only["TaskStates"]["sleep"])["State"] == "running" and state["Restarts"]

    def restart(call):
        if call.disk.endswith("data"):
            site.cluster.api("PUT", path, {}, namespace=site.ns)
            eventually(started, "the restart")

    app.on_snapshot(restart)

    assert "started or ended during the snapshots" in app.create().expect(2).err
    assert app.expect_order() == []


@pytest.mark.parametrize("words", [["apply"], ["snapshot", "create", *VOLUMES]], ids=lambda w: w[0])
def test_a_command_that_is_terminated_ends_the_pause_first(site, app, words):
    app.declare(snapshots=HOURLY)
    arrived, go_on = hang(app)
    process = site.spawn(*words, site.folder)
    assert arrived.wait(60)

    process.terminate()

    command.finish(process).expect(143)
    assert (app.log, app.is_frozen) == (["freeze", "thaw"], False)
    go_on.set()
    site.apply().expect(0)
    assert len(app.expect_order()) == 2


def test_a_lock_ends_when_volward_is_killed_and_no_other_runs(site, app):
    app.behave(freeze=LOCK.replace("cat", "cat > /dev/null"))
    arrived, go_on = hang(app)
    process = site.spawn("snapshot", "create", *VOLUMES, site.folder)
    assert arrived.wait(60)
    assert app.is_frozen

    process.kill()

    process.communicate()
    eventually(lambda: not app.is_frozen, "the end of the lock")
    go_on.set()


@pytest.mark.parametrize("hook", ["freeze", "thaw"])
def test_after_a_kill_inside_a_hook_the_new_allocation_is_thawed(site, app, hook):
    app.behave(**{hook: f"{FREEZE}; touch inside; exec sleep 20"})
    app.declare(snapshots=HOURLY)
    process = site.spawn("apply", site.folder)
    eventually((app.folder / "inside").exists, "the hook")
    process.kill()
    process.communicate()
    site.free_write_lock()
    old = app.allocations[0]["ID"]
    site.cluster.api("PUT", f"allocation/{old}/stop", namespace=site.ns)
    eventually(lambda: site.running()[0]["ID"] != old, "the next allocation")
    app.behave(freeze=FREEZE, thaw=THAW)
    app.declare(paused=True)
    site.run("freeze", "--reason=release").expect(0)
    site.skip(60)

    site.apply().expect(0)

    assert not app.is_frozen
    assert not any(each["ready"] for each in app.listed())


@pytest.mark.long
@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_the_next_leader_ends_the_pause_and_takes_a_whole_point(site, app, ending):
    first = site.loop()
    first.until("data", "in_sync")
    arrived, go_on = hang(app, "awal")
    app.declare(snapshots=HOURLY)
    first.post()
    assert arrived.wait(60)

    getattr(first.process, ending)()

    first.process.wait(30)
    assert app.is_frozen == (ending == "kill")
    go_on.set()
    for lock in ("write", "leader"):
        site.free_lock(lock)
    spoiled = {each["name"] for each in app.listed()}
    site.loop()
    eventually(lambda: [e["complete"] for e in app.listed()] == [True] * 2, "a point", 120, 0.5)
    assert spoiled.isdisjoint(each["name"] for each in app.expect_order())


def test_the_shipped_policy_is_what_hooks_need(site, app):
    rules = (POLICIES / "hooks.hcl").read_text()

    refused = app.create(NOMAD_TOKEN=site.token("apply")).expect(2)
    on_the_node = app.create(NOMAD_TOKEN=site.token("apply", rules)).expect(2)

    assert all("alloc-exec" in each.err for each in (refused, on_the_node))
    assert (app.log, app.expect_order()) == ([], [])
    rules = rules.replace('# "alloc-node-exec"', '"alloc-node-exec"')
    app.create(NOMAD_TOKEN=site.token("apply", rules)).expect(0)
    assert site.run("snapshot", "list", NOMAD_TOKEN=site.token("diff")).expect(0).out.count("ran")


def test_hooks_run_through_the_tasks_api_socket(site, app):
    rules = 'namespace "*" { capabilities = ["alloc-exec", "alloc-node-exec"] }'
    site.policy(rules, f"-namespace={site.ns}", "-job=host-of-the-loop")

    app.create(**site.privileged_task_env()).expect(0)

    assert [each["hooks"] for each in app.expect_order()] == ["ran", "ran"]


def test_hooks_run_over_mutual_tls(own_cluster, new_site):
    cluster = own_cluster(clients=1)
    own = certificates(cluster.root)
    files = (
        f'ca_file = "{own.authority}"  cert_file = "{own.server[0]}"  key_file = "{own.server[1]}"'
    )
    agent = cluster.add_client(blocks=f"tls {{ http = true  verify_https_client = true  {files} }}")
    cluster.await_clients()
    app = Hooked(new_site(cluster)).start()
    env = {"NOMAD_ADDR": f"https://127.0.0.1:{agent.http}", "NOMAD_CACERT": own.authority}
    env |= {"NOMAD_CLIENT_CERT": own.client[0], "NOMAD_CLIENT_KEY": own.client[1]}

    app.create(**env, NOMAD_TLS_SERVER_NAME="server.global.nomad").expect(0)

    assert [each["hooks"] for each in app.expect_order()] == ["ran", "ran"]


def test_a_snapshot_by_hand_does_not_skip_hooks_for_want_of_the_file(site, app, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    unread = app.run("snapshot", "create", *VOLUMES, elsewhere).expect(0)
    assert "so it gets no hooks" in unread.err
    assert tuple(each["volume"] for each in unread.json) == VOLUMES
    app.create().expect(0)

    refused = site.run("snapshot", "create", "data", elsewhere).expect(2)

    assert "has hooks, which only its file names" in refused.err
    site.write("data.hcl", "type = ")
    assert "data.hcl:1:" in app.create().expect(2).err


def test_a_growth_waits_for_one_point_with_hooks_and_is_blocked_by_one_that_fails(site, app):
    app.behave(freeze="exit 3")
    app.declare(snapshots={"before_change": True, "keep": 2}, fields={"capacity_min": "5GiB"})

    blocked = site.apply().expect(3)

    assert all("exited with 3" in blocked.words(each) for each in VOLUMES)
    assert site.calls("ControllerExpandVolume") == []
    app.behave(freeze=FREEZE)
    site.apply().expect(0)
    data, wal = app.expect_order()
    assert (data["kind"], data["hooks"], data["point"]) == ("before_change", "ran", wal["point"])
    assert app.log == ["freeze", "thaw"] * 2
