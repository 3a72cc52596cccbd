"""A thousand snapshots that fall due together, and the records of seventy thousand."""

import json
import time
import uuid
from collections import Counter
from contextlib import closing
from itertools import count
from statistics import median

from bench import latency, size
from bench.measure import Row, bare, delay, seconds, volward
from bench.recreate import WAITING
from sandbox import jobs
from sandbox.cluster import Cluster, eventually
from sandbox.habits import CAN_DO_ALL
from support.files import HOUR, hcl
from support.repository import Repository
from support.site import Site
from volward.cluster.client import Nomad
from volward.cluster.variables import MAX_BYTES, Variables
from volward.model.snapshot import Snapshot
from volward.state.ledger import LedgerStore

DUE = 1000
ROUNDS = 3
PUSH_AT = 0, DUE // 2, DUE, DUE * 3 // 2  # calls into a round, which takes and then deletes
RECORDED, KEEP = 10_000, 7


def _schedule(site, cron, keep):
    site.write("volward.hcl", hcl({"volward": {"snapshots": {"cron": cron, "keep": keep}}}))


class Calls:
    """When the plugin was asked to take or delete a snapshot."""

    def __init__(self, site):
        self.times = []
        for method in ("CreateSnapshot", "DeleteSnapshot"):
            site.intercept(method, lambda _: self.times.append(time.time()))

    def await_number(self, number):
        eventually(lambda: len(self.times) >= number, f"call {number}", pause=0.01)


def _bare_round(site):
    """The time to take one of each volume, and to delete them too."""
    tag, route = uuid.uuid4().hex, f"volumes/snapshot?namespace={site.ns}"
    wanted = ({"Name": f"{tag}-{each}", "SourceVolumeID": each} for each in site.ids())
    take = bare(site.cluster, [("PUT", route, json.dumps({"Snapshots": [s]})) for s in wanted])
    taken = [each.id for each in site.snapshots() if each.name.startswith(tag)]
    deletes = [("DELETE", f"{route}&plugin_id=folders&snapshot_id={each}") for each in taken]
    return take, take + bare(site.cluster, deletes)


