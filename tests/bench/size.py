"""Hundreds and thousands of volumes, in files of many shapes."""

import json
import random
import time
from contextlib import closing
from itertools import count
from statistics import median
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from bench import latency
from bench.measure import Row, bare, cli, in_turns, seconds, typical, until_at_rest, volward
from sandbox import jobs
from sandbox.cluster import eventually
from support.files import READER, WRITER, hcl
from support.proxy import Proxy
from support.repository import Repository
from support.site import Site
from volward.cluster import wire
from volward.manifest.loader import Loader
from volward.source import folder as source


def write(site, numbers):
    """Keys in any order, and blocks of any length, so that hardly two files have one shape."""
    for number in numbers:
        dice = random.Random(number)

        def pairs(most, dice=dice):
            values = ("ssd", 3, "pool-a")
            return {dice.choice(("k", "a.b/")) + str(n): dice.choice(values) for n in range(most)}

        fields = {
            "type": "csi",
            "id": f"v{number}",
            "name": site.name(number),
            "namespace": site.ns,
            "plugin_id": "folders",
            "capacity_min": f"{dice.randint(1, 99)}GiB",
            "capability": dice.choice((WRITER, (WRITER, READER))),
            "parameters": pairs(dice.randrange(8)) or None,
            "mount_options": dice.choice(
                (None, {"fs_type": "xfs", "mount_flags": ["noatime"] * dice.randint(1, 3)})
            ),
        }
        text = hcl(dict(dice.sample(list(fields.items()), len(fields))))
        site.write(f"{number // 100}/v{number}.hcl", text)


def declared(site):
    return [spec.volume for spec in Loader("default").load(source.read([str(site.folder)])).specs]


def seed(site, numbers):
    """As the CLI would have left them, but in bulk."""
    write(site, numbers)
    plugin, ids = site.cluster.plugins["folders"], {f"v{number}" for number in numbers}
    bodies = [
        wire.encode(replace(volume, external_id=disk.id, capacity=disk.size))
        for volume in declared(site)
        if volume.id in ids and (disk := plugin.add_disk(volume.name, volume.capacity_min))
    ]
    for start in range(0, len(bodies), 500):
        batch = {"Volumes": bodies[start : start + 500]}
        site.cluster.api("PUT", "volume/csi/batch", batch, namespace=site.ns)


def _apply(cluster, folder):
    def measured(how):
        with closing(Site(cluster, folder / str(time.monotonic()))) as site:
            write(site, range(200))
            took = how(site)
            assert len(site.disks()) == len(site.ids()) == 200
            for volume_id in site.ids():
                site.deregister(volume_id)
            return took

    def calls(site):
        for volume in declared(site):
            body = json.dumps({"Volumes": [wire.encode(volume)]})
            yield "PUT", f"volume/csi/{volume.id}/create?namespace={site.ns}", body

    own, nomad, floor = in_turns(
        lambda: measured(lambda site: volward("apply", site.folder, env=site.env)),
        lambda: measured(lambda s: cli(cluster, ["volume", "create"], s.folder.rglob("*.hcl"))),
        lambda: measured(lambda site: bare(cluster, calls(site))),
    )
    return _against_cli("`apply` of 200 new volumes", own, nomad, floor, 8)


def _against_cli(work, own, nomad, floor, target):
    times = nomad / own.seconds
    baseline = f"{seconds(nomad)} ({times:.1f} times)"
    return Row(work, own, f"{target} times the CLI", times >= target, baseline, seconds(floor))


def _reads(site):
    every = [f"volume/csi/{each}?namespace={site.ns}" for each in site.ids()]
    return bare(site.cluster, [("GET", path) for path in ("volumes?type=csi&namespace=*", *every)])


class Idle(NamedTuple):
    seconds: float
    mib: float
    writes: int
    reads: int

    def __str__(self):
        calls = f"{self.writes} writes, {self.reads} single reads"
        return f"{seconds(self.seconds)}, {self.mib:.0f} MiB, {calls}"

    @property
    def met(self):
        return self.seconds < 0.05 and not self.writes + self.reads


