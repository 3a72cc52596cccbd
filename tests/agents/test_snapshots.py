"""Snapshots on a schedule, before a change and by hand, judged by what the plugin has."""

import threading
import time
from itertools import pairwise

import pytest

from sandbox.cluster import eventually
from support.command import git
from support.files import GIB, HOUR
from support.snapshots import Database
from volward.model.ops import LONGEST_CALL

pytestmark = pytest.mark.usefixtures("files_at_rest")
HOURLY = {"every": "1h", "keep": 2}
CAREFUL = {"before_change": True, "keep": 2}
AT_ONCE = "--copy-wait=0s"


def rounds(db, *texts, code=0):
    for text in texts:
        db.write(text)
        db.site.skip(HOUR + 60)
        db.site.apply().expect(code)


# The schedule


def test_apply_takes_each_time_once_and_makes_up_for_missed_ones_once(site):
    db = Database(site).start()
    before = site.diff().expect(0).json["plan_id"]
    db.declare(snapshots={"every": "1h", "keep": 9})
    due = site.diff().expect(0)
    assert (due.json["plan_id"], db.stored()) == (before, [])
    assert "was taken" in site.apply().expect(0).words("db")
    site.apply().expect(0)
    assert db.stored() == ["good"]

    db.write("later")
    site.skip(50 * HOUR)
    site.apply().expect(0)
    site.apply().expect(0)
    assert db.stored() == ["good", "later"]
    assert len(site.calls("CreateSnapshot")) == 2


def test_keep_deletes_only_what_its_rule_took_and_nothing_once_the_rule_is_gone(site):
    db = Database(site).start("by hand")
    db.take()
    db.declare(snapshots=HOURLY)
    rounds(db, "1", "2", "3", "4")
    assert db.stored() == ["by hand", "3", "4"]

    db.declare(snapshots={"before_change": True, "keep": 1})
    rounds(db, "5")
    site.remove("db")
    site.csi("other")
    site.apply("--prune").expect(0)
    assert db.stored() == ["by hand", "3", "4"]
    assert [each["kind"] for each in db.listed("db")] == ["manual", "scheduled", "scheduled"]


@pytest.mark.parametrize("trouble", ["refused", "never ready"])
def test_keep_never_deletes_the_last_ready_one_while_newer_ones_fail(site, trouble):
    db = Database(site).start()
    db.declare(snapshots={"every": "1h", "keep": 1})
    rounds(db, "good")
    gate = threading.Event()
    db.behave(
        **({"snapshot_refusal": "INTERNAL"} if trouble == "refused" else {"snapshot_gate": gate})
    )
    db.write("newer")
    for _ in range(3):
        site.skip(13 * HOUR)
        last = site.apply(AT_ONCE)
    assert db.stored()[0] == "good"
    assert db.listed()[0]["ready"]
    if trouble == "refused":
        assert (last.code, last["db"]["cause"], len(db.listed())) == (2, "snapshot", 2)
        assert "fails: the plugin answered Internal" in site.diff().expect(0).words("db")

    db.behave()
    site.apply().expect(0)
    assert db.stored() == ["newer"]


def test_an_old_checkout_with_a_smaller_keep_deletes_none(site):
    db = Database(site).start()
    git(site.folder, "init")
    for keep in (1, 5):
        db.declare(snapshots={"every": "1h", "keep": keep})
        git(site.folder, "add", ".")
        git(site.folder, "commit", "-m", "Keep")
    rounds(db, "1", "2")
    git(site.folder, "checkout", "HEAD~1")
    assert "keep deletes no snapshot" in site.apply().expect(0).words("db")
    assert db.stored() == ["1", "2"]


