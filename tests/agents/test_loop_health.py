"""The loop stays at work, or says that it is not."""

import gc
import http.client
import shutil
import socket
import threading
import weakref
from contextlib import ExitStack, closing, contextmanager

import pytest

from sandbox.cluster import eventually
from support.files import GIB
from support.repository import Repository
from volward.cluster import watch
from volward.cluster.client import Nomad
from volward.daemon import server, threads
from volward.daemon.loop import Daemon
from volward.daemon.poller import Folder, SourcePoller
from volward.reconcile.state import Options, StateReader


def status(site, *flags):
    return site.run("status", "--format=json", *flags)


@contextmanager
def in_this_process(site, monkeypatch, source):
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(threads, "RESTART_AFTER", 0.05)
    daemon = Daemon(Nomad(), Options(site.ns), source, interval=3600)
    thread = threading.Thread(target=daemon.run)
    thread.start()
    try:
        yield daemon
    finally:
        daemon.stop()
        thread.join()


def raising_once(function):
    errors = [KeyError("hunter2")]

    def call(*arguments):
        if errors:
            raise errors.pop()
        return function(*arguments)

    return call


@pytest.mark.parametrize("relative", [False, True])
def test_a_folder_that_is_deleted_is_an_error_until_it_is_made_again(site, monkeypatch, relative):
    site.csi(capacity_min="1GiB")
    with monkeypatch.context() as patch:
        patch.chdir(site.folder)
        loop = site.loop("--interval=100ms", source="." if relative else None)
    loop.until("db", "in_sync")
    shutil.rmtree(site.folder)
    loop.until_error(str(site.folder))
    eventually(lambda: status(site).code == 2, "the error in Nomad")
    site.csi(capacity_min="2GiB")
    eventually(lambda: site.disk().size == 2 * GIB and status(site).code == 0, "the growth")
    assert (loop.get("/healthz").ok, loop.stop()) == (True, 0)


def test_a_poll_or_a_term_that_raises_is_made_again(site, monkeypatch):
    site.csi()
    source = Folder(str(site.folder))
    source.fetch = raising_once(source.fetch)
    monkeypatch.setattr("volward.daemon.loop.StateReader", raising_once(StateReader))
    with in_this_process(site, monkeypatch, source) as daemon:
        eventually(site.volume, "the create")
        assert daemon.is_alive()


def test_a_cycle_is_freed_though_few_objects_are_made(site, monkeypatch):
    monkeypatch.setattr("volward.daemon.loop.FREE_CYCLES_EVERY", 0.1)
    gc.disable()
    try:
        cycle = threading.Event()
        cycle.own = cycle
        is_alive = weakref.ref(cycle)
        del cycle
        with in_this_process(site, monkeypatch, Folder(str(site.folder))):
            eventually(lambda: not is_alive(), "the cycle to be freed", timeout=20)
    finally:
        gc.enable()


def test_a_watch_that_raises_is_started_again(site, monkeypatch):
    site.csi()
    changes, started = watch.changes, []

    def fail_at_first(nomad, what, until):
        started.append(what)
        if started.count(what) == 1:
            raise KeyError(what)
        return changes(nomad, what, until)

    monkeypatch.setattr(watch, "changes", fail_at_first)
    with in_this_process(site, monkeypatch, Folder(str(site.folder))) as daemon:
        eventually(lambda: [row.state for row in daemon.status().volumes] == ["in_sync"], "rest")
        site.deregister()
        eventually(site.volume, "the repair")


@pytest.mark.parametrize("part", [(Folder, "fetch"), (SourcePoller, "files")], ids=["poll", "pass"])
def test_a_part_that_hangs_fails_the_health_check(site, monkeypatch, part):
    began, released, work = threading.Event(), threading.Event(), getattr(*part)

    def hang(*arguments):
        began.set()
        released.wait(120)
        return work(*arguments)

    monkeypatch.setattr(*part, hang)
    with in_this_process(site, monkeypatch, Folder(str(site.folder))) as daemon:
        eventually(began.is_set, "the hang")
        assert daemon.is_alive()
        monkeypatch.setattr(threads, "STUCK_AFTER", 0.0)
        eventually(lambda: not daemon.is_alive(), "the hang to show")
        released.set()
        eventually(daemon.is_alive, "the recovery")


def test_neither_idle_connections_nor_requests_that_wait_for_nomad_hold_up_healthz(site, proxy):
    released = threading.Event()
    viewer = site.token("diff")
    proxy.before = lambda asked: (
        None if viewer in asked.headers.values() else released.wait() and None
    )
    loop = site.loop()
    address = "127.0.0.1", int(loop.url.rpartition(":")[2])
    page = f"GET /api/status HTTP/1.1\r\nX-Nomad-Token: {viewer}\r\n\r\n"
    requests = [b"", b"GET /heal", page.encode()]
    with ExitStack() as stack:
        stack.callback(released.set)
        for request in requests * server.MAX_CONNECTIONS:
            newest = stack.enter_context(socket.create_connection(address, timeout=30))
            newest.sendall(request)
        check = stack.enter_context(closing(http.client.HTTPConnection(*address, timeout=30)))
        check.request("GET", "/healthz")
        assert check.getresponse().status == 200
        assert newest.recv(12) == b"HTTP/1.1 503"  # every other thread still waits for Nomad
    eventually(lambda: loop.get("/").ok, "the page")


def test_a_status_that_is_deleted_damaged_or_not_taken_is_written_again(site, proxy):
    path = f"var/volward/{site.ns}/status"
    site.csi()
    site.loop("--interval=1h").until("db", "in_sync")
    eventually(lambda: status(site).code == 0, "the status")
    site.cluster.api("DELETE", path)
    eventually(lambda: status(site).code == 0, "the deleted status")
    site.cluster.api("PUT", path, {"Items": {"status": "damaged"}})
    eventually(lambda: status(site).code == 0, "the damaged status")

    refusals = iter([(403, b"Permission denied")] * 2)
    proxy.before = lambda each: (
        next(refusals, None) if each.is_write and each.path == path else None
    )
    site.cluster.api("DELETE", path)
    eventually(lambda: status(site).code == 0, "the refused status")


def test_a_leader_makes_way_only_for_a_copy_that_can_read_the_source(site):
    repo = Repository(site)
    site.csi(capacity_min="1GiB")
    repo.push()

    def copy(name):
        """Reaches the remote through a link of its own."""
        (link := repo.work / name).symlink_to(repo.bare)
        rewrite = {"KEY_0": f"url.file://{link}.insteadOf", "VALUE_0": repo.url, "COUNT": "1"}
        env = {f"GIT_CONFIG_{key}": value for key, value in rewrite.items()}
        env["VOLWARD_CACHE_DIR"] = f"{link}-cache"
        return link, site.loop("--path=volumes", "--interval=200ms", source=repo.url, **env)

    leaders_link, leader = copy("first")
    leader.until("db", "in_sync")
    standbys_link, standby = copy("second")
    standbys_link.unlink()
    leaders_link.unlink()
    eventually(lambda: standby.events("source.failed"), "the standby to try")
    site.deregister()
    eventually(site.volume, "the repair")
    assert leader.events("leader.stepped_down") == []

    standbys_link.symlink_to(repo.bare)
    site.csi(capacity_min="2GiB")
    told = status(site, "--wait", repo.push(), "--timeout=90s").expect(0).json
    assert (told["leader"], site.disk().size) == (standby.status["copy"], 2 * GIB)
    assert leader.events("leader.making_way")[0]["standby"] == told["leader"]
    assert (leader.stop(), standby.stop()) == (0, 0)