def _rounds(site):
    repo, sizes = Repository(site), count(2)
    size.seed(site, range(DUE - 1))
    site.csi(capacity_min="1GiB")
    # Far enough ahead for the first round, which is due at once, to be over by then.
    minutes = [int(time.time() + 100) // 60 + number for number in range(ROUNDS)]
    _schedule(site, f"{','.join(str(each % 60) for each in minutes)} * * * *", keep=1)
    repo.push()
    volward("apply", site.folder, env=site.env)
    loop = latency.operator(site, repo)
    loop.until("db", "in_sync")
    calls, expanded = Calls(site), latency.next_growth(site)

    def growths(number):
        for _ in range(number):
            site.csi(capacity_min=f"{next(sizes)}GiB")
            yield repo.commit()

    def push(commit):
        repo.send(commit)
        assert loop.post(X_Gitlab_Token=latency.SECRET) == 202

    taking, pruning, beside = [], [], []
    for number, minute in enumerate(minutes):
        commits, earlier, due = list(growths(len(PUSH_AT))), 2 * DUE * number, minute * 60
        assert time.time() < due, "the round before was not over in time"
        time.sleep(due - time.time())
        for commit, at in zip(commits, PUSH_AT, strict=True):
            calls.await_number(earlier + at)
            was_over, began = len(calls.times) >= earlier + 2 * DUE, time.perf_counter()
            push(commit)
            expanded()
            beside += [] if was_over else [time.perf_counter() - began]
        calls.await_number(earlier + 2 * DUE)
        asked = [each for each in site.snapshots() if each.taken >= due]
        taking.append(max(each.taken for each in asked) - due)
        pruning.append(calls.times[-1] - due)
    commits = list(growths(5))
    alone = delay(loop, lambda run: push(commits[run]), expanded)
    loop.stop()
    site.heal()
    _assert_once_each(site)
    assert len(beside) > ROUNDS, "the rounds were over before the growths"

    floors = [_bare_round(site) for _ in range(3)]
    take, both = (f"{seconds(median(each))} (the calls)" for each in zip(*floors, strict=True))
    work, took = f"{DUE:,} snapshots due at once, to the last", median(taking)
    yield Row(work, seconds(took), "each once", True, floor=take)
    yield Row("The same, until `keep` has pruned", seconds(median(pruning)), "", True, floor=both)
    own = f"{seconds(median(beside))}, at most {seconds(max(beside))}"
    work, floor = "Push to ExpandVolume during that round", f"{seconds(alone)} (no round)"
    yield Row(work, own, "2 s", max(beside) < 2, floor=floor)


def _assert_once_each(site):
    disks = [each.name for each in site.disks()]
    assert len(disks) == DUE
    for method, times in (("CreateSnapshot", ROUNDS + 1), ("DeleteSnapshot", ROUNDS)):
        assert Counter(call.disk for call in site.calls(method)) == dict.fromkeys(disks, times)
    listed = site.run("snapshot", "list", "--format=json").expect(0).json
    recorded = sorted(each["snapshot_id"] for each in listed if each["ready"])
    assert recorded == sorted(each.id for each in site.snapshots())
    assert len(listed) == DUE


def _record_a_week(site):
    """As a daily schedule leaves them, halfway between two rounds. The plugin has none of them."""
    latest = (time.time() // HOUR - 12) * HOUR
    _schedule(site, f"0 {time.gmtime(latest).tm_hour} * * *", KEEP)
    store = LedgerStore(Variables(Nomad(site.env), "default", site.ns))
    entries = store.load().entries
    for day in reversed(range(KEEP)):
        asked = latest - day * 24 * HOUR + 0.1234567  # a clock's time has all its digits
        records = (
            Snapshot.of(key, entry.disk, "scheduled", asked).answered(
                f"snapshot-{uuid.uuid4()}", asked, (asked, asked), ready=True
            )
            for key, entry in entries.items()
        )
        store.save_snapshots({each.name: each for each in records})
    assert len(store.snapshots.named) == RECORDED * KEEP


def _weights(site, folder):
    """The bytes of each Variable, as Nomad counts them."""
    found = (each for path, each in site.variables().items() if f"/{folder}/" in path)
    return [sum(len((k + v).encode()) for k, v in each["Items"].items()) for each in found]


def _in_words(weights):
    sizes = f"{sum(weights) / 2**20:.1f} MiB, the largest {max(weights) / 1024:.0f} KiB"
    return f"{len(weights)} Variables, {sizes}"


def _one_file(site, repo, first_size):
    loop = latency.operator(site, repo)
    eventually(lambda: loop.get("/readyz").ok, "the first pass")
    took = latency.push_to_expand(site, repo, loop, first_size)
    loop.stop()
    return took


def _records(site):
    repo = Repository(site)
    size.seed(site, range(RECORDED - 1))
    site.csi(capacity_min="1GiB")
    repo.push()
    volward("apply", site.folder, env=site.env)
    usual_pass, usual_push = size.idle(site, repo), _one_file(site, repo, 2)

    _record_a_week(site)
    repo.push()
    weights, ledger = _weights(site, "snapshots"), _weights(site, "ledger")
    work, floor = f"Records of {RECORDED * KEEP:,} snapshots", f"{_in_words(ledger)} (the ledger)"
    yield Row(work, _in_words(weights), "64 KiB each", max(weights) <= MAX_BYTES, floor=floor)
    own, floor = size.idle(site, repo), f"{usual_pass} (no snapshots)"
    met = own.met and own.mib <= 200
    yield Row("Idle pass with them, 10,000", own, "0.05 s, 200 MiB, none", met, floor=floor)
    took, floor = _one_file(site, repo, 10), f"{seconds(usual_push)} (no snapshots)"
    yield Row("One file with them, push to plugin", seconds(took), "", True, floor=floor)
    own = _with_some_waiting(site, repo)
    yield Row(f"Idle pass with them, and {WAITING} recreates waiting", own, "0.05 s, none", own.met)
    assert site.calls("CreateSnapshot", "DeleteSnapshot") == []


def _with_some_waiting(site, repo):
    """One job names the volumes, which holds each recreate."""
    ids = [f"v{number}" for number in range(WAITING)]
    site.cluster.submit(jobs.user("app", {v: jobs.mount(v) for v in ids}, node="none"), site.ns)
    for file in site.folder.glob("0/*.hcl"):
        file.write_text(file.read_text() + 'parameters { tier = "2" }\n')
    repo.push()
    site.env["VOLWARD_MAX_DESTROY"] = str(WAITING)
    causes = [each["cause"] for each in site.diff().expect(1).json["volumes"]]
    assert causes.count("in_use") == WAITING
    return size.idle(site, repo)


def rows(_, folder):
    """Each on a cluster of its own, which lists no volume of another part."""
    for part in (_rounds, _records):
        with (
            Cluster(clients=3, plugins={"folders": CAN_DO_ALL}) as cluster,
            closing(Site(cluster, folder / part.__name__)) as site,
        ):
            yield from part(site)
