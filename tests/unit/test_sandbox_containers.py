"""The sandbox's stand-in for Docker, driven without Nomad."""

from pathlib import Path

import psutil
import pytest

from sandbox.cluster import eventually
from sandbox.engine import Engine
from sandbox.mounts import Mount, rewrite
from support.containers import first_line, has_ended


@pytest.fixture
def engine():
    yield (made := Engine({}))
    made.close()


def run(engine, *command, node="n1"):
    container = engine.create(node, "main", {"Cmd": list(command)})
    engine.start(container)
    return container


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