def test_a_revert_of_a_lower_keep_drops_the_deletes_that_were_queued(site, proxy):
    site.skip(-4 * (HOUR + 60))  # the loop below goes by the real clock
    db = Database(site).start()
    db.declare(snapshots={"every": "1h", "keep": 9})
    rounds(db, "1", "2", "3", "4")
    sent, answered = threading.Event(), threading.Event()

    def hold_deletes(request):
        if request.method == "DELETE" and request.path.endswith("/snapshot"):
            sent.set()
            answered.wait(100)

    proxy.before = hold_deletes
    db.declare(snapshots={"every": "1h", "keep": 1})
    loop = site.loop("--interval=100ms")
    assert sent.wait(60)
    db.declare(snapshots={"every": "1h", "keep": 9})
    eventually(lambda: sum(each["ready"] for each in db.listed()) == 3, "the marks to be lifted")
    answered.set()
    eventually(lambda: len(db.listed()) == 3, "the delete that was sent")
    loop.stop()
    site.apply().expect(0)
    assert db.stored() == ["2", "3", "4"]


def test_the_members_of_a_set_are_taken_together(site):
    db = Database(site)
    for count, expected in ((2, 2), (3, 3)):
        db.declare(per_alloc={"count": count}, snapshots=HOURLY)
        site.apply().expect(0)
        assert len(db.stored()) == expected
        site.skip(HOUR / 3)
    site.skip(HOUR)
    site.apply().expect(0)
    newest = db.listed("db")[3:]
    assert sorted(each["volume"] for each in newest) == ["db[0]", "db[1]", "db[2]"]
    assert len({each["name"].split("-", 2)[2][:15] for each in newest}) == 1


def test_one_that_is_ready_later_is_asked_after_until_then_and_never_again(site):
    db = Database(site, snapshot_calls=2, snapshots_again=True).start()
    db.declare(snapshots=HOURLY)
    site.apply().expect(0)
    db.write("later")
    site.apply().expect(0)
    assert (db.stored(), len(site.calls("CreateSnapshot"))) == (["good"], 3)


def test_half_a_snapshot_that_a_repeat_calls_done_is_replaced(site):
    db = Database(site, "csi-nfs", provider="own.example", snapshots_again=False).start()
    db.declare(snapshots=HOURLY)
    db.behave(snapshot_refusal="INTERNAL", leaves_failed_snapshot=True)
    site.apply().expect(2)
    db.behave()
    site.apply().expect(0)
    assert db.stored() == ["good"]


def test_a_schedule_on_a_plugin_without_snapshots_is_blocked_and_the_volume_is_made(site):
    site.csi(volward={"snapshots": HOURLY})
    result = site.apply().expect(3)
    assert (result["db"]["cause"], site.ids()) == ("cannot_snapshot", ["db"])
    assert "done meanwhile: create" in result.words("db")


def test_a_pass_ends_although_each_round_outlasts_the_interval(site):
    db = Database(site).start()
    site.intercept("CreateSnapshot", lambda _: time.sleep(1.2), db.plugin_id)
    db.declare(snapshots={"every": "1s", "keep": 5})
    site.apply().expect(0)
    assert db.stored() == ["good"]


@pytest.mark.long
def test_three_copies_and_a_failover_never_take_one_twice(site):
    db = Database(site).start()
    db.declare(snapshots={"every": "3s", "keep": 100})
    loops = [site.loop("--interval=60s") for _ in range(3)]
    for count in (2, 4):
        eventually(lambda count=count: len(site.snapshots()) >= count, "the next snapshot")
        leader = next(each for each in loops if each.metric("volward_leader"))
        loops.remove(leader)
        leader.stop()
    eventually(lambda: len(site.snapshots()) >= 5, "the last copy's snapshot")
    loops[0].stop()
    site.apply().expect(0)
    times = [each["created"] for each in db.listed()]
    assert min(after - before for before, after in pairwise(times)) >= 3
    assert [each.takes for each in site.snapshots()] == [1] * len(db.stored())


@pytest.mark.long
def test_a_snapshot_that_hangs_holds_up_no_create_and_is_not_sent_again(own_cluster, new_site):
    site = new_site(own_cluster(clients=1, plugins=["folders"]))
    db, gate = Database(site), threading.Event()
    db.declare(per_alloc={"count": 3}, snapshots=HOURLY)
    site.intercept("CreateSnapshot", lambda _: gate.wait(LONGEST_CALL) and None, db.plugin_id)
    site.loop()
    try:
        eventually(lambda: site.calls("CreateSnapshot"), "the first call")
        site.csi("other", plugin_id=db.plugin_id)
        assert site.apply("--copy-wait=0s")["other"]["state"] in ("done", "in_sync")
        assert len(site.calls("CreateSnapshot")) == 1
    finally:
        gate.set()
    eventually(lambda: [each["ready"] for each in db.listed()] == [True] * 3, "all three")
    assert len(site.calls("CreateSnapshot")) == 3


