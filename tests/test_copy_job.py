"""Moving a CSI volume's files with a job that real Nomad schedules, judged by the disks."""

import dataclasses
import os

import pytest
from msgspec.structs import replace

from sandbox.cluster import eventually
from support import trees
from support.copies import far_plugin
from support.files import GIB, HOUR, MIB, READER
from support.model import Model, spec
from support.site import POLICIES
from volward.model.copy_job import CopyRun, JobKey
from volward.model.live import Plugin
from volward.model.ops import EndCopy, Record, StartCopy, VolumeOp
from volward.model.progress import TOO_SMALL
from volward.model.secrets import MASK
from volward.model.volume import Capability
from volward.plan import plan
from volward.plan.inputs import Policy

AT_ONCE = "--copy-wait=0s"


def start(site, **fields):
    site.csi(**({"capacity_min": "1GiB"} | fields))
    site.apply().expect(0)
    return site.mark()


def move(site, **fields):
    site.csi(**({"capacity_min": "1GiB", "plugin_id": "offline"} | fields))


def until_held(site, copies, when):
    """Leaves a copy job running, with no volward to watch it."""
    copies.hold_at = when
    eventually(lambda: site.apply(AT_ONCE).expect(1) and copies.pulls, "the job", pause=0.3)
    return copies.held()


def test_a_volume_moves_to_another_plugin_with_every_file_and_back_by_retired_restore(site, copies):
    old = start(site)
    trees.awkward(old.folder)
    before = trees.listing(old.folder)
    move(site)
    planned = site.diff().expect(1)
    assert (planned["db"]["data"], planned["db"]["means"]) == ("copied", "job")
    assert site.apply("--plan-id", planned.json["plan_id"]).expect(0).of("db") == (
        "recreate",
        "done",
    )
    assert site.volume()["PluginID"] == "offline"
    assert trees.listing(site.disk().folder) == trees.listing(old.folder) == before
    assert (len(site.retired()), len(site.ids()), len(copies.pulls)) == (1, 2, 1)
    assert copies.left() == []

    site.csi(capacity_min="1GiB", volward={"paused": True})
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.csi(capacity_min="1GiB")
    site.apply().expect(0)
    assert site.disk() is old


def test_an_empty_volume_gets_a_new_fs_type_and_a_refused_clone_falls_to_the_job(
    site, copies, driver
):
    plugin_id = driver(clone_refuses=("v",))
    site.csi(plugin_id=plugin_id, mount_options={"fs_type": "xfs"}, parameters={"v": "1"})
    site.csi("other", plugin_id=plugin_id, parameters={"v": "1"})
    site.apply().expect(0)
    site.mark("other")
    site.claim()
    site.release()
    site.csi(plugin_id=plugin_id, mount_options={"fs_type": "ext4"}, parameters={"v": "1"})
    site.csi("other", plugin_id=plugin_id, parameters={"v": "2"})
    site.apply().expect(0)
    assert (site.volume()["MountOptions"]["FSType"], len(copies.pulls)) == ("ext4", 2)
    assert (list(site.disk().folder.iterdir()), site.has_data("other")) == ([], True)
    assert site.disk("other").parameters == {"v": "2"}
    site.csi(plugin_id=plugin_id, mount_options={"fs_type": "xfs"}, parameters={"v": "1"})
    assert site.diff().of("db") == ("recreate", "ready")


@pytest.mark.long
def test_where_no_node_has_both_it_goes_over_tls_with_a_key_that_shows_nowhere(
    site, copies, driver
):
    cluster = site.cluster
    old = start(site, plugin_id=driver("hetzner"))
    trees.awkward(old.folder)
    move(site, plugin_id=far_plugin(cluster))
    pull = until_held(site, copies, "after")
    (key,) = {site.get(f"var/{each}")["Items"]["key"] for each in copies.left() if "/" in each}
    jobs = [site.get(f"job/{each}") for each in copies.left() if "/" not in each]
    copies.let_go()
    result = site.apply().expect(0)
    own = [each for each in cluster.engine.containers if each.namespace == site.ns]
    output = [list(each.follow()) for each in own]
    assert (len(jobs), pull.node, len(key)) == (2, "n2", 64)
    assert key not in f"{jobs}{output}{result}{site.variables()}"
    assert trees.listing(site.disk().folder) == trees.listing(old.folder)
    assert (site.volume()["PluginID"], copies.left()) == ("far", [])


