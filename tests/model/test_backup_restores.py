"""Restores from backups: of a live volume, and where its disk, its node or the ledger is lost."""

import dataclasses
import json
import re
from itertools import count

import pytest
from msgspec.structs import replace

from model.test_backup_rules import (
    HOURLY,
    apply,
    cluster,
    days,
    expect_no_trace,
    file,
    keeping,
    next_hour,
    started,
)
from support.model import spec
from volward.model.backup_order import Restore, Tend
from volward.model.history import Commit, Event
from volward.model.spec import PerAlloc
from volward.plan import plan
from volward.report import history, phrases

KINDS = pytest.mark.parametrize("kind", ["csi", "host"])


def offer(model, name="db"):
    line = json.loads(re.findall(r"restore_from = (.*) }", model.decision(name).advice)[-1])
    return tuple(line) if isinstance(line, list) else (line,)


def token(model, name="db"):
    return tuple(re.findall(r'"([0-9a-f]{8})"', model.decision(name).advice)[-1:])


def newest(model):
    return (
        max((b for b, _ in model.repository.backups.values()), key=lambda b: b.time).point_name,
    )


def lose_the_cluster(model):
    new = cluster()
    new.repository, new.now, new.files = model.repository, model.now + 60, dict(model.files)
    return new


def lose_the_node(model, name="db"):
    node = model.live(name).node_id
    model.set_node(node, ready=False)
    return node


def in_service(model, name="db"):
    """Return the data of the volume of this name whose node is up."""
    named = (each for each in model.volumes.values() if each.key.id == name)
    (volume,) = [e for e in named if not e.node_id or model.nodes[e.node_id].ready]
    return model.disks[volume.storage[1]].data


@KINDS
def test_a_point_goes_back_whole_after_a_crash_at_any_step(kind):
    for crash_after in count():
        model = cluster()
        app = model.run(volumes=("db", "wal"), kind=kind)
        model.settle(spec("db", kind), spec("wal", kind))
        started(file("db", kind), file("wal", kind), model=model)
        settings = {"restore_from": newest(model), "restart_jobs": ("app",)}
        model.write("damaged")
        model.declare(file("db", kind, **settings), file("wal", kind, **settings))

        has_ended = apply(model, crash_after=crash_after)
        apply(model)

        assert [disk.data for disk in app.placed[0].disks.values()] == ["monday"] * 2, crash_after
        assert [model.disks[e.disk.storage[1]].data for e in model.retired("db")] == ["damaged"]
        expect_no_trace(model)
        if has_ended:
            break


def test_a_dead_nodes_volumes_come_up_together_after_a_crash_at_any_step():
    for crash_after in count():
        model = cluster()
        model.run(volumes=("db", "wal"), kind="host")
        started(file("db", "host"), file("wal", "host"), model=model)
        dead = lose_the_node(model)
        line = offer(model)
        assert (model.decision().cause, offer(model, "wal")) == ("stranded", line)
        model.declare(*(file(name, "host", restore_from=line) for name in ("db", "wal")))

        has_ended = apply(model, crash_after=crash_after)
        apply(model)

        homes = {each.node_id for each in model.volumes.values()} - {dead}
        assert (in_service(model), in_service(model, "wal"), len(homes)) == ("monday", "monday", 1)
        model.apps.clear()
        model.set_node(dead, ready=True)
        apply(model, crash_after=crash_after % 8)
        apply(model)
        assert (in_service(model), [e.node for e in model.retired("db")]) == ("monday", [dead])
        assert model.diff().expect(0)["db"]["notes"] == []
        if has_ended:
            break


def test_a_node_that_returns_in_mid_restore_has_its_volume_retired_as_usual():
    model = started(file(kind="host"))
    model.disk("db").data = "later"
    dead = lose_the_node(model)
    model.held_orders = {Restore}
    model.declare(file(kind="host", restore_from=offer(model)))
    apply(model)
    model.set_node(dead, ready=True)
    apply(model)
    model.release_orders()
    apply(model)
    (retired,) = model.retired("db")
    assert (in_service(model), model.disks[retired.disk.host_path].data) == ("monday", "later")


