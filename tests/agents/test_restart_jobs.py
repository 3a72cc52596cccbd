"""`restart_jobs` on real agents: the job is stopped for a change, and comes back as it was."""

import re

import pytest
import requests

from sandbox import jobs
from sandbox.cluster import eventually
from support import drivers
from support.command import finish, git
from support.files import GIB
from support.hanging import Hang
from support.repository import Repository
from support.service import RESTARTS, Service, expect_no_trace, is_stopped, stops

ONE, TWO = {"tier": "1"}, {"tier": "2"}
SHARED = {"access_mode": "multi-node-multi-writer", "attachment_mode": "file-system"}
NARROW = '"deregister-job", "revert-job", "tag-job-version", "stable-job", "csi-mount-volume"'


@pytest.fixture(autouse=True)
def _needs_tags(request, cluster):
    if cluster.version < (1, 9) and "without_tags" not in request.node.name:
        pytest.skip("version tags came with Nomad 1.9")


def settled(site, volume="db", **fields):
    site.csi(volume, **({"parameters": ONE, "volward": RESTARTS} | fields))
    site.apply().expect(0)
    return site.mark(volume)


def edit(site, volume="db", **fields):
    site.csi(volume, **({"parameters": TWO, "volward": RESTARTS} | fields))


def runs_on(site, volume="db"):
    return bool(site.disk(volume).mounts)


def test_a_recreate_needs_no_person_and_the_job_comes_back_as_it_was(site):
    old = settled(site)
    app = Service(site, deployments=True).start()
    edit(site)

    plan = site.diff(NOMAD_TOKEN=site.token("diff")).expect(1)
    assert (plan.of("db"), plan["db"]["stops"]) == (("recreate", "ready"), ["app"])
    assert "job app will be STOPPED" in plan.words("db")
    assert app.stops == 0

    token = site.token("apply", "restart")
    client = f"http://127.0.0.1:{site.cluster.clients[0].http}"  # as the system job goes
    done = site.apply("--plan-id", plan.json["plan_id"], NOMAD_TOKEN=token, NOMAD_ADDR=client)
    done.expect(0)

    assert done.of("db") == ("recreate", "done")
    assert "job app was stopped, and ran again after" in done.words("db")
    assert "will be" not in done.words("db")
    assert (site.disk().parameters, site.has_data(), runs_on(site)) == (TWO, True, True)
    assert not old.mounts
    assert app.stops == 1
    app.expect_back()


def test_an_owners_tag_stays_on_the_version_that_it_named(site):
    settled(site)
    site.claim()
    site.cluster.api("PUT", "job/app/versions/golden/tag", {"Version": 0}, namespace=site.ns)
    edit(site)
    site.apply().expect(0)
    tags = [each.get("VersionTag") for each in site.get("job/app/versions")["Versions"]]
    assert [each and each["Name"] for each in tags] == [None, None, "golden"]


def test_a_job_that_is_not_named_keeps_running_until_the_offered_line_is_added(site):
    settled(site, volward=None, mount_options={"mount_flags": ["noatime"]})
    site.claim()
    file = site.csi(parameters=ONE, mount_options={"mount_flags": ["nodiratime"]})

    waiting = site.apply().expect(1)
    assert (waiting["db"]["cause"], stops(site)) == ("in_use", 0)

    file.write_text(file.read_text() + waiting["db"]["reason"].splitlines()[-1])
    assert site.apply().expect(0).of("db") == ("update", "done")
    published = site.calls("NodePublishVolume")[-1].request
    assert list(published.capability.mount.mount_flags) == ["nodiratime"]
    assert stops(site) == 1


@pytest.mark.parametrize(("plugin", "expected"), [("folders", 0), ("offline", 1)])
def test_a_growth_stops_the_job_only_where_the_plugin_needs_that(site, plugin, expected):
    disk = settled(site, plugin_id=plugin, capacity_min="1GiB")
    site.claim()
    edit(site, parameters=ONE, plugin_id=plugin, capacity_min="2GiB")
    assert "job app is stopped and started again" in site.diff().words("db")

    site.apply().expect(0)

    assert (disk.size, stops(site), runs_on(site)) == (2 * GIB, expected, True)