def test_it_gets_smaller_only_if_that_is_written_out_and_the_data_fits(site, copies):
    old = start(site)
    (old.folder / "rows").write_bytes(os.urandom(3 * MIB))
    sizes = {"capacity_min": "2MiB", "capacity_max": "2MiB"}
    site.csi(**sizes)
    assert 'copy = "job"' in site.apply().expect(3).words("db")
    site.csi(**sizes, volward={"copy": "job", "recreate": "discard"})
    for _ in range(2):
        result = site.apply().expect(3)
    assert "takes 3" in result.words("db")
    assert "holds 2 MiB" in result.words("db")
    assert (site.disks(), old.size, len(copies.pulls), copies.left()) == ([old], GIB, 1, [])

    site.csi(capacity_min="8MiB", capacity_max="8MiB", volward={"copy": "job"})
    site.apply().expect(0)
    assert (site.disk().size, trees.listing(site.disk().folder)) == (
        8 * MIB,
        trees.listing(old.folder),
    )


@pytest.mark.long
def test_a_job_that_arrives_in_mid_copy_runs_on_the_old_disk_and_its_writes_are_kept(site, copies):
    old = start(site)
    copies.hold_at = "after"
    move(site)
    loop = site.loop()
    pull = copies.held()
    site.claim()
    assert (pull.running, site.disk()) == (False, old)
    (old.folder / "marker").write_text("newer")
    copies.let_go()
    site.release()
    loop.until("db", "in_sync")
    loop.stop()
    assert (site.disk().folder / "marker").read_text() == "newer"
    assert (site.volume()["PluginID"], len(site.disks()), copies.left()) == ("offline", 2, [])


def test_a_copy_that_ended_unwatched_is_checked_again_and_has_what_was_written_since(site, copies):
    old = start(site)
    move(site)
    pull = until_held(site, copies, "after")
    copies.let_go()
    eventually(lambda: site.get(f"job/{pull.job}")["Status"] == "dead", "its end")
    (old.folder / "marker").write_text("by a job that left no trace")
    site.apply().expect(0)
    assert (site.disk().folder / "marker").read_text() == "by a job that left no trace"
    assert ("--verified" in copies.pulls[1].args, len(site.disks())) == (True, 2)


def test_a_copy_that_dies_goes_on_with_the_same_disk_and_a_revert_takes_all_away(site, copies):
    old = start(site)
    move(site)
    first = until_held(site, copies, "before")
    waiting = site.diff().expect(1)["db"]
    assert (waiting["cause"], waiting["progress"]["phase"]) == ("copying", "measuring")
    first.kill()
    eventually(lambda: site.apply(AT_ONCE) and copies.pulls[1:], "another run", pause=0.3)
    assert copies.held().mounts["/volward/target"].folder == first.mounts["/volward/target"].folder

    site.csi(capacity_min="1GiB")
    site.apply().expect(0)
    assert (site.disks(), site.ids(), copies.left()) == ([old], ["db"], [])


def test_a_job_that_keeps_failing_shows_its_last_lines_and_is_tried_again_later(site, copies):
    old = start(site)
    copies.command = ["sh", "-c", "echo 'rsync: read errors mapping rows' >&2; exit 23"]
    move(site)
    for _ in range(2):
        result = site.apply().expect(2)
    assert result["db"]["cause"] == "copy_failed"
    assert "read errors mapping rows" in result.words("db")
    assert (site.disks(), len(copies.pulls), copies.left()) == ([old], 3, [])
    copies.command = None
    site.skip(HOUR)
    site.apply().expect(0)
    assert site.has_data()


def test_it_takes_the_shipped_policy_and_without_that_builds_nothing(site, copies):
    old = start(site)
    move(site)
    result = site.apply(NOMAD_TOKEN=site.token("apply")).expect(3)
    assert ("submit-job" in result.words("db"), site.disks()) == (True, [old])
    policies = [site.policy("apply"), site.policy((POLICIES / "copy.hcl").read_text())]
    token = site.cluster.api("PUT", "acl/token", {"Type": "client", "Policies": policies})
    site.apply(NOMAD_TOKEN=token["SecretID"]).expect(0)
    assert (site.volume()["PluginID"], site.has_data(), copies.left()) == ("offline", True, [])