# Before a change

CHANGES = {"expand": {"capacity_min": "2GiB"}, "recreate": {"parameters": {"v": "2"}}}


@pytest.mark.parametrize("action", CHANGES)
def test_a_change_waits_until_its_snapshot_is_ready(site, action):
    gate = threading.Event()
    db = Database(site, snapshot_gate=gate).start(snapshots=CAREFUL)
    db.declare(fields=CHANGES[action], snapshots=CAREFUL)
    plan = site.diff().expect(1)
    assert plan.of("db") == (action, "ready")
    assert "a snapshot is taken first" in plan.words("db")
    writes = len(site.calls())

    waiting = site.apply(AT_ONCE, "--plan-id", plan.json["plan_id"]).expect(1)
    assert (waiting.of("db"), waiting["db"]["cause"]) == ((action, "waiting"), "snapshot")
    assert len(site.calls()) == writes
    gate.set()
    assert site.apply("--plan-id", plan.json["plan_id"]).expect(0).of("db") == (action, "done")
    assert (db.read(), db.stored()) == ("good", ["good"])
    assert [each["kind"] for each in db.listed()] == ["before_change"]


@pytest.mark.parametrize("action", CHANGES)
@pytest.mark.parametrize("plugin", ["lacks them", "fails each"])
def test_a_plugin_that_cannot_take_one_blocks_the_change(site, action, plugin):
    db = Database(site, snapshot_refusal="INTERNAL")
    db.plugin_id = db.plugin_id if plugin == "fails each" else "folders"
    db.start(snapshots=CAREFUL).declare(fields=CHANGES[action], snapshots=CAREFUL)
    writes = len(site.calls())
    result = site.apply().expect(3)
    assert (result["db"]["cause"], len(site.calls())) == ("cannot_snapshot", writes)
    assert ("Internal" if plugin == "fails each" else "cannot take") in result.words("db")
    db.declare()
    site.apply().expect(0)
    assert db.listed() == []


def test_each_growth_gets_a_snapshot_of_its_own_also_online(site):
    db = Database(site).start(snapshots=CAREFUL)
    site.claim()
    for size in (2, 3, 4):
        db.write(f"before {size}")
        db.declare(fields={"capacity_min": f"{size}GiB"}, snapshots=CAREFUL)
        site.apply().expect(0)
    assert (db.stored(), site.disk().size) == (["before 3", "before 4"], 4 * GIB)


def test_a_host_volume_under_before_change_does_not_grow_unprotected(site):
    site.write("volward.hcl", "volward { snapshots { before_change = true  keep = 1 } }")
    site.host(size="1GiB")
    site.apply().expect(0)
    site.host(size="2GiB")
    assert site.apply().expect(3)[site.name("data")]["cause"] == "cannot_snapshot"
    assert site.hosts()[0]["CapacityBytes"] == GIB
    site.host(size="2GiB", volward={"snapshots": {}})
    site.apply().expect(0)


# The commands


def test_one_is_taken_listed_and_deleted_by_hand(site):
    db = Database(site).start()
    name = db.take()
    (row,) = db.listed("db")
    assert row | {"created": 0} == {
        "name": name,
        "namespace": site.ns,
        "volume": "db",
        "snapshot_id": site.snapshots()[0].id,
        "created": 0,
        "ready": True,
        "kind": "manual",
        "plugin_id": db.plugin_id,
        "external_id": site.disk().id,
        "error": "",
        "point": name,
        "complete": True,
        "hooks": "",
    }
    assert abs(row["created"] - time.time()) < 100
    assert name in site.run("snapshot", "list").expect(0).out
    assert "did you mean db" in db.command("list", "dbb").expect(2).err
    assert "knows no snapshot" in db.command("delete", "db-1", site.folder).expect(2).err
    db.command("delete", name, site.folder).expect(0)
    assert db.stored() == []