def test_a_system_job_is_stopped_for_a_host_volume_on_each_node(site):
    settings = RESTARTS | {"per_node": True, "restart": "together"}
    site.host(size="1GiB", volward=settings)
    site.apply().expect(0)
    job = jobs.user("app", {"data": jobs.mount(site.name("data"), "host")}) | {"Type": "system"}
    del job["TaskGroups"][0]["Update"]
    site.cluster.submit(job, site.ns)
    site.running(count=3)
    site.host(size="2GiB", volward=settings)

    site.apply(NOMAD_TOKEN=site.token("apply", "restart")).expect(0)

    assert [each["CapacityBytes"] for each in site.hosts()] == [2 * GIB] * 3
    assert (len(site.cluster.running("app", site.ns)), stops(site)) == (3, 1)


def test_a_host_volume_moves_to_another_node_and_its_job_follows(site, copies):
    first, second = map(site.cluster.node_id, ("n1", "n2"))
    site.host(node_id=first, volward=RESTARTS)
    site.apply().expect(0)
    (site.host_folder() / "marker").write_text("data")
    site.claim("data", "host")
    site.host(node_id=second, volward=RESTARTS)

    site.apply().expect(0)

    assert (site.host_folder() / "marker").read_text() == "data"
    assert [each["NodeID"] for each in site.cluster.running("app", site.ns)] == [second]
    assert (stops(site), copies.left()) == (1, [])


@pytest.mark.parametrize(("restart", "whole_stops"), [("together", 1), ("rolling", 0)])
def test_two_sets_of_a_job_share_each_stop(site, restart, whole_stops):
    members = {"per_alloc": {"count": 2}, "restart": restart} | RESTARTS
    for stem in ("db", "log"):
        site.csi(stem, parameters=ONE, volward=members)
    site.apply().expect(0)
    names = site.ids()
    for each in names:
        site.mark(each)
    mounts = {stem: jobs.mount(stem, PerAlloc=True) for stem in ("db", "log")}
    site.cluster.submit(jobs.user("app", mounts, count=2), site.ns)
    site.running(count=2)
    site.csi("db", parameters=TWO, volward=members)
    site.csi("log", parameters=ONE, volward=members, mount_options={"mount_flags": ["noatime"]})

    site.apply().expect(0)

    assert [site.disk(each).parameters for each in names] == [TWO, TWO, ONE, ONE]
    assert all(site.has_data(each) and runs_on(site, each) for each in names)
    assert (stops(site), len(site.get("job/app/allocations"))) == (whole_stops, 4)


# Who is stopped


def test_a_job_that_was_stopped_already_stays_stopped(site):
    settled(site)
    site.claim()
    site.release()
    edit(site)
    site.apply().expect(0)
    assert (site.disk().parameters, is_stopped(site), stops(site)) == (TWO, True, 1)


def test_a_periodic_jobs_child_is_waited_for_and_only_then_is_its_parent_stopped(site):
    settled(site)
    periodic = {"Type": "batch", "Periodic": {"Spec": "0 0 1 1 *", "SpecType": "cron"}}
    job = jobs.user("app", {"data": jobs.mount("db")}) | periodic
    del job["TaskGroups"][0]["Update"]
    site.cluster.submit(job, site.ns)
    site.cluster.api("PUT", "job/app/periodic/force", namespace=site.ns)
    (child,) = [each["ID"] for each in site.get("jobs") if each["ParentID"]]
    site.running(child)
    edit(site)

    assert "waits for a batch job to finish" in site.apply().expect(1).words("db")
    assert (stops(site), bool(site.cluster.running(child, site.ns))) == (0, True)

    site.release(child)
    site.apply().expect(0)
    assert (site.disk().parameters, stops(site), is_stopped(site)) == (TWO, 1, False)


def test_volward_does_not_stop_the_job_that_it_runs_in(site):
    settled(site)
    site.claim()
    edit(site)
    assert "volward itself" in site.apply(NOMAD_JOB_ID="app").expect(1).words("db")
    assert stops(site) == 0


