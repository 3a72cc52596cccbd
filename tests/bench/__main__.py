import compileall
import os
import platform
import sys
import tempfile
from pathlib import Path

import volward
from bench import (
    backups,
    copy_job,
    hooks,
    latency,
    offline,
    outage,
    recreate,
    restart,
    safety,
    scaling,
    size,
    snapshots,
    sources,
    usage,
)
from bench.measure import Row
from sandbox import binary, programs, stores
from sandbox.cluster import Cluster

PARTS = {
    "offline": offline,
    "latency": latency,
    "recreate": recreate,
    "restart": restart,
    "sources": sources,
    "safety": safety,
    "snapshots": snapshots,
    "hooks": hooks,
    "copy": copy_job,
    "outage": outage,
    "backups": backups,
    "usage": usage,
    "scaling": scaling,
    "size": size,  # last, since every later pass would list its volumes
}

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, ", end="")
print(f"Nomad {binary.VERSION}\n\n{Row.HEADER}")
compileall.compile_dir(Path(volward.__file__).parent, quiet=1)  # as pip does when it installs
missed = 0
with (
    programs.on_path(["rsync"]),
    stores.restic_on_path(),
    tempfile.TemporaryDirectory() as folder,
    Cluster(clients=3) as cluster,
):
    for name in sys.argv[1:] or PARTS:
        for row in PARTS[name].rows(cluster, Path(folder) / name):
            print(row, flush=True)
            missed += not row.met
sys.exit(f"{missed} targets were missed" if missed else 0)
