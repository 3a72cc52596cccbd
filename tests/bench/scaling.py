"""Whether ten times the work takes ten times the CPU, where each volume could meet all others."""

import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

from bench.measure import Row, seconds, volward
from sandbox import jobs
from sandbox.cluster import Cluster
from sandbox.habits import CAN_DO_ALL
from sandbox.plugin import RefusedError
from support.site import Site

FEW, MANY, RUNS, MOST = 100, 1000, 3, 12


def recreates(site, count):
    """Each job mounts a volume of its own, which is none of these."""

    def declare(tier):
        for number in range(count):
            site.csi(f"v{number}", parameters={"tier": tier})

    declare("hdd")
    volward("apply", site.folder, env=site.env)
    for number in range(count):
        job = jobs.user(f"app{number}", {"data": jobs.mount(f"other{number}")}, node="none")
        site.cluster.submit(job, site.ns)
    declare("ssd")
    used = volward("apply", site.folder, f"--max-destroy={count}", env=site.env)
    assert len(site.retired()) == count
    return used.cpu


def refused_creates(site, count):
    """Each secret is in a Variable of its own, and the plugin quotes it in its refusal."""

    def refuse(call):
        raise RefusedError("INVALID_ARGUMENT", f"wrong key {call.request.secrets['key']}")

    for number in range(count):
        site.set_variable(f"keys/{number}", key=f"{site.ns}-key-{number}")
        site.csi(f"v{number}", secrets={"key": f"${{nomad:keys/{number}#key}}"})
    site.intercept("CreateVolume", refuse)
    used = volward("apply", site.folder, env=site.env, expect=2)
    assert len({call.disk for call in site.calls("CreateVolume")}) == count
    return used.cpu


def on_a_new_cluster(work, count):
    """The volumes and jobs of an earlier run would be in every list."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(clients=1, plugins={"folders": CAN_DO_ALL}) as cluster,
        closing(Site(cluster, Path(folder))) as site,
    ):
        return work(site, count)


def rows(_, __):
    works = {
        f"{MANY:,} recreates with {MANY:,} jobs in the cluster": recreates,
        f"{MANY:,} refused creates, each with a secret of its own": refused_creates,
    }
    for name, work in works.items():
        runs = [[on_a_new_cluster(work, count) for count in (FEW, MANY)] for _ in range(RUNS)]
        few, many = map(median, zip(*runs, strict=True))
        own, floor = f"{seconds(many)} of CPU ({many / few:.1f} times)", f"{seconds(few)} ({FEW})"
        yield Row(name, own, f"{MOST} times", many <= MOST * few, floor=floor)
