"""A real job on a set loses one member at a time, and ends as it was submitted."""

import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from support.service import RESTARTS, Service, expect_no_trace, is_held, most_down_at_once

SET = RESTARTS | {"per_alloc": {"count": 3}}
MEMBERS = [f"db[{index}]" for index in range(3)]

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def _needs_tags(cluster):
    if cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")


def declare(site, tier, **settings):
    site.csi(parameters={"tier": tier}, volward=SET | settings)


def started(site, **job):
    declare(site, "1")
    site.apply().expect(0)
    for each in MEMBERS:
        site.mark(each)
    return Service(site, members=3, **job).start()


def tiers(site):
    return "".join(site.disk(each).parameters["tier"] for each in MEMBERS)


def held_in_the_last_pass(site, copies):
    """Leaves member 0 stopped under the hold, with its copy job at work."""
    site.csi(parameters={"tier": "2"}, plugin_id="offline", volward=SET)
    copies.hold_at = "before"
    command = site.spawn("apply", site.folder)
    copies.held()
    command.kill()
    command.wait()
    site.free_write_lock()
    assert is_held(site)


def test_each_member_gets_its_new_disk_while_the_others_run(site):
    app = started(site, deployments=True)
    declare(site, "2")
    assert "job app[2] will be STOPPED" in site.diff().expect(1).words("db[2]")

    site.apply(NOMAD_TOKEN=site.token("apply", "restart", "rolling")).expect(0)

    assert (tiers(site), all(map(site.has_data, MEMBERS))) == ("222", True)
    assert (app.stops, most_down_at_once(site), len(site.get("job/app/allocations"))) == (0, 1, 6)
    app.expect_back()
    events = site.run("history", "db[1]", "--format=json").expect(0).json
    assert [each["member"] for event in events for each in event["stops"]] == ["app[1]"]


@pytest.mark.parametrize(
    ("more", "lacking"),
    [("", "submit-job, alloc-lifecycle"), ('"submit-job"', "lacks alloc-lifecycle")],
)
def test_a_token_without_the_rights_is_blocked_and_never_stops_the_whole_job(site, more, lacking):
    app = started(site)
    declare(site, "2")
    extra = [f'namespace "*" {{ capabilities = [{more}] }}'] if more else []
    token = site.token("apply", "restart", *extra)

    words = site.apply(NOMAD_TOKEN=token).expect(3).words("db[0]")

    assert (lacking in words, "rolling.hcl" in words) == (True, True)
    assert (app.job["Version"], tiers(site)) == (0, "111")
    declare(site, "2", restart="together")
    site.apply(NOMAD_TOKEN=token).expect(0)
    assert (app.stops, tiers(site)) == (1, "222")


def test_a_member_that_fails_on_its_new_disk_ends_the_roll(site):
    app = started(site, deployments=True)
    poison = app.poison.with_name(f"{app.poison.name}0")
    poison.touch()
    declare(site, "2")

    result = site.apply().expect(2)

    assert [result[each]["cause"] for each in MEMBERS] == ["job_failed", "in_turn", "in_turn"]
    eventually(lambda: app.job["Version"] > 2, "auto_revert")
    site.apply().expect(2)
    assert (tiers(site), is_held(site), len(site.running(count=2))) == ("211", False, 2)

    poison.unlink()
    app.deploy(release="2")
    eventually(lambda: app.job["Stable"], "the mended job")
    site.apply().expect(0)
    assert (tiers(site), app.job["Meta"], is_held(site)) == ("222", {"release": "2"}, False)
    expect_no_trace(site)  # although auto_revert has copied volward's tag to a further version


def test_no_member_is_stopped_while_another_fails_its_check(site):
    declare(site, "1")
    site.apply().expect(0)
    job = jobs.user("app", {"data": jobs.mount("db", PerAlloc=True)}, count=3)
    check = {"Name": "port", "Type": "tcp", "Interval": 10**9, "Timeout": 10**9}
    service = {"Name": "app", "Provider": "nomad", "PortLabel": "p", "Checks": [check]}
    job["TaskGroups"][0] |= {
        "Networks": [{"DynamicPorts": [{"Label": "p"}]}],
        "Services": [service],
    }
    site.cluster.submit(job, site.ns)
    site.running(count=3)
    declare(site, "2")

    row = site.loop().until("db[0]", "waiting")

    assert "does not pass its check port" in row["reason"]
    assert site.get("job/app")["Version"] == 0


@pytest.mark.parametrize("how", ["deploy", "scale", "stop"])
def test_what_somebody_does_to_a_held_job_stands_and_the_hold_goes(site, copies, how):
    app = started(site, deployments=True)
    held_in_the_last_pass(site, copies)
    if how == "deploy":
        app.deploy(release="2")
    else:
        words = {"scale": ("scale", "app", "2"), "stop": ("stop", "app")}[how]
        site.cluster.cli("job", words[0], "-detach", f"-namespace={site.ns}", *words[1:])
    copies.let_go()

    site.apply()

    job, (group,) = app.job, app.job["TaskGroups"]
    assert (is_held(site), group["Update"]) == (False, app.before[0]["TaskGroups"][0]["Update"])
    facts = job["Meta"]["release"], group["Count"], job["Stop"]
    assert facts == ("2" if how == "deploy" else "1", 2 if how == "scale" else 3, how == "stop")
    if how != "stop":
        assert f"somebody {how.removesuffix('e')}ed job app" in site.diff().out
        site.running(count=group["Count"])
    assert all(map(site.has_data, MEMBERS))
    expect_no_trace(site)


