"""The sandbox's stand-in for Docker, as real Nomad drives it."""

from pathlib import Path

import psutil
import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from sandbox.engine import Engine
from sandbox.mounts import Mount, rewrite


def submit(site, script, job="once", **mounts):
    site.cluster.submit(jobs.container(job, ["sh", "-c", script], mounts), site.ns)


def container_of(site, job="once"):
    def found():
        every = site.cluster.engine.containers
        return [each for each in every if (each.namespace, each.job) == (site.ns, job)]

    return eventually(found, f"the container of {job}")[0]


def outcome(site, job="once"):
    """The exit code, stdout and stderr, as Nomad reports them."""

    def ended():
        every = site.get(f"job/{job}/allocations")
        return [each for each in every if each["ClientStatus"] in ("complete", "failed")]

    (allocation,) = eventually(ended, f"the end of {job}")
    events = allocation["TaskStates"]["main"]["Events"]
    (code,) = (each["ExitCode"] for each in events if each["Type"] == "Terminated")
    logs = ("alloc", "logs", f"-namespace={site.ns}")
    streams = (site.cluster.cli(*logs, each, allocation["ID"]) for each in ("-stdout", "-stderr"))
    return code, *(each.stdout for each in streams)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def engine():
    yield (made := Engine({}))
    made.close()


def run(engine, *command, node="n1"):
    container = engine.create(node, "main", {"Cmd": list(command)})
    engine.start(container)
    return container


def first_line(container):
    return next(container.follow()).data.decode().strip()


def test_a_container_works_on_its_disk_and_nomad_has_its_output_and_code(site):
    site.csi()
    site.apply().expect(0)
    disk = site.mark()
    script = "cd /volward/db; cat marker; mv marker moved; echo oops >&2; exit 3"
    submit(site, script, db=jobs.mount("db"))
    assert outcome(site) == (3, "db", "oops\n")
    assert [each.name for each in disk.folder.iterdir()] == ["moved"]
    assert container_of(site).args == ["-c", script]


def test_a_host_volume_that_a_container_filled_can_be_deleted(site):
    site.host(plugin_id="mkdir")
    site.apply().expect(0)
    site.await_hosts()
    (volume,), folder = site.hosts(), site.host_folder()
    script = "mkdir -p /volward/data/a/b && touch /volward/data/a/b/c"
    submit(site, script, data=jobs.mount(site.name("data"), "host"))
    assert outcome(site) == (0, "", "")
    assert (folder / "a/b/c").exists()
    site.cluster.api("DELETE", f"volume/host/{volume['ID']}", namespace=site.ns)
    assert not folder.exists()


def test_stopping_the_job_signals_the_command_and_ends_its_children(site):
    submit(site, "trap 'exit 7' TERM; sleep 600 & echo $!; wait")
    child = first_line(container_of(site))
    site.running("once")
    site.cluster.api("DELETE", "job/once", namespace=site.ns)
    assert outcome(site) == (7, f"{child}\n", "")
    assert has_ended(int(child))


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(("ending", "code"), [("release", 0), ("stop", 143)])
def test_a_held_container_runs_until_it_is_released_or_stopped(
    engine, tmp_path, when, ending, code
):
    engine.hooks.append(lambda step: step.container.hold() if step.when == when else None)
    container = run(engine, "touch", str(trace := tmp_path / "ran"))
    eventually(lambda: container.held, "the hold")
    assert (container.running, trace.exists()) == (True, when == "after")
    container.release() if ending == "release" else container.stop(60)
    container.wait()
    assert (container.exit_code, trace.exists()) == (code, when == "after" or ending == "release")


def test_a_hook_replaces_the_command(engine):
    engine.hooks.append(lambda step: ["volward", "--version"])
    assert "volward" in first_line(run(engine, "false"))


def test_a_command_that_ignores_a_stop_is_killed_and_no_hook_holds_it(engine):
    engine.hooks.append(lambda step: step.container.hold() if step.when == "after" else None)
    container = run(engine, "sh", "-c", "trap '' TERM; echo ready; sleep 600")
    first_line(container)
    container.stop(0)
    assert container.exit_code == 137


def test_a_pause_and_the_end_of_a_node_reach_every_process_of_that_node_alone(engine):
    script = "sleep 600 & echo $!; wait"
    first, second = (run(engine, "sh", "-c", script, node=node) for node in ("n1", "n2"))
    child, other = int(first_line(first)), int(first_line(second))
    first.pause()
    eventually(lambda: psutil.Process(child).status() == psutil.STATUS_STOPPED, "the pause")
    engine.kill_node("n1")
    assert (first.exit_code, second.running) == (137, True)
    engine.close()
    eventually(lambda: has_ended(child) and has_ended(other), "the end of the children")


def test_only_a_whole_destination_at_the_start_of_a_path_is_rewritten():
    mounts = {"/local": Mount(Path("/a/local"), False), "/local/in": Mount(Path("/b"), False)}
    text = "/local --x=/local/in/f /local/inner /usr/local /locale"
    assert rewrite(text, mounts) == "/a/local --x=/b/f /a/local/inner /usr/local /locale"
