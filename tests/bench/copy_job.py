"""A move by a copy job, beside rsync alone with the same check."""

import os
import shutil
import subprocess
import time
from contextlib import closing
from functools import partial
from statistics import median

from bench.measure import Cost, Row, seconds, volward
from sandbox.habits import HABITS
from support.copies import Copies
from support.files import MIB
from support.site import Site

SCALE = float(os.environ.get("COPY_SCALE", "1"))  # below 1, to see quickly that it runs
RUNS = 3
FACTOR, SLACK = 1.3, 20
SPARSE_SLACK = 2  # seconds more than a move of one small file
MORE_MEMORY = 5  # MiB, by which two runs of one command may differ
RSYNC = "rsync", "--archive", "--hard-links", "--acls", "--xattrs", "--numeric-ids", "--delete"


def _dense(files, size, folder):
    data = os.urandom(size)
    for number in range(files):
        path = folder / str(number // 500) / str(number)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)


def _sparse(folder):
    with open(folder / "image", "wb") as file:
        file.write(os.urandom(4096))
        file.seek(round(4096 * MIB * SCALE) - 4096)
        file.write(os.urandom(4096))


TREES = {
    "2 GiB in 8 files": partial(_dense, 8, round(256 * MIB * SCALE)),
    "50,000 files of 4 KiB": partial(_dense, round(50_000 * SCALE), 4096),
}


def _bare(source, target):
    """As the job does, it compares by checksum while the copy is written to the disk."""
    began = time.perf_counter()
    subprocess.run([*RSYNC, "--sparse", f"{source}/", target], check=True)
    with subprocess.Popen(["sync", "-f", target]):
        check = [*RSYNC, "--checksum", "--dry-run", "--itemize-changes", f"{source}/", target]
        assert not subprocess.check_output(check)
    took = time.perf_counter() - began
    shutil.rmtree(target)
    return took


def _moves(cluster, folder, fill, runs):
    """One volume, back and forth between two plugins. Gives the medians of volward and rsync."""
    with closing(Site(cluster, folder)) as site, Copies(site) as copies:
        own, bare = [], []
        site.csi(capacity_min="4GiB")
        site.apply().expect(0)
        fill(site.disk().folder)
        subprocess.run(["sync", "-f", site.disk().folder], check=True)
        for run in range(runs):
            old = site.disk()
            bare.append(_bare(old.folder, old.folder.with_name(f"{site.ns}-bare")))
            site.csi(capacity_min="4GiB", plugin_id=("offline", "folders")[run % 2])
            own.append(volward("apply", site.folder, env=site.env))
            assert len(copies.pulls) == run + 1, "a copy was made twice"
            shutil.rmtree(old.folder)
        shutil.rmtree(site.disk().folder)
        for volume_id in site.ids():  # which the next part would list
            site.deregister(volume_id)
        site.lose_ledger()
    return Cost(*map(median, zip(*own, strict=True))), median(bare)


def _work(name):
    return f"A copy job: {name}" + ("" if SCALE == 1 else f", times {SCALE:g}")


def rows(cluster, folder):
    if "offline" not in cluster.plugins:
        cluster.add_plugin("offline", HABITS["offline"])
        cluster.await_plugin("offline", len(cluster.clients))
    tiny, bare = _moves(cluster, folder / "tiny", partial(_dense, 1, 4096), runs=1)
    met = tiny.seconds < FACTOR * bare + SLACK
    yield Row("A copy job: 1 file", tiny, f"{SLACK} s", met, floor=f"{seconds(bare)} (rsync)")
    own, bare = _moves(cluster, folder / "sparse", _sparse, runs=1)
    met = own.seconds < tiny.seconds + SPARSE_SLACK
    work, target = _work("8 KiB in a sparse file of 4 GiB"), f"as 1 file + {SPARSE_SLACK} s"
    yield Row(work, own, target, met, floor=f"{seconds(bare)} (rsync)")
    for number, (name, tree) in enumerate(TREES.items()):
        own, bare = _moves(cluster, folder / str(number), tree, RUNS)
        met = own.seconds < FACTOR * bare + SLACK and own.mib < tiny.mib + MORE_MEMORY
        target = f"{FACTOR} times + {SLACK} s, no more memory"
        yield Row(_work(name), own, target, met, floor=f"{seconds(bare)} (rsync)")