def test_a_job_in_the_middle_of_a_deployment_is_left_to_finish_it(site):
    settled(
        site,
        capability=SHARED,
    )
    job = jobs.user("app", {"data": jobs.mount("db", AccessMode="multi-node-multi-writer")})
    job["TaskGroups"][0]["Update"] = {
        "Canary": 1,
        "MinHealthyTime": 10**9,
        "HealthCheck": "task_states",
    }
    site.cluster.submit(job, site.ns)
    eventually(lambda: site.get("job/app")["Stable"], "the first deployment")
    job["TaskGroups"][0]["Tasks"][0]["Env"] = {"RELEASE": "2"}
    site.cluster.submit(job, site.ns)
    site.running(count=2)
    edit(
        site,
        capability=SHARED,
    )
    loop = site.loop()

    assert "its version 0 still runs" in loop.until("db", "waiting")["reason"]
    assert (site.diff().of("db"), stops(site)) == (("recreate", "waiting"), 0)

    deployment = site.get("job/app/deployment")["ID"]
    promote = {"DeploymentID": deployment, "All": True}
    eventually(
        lambda: site.cluster.api(
            "PUT", f"deployment/promote/{deployment}", promote, namespace=site.ns
        ),
        "it",
    )
    loop.until("db", "in_sync")
    assert (site.disk().parameters, stops(site)) == (TWO, 1)


def test_a_deployment_that_only_awaits_its_health_check_is_waited_for(site):
    settled(site)
    app = Service(site, deployments=True).start()
    edit(site)

    def statuses():
        return {each["JobVersion"]: each["Status"] for each in site.get("job/app/deployments")}

    def running():
        return [each["JobVersion"] for each in site.cluster.running("app", site.ns)]

    for version in (1, 2, 3):  # in case Nomad runs a version without a deployment
        app.deploy(str(version + 1))
        eventually(lambda version=version: running() == [version], "the new version")
        if version in statuses():
            break

    site.apply().expect(0)

    assert (statuses()[version], app.stops) == ("successful", 1)


def test_a_job_that_could_not_come_back_as_it_runs_is_not_stopped(site):
    settled(site, capability=SHARED)
    job = jobs.user("app", {"data": jobs.mount("db", AccessMode=SHARED["access_mode"])})
    (group,) = job["TaskGroups"]
    group["Update"] = {"Canary": 1, "MinHealthyTime": 1, "HealthCheck": "task_states"}
    site.cluster.submit(job, site.ns)
    eventually(lambda: site.get("job/app")["Stable"], "the first deployment")
    group["Tasks"][0]["Config"]["args"] = ["-c", "false"]
    site.cluster.submit(job, site.ns)
    broken = eventually(lambda: (d := site.get("job/app/deployment"))["JobVersion"] and d, "it")
    site.cluster.api(
        "PUT", f"deployment/fail/{broken['ID']}", {"DeploymentID": broken["ID"]}, namespace=site.ns
    )
    eventually(lambda: len(site.volume()["WriteAllocs"]) == 1, "the canary's release")
    edit(site, capability=SHARED)

    assert "its version 0 still runs" in site.apply().expect(1).words("db")
    assert stops(site) == 0


# What is checked before the stop


@pytest.mark.parametrize("lacking", re.findall(r'"([a-z-]+)"', NARROW))
def test_a_token_that_could_not_start_the_job_does_not_stop_it(site, lacking):
    if site.cluster.version < (1, 11, 2):
        pytest.skip("these rights came with Nomad 1.11.2")
    settled(site)
    job = jobs.user("app", {"data": jobs.mount("db")}, node="none")
    job["TaskGroups"][0]["Update"] = {"AutoRevert": True}
    site.cluster.submit(job, site.ns)
    edit(site)
    rights = NARROW.replace(f'"{lacking}"', '"read-job"')
    token = site.token("apply", f'namespace "*" {{ capabilities = [{rights}] }}')

    blocked = site.apply(NOMAD_TOKEN=token).expect(3)

    assert (blocked["db"]["cause"], stops(site)) == ("denied", 0)
    assert f"the token lacks {lacking}\n" in blocked["db"]["reason"]
    expect_no_trace(site)