def idle(site, repo):
    """A pass of a loop that has nothing to do, and the calls of ten seconds of them."""

    def passes():
        return [loop.metric(f"volward_pass_duration_seconds_{part}") for part in ("count", "sum")]

    with Proxy(site.cluster.address) as proxy:
        direct, site.env["NOMAD_ADDR"] = site.env["NOMAD_ADDR"], proxy.address
        loop = latency.operator(site, repo, "1s")
        site.env["NOMAD_ADDR"] = direct
        eventually(lambda: passes()[0] >= 3, "the first passes")
        proxy.requests.clear()
        before = passes()
        time.sleep(10)
        count, total = (now - then for now, then in zip(passes(), before, strict=True))
        writes = sum(each.lock != "renew" for each in proxy.writes)
        reads = sum(each.path.startswith("volume/csi/v") for each in proxy.requests)
        mib = psutil.Process(loop.process.pid).memory_info().rss / 2**20
        loop.stop()
    return Idle(total / count, mib, writes, reads)


def rows(cluster, folder):
    yield _apply(cluster, folder)
    with closing(Site(cluster, folder)) as site:

        def diff(*flags):
            return volward("diff", site.folder, *flags, env=site.env)

        repo, status = Repository(site), ["volume", "status", "-type=csi", f"-namespace={site.ns}"]
        seed(site, range(1000))
        thousand, nomad = in_turns(diff, lambda: cli(cluster, status, site.ids()))
        yield _against_cli("Cold `diff` of 1,000, no ledger", thousand, nomad, _reads(site), 30)

        seed(site, range(1000, 10_000))
        cold = typical(diff)
        met = cold.seconds <= 10 * thousand.seconds and cold.mib <= 200
        target = "10 times 1,000, 200 MiB"
        yield Row(
            "Cold `diff` of 10,000, no ledger", cold, target, met, floor=seconds(_reads(site))
        )

        site.csi(capacity_min="1GiB")
        repo.push()
        yield Row("Adopting them", volward("apply", site.folder, env=site.env), "", True)
        warm = typical(diff)
        times = cold.seconds / warm.seconds
        own = f"{warm} ({times:.1f} times faster)"
        yield Row("Cold `diff` of 10,000, with ledger", own, "2.5 times faster", times >= 2.5)

        own, listed = idle(site, repo), bare(cluster, [("GET", "volumes?type=csi&namespace=*")])
        floor, met = f"{seconds(listed)} (one list)", own.met and own.mib <= 200
        yield Row("Idle pass, 10,000", own, "0.05 s, 200 MiB, none", met, floor=floor)
        loop = latency.operator(site, repo)
        eventually(lambda: loop.get("/readyz").ok, "the first pass")
        yield from _one_file(site, repo, loop)
        yield _beside_other_jobs(site, loop)
        yield from _pages(loop)


def _one_file(site, repo, loop):
    busy = []
    took = latency.push_to_expand(site, repo, loop, then=lambda: busy.append(until_at_rest(loop)))
    floor, rest = latency.bare_expand(site), median(busy)
    yield Row("One file of 10,000, push to plugin", seconds(took), "0.3 s", took < 0.3, floor=floor)
    yield Row("From that call until the loop is at rest", seconds(rest), "1 s", rest < 1)


def _beside_other_jobs(site, loop):
    """Ten times a second one of them starts or stops. They are in the volumes' namespace."""
    process, changes = psutil.Process(loop.process.pid), count()

    def share():
        process.cpu_percent()
        began = time.monotonic()
        for tick in range(50):
            name = f"other{(number := next(changes)) // 2 % 5}"
            if number % 2:
                site.cluster.api("DELETE", f"job/{name}", namespace=site.ns)
            else:
                site.cluster.submit(jobs.user(name, {}), site.ns)
            time.sleep(max(0, began + (tick + 1) / 10 - time.monotonic()))
        return process.cpu_percent()

    eventually(lambda: process.cpu_percent(1.5) < 10, "the loop to rest")
    quiet, own = process.cpu_percent(5), typical(share)
    work, floor = "The loop's CPU beside ten job changes a second", f"{quiet:.1f}% (with none)"
    return Row(work, f"{own:.1f}% of a core", "10%", own <= 10, floor=floor)


def _pages(loop):
    def took(path):
        began = time.perf_counter()
        loop.get(path).raise_for_status()
        return time.perf_counter() - began

    process = psutil.Process(loop.process.pid)
    eventually(lambda: process.cpu_percent(1.5) < 10, "the loop to rest")
    floor = f"{seconds(typical(lambda: took('/api/status')))} (the JSON)"
    paths = {"The page": "/", "A search": "/?q=v99", "A volume's page": "/volume?id=db"}
    for work, path in (paths | {"`/metrics`": "/metrics"}).items():
        own = typical(lambda path=path: took(path))
        yield Row(f"{work}, 10,000", seconds(own), "1 s", own < 1, floor=floor)
