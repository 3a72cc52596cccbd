"""The sandbox holds a tree of processes still, and no other process."""

import subprocess
from contextlib import ExitStack

import psutil
import pytest

from sandbox.cluster import eventually
from sandbox.pause import paused

# As PostgreSQL's children do, the reader leaves its parent's process group.
FAMILY = "exec 3<&0; setsid sh -c 'echo $$; read _' <&3 & wait"


@pytest.fixture
def family():
    """Starts a parent and its child, which end with the test."""
    with ExitStack() as stack:

        def start():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            parent = stack.enter_context(subprocess.Popen(["sh", "-c", FAMILY], **pipes))
            both = psutil.Process(parent.pid), psutil.Process(int(parent.stdout.readline()))
            for each in both:
                stack.callback(each.resume)
            return both

        yield start


def stopped(*processes):
    return [each.status() == psutil.STATUS_STOPPED for each in processes]


def test_a_process_and_its_child_are_paused_and_resumed_even_after_an_error(family):
    (parent, child), bystanders = family(), family()
    with pytest.raises(OSError, match="full"), paused([parent.pid]):  # noqa: PT012
        assert stopped(parent, child, *bystanders) == [True, True, False, False]
        raise OSError("full")
    assert stopped(parent, child) == [False, False]


def test_a_process_that_a_test_has_stopped_stays_stopped(family):
    parent, child = family()
    parent.suspend()
    eventually(lambda: all(stopped(parent)), "the parent to stop")
    with paused([parent.pid]):
        assert stopped(parent, child) == [True, True]
    assert stopped(parent, child) == [True, False]


def test_a_process_that_has_ended_holds_nothing_up(family):
    parent, child = family()
    with subprocess.Popen(["true"]) as ended:
        eventually(lambda: psutil.Process(ended.pid).status() == psutil.STATUS_ZOMBIE, "the end")
        with paused([ended.pid, parent.pid]):
            assert stopped(parent, child) == [True, True]
