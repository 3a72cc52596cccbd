"""Backups and restores beside bare restic, the pause of a service, and a loop with many backups."""

import os
import shutil
import subprocess
import time
from contextlib import closing, contextmanager
from statistics import median

from msgspec.structs import replace

from bench import size
from bench.measure import Row, seconds, volward
from sandbox import jobs
from sandbox.cluster import Cluster
from sandbox.habits import CAN_DO_ALL
from sandbox.stores import Store
from support.backups import CREDENTIALS, Backups
from support.files import HOUR, MIB, hcl
from support.repository import Repository
from support.site import Site
from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.model import backup
from volward.model.ops import RecordBackups, RecordSeries
from volward.state.ledger import LedgerStore

RUNS, FACTOR, SLACK = 3, 1.2, 10
FILES, FILE_SIZE = 100, 2048 * MIB // 100
SCHEDULED, MANY = 1000, 100
MORE_PAUSE, MORE_MEMORY = 0.5, 5


def _write(folder, numbers):
    for number in numbers:
        (folder / str(number)).write_bytes(os.urandom(FILE_SIZE))
    subprocess.run(["sync", "-f", folder], check=True)


@contextmanager
def _with_a_volume(cluster, folder):
    with (
        closing(Site(cluster, folder / "site" / "files")) as site,
        Backups(site, is_new=True) as backups,
    ):
        backups.with_data("host")
        yield site, backups
    shutil.rmtree(folder)


def _one_round(cluster, folder):
    """Return volward's time and restic's, for two backups, and a restore onto each type."""

    def bare(*arguments):
        began = time.perf_counter()
        env = os.environ | store.env | {"RESTIC_CACHE_DIR": str(folder / "cache")}
        subprocess.run(["restic", "--quiet", *arguments], env=env, check=True, capture_output=True)
        return time.perf_counter() - began

    def back_up():
        own = volward("backup", "create", backups.id("host"), site.folder, env=site.env)
        return own.seconds, bare("backup", source)

    with _with_a_volume(cluster, folder) as (site, backups), Store(folder / "bare") as store:
        source = backups.folder("host")
        store.restic("init")
        _write(source, range(FILES))
        first = back_up()
        _write(source, [0])
        second = back_up()
        name = backups.listed()[-1]["name"]
        site.csi("copy", volward={"restore_from": f"{backups.id('host')}@{name}"})
        onto_csi = volward("apply", site.folder, env=site.env).seconds
        assert len(list(site.disk("copy").folder.iterdir())) > FILES
        backups.declare("host", restore_from=name)
        restored = volward("apply", site.folder, env=site.env).seconds
        assert (backups.folder("host") / "0").read_bytes() == (source / "0").read_bytes()
        for each in (source, backups.folder("host"), site.disk("copy").folder):
            shutil.rmtree(each)
        plain = bare("restore", "latest", "--sparse", "--verify", f"--target={folder}/restored")
    return first, second, (onto_csi, plain), (restored, plain)


def _beside_restic(cluster, folder):
    rounds = [_one_round(cluster, folder / str(run)) for run in range(RUNS)]
    works = (
        "A first backup of 2 GiB",
        "A second backup, with 1% changed",
        "A restore of 2 GiB onto a CSI volume",
        "A restore of 2 GiB onto a host volume",
    )
    for work, runs in zip(works, zip(*rounds, strict=True), strict=True):
        own, bare = map(median, zip(*runs, strict=True))
        target, met = f"{FACTOR} times + {SLACK} s", own <= FACTOR * bare + SLACK
        yield Row(work, seconds(own), target, met, floor=f"{seconds(bare)} (restic)")


def _pause(cluster, folder):
    with _with_a_volume(cluster, folder) as (site, backups):
        times, volume = cluster.root / site.name("times"), backups.id("host")
        times.touch()
        times.chmod(0o666)
        spec = jobs.user("app", {"data": jobs.mount(volume, "host")})
        now = {"Command": "/bin/sh", "Args": ["-c", f"date +%s.%N | tee -a {times}"]}
        spec["TaskGroups"][0]["Tasks"][0]["Actions"] = [{"Name": "now"} | now]
        cluster.submit(spec, site.ns)
        site.running()
        backups.declare("host", hooks={"before": "now", "after": "now"})

        def typical_pause():
            for _ in range(RUNS):
                volward("backup", "create", volume, site.folder, env=site.env)
            noted = list(map(float, times.read_text().split()))[-2 * RUNS :]
            return median(end - began for began, end in zip(noted[::2], noted[1::2], strict=True))

        empty = typical_pause()
        _write(backups.folder("host"), range(FILES))
        full = typical_pause()
        site.release()
        shutil.rmtree(backups.folder("host"))
    work = "The pause for a backup of a host volume with 2 GiB that is unchanged"
    met, floor = full <= empty + MORE_PAUSE, f"{seconds(empty)} (empty)"
    return Row(work, seconds(full), f"{MORE_PAUSE} s more", met, floor=floor)


def _record(site, rule, count):
    """As a daily schedule leaves them, an hour after a round. No repository has them."""
    store = LedgerStore(Variables(Nomad(site.env), "default", site.ns))
    latest, records = time.time() - HOUR, []
    repository = backup.Repository(rule["repository"], CREDENTIALS, site.ns)
    for key in store.load().entries:
        one = backup.Backup(
            name="", volume=key, repository=repository, time=0, snapshot_id="f" * 64
        )
        one = replace(one, owner=site.ns)
        made = [
            replace(one, name=f"{key.id}-{n}", time=latest - n * 24 * HOUR) for n in range(count)
        ]
        series = replace(backup.Series.new(key, 0), listed_in=repository.url, newest=made[0])
        records += RecordBackups(key, tuple(made)), RecordSeries(key, replace(series, asked=latest))
    store.load_backups().save(records)


def _idle(cluster, folder):
    with closing(Site(cluster, folder)) as site:
        repo, site.env["VOLWARD_COPY_IMAGE"] = Repository(site), "volward:sandbox"
        size.seed(site, range(SCHEDULED))
        repo.push()
        volward("apply", site.folder, env=site.env)
        rule = {"repository": "rest:http://127.0.0.1:1", "credentials": CREDENTIALS, "every": "1d"}
        site.write("volward.hcl", hcl({"volward": {"backup": rule}}))
        repo.push()
        _record(site, rule, 1)
        few = size.idle(site, repo)
        _record(site, rule, MANY)
        many = size.idle(site, repo)
        assert len(site.run("backup", "list", "v0", "--format=json").expect(0).json) == MANY
    met = many.met and many.mib <= few.mib + MORE_MEMORY
    work = f"Idle pass, {SCHEDULED:,} volumes on a schedule with {MANY} backups each"
    return Row(work, many, "0.05 s, no more memory", met, floor=f"{few} (one each)")


def rows(_, folder):
    with Cluster(clients=2, plugins={"folders": CAN_DO_ALL}) as cluster:
        yield from _beside_restic(cluster, folder)
        yield _pause(cluster, folder / "pause")
        yield _idle(cluster, folder / "idle")