def test_clone_from_waits_for_a_source_that_only_a_job_can_copy(site, copies, new_site):
    prod = new_site(site.cluster)
    old = start(prod)
    prod.claim()
    move(site, volward={"clone_from": f"{prod.ns}/db"})
    assert (site.apply().expect(1)["db"]["cause"], site.disks()) == ("in_use", [])
    prod.release()
    assert site.apply().expect(0).of("db") == ("create", "done")
    assert (site.has_data(), site.ids(), prod.disks()) == (True, ["db"], [old])
    assert copies.left() == copies.left(prod) == []


@pytest.mark.long
def test_each_plugin_gets_its_own_secrets_in_a_move_a_restore_and_a_purge(site, copies):
    own = {"folders": "hunter2", "offline": "swordfish"}
    site.set_variable("storage/a", **own)
    first, second = ({"key": f"${{nomad:storage/a#{each}}}"} for each in own)
    old = start(site, secrets=first)
    move(site, secrets=second)
    site.apply().expect(0)
    move(site, secrets=second, volward={"paused": True})
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.csi(capacity_min="1GiB", secrets=first)
    site.run("retired", "purge", *site.retired()).expect(0)
    site.apply().expect(0)
    assert site.disks() == [old]
    for plugin, secret in own.items():
        calls = (each for each in site.cluster.plugins[plugin].calls if site.ns in each.disk)
        sent = {each.request.secrets["key"] for each in calls if hasattr(each.request, "secrets")}
        assert sent == {secret}


# On the model

BLOCK = (Capability("single-node-writer", "block-device"),)


@pytest.mark.parametrize(
    ("image", "old", "new", "words"),
    [
        ("", {}, {}, "--copy-image is not set"),
        ("i", {"capabilities": BLOCK}, {"capabilities": BLOCK}, "block device"),
        ("i", {}, {"capabilities": (Capability(*READER.values()),)}, "lets it write"),
        ("i", {}, {"plugin_id": "q", "external_id": "theirs"}, "would overwrite"),
        ("i", {}, {"settings": {"copy": "clone"}}, "cannot copy one"),
    ],
)
def test_a_move_that_no_job_can_make_is_blocked_and_names_the_cause(image, old, new, words):
    model = Model()
    model.plugin, model.policy = Plugin("p", can_create=True), Policy(copy_image=image)
    model.settle(spec(parameters={"v": "1"}, **old))
    model.declare(spec(parameters={"v": "2"}, **new))
    inputs = model.world()
    inputs.cluster.plugins["q"] = Plugin("q", can_create=True)
    (decision,) = plan(inputs).decisions
    assert (decision.state, decision.cause) == ("blocked", "cannot_copy")
    assert not any(isinstance(op, VolumeOp) or op.entry.intent for op in decision.ops)
    assert words in decision.reason


def test_a_move_that_would_lose_the_old_plugins_secrets_is_blocked():
    model = Model()
    model.policy = Policy(copy_image="i")
    model.settle(spec(secrets={"key": "hunter2"}))
    decisions = {}
    for key in ("hunter2", "swordfish"):
        model.declare(spec(plugin_id="q", secrets={"key": key}))
        inputs = model.world()
        inputs.cluster.plugins["q"] = Plugin("q", can_create=True)
        (decisions[key],) = plan(inputs).decisions
    assert [each.state for each in decisions.values()] == ["ready", "blocked"]
    assert "references" in decisions["swordfish"].reason


def about_to_copy():
    """A model whose new disk is built, on a plugin with no node, so that it takes two jobs."""
    model = Model()
    model.plugin, model.policy = Plugin("p", can_create=True), Policy(copy_image="i")
    model.settle(spec(parameters={"v": "1"}, secrets={"key": "hunter2"}))
    model.declare(spec(parameters={"v": "2"}, secrets={"key": "hunter2"}))
    while not isinstance((ops := model.decision().ops)[0], StartCopy):
        for op in ops:
            model.carry_out(op)
    return model


def given(model, failures=0, **runs):
    """The decision where the jobs, named like `pull1`, are as these fields say."""
    entry = model.entries[spec().key]
    build = replace(entry.intent.build, failures=failures)
    model.entries[entry.key] = replace(entry, intent=replace(entry.intent, build=build))
    found = [
        CopyRun(JobKey("default", entry.copy_family + name), **fields)
        for name, fields in runs.items()
    ]
    inputs = dataclasses.replace(model.world(), copy_runs={entry.key: found})
    return next(each for each in plan(inputs).decisions if each.key == entry.key)


