"""Timing whole commands, and a line of the result."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from sandbox.cluster import eventually
from support.command import PROGRAM

RUNS = 5
# A child starts with its parent's peak memory, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(code, time.perf_counter() - began, used.ru_maxrss, used.ru_utime + used.ru_stime)
"""


class Cost(NamedTuple):
    seconds: float
    mib: float
    cpu: float

    def __str__(self):
        return f"{seconds(self.seconds)}, {self.mib:.0f} MiB"


class Row(NamedTuple):
    work: str
    volward: object
    target: str
    met: bool
    cli: str = ""
    floor: str = ""

    def __str__(self):
        target = self.target + ("" if self.met else " **missed**")
        return f"| {self.work} | {self.volward} | {self.cli} | {self.floor} | {target} |"


Row.HEADER = "| Work | volward | `nomad` CLI | Floor | Target |\n|---|---|---|---|---|"


def seconds(value):
    return f"{value:.3g} s"


def cost(command, env, expect=0, given=""):
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    told = subprocess.check_output(launcher, env=os.environ | env, input=given, text=True)
    code, took, kib, cpu = told.split()
    assert int(code) == expect, f"{command} exited with {code}"
    return Cost(float(took), int(kib) / 1024, float(cpu))


def volward(*arguments, env, expect=0):
    return cost([*PROGRAM, *arguments], env, expect)


def cli(cluster, words, each):
    """The `nomad` command for each argument, eight at a time."""
    command = ["xargs", "-P8", "-n1", cluster.root / "nomad", *words]
    return cost(command, cluster.env, given="\n".join(map(str, each))).seconds


def bare(cluster, requests):
    """The requests alone, from a process of their own, without its start."""
    command = [sys.executable, Path(__file__).with_name("bare.py")]
    lines = "\n".join(" ".join(each) for each in requests)
    return float(subprocess.check_output(command, env=cluster.env, input=lines, text=True))


def typical(measure, runs=RUNS):
    """The run with the median time."""
    return sorted(measure() for _ in range(runs))[runs // 2]


def in_turns(*measures):
    """The median run of each. They take turns, so that a slow spell of the machine hits all."""
    runs = [[measure() for measure in measures] for _ in range(RUNS)]
    return [sorted(own)[RUNS // 2] for own in zip(*runs, strict=True)]


def until_at_rest(loop):
    """The time until half a second begins in which the loop stays under a third of a core."""
    process, began = psutil.Process(loop.process.pid), time.perf_counter()
    rested = None
    while time.perf_counter() - (rested or time.perf_counter()) < 0.5:
        now = time.perf_counter()
        rested = (rested or now) if process.cpu_percent(0.1) < 33 else None
    return rested - began


def delay(loop, cause, effect, then=None, runs=RUNS):
    """The median time from a call of `cause`, with the loop at rest, to the return of `effect`."""
    process, delays = psutil.Process(loop.process.pid), []
    for run in range(runs):
        eventually(lambda: process.cpu_percent(1.5) < 10, "the loop to rest")
        began = time.perf_counter()
        cause(run)
        effect()
        delays.append(time.perf_counter() - began)
        if then:
            then()
    return median(delays)