@pytest.mark.parametrize("rights", [NARROW, '"submit-job", "csi-mount-volume"'])
def test_nor_does_one_that_may_not_mount_another_of_its_volumes(site, rights):
    if rights == NARROW and site.cluster.version < (1, 11, 2):
        pytest.skip("these rights came with Nomad 1.11.2")
    settled(site)
    mounts = {"data": jobs.mount("db"), "certs": {"Type": "host", "Source": "certs"}}
    site.cluster.submit(jobs.user("app", mounts, node="none"), site.ns)
    edit(site)
    rules = f'namespace "*" {{ capabilities = [{rights}] }}\nhost_volume "*" {{ policy = "write" }}'

    closer = 'host_volume "cert*" { policy = "read" }'
    blocked = site.apply(NOMAD_TOKEN=site.token("apply", rules, closer)).expect(3)
    assert ("mount" in blocked["db"]["reason"], stops(site)) == (True, 0)

    site.apply(NOMAD_TOKEN=site.token("apply", rules)).expect(0)
    assert (stops(site), is_stopped(site)) == (1, False)


def test_without_tags_a_stopped_job_could_be_collected_so_it_is_not_stopped(site, proxy):
    settled(site)
    site.submit(node="none")
    edit(site)
    if site.cluster.version >= (1, 9):  # as 1.6.3 answers, where the route is that of a job
        proxy.before = lambda r: (
            (400, b"Job must be specified") if r.path.endswith("/tag") else None
        )

    assert "before Nomad 1.9" in site.apply().expect(3).words("db")
    assert stops(site) == 0


def test_nomads_answers_are_understood_after_any_number_of_hops(site, proxy):
    """A client and a server that does not lead each put their own words in front."""
    settled(site)
    site.submit(node="none")
    edit(site)

    def forwarded(request):
        if request.is_write and request.path.startswith("job"):
            url, token = site.cluster.address + request.target, request.headers["X-Nomad-Token"]
            reply = requests.request(
                request.method, url, data=request.body, headers={"X-Nomad-Token": token}
            )
            return reply.status_code, b"rpc error: " * 2 * (not reply.ok) + reply.content
        return None

    proxy.before = forwarded
    site.apply().expect(0)
    assert (stops(site), is_stopped(site)) == (1, False)


# When it goes wrong


def test_a_change_that_fails_starts_the_job_and_does_not_stop_it_at_each_retry(site):
    old = settled(site)
    app = Service(site).start()
    edit(site)
    site.fail("CreateVolume", "INTERNAL", detail="out of order")

    assert "out of order" in site.apply().expect(2).words("db")
    app.expect_back()
    assert (site.disk(), runs_on(site)) == (old, True)

    site.heal()
    site.skip(2 * 3600)
    again = site.apply().expect(2)
    assert "stopped for this in vain" in again.words("db")
    assert (site.diff().code, app.stops) == (2, 1)

    site.skip(24 * 3600)
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data(), app.stops) == (TWO, True, 2)


def test_a_refused_clone_falls_to_a_snapshot_within_the_same_stop(site):
    plugin = drivers.plugin_for(site, "zfs", clone_refuses=("tier",))
    settled(site, plugin_id=plugin)
    site.claim()
    edit(site, plugin_id=plugin)

    site.apply().expect(0)

    assert (site.disk().parameters, site.has_data(), stops(site)) == (TWO, True, 1)


def test_a_job_that_does_not_come_up_fails_the_volume_and_auto_revert_does_not_stop_it(site):
    old = settled(site)
    app = Service(site, deployments=True).start()
    app.poison.touch()
    edit(site)

    failed = site.apply("--job-timeout=1m").expect(2)

    assert (failed["db"]["state"], failed["db"]["cause"]) == ("failed", "job_failed")
    assert "task run: Terminated: Exit Code: 1" in failed["db"]["reason"]
    eventually(lambda: all(d["Status"] != "running" for d in site.get("job/app/deployments")), "it")
    assert (is_stopped(site), site.disk().parameters) == (False, TWO)

    # The way back, as printed.
    site.release()
    edit(site, parameters=ONE, volward={"paused": True})
    command = failed["db"]["reason"].splitlines()[-1].split()[1:]
    site.run(*command, site.folder).expect(0)
    edit(site, parameters=ONE)
    site.apply().expect(0)
    assert site.disk() is old
    expect_no_trace(site)