def in_brief(op):
    match op:
        case StartCopy():
            return f"start {op.job.key.id.rpartition('-')[2]}"
        case EndCopy():
            return f"{'purge' if op.purge else 'stop'} {op.job.id.rpartition('-')[2]}"
        case Record():
            intent = op.entry.intent
            return intent.obstacle or f"run {intent.build.run}, {intent.build.failures} failed"
    return type(op).__name__


SERVING = {"state": "running", "address": "127.0.0.1:1"}
FAILED, ENDED = {"state": "failed"}, {"state": "succeeded"}
FRESH = ENDED | {"is_fresh": True}


@pytest.mark.parametrize(
    ("runs", "steps"),
    [
        ({}, ["start serve1"]),
        ({"serve1": {"state": "gone", "has_key": True}}, ["start serve1"]),
        ({"serve1": {"state": "starting"}}, []),
        ({"serve1": SERVING}, ["start pull1"]),
        ({"serve1": SERVING, "pull1": {"state": "running"}}, []),
        ({"serve1": SERVING, "pull1": FAILED}, ["run 2, 1 failed"]),
        ({"serve1": SERVING, "pull1": FAILED | {"exit_code": TOO_SMALL}}, ["too_small"]),
        ({"serve1": FAILED, "pull1": {"state": "running"}}, ["run 2, 1 failed"]),
        ({"serve1": FAILED, "failures": 2}, ["job_failed"]),
        ({"serve1": ENDED, "pull1": {"state": "unplaced"}}, ["run 2, 0 failed"]),
        ({"serve1": ENDED, "pull1": FAILED}, ["run 2, 1 failed"]),
        ({"serve1": SERVING, "pull1": ENDED}, ["run 2, 0 failed"]),
        ({"serve1": SERVING, "pull1": FRESH}, ["stop serve1"]),
        ({"serve1": SERVING | {"is_stopped": True}, "pull1": FRESH}, []),
        ({"serve1": FAILED, "pull1": FRESH | {"may_go_on": True}}, ["stop pull1"]),
        ({"serve1": FAILED, "pull1": FRESH}, ["Register"]),
        ({"serve0": SERVING, "pull0": FAILED}, ["stop serve0"]),
        ({"pull0": FAILED | {"may_go_on": True}}, ["stop pull0"]),
        ({"serve0": FAILED, "pull0": FAILED}, ["purge serve0", "purge pull0"]),
    ],
)
def test_the_next_step_follows_from_what_the_jobs_have_done(runs, steps):
    assert list(map(in_brief, given(about_to_copy(), **runs).ops)) == steps


def test_a_job_that_lost_the_race_for_the_source_is_purged_without_waiting_for_its_end():
    model = about_to_copy()
    model.claim("db")
    (record,) = model.decision().ops
    model.carry_out(record)
    model.carry_out(*model.decision().ops)
    stopped = {"state": "starting", "is_stopped": True}
    steps = [given(model, serve1=stopped | {"allocations": (each,)}).ops for each in "ab"]
    assert [list(map(in_brief, each)) for each in steps] == [[], ["purge serve1"]]


def test_a_job_that_is_not_placed_waits_with_nomads_reason_until_the_timeout():
    model, run = about_to_copy(), {"state": "unplaced", "trouble": "too little memory"}
    waiting = given(model, serve1=run)
    assert (waiting.state, "too little memory" in waiting.reason) == ("waiting", True)
    model.now += model.policy.copy_timeout
    (record,) = given(model, serve1=run).ops
    assert record.entry.intent.failure.endswith("--copy-timeout (12:00:00): too little memory")


def test_a_copy_that_failed_is_tried_again_at_once_with_another_image():
    model = about_to_copy()
    model.carry_out(*given(model, failures=2, serve1=FAILED).ops)
    model.apply()
    assert model.decision().cause == "copy_failed"
    model.policy = Policy(copy_image="another")
    assert model.decision().state == "ready"


def test_a_secret_that_a_plugin_echoes_to_the_job_is_not_recorded():
    run = FAILED | {"trouble": "mount refused: bad key hunter2"}
    (record,) = given(about_to_copy(), failures=2, serve1=run).ops
    assert record.entry.intent.failure.endswith(f"mount refused: bad key {MASK}")