def test_a_pinned_volume_is_restored_once_although_its_node_id_is_edited_twice():
    model = started(file(kind="host", fields={"node_id": "n0"}))
    lose_the_node(model)
    line = offer(model)
    assert "another node_id" in model.decision().advice
    model.declare(file(kind="host", fields={"node_id": "n1"}, restore_from=line))
    apply(model)
    (new,) = [each for each in model.volumes.values() if each.node_id == "n1"]
    assert model.disks[new.host_path].data == "monday"
    model.disks[new.host_path].data = "tuesday"
    model.declare(file(kind="host", fields={"node_id": "n2"}, restore_from=line))
    apply(model)
    assert in_service(model) == "tuesday"


def test_one_stranded_member_goes_back_alone():
    settings = {"per_alloc": PerAlloc(2)}
    model = started(file(kind="host", **settings))
    model.disk("db[0]").data = "later"
    lose_the_node(model, "db[1]")
    model.declare(file(kind="host", restore_from=offer(model, "db[1]"), **settings))
    apply(model)
    assert (in_service(model, "db[0]"), in_service(model, "db[1]")) == ("later", "monday")


def test_each_node_gets_its_own_backup_and_only_once():
    model = cluster()
    model.settle(spec(kind="host", settings={"per_node": True}))

    def data():
        own = (each for each in model.volumes.values() if each.name == "db")
        return {each.node_id: model.disks[each.host_path] for each in own}

    for node, disk in data().items():
        disk.data = node
    model.declare(file(kind="host", per_node=True))
    apply(model)
    model.declare(file(kind="host", per_node=True, restore_from=newest(model)))
    before = data()
    apply(model)
    apply(model)
    assert [(node, disk.data, disk is before[node]) for node, disk in sorted(data().items())] == [
        (node, node, False) for node in sorted(before)
    ]
    assert len(model.retired("db")) == 3


@KINDS
def test_a_lost_disk_is_offered_its_backup_and_never_starts_empty_unasked(kind):
    model = started(file(kind=kind, recreate="discard"))
    model.erase(model.live("db").storage[1])
    model.deregister("db")
    model.reported.clear()
    model.locks.clear()

    (blocked,) = [each for each in apply(model).decisions if each.key.id == "db"]

    assert (blocked.state, model.ids(), newest(model)[0] in blocked.advice) == ("blocked", [], True)
    model.declare(file(kind=kind, restore_from=newest(model)))
    apply(model)
    assert in_service(model) == "monday"


@KINDS
def test_a_discard_needs_a_token_and_the_empty_disk_pushes_out_no_backup(kind):
    model = started(file(kind=kind, rule=keeping(), recreate="discard"))
    edit = {"parameters": {"a": "1"}} if kind == "csi" else {"plugin_id": "q"}
    model.declare(file(kind=kind, fields=edit, rule=keeping(), recreate="discard"))
    apply(model)
    assert (model.decision().cause, in_service(model)) == ("has_backup", "monday")
    model.declare(file(kind=kind, fields=edit, rule=keeping(), discard_once=token(model)))
    apply(model)
    days(model, "new", "newer")
    assert model.repository.contents() == ["monday", "newer"]


@KINDS
@pytest.mark.parametrize("comes_back_as", ["csi", "host"])
def test_a_dead_cluster_lists_each_newest_point_and_one_line_restores_it(kind, comes_back_as):
    model = lose_the_cluster(started(file(kind=kind), file("set", kind, per_alloc=PerAlloc(2))))
    model.declare(file(kind=comes_back_as), file("new"))
    model.policy = dataclasses.replace(model.policy, dry_run=True)
    assert "could not look" in model.decision().reason
    model.policy = dataclasses.replace(model.policy, dry_run=False)

    apply(model)

    assert (model.ids(), model.decision().cause) == (["new"], "has_backup")
    assert offer(model, "set[0]") == offer(model, "set[1]")
    model.declare(
        file(kind=comes_back_as, restore_from=offer(model)),
        file("set", kind, per_alloc=PerAlloc(2), restore_from=offer(model, "set[0]")),
    )
    apply(model)
    assert [in_service(model, name) for name in ("db", "set[0]", "set[1]")] == ["monday"] * 3