def test_a_refused_mount_fails_the_start_without_the_plugins_words(site):
    settled(site)
    Service(site).start()
    edit(site)
    site.fail("NodePublishVolume", "INVALID_ARGUMENT", detail="bad password hunter2")

    failed = site.apply("--job-timeout=1m", "--log-level=debug").expect(2)

    assert "the plugin answered InvalidArgument" in failed.words("db")
    assert "hunter2" not in repr(failed) + str(site.variables())


def crashing_on_its_new_disk(site):
    """Return a loop whose swap has left the job in a crash loop, and the file that causes it."""
    settled(site)
    poison = site.cluster.root / f"{site.ns}.poison"
    job = jobs.user("app", {"data": jobs.mount("db")})
    (group,) = job["TaskGroups"]
    group["Update"] = {"MinHealthyTime": 10**9, "HealthCheck": "task_states"}
    group["RestartPolicy"] = {"Attempts": 500, "Delay": 10**9, "Interval": 10**12, "Mode": "delay"}
    group["Tasks"][0]["Config"]["args"] = ["-c", f"test -e {poison} && exit 7; exec sleep 86400"]
    group["Tasks"][1]["RestartPolicy"] = {"Attempts": 0, "Mode": "fail"}
    site.cluster.submit(job, site.ns)
    eventually(lambda: site.get("job/app")["Stable"], "the first deployment")
    poison.touch()
    edit(site)
    loop = site.loop("--interval=1s")
    assert "Exit Code: 7" in loop.until("db", "failed")["reason"]
    return loop, poison


def swaps(site):
    events = site.run("history", "db", "--format=json").expect(0).json
    return [(each["state"], each["disk"]) for each in events if each["action"] == "recreate"]


def test_a_crash_loop_needs_a_person_at_once_and_heals_without_a_push(site):
    loop, poison = crashing_on_its_new_disk(site)
    new = site.volume()["ExternalID"]
    assert "Needs a person" in loop.get("/").text
    assert eventually(lambda: swaps(site), "the history") == [("failed", new)]

    poison.unlink()

    loop.until("db", "in_sync")
    eventually(lambda: set(swaps(site)) == {("failed", new), ("done", new)}, "the history")
    assert stops(site) == 1


def test_a_newer_edit_does_not_wait_for_a_job_that_crash_loops(site):
    loop, poison = crashing_on_its_new_disk(site)
    second = site.volume()["ExternalID"]
    site.intercept("CreateVolume", lambda _: poison.unlink(missing_ok=True))

    edit(site, parameters={"tier": "3"})

    eventually(lambda: len(swaps(site)) == 2, "the second swap")
    loop.until("db", "in_sync")
    assert set(swaps(site)) == {("failed", second), ("done", site.volume()["ExternalID"])}
    assert (site.has_data(), stops(site), site.get("job/app")["Stable"]) == (True, 2, True)
    expect_no_trace(site)


class Stopped:
    """An apply that has stopped the job, and whose clone hangs until the block ends."""

    def __init__(self, site):
        self.site, self.old = site, settled(site, volward=RESTARTS | {"on_remove": "delete"})
        site.csi("other")
        self.app = Service(site).start()
        edit(site, volward=RESTARTS | {"on_remove": "delete"})

    def __enter__(self):
        self.hang = Hang(self.site, "CreateVolume", "db")
        self.process = self.site.spawn("apply", self.site.folder, "--format=json")
        self.hang.reached(2)
        assert is_stopped(self.site)
        return self

    def __exit__(self, *_):
        self.hang.__exit__()
        if self.process.poll() is None:
            self.result = finish(self.process)

    def kill(self):
        self.process.kill()
        self.process.communicate()
        self.site.free_write_lock()


def test_a_deploy_in_between_wins_and_is_not_stopped_in_its_turn(site):
    with Stopped(site) as run:
        run.app.deploy("2")
        site.running()

    assert "somebody deployed job app" in run.result.expect(1).words("db")
    assert "somebody deployed job app" in site.apply().expect(1).words("db")
    assert (run.app.job["Meta"], run.app.stops) == ({"release": "2"}, 1)
    assert (site.disk(), runs_on(site)) == (run.old, True)
    expect_no_trace(site)


