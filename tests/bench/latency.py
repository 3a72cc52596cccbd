"""How soon the operator acts."""

import json
import threading
from contextlib import closing
from itertools import count

import psutil

from bench.measure import Row, bare, delay, seconds, typical
from sandbox.cluster import eventually
from support.files import GIB, WRITER
from support.repository import Repository
from support.site import Site

SECRET = "bench"


def operator(site, repo, interval="1h"):
    flags = "--path=volumes", f"--interval={interval}"
    return site.loop(*flags, source=repo.url, VOLWARD_WEBHOOK_SECRET=SECRET)


def next_growth(site):
    """A function that returns once the plugin is asked for one more new size."""
    calls, asked = threading.Semaphore(0), set()

    def note(call):
        growth = call.request.volume_id, call.request.capacity_range.required_bytes
        if growth not in asked:  # a free volume's growth is sent under two IDs
            asked.add(growth)
            calls.release()

    site.intercept("ControllerExpandVolume", note)

    def wait():
        assert calls.acquire(timeout=60), "no growth"

    return wait


def push_to_expand(site, repo, loop, first_size=2, then=None):
    """From the start of `git push`, with the commit made, to the plugin's call."""
    commits = []
    for size in range(first_size, first_size + 5):
        site.csi(capacity_min=f"{size}GiB")
        commits.append(repo.commit())

    def push(run):
        repo.send(commits[run])
        assert loop.post(X_Gitlab_Token=SECRET) == 202

    took = delay(loop, push, next_growth(site), then)
    site.heal()
    return took


def bare_expand(site):
    sizes = count(1)
    modes = [{"AccessMode": WRITER["access_mode"], "AttachmentMode": WRITER["attachment_mode"]}]
    volume = {"ID": "bare", "Name": site.name("bare"), "PluginID": "folders"}

    def grow():
        body = volume | {"RequestedCapabilities": modes, "RequestedCapacityMin": next(sizes) * GIB}
        path = f"volume/csi/bare/create?namespace={site.ns}"
        return bare(site.cluster, [("PUT", path, json.dumps({"Volumes": [body]}))])

    grow()
    return f"{seconds(typical(grow))} (the call)"


def rows(cluster, folder):
    with closing(Site(cluster, folder)) as site:
        repo = Repository(site)
        site.csi(capacity_min="1GiB")
        site.csi("set", volward={"per_alloc": {"job": "csi"}})
        site.host("data", volward={"per_alloc": {"job": "host"}})
        repo.push()
        leader = operator(site, repo)
        leader.until("db", "in_sync")
        floor = bare_expand(site)
        took = push_to_expand(site, repo, leader)
        yield Row("Push with webhook to ExpandVolume", seconds(took), "1 s", took < 1, floor=floor)

        took = delay(
            leader, lambda _: site.deregister(), lambda: eventually(site.volume, "the repair")
        )
        yield Row("Drift to repair", seconds(took), "1 s", took < 1, floor=floor)

        for kind, source in (("csi", "set"), ("host", "data")):
            yield _scale(site, leader, kind, source)

        for how, target in (("terminate", 2), ("kill", 30)):
            standby = operator(site, repo)
            eventually(lambda standby=standby: standby.get("/readyz").ok, "the standby")
            mib = psutil.Process(standby.process.pid).memory_info().rss / 2**20
            took = _failover(leader, standby, how)
            floor = "25 s (Nomad's lock)" if how == "kill" else ""
            work = f"Failover after {'a kill' if how == 'kill' else 'a clean stop'}"
            yield Row(work, seconds(took), f"{target} s", took < target, floor=floor)
            leader = standby
        yield Row("A standby's memory", f"{mib:.0f} MiB", "60 MiB", mib < 60)


def _failover(leader, standby, how):
    return delay(
        leader,
        lambda _: getattr(leader.process, how)(),
        lambda: eventually(lambda: standby.status["leading"] and standby.status["settled"], "it"),
        runs=1,
    )


def _scale(site, loop, kind, source):
    def to(count):
        body = {"Count": count, "Target": {"Group": "main"}}
        return delay(
            loop,
            lambda _: site.cluster.api("PUT", f"job/{kind}/scale", body, namespace=site.ns),
            lambda: site.running(kind, count),
            runs=1,
        )

    site.claim(source, kind, job=kind, count=3, PerAlloc=True)
    took, _, again = to(5), to(3), to(5)
    floor = f"{seconds(again)} (volumes exist)"
    return Row(f"Scale 3 to 5, to running ({kind})", seconds(took), "15 s", took < 15, floor=floor)
