"""What the tests themselves rest on: a sandbox that cleans up, and examples that do not vary."""

import pkgutil
from importlib import import_module
from pathlib import Path

import psutil
from hypothesis import given
from hypothesis import strategies as st

import volward
from sandbox import jobs
from sandbox.cluster import eventually


def sockets_of(process):
    return {each.laddr for each in process.net_connections("unix") if each.laddr}


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_cluster_leaves_no_socket_and_no_process_behind(own_cluster):
    cluster = own_cluster(clients=1, plugins=())
    cluster.submit(jobs.user("app", {}))
    eventually(lambda: cluster.running("app"), "the job")
    processes = [each for agent in cluster.servers + cluster.clients for each in agent.processes()]
    sockets = {Path(path) for process in processes for path in sockets_of(process)}
    assert any(path.name.startswith("plugin") for path in sockets)
    cluster.__exit__()
    assert [path for path in sockets if path.exists()] == []
    assert all(map(has_ended, processes))


def examples():
    drawn = []

    @given(st.text(), st.integers())
    def draw(text, number):
        drawn.append((text, number))

    draw()
    return drawn


def test_examples_do_not_depend_on_what_other_tests_have_imported():
    before = examples()
    for module in pkgutil.walk_packages(volward.__path__, "volward."):
        if module.name != "volward.__main__":
            import_module(module.name)
    assert examples() == before