def test_a_deploy_just_before_the_stop_comes_back_in_place_of_the_recorded_version(site, proxy):
    settled(site)
    app = Service(site).start()
    edit(site)
    proxy.before = lambda r: (
        app.deploy("2") if (r.method, r.path) == ("DELETE", "job/app") else None
    )

    assert "somebody deployed job app" in site.apply().expect(1).words("db")

    assert (app.job["Meta"], app.job["Stop"]) == ({"release": "2"}, False)
    expect_no_trace(site)


@pytest.mark.parametrize("purge", ["false", "true"])
def test_a_stop_or_a_purge_in_between_wins(site, purge):
    with Stopped(site) as run:
        site.cluster.api("DELETE", "job/app", namespace=site.ns, purge=purge)

    assert re.search("somebody (stopped|purged) job app", run.result.words("db"))
    assert run.app.job is None if purge == "true" else run.app.job["Stop"]
    assert site.has_data()


def test_a_stop_by_a_person_after_the_record_and_before_volwards_own_wins(site, proxy):
    settled(site)
    site.claim()
    edit(site)
    proxy.before = lambda r: (
        site.release() if "/volward-stop-0/" in r.path and r.method == "PUT" else None
    )

    assert "somebody stopped job app" in site.apply().expect(0).words("db")

    assert is_stopped(site)
    expect_no_trace(site)


def test_a_scale_in_between_is_the_size_at_which_the_job_comes_back(site):
    with Stopped(site) as run:
        scale = {"Target": {"Group": "main"}, "Count": 2}
        site.cluster.api("PUT", "job/app/scale", scale, namespace=site.ns)

    assert "somebody scaled job app" in run.result.expect(0).words("db")
    (group,) = run.app.job["TaskGroups"]
    assert (group["Count"], group["Scaling"]["Enabled"], is_stopped(site)) == (2, True, False)
    expect_no_trace(site)


def test_a_cancelled_apply_names_the_job_and_so_does_each_plan_until_it_runs(site):
    with Stopped(site) as run:
        run.process.terminate()
        assert "job app may be STOPPED" in finish(run.process).expect(143).err
        assert "job app has been STOPPED for this since" in site.run("diff", site.folder).out

    site.apply("--lock-wait=1s")
    site.running()


@pytest.mark.usefixtures("files_at_rest")
def test_a_volward_of_another_name_leaves_the_stopped_jobs_volumes_alone(site, new_site):
    other = new_site(site.cluster)
    other.ns = site.ns
    other.csi("log", volward={"on_remove": "delete"})
    other.csi("kept")
    other.apply().expect(0)
    settled(site)
    mounts = {each: jobs.mount(each) for each in ("db", "log")}
    site.cluster.submit(jobs.user("app", mounts), site.ns)
    site.running()
    edit(site)
    other.remove("log")

    with Hang(site, "CreateVolume", "db") as hang:
        process = site.spawn("apply", site.folder)
        hang.reached(2)
        eventually(lambda: not site.volume("log")["AccessMode"], "the release")
        assert "stopped by volward" in other.apply("--prune").expect(1).words("log")

    finish(process).expect(0)
    assert runs_on(site, "log")


def test_a_freeze_starts_the_job_without_waiting_for_the_copy(site):
    with Stopped(site) as run:
        site.run("freeze").expect(0)
        site.running()

    assert run.result.expect(1)["db"]["cause"] == "frozen"
    assert (site.disk(), runs_on(site)) == (run.old, True)
    run.app.expect_back()

    site.run("thaw").expect(0)
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data()) == (TWO, True)


@pytest.mark.usefixtures("files_at_rest")
@pytest.mark.parametrize("then", ["reverted", "removed", "broken", "withdrawn"])
def test_the_job_comes_back_to_its_old_disk_whatever_becomes_of_the_file(site, then):
    with Stopped(site) as run:
        run.kill()
    if then == "removed":
        site.remove("db")
    elif then == "broken":
        site.write("db.hcl", 'type = "csi"\nid = ')
    else:
        edit(site, **({"parameters": ONE} if then == "reverted" else {"volward": None}))

    result = site.apply("--prune")

    assert result.code == {"reverted": 0, "broken": 2}.get(then, 1), result
    assert (site.disk(), runs_on(site), site.retired()) == (run.old, True, [])
    run.app.expect_back()