def test_one_that_the_plugin_has_lost_or_never_took_can_be_deleted(site):
    db = Database(site).start()
    lost = db.take()
    db.fail("DeleteSnapshot", "NOT_FOUND")
    db.fail("CreateSnapshot")
    (failed,) = db.command("create", "db", site.folder).expect(2).json
    for name in (lost, failed["name"]):
        db.command("delete", name, site.folder).expect(0)
    assert db.listed() == []


def test_they_follow_a_rename(site):
    db = Database(site).start()
    name = db.take()
    db.write("damaged")
    site.remove("db")
    db.declare("pg", renamed_from="db")
    site.apply().expect(0)
    db.declare("pg", restore_from=name)
    site.apply().expect(0)
    assert db.read("pg") == "good"


# Secrets and rights


@pytest.mark.parametrize("value", ["AQD+x/9 hunter2é==", "hunter2,hunter3"])
def test_a_delete_carries_the_secrets_which_appear_nowhere(site, value):
    site.set_variable("storage/a", key=value)
    db = Database(site, "rbd")
    db.declare(fields={"secrets": {"userKey": "${nomad:storage/a#key}"}})
    name = db.start().take()
    db.fail("DeleteSnapshot", "INVALID_ARGUMENT", times=1, detail=f"bad key {value}")
    results = [db.command("delete", name, site.folder, "--log-level=debug") for _ in range(2)]
    arrives = "," not in value and site.cluster.version >= (1, 10, 2)
    assert [each.code for each in results] == [2, 0 if arrives else 2]
    assert db.stored() == ([] if arrives else ["good"])
    assert site.calls("DeleteSnapshot")[-1].request.secrets == (
        {"userKey": value} if arrives else {}
    )
    assert ("could not carry the secret userKey" in results[0].err) == ("," in value)
    assert "hunter" not in f"{results}{site.variables()}{site.diff()}"


def test_a_token_that_cannot_see_the_records_is_an_error_only_where_files_need_them(site):
    db = Database(site).start()
    name = db.take()
    paths = ("ledger/*", "source", "calls", "freeze")
    rules = "".join(f'path "volward/*/{p}" {{ capabilities = ["read", "list"] }}\n' for p in paths)
    older = site.reader(f'namespace "default" {{ variables {{\n{rules}}} }}')
    site.diff(NOMAD_TOKEN=older).expect(0)
    db.declare(restore_from=name)
    assert "snapshots/0" in site.diff(NOMAD_TOKEN=older).expect(2).err
    assert site.diff(NOMAD_TOKEN=site.token("diff")).expect(1).of("db") == ("recreate", "ready")
    site.apply(NOMAD_TOKEN=site.token("apply")).expect(0)


# Where a disk takes its snapshots with it


def test_a_removal_says_so_first_and_its_disk_is_kept_while_it_has_snapshots(site):
    db = Database(site, "zfs").start(on_remove="delete", grace="0s")
    name = db.take()
    site.remove("db")
    site.csi("other")
    assert name in site.diff("--prune").expect(1).words("db")
    for _ in range(2):
        site.apply("--prune").expect(0)
    assert (db.stored(), len(site.retired())) == (["good"], 1)
    db.command("delete", name, site.folder).expect(0)
    site.apply("--prune").expect(0)
    assert site.retired() == []


@pytest.mark.parametrize("fate", ["die", "outlive"])
def test_a_purge_says_so_first(site, fate):
    db = Database(site, snapshots_on_delete=fate).start()
    name = db.take()
    db.declare(fields=CHANGES["recreate"])
    site.apply().expect(0)
    assert name in site.run("retired", "purge", "db").expect(3).out
    assert db.stored() == ["good"]
    site.run("retired", "purge", "db", "--despite-snapshots").expect(0)
    assert (site.retired(), db.stored()) == ([], ["good"] * (fate == "outlive"))


def test_where_they_are_known_to_outlive_it_a_disk_is_purged_without_a_question(site):
    db = Database(site, "ebs").start()
    db.take()
    db.declare(fields=CHANGES["recreate"])
    site.apply().expect(0)
    site.run("retired", "purge", "db").expect(0)
    assert (site.retired(), db.stored()) == ([], ["good"])
