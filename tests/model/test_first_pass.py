"""The data is copied while its job runs, on the model cluster."""

import pytest
from msgspec.structs import replace

from support.model import SNAPSHOTTING, Model, data, spec
from volward.model.freeze import Freeze
from volward.model.ops import Create, StopJob
from volward.model.schedule import Schedule, Window
from volward.plan.inputs import Policy

SETTINGS = {"restart_jobs": ("app",), "copy": "job"}
AT_TWO = Window(Schedule("0 2 * * *"), 3600.0)  # the model's clock begins at 00:16
PLUGINS = {
    "clone": SNAPSHOTTING,
    "snapshot": replace(SNAPSHOTTING, can_clone=False),
    "neither": replace(SNAPSHOTTING, can_clone=False, can_snapshot=False),
}


def file_for(kind, version, **settings):
    if kind == "host":
        return data(SETTINGS | settings, name="db", node_id=f"n{version}")
    return spec(settings=SETTINGS | settings, parameters={"v": str(version)})


def moving(how, **settings):
    """`how` is "host", or what the CSI volume's plugin can do."""
    model, kind = Model(), "host" if how == "host" else "csi"
    model.plugin, model.policy = PLUGINS.get(how, SNAPSHOTTING), Policy(copy_image="i")
    model.settle(file_for(kind, 0))
    app = model.run(kind=kind)
    model.write("rows")
    model.declare(file_for(kind, 1, **settings))
    return model, app


def passes(model):
    return [job.work for job in model.started if job.target]


def expect_no_seed(model, disks):
    assert (len(model.disks), model.records, model.runs) == (disks, {}, {})
    assert not [each for each in model.volumes.values() if "seed" in each.name]


@pytest.mark.parametrize(
    ("how", "first", "words"),
    [
        ("host", "live", "copied while its job runs"),
        ("clone", "seed", "a temporary clone"),
        ("snapshot", "seed", "a temporary clone"),
        ("neither", "trial", "DOWN FOR THE WHOLE COPY"),
    ],
)
def test_the_plan_says_what_is_copied_before_the_stop_and_that_is_done(how, first, words):
    model, app = moving(how)
    assert words in model.diff().words("db")
    before_the_stop = []
    model.before_write = lambda op: (
        isinstance(op, StopJob) and before_the_stop.extend(passes(model))
    )
    model.settle()
    assert (before_the_stop, passes(model)) == ([first], [first, "last"])
    assert (app.stops, model.disk("db").data) == (1, "rows")
    expect_no_seed(model, disks=2)


@pytest.mark.parametrize("how", ["clone", "snapshot"])
@pytest.mark.parametrize("then", ["nothing", "revert", "freeze"])
def test_after_a_kill_at_any_write_no_seed_is_left(how, then):
    for writes in range(60):
        model, app = moving(how)
        if model.apply(crash_after=writes) or app.stops:
            break
        if then == "revert":
            model.declare(file_for("csi", 0))
        elif then == "freeze":
            model.freeze = Freeze("ops", "", 0.0)
            model.apply()
            model.freeze = None
        model.settle()
        expect_no_seed(model, disks=1 if then == "revert" else 2)
        assert (model.disk("db").data, app.is_up) == ("rows", True)
    assert 8 < writes < 59


@pytest.mark.parametrize("trouble", ["refused", "unreadable"])
def test_without_a_seed_the_plan_says_why_and_the_copy_is_made_in_the_stop(trouble):
    model, app = moving("clone", window=AT_TWO)
    model.refuses_clones = trouble == "refused"
    model.before_write = lambda op: setattr(
        model, "trials_end", "failed" if "seed" in repr(getattr(op, "job", "")) else "succeeded"
    )
    model.apply(rounds=80)
    words = model.diff().words("db")
    assert ("DOWN FOR THE WHOLE COPY" in words, "temporary clone" in words) == (True, True)
    model.now = 2.5 * 3600
    model.settle()
    assert (passes(model)[-2:], app.stops, model.disk("db").data) == (["trial", "last"], 1, "rows")
    expect_no_seed(model, disks=2)


@pytest.mark.parametrize("how", ["host", "clone"])
def test_without_room_beside_the_job_the_copy_is_made_in_the_stop(how):
    model, app = moving(how, window=AT_TWO)
    model.has_room_for_first_pass = False
    model.apply(rounds=80)
    assert "no room for a first pass" in model.diff().words("db")
    model.now = 2.5 * 3600
    model.settle()
    assert (passes(model)[-2:], app.stops, model.disk("db").data) == (["trial", "last"], 1, "rows")
    expect_no_seed(model, disks=2)


def test_a_plugin_that_answers_with_the_source_gives_no_seed_and_loses_no_disk():
    model, _ = moving("clone")
    model.clone_is_its_source, old = True, model.disk("db")
    model.apply(rounds=80)
    assert (passes(model), model.disk("db").data) == (["trial", "last"], "rows")
    assert any(each is old for each in model.disks.values())


def test_no_seed_is_made_where_the_parameters_name_the_folder():
    model = Model()
    model.policy = Policy(copy_image="i")
    model.settle(spec(settings=SETTINGS, parameters={"subDir": "old"}))
    model.run()
    model.settle(spec(settings=SETTINGS, parameters={"subDir": "new"}))
    assert passes(model) == ["trial", "last"]
    assert not any(op.volume.clone_id for op in model.writes if isinstance(op, Create))


@pytest.mark.parametrize("how", ["host", "clone"])
def test_only_the_stop_waits_for_the_window_and_a_stale_first_pass_catches_up(how):
    model, app = moving(how, window=AT_TWO)
    model.apply()
    assert (len(passes(model)), app.stops, model.decision().cause) == (1, 0, "window")
    assert "expected outage: about 2s" in model.diff().words("db")
    model.now += 3000
    model.apply()
    assert len(passes(model)) == 1

    model.now = 2.5 * 3600
    model.settle()

    first = passes(model)[0]
    assert (passes(model), app.stops) == ([first, first, "last"], 1)
    expect_no_seed(model, disks=2)


def test_a_job_that_is_stopped_by_hand_does_not_open_the_window():
    model, _ = moving("host", window=AT_TWO)
    model.apply()
    model.stop()
    model.apply()
    assert (model.pulls, model.decision().cause) == (0, "window")


def test_an_edit_of_a_setting_that_the_new_disk_does_not_depend_on_keeps_the_first_pass():
    model, _ = moving("host", window=AT_TWO)
    model.apply()
    model.settle(file_for("host", 1, grace=60.0))
    assert passes(model) == ["live", "last"]


def test_the_new_node_reports_the_name_before_the_stop_and_no_job_can_mount_it_there():
    model, app = moving("host", window=AT_TWO)
    model.apply()
    assert model.volumes[model.reported["n1", "db"]].name.startswith("volward-next-")
    model.nodes = dict(reversed(model.nodes.items()))  # the first that fits is taken
    model.stop()
    model.deploy()
    assert model.mounted["app"][0] == "n0"

    model.settle(file_for("host", 0))
    assert (("n1", "db") in model.locks, app.stops) == (False, 0)