@pytest.mark.parametrize("by", ["apply", "loop"])
def test_the_job_is_started_although_the_file_that_names_the_environment_is_broken(site, by):
    site.env["VOLWARD_ENVIRONMENT"] = "prod"
    site.write("volward.hcl", 'volward {\n  environment "prod" {}\n}\n')
    with Stopped(site) as run:
        run.kill()
    site.write("volward.hcl", "volward {")

    for command in (site.diff(), site.apply("--environment=prd")):
        assert "job app was STOPPED" in command.expect(2).err
    assert is_stopped(site)

    if by == "loop":
        site.loop()
    else:
        assert "job app is no longer stopped" in site.apply().expect(2).err
    site.running()
    assert site.disk() is run.old


@pytest.mark.usefixtures("files_at_rest")
def test_diff_names_a_stopped_job_whose_volume_has_lost_its_file(site):
    with Stopped(site) as run:
        run.kill()
    site.remove("db")
    assert "job app is stopped" in site.run("diff", site.folder).expect(1).out


def test_only_the_ledgers_own_files_at_their_newest_commit_end_a_stop(site):
    repo = Repository(site)
    site.csi(parameters=ONE)
    site.csi("other")
    first = repo.commit()
    run = Stopped(site)
    repo.commit()
    with run:
        run.kill()
    records = {path: each for path, each in site.variables().items() if "/jobs/" in path}

    def expect_left_alone(result, why):
        assert f"This run leaves the job alone, since {why}" in result.out, result
        assert is_stopped(site)
        assert records.items() <= site.variables().items()

    other = site.run("apply", site.folder / "other.hcl", "--format=json")
    expect_left_alone(other, "the ledger is pinned to")
    expect_left_alone(site.apply("--exclude=db.hcl"), "volumes/db.hcl is excluded")
    git(repo.work, "checkout", "-q", first)
    expect_left_alone(site.apply(), "this checkout lacks commit")

    git(repo.work, "checkout", "-q", "main")
    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data(), run.app.stops) == (TWO, True, 1)


def test_a_new_leader_that_cannot_read_the_source_still_starts_the_job(site):
    with Stopped(site) as run:
        run.kill()
    repo = Repository(site)

    site.loop(source=f"{repo.url}-that-is-down")

    site.running()
    eventually(lambda: '"stop"' not in str(site.variables()), "the record to go")
    run.app.expect_back()


@pytest.mark.long
def test_a_failover_and_a_collection_while_the_job_is_stopped(own_cluster, new_site):
    site = new_site(own_cluster(clients=1))
    settled(site)
    app = Service(site).start()
    site.cluster.submit(jobs.user("untagged", {}), site.ns)
    site.cluster.api("DELETE", "job/untagged", namespace=site.ns)
    loops = [site.loop("--interval=1s") for _ in range(2)]
    with Hang(site, "CreateVolume", "db") as hang:
        edit(site)
        hang.reached(2)
        leader, standby = sorted(loops, key=lambda each: -each.metric("volward_leader"))
        eventually(lambda: leader.metric("volward_jobs_restarting") == 1, "the metric")
        leader.process.kill()

        def is_collected():
            site.cluster.api("PUT", "system/gc")
            return site.get("job/untagged") is None and not site.get("job/app/evaluations")

        eventually(is_collected, "the collection", pause=0.5)

    eventually(lambda: (site.volume() or {}).get("Parameters") == TWO, "the swap")
    standby.until("db", "in_sync")
    assert (site.has_data(), runs_on(site), app.stops) == (True, True, 1)
    app.expect_back()


@pytest.mark.long
def test_no_job_is_stopped_while_nomad_takes_no_registrations(own_cluster, new_site):
    site = new_site(own_cluster(clients=1))
    settled(site)
    site.submit(node="none")
    edit(site)
    site.cluster.api("PUT", "operator/scheduler/configuration", {"RejectJobRegistration": True})

    blocked = site.apply(NOMAD_TOKEN=site.token("apply", "restart")).expect(3)

    assert ("are disabled" in blocked["db"]["reason"], stops(site)) == (True, 0)