def test_a_new_leader_goes_on_with_the_roll(site, copies):
    app = started(site, deployments=True)
    loops = [site.loop("--interval=1s") for _ in range(2)]
    copies.hold_at = "before"
    site.csi(parameters={"tier": "2"}, plugin_id="offline", volward=SET)
    copies.held()
    leader, standby = sorted(loops, key=lambda each: -each.metric("volward_leader"))
    leader.process.kill()
    leader.process.wait()
    assert is_held(site)
    for lock in ("leader", "write"):
        site.free_lock(lock)
    copies.let_go()

    eventually(lambda: standby.metric("volward_leader"), "the failover")
    for each in MEMBERS:
        standby.until(each, "in_sync")

    assert (tiers(site), all(map(site.has_data, MEMBERS))) == ("222", True)
    assert (app.stops, most_down_at_once(site)) == (0, 1)
    app.expect_back()


def test_a_revert_of_the_edit_lifts_the_hold_and_the_member_runs_on_its_old_disk(site, copies):
    app = started(site, deployments=True)
    held_in_the_last_pass(site, copies)
    declare(site, "1")
    site.apply().expect(0)
    app.expect_back()
    assert (tiers(site), most_down_at_once(site)) == ("111", 1)


def test_a_freeze_lifts_the_hold_and_the_member_runs_on_its_old_disk(site, copies):
    app = started(site, deployments=True)
    held_in_the_last_pass(site, copies)
    site.run("freeze", "--reason=test").expect(0)
    site.apply().expect(1)
    app.expect_back()
    assert (tiers(site), most_down_at_once(site)) == ("111", 1)


def test_members_of_one_index_in_several_groups_take_turns(site):
    def declare_zones(tier):
        for zone in "ab":
            site.csi(
                zone, parameters={"tier": tier}, volward=RESTARTS | {"per_alloc": {"count": 1}}
            )

    declare_zones("1")
    site.apply().expect(0)
    a, b = (jobs.user("app", {"data": jobs.mount(zone, PerAlloc=True)}) for zone in "ab")
    groups = [a["TaskGroups"][0] | {"Name": "a"}, b["TaskGroups"][0] | {"Name": "b"}]
    site.cluster.submit(a | {"TaskGroups": groups}, site.ns)
    site.running(count=2)
    declare_zones("2")
    assert "job app.b[0] will be STOPPED" in site.diff().expect(1).words("b[0]")

    site.apply().expect(0)

    assert [site.disk(f"{zone}[0]").parameters["tier"] for zone in "ab"] == ["2", "2"]
    assert (most_down_at_once(site), len(site.running(count=2))) == (1, 2)


def test_a_member_whose_prestart_task_still_runs_is_not_up(site):
    declare(site, "1", per_alloc={"count": 2})
    site.apply().expect(0)
    job = jobs.user("app", {"data": jobs.mount("db", PerAlloc=True)}, count=2)
    tasks = job["TaskGroups"][0]["Tasks"]
    slow = {"Name": "slow", "Config": {"command": "/bin/sleep", "args": ["4"]}}
    tasks.append(tasks[0] | slow | {"Lifecycle": {"Hook": "prestart"}})
    site.cluster.submit(job, site.ns)

    def main_tasks():
        return [each["TaskStates"]["sleep"]["State"] for each in site.running(count=2)]

    eventually(lambda: main_tasks() == ["running"] * 2, "the main tasks")
    declare(site, "2", per_alloc={"count": 2})

    site.apply().expect(0)

    assert (main_tasks(), most_down_at_once(site)) == (["running"] * 2, 1)


def test_a_node_is_emptied_by_one_line(site, copies):
    two = RESTARTS | {"per_alloc": {"count": 2}}
    site.host("db", plugin_id="mkdir", volward=two)
    site.apply().expect(0)
    site.await_hosts()
    app = Service(site, members=2, kind="host").start()
    (site.host_folder("db[0]") / "rows").write_text("kept")
    nodes = {each["Name"][-3:]: each["NodeName"] for each in site.running(count=2)}
    (free,) = {"n1", "n2", "n3"} - set(nodes.values())
    site.write("volward.hcl", f'volward {{ avoid_nodes = ["{nodes["[0]"]}"] }}')
    plan = site.diff().expect(1)
    assert f"it moves to node {free}" in plan.words(site.name("db[0]"))
    assert plan[site.name("db[1]")]["state"] == "in_sync"

    site.apply(NOMAD_TOKEN=site.token("apply", "restart", "rolling", "copy")).expect(0)

    after = {each["Name"][-3:]: each["NodeName"] for each in site.running(count=2)}
    assert (after, most_down_at_once(site)) == (nodes | {"[0]": free}, 1)
    assert (site.host_folder("db[0]") / "rows").read_text() == "kept"
    app.expect_back()


def test_a_system_job_loses_one_node_at_a_time(site):
    each_node = RESTARTS | {"per_node": True}
    site.host(size="1MiB", volward=each_node)
    site.apply().expect(0)
    site.await_hosts()
    job = jobs.user("app", {"data": jobs.mount(site.name("data"), "host")}) | {"Type": "system"}
    site.cluster.submit(job, site.ns)
    site.running(count=3)
    before = site.get("job/app")["TaskGroups"]
    site.host(size="2MiB", volward=each_node)

    site.apply().expect(0)

    assert [each["CapacityBytes"] for each in site.hosts()] == [2 * 2**20] * 3
    site.running(count=3)
    assert (most_down_at_once(site), len(site.get("job/app/allocations"))) == (1, 6)
    assert (site.get("job/app")["TaskGroups"], is_held(site)) == (before, False)
