"""Reading on several cores gives what one core gives, whatever becomes of the other processes."""

import json
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from sandbox.agent import is_alive
from sandbox.cluster import eventually
from support.files import csi_file

# Each runs in a process of its own, since nothing forks beside pytest's threads.
PRELUDE = """
import json, os, signal, sys, threading, time
from volward.manifest import cores
os.sched_getaffinity = lambda pid: range(3)
PARENT = os.getpid()
def for_each(function):
    return cores.in_shares(lambda share: list(map(function, share)), range(1600))
def work(number):
    return number, os.getpid()
"""


def start(script, *arguments, **options):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **options)


def printed(script, *arguments):
    out, err = start(script, *arguments).communicate(timeout=60)
    assert not err
    return json.loads(out)


DIES = """
def work(number, work=work):
    if number == 1500 and os.getpid() != PARENT:
        os.kill(os.getpid(), signal.SIGKILL)
    return work(number)
"""
CANNOT_FORK = """
def fork():
    raise BlockingIOError
os.fork = fork
"""


@pytest.mark.parametrize(
    ("before", "processes"),
    [
        ("", 3),
        ("os.sched_getaffinity = lambda pid: range(1)", 1),
        ("cores.LEAST_SHARE = 801", 1),
        ("threading.Thread(target=time.sleep, args=(60,), daemon=True).start()", 1),
        (DIES, 2),
        (CANNOT_FORK, 1),
    ],
    ids=["three-cores", "one-core", "few-items", "beside-a-thread", "child-dies", "cannot-fork"],
)
def test_each_item_has_its_result_in_order(before, processes):
    numbers, pids = zip(*printed(f"{before}\nprint(json.dumps(for_each(work)))"), strict=True)
    assert numbers == tuple(range(1600))
    assert len(set(pids)) == processes


def test_an_error_in_a_child_is_raised_in_the_parent():
    script = """
        try:
            for_each(lambda number: 1 / (number - 1500))
        except ZeroDivisionError as error:
            print(json.dumps(str(error)))
    """
    assert printed(script) == "division by zero"


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_no_child_is_left_and_none_prints(how):
    script = """
        def slow(number):
            if number == 0:
                print(flush=True)
                time.sleep(60)
            return str(number) * 1000  # more than a pipe holds
        try:
            for_each(slow)
        except KeyboardInterrupt:
            pass
    """
    process = start(script)
    process.stdout.readline()
    parent = psutil.Process(process.pid)
    children = parent.children()
    assert len(children) == 2
    for each in [*children, parent] if how == "ctrl-c" else [parent]:
        each.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
    assert process.communicate(timeout=60) == ("", "")
    eventually(lambda: not any(map(is_alive, children)), "the children to end")


def test_sigterm_ends_a_child_that_hangs_and_runs_no_handler_there():
    script = """
        signal.signal(signal.SIGTERM, lambda *_: print("handled", file=sys.stderr))
        def hang(number):
            if os.getpid() != PARENT:
                os.write(1, b"\\n")
                time.sleep(600)
        print(len(for_each(hang)))
    """
    process = start(script)
    assert process.stdout.read(2) == "\n\n"
    children = psutil.Process(process.pid).children()
    try:
        for child in children:
            child.terminate()
        assert process.communicate(timeout=30) == ("1600\n", "")
    finally:
        for child in filter(is_alive, children):
            child.kill()


def test_a_folder_is_read_alike_on_several_cores(tmp_path):
    endings = [
        "",
        "parameters { a = true }",
        "capacity_min = 10GiB",
        'secrets { password = "hunter22" }',
        'volward { snapshots { every = "6h" keep = 1 } }',
        'volward { window { cron = "@daily" duration = "1h" } }',
        'volward { environment "prod" { capacity_min = "2GiB" } }',
        'topology_request { required { topology { segments { zone = "a" } } } }',
    ]
    for number in range(32):
        text = csi_file(f"v{number}") + endings[number % len(endings)]
        (tmp_path / f"v{number}.hcl").write_text(text)
    (tmp_path / "volward.hcl").write_text('volward { recreate = "never" }')
    (tmp_path / "web.hcl").write_text('job "web" {}')
    script = """
        from volward.manifest.loader import Loader
        from volward.source import folder
        cores.LEAST_SHARE, forks = 10, []
        os.register_at_fork(after_in_parent=lambda: forks.append(1))
        one, several = (
            Loader("default", environment="prod", may_fork=each).load(folder.read(sys.argv[1:]))
            for each in (False, True)
        )
        print(json.dumps([one == several, len(forks), len(one.specs), len(one.problems)]))
    """
    assert printed(script, tmp_path) == [True, 2, 28, 12]