@KINDS
def test_a_volume_that_is_lost_just_after_its_rename_is_offered_its_old_backups(kind):
    model = lose_the_cluster(started(file(kind=kind)))
    model.remove("db")
    model.declare(file("new", renamed_from="db"))
    apply(model)
    assert (model.ids(), model.decision("new").cause) == ([], "has_backup")
    model.declare(file("new", renamed_from="db", restore_from=offer(model, "new")))
    apply(model)
    assert in_service(model, "new") == "monday"


@KINDS
def test_the_plan_and_the_history_say_that_the_data_is_the_backups(kind):
    model = started(file(kind=kind))
    model.declare(file(kind=kind, restore_from=newest(model)))
    decision = model.decision()
    assert "data: AS IN THE BACKUP" in " ".join(phrases.facts(decision))
    event = Event(
        serial="", volume=decision.key, action="recreate", data=decision.data, means=decision.means
    )
    assert "as in the backup" in " ".join(history.details(event))


def test_nothing_starts_empty_while_the_repository_cannot_be_read():
    model = lose_the_cluster(started())
    model.refusals[Tend] = "wrong password"
    apply(model)
    assert (model.ids(), "wrong password" in model.decision().reason) == ([], True)


def test_a_line_that_was_spent_before_the_loss_does_not_bring_old_data_back():
    model = started()
    model.declare(file(restore_from=(spent := newest(model))))
    apply(model)
    days(model, "tuesday")
    model = lose_the_cluster(model)

    apply(model)

    assert (model.ids(), offer(model) != spent) == ([], True)
    assert "in place of" in model.decision().advice
    inputs = dataclasses.replace(model.world(), unrecorded_edits={file().key: Commit("abc")})
    assert plan(inputs).decisions[0].cause == "has_backup"


def test_a_token_covers_one_loss_and_not_the_next():
    model = lose_the_cluster(started(file(rule=keeping())))
    apply(model)
    model.declare(file(rule=keeping(), discard_once=token(model)))
    apply(model)
    days(model, "new", "newer")
    assert model.repository.contents() == ["monday", "newer"]
    model = lose_the_cluster(model)
    apply(model)
    assert model.ids() == []


def test_another_environments_backups_hold_no_volume_and_can_be_named():
    model = lose_the_cluster(started())
    for key, (backup, data) in model.repository.backups.items():
        model.repository.backups[key] = replace(backup, owner="default/prod"), data
    line = newest(model)
    apply(model)
    assert in_service(model) is None
    model.declare(
        file(restore_from=line), spec("copy", settings={"restore_from": (f"db@{line[0]}",)})
    )
    apply(model)
    assert (in_service(model), in_service(model, "copy")) == ("monday", "monday")


def test_a_name_that_is_nowhere_is_looked_for_once_and_diff_names_the_stop_meanwhile():
    model = started()
    app = model.run()
    model.declare(file(restore_from=("typo",), restart_jobs=("app",)))
    assert (model.decision().action, model.decision().stops) == ("recreate", ("app",))
    apply(model)
    looks = len(model.orders)
    apply(model)
    assert (model.decision().cause, len(model.orders), app.stops) == ("no_source", looks, 0)
    assert newest(model)[0] in model.decision().advice


@KINDS
def test_a_restore_that_fails_stops_no_job_and_leaves_nothing(kind):
    model = started(file(kind=kind))
    app = model.run(kind=kind)
    model.refusals[Restore] = "a pack is missing"
    model.declare(file(kind=kind, restore_from=newest(model), restart_jobs=("app",)))
    apply(model)
    assert (app.stops, "a pack is missing" in model.decision().reason) == (0, True)
    expect_no_trace(model)


def test_a_backup_whose_delete_is_under_way_is_not_restored():
    model = started()
    line = newest(model)
    next_hour(model, "tuesday")
    model.held_orders = {Tend}
    model.declare(file(rule=keeping()))
    apply(model)
    model.declare(file(rule=replace(HOURLY), restore_from=line))
    apply(model)
    assert in_service(model) == "tuesday"
