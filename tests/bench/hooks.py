"""How long a service is paused for a point, beside the time that the plugin takes."""

import time
from contextlib import closing
from statistics import median

from bench import size
from bench.measure import Row, seconds, volward
from sandbox.cluster import Cluster
from sandbox.habits import CAN_DO_ALL
from support.files import hcl
from support.hooked import VOLUMES, Hooked
from support.site import Site

RUNS, DUE = 5, 1000
PLUGIN_TAKES, MORE_THAN_PLUGIN = 0.1, 0.3
_NOW = "date +%s.%N >> times"
HOOKS = {
    "exits": {"freeze": _NOW, "thaw": _NOW},
    "holds a lock": {"freeze": f"{_NOW}; echo ready; cat > /dev/null", "thaw": _NOW},
}


def rows(_, folder):
    with (
        Cluster(clients=2, plugins={"folders": CAN_DO_ALL}) as cluster,
        closing(Site(cluster, folder)) as site,
    ):
        app, calls = Hooked(site, plugin_id="folders").start(), []

        def take_time(call):
            if call.disk.endswith(VOLUMES):
                began = time.time()
                time.sleep(PLUGIN_TAKES)
                calls.append(time.time() - began)

        app.on_snapshot(take_time)
        for what, scripts in HOOKS.items():
            app.behave(**scripts)
            for _ in range(RUNS):
                volward("snapshot", "create", *VOLUMES, site.folder, env=site.env)
            yield _row(f"The pause for a point of two volumes, with a hook that {what}", app, calls)
        _amid_a_round(site, app)
        yield _row(f"The same while {DUE:,} other snapshots are due", app, calls)


def _amid_a_round(site, app):
    size.seed(site, range(DUE))
    volward("apply", site.folder, env=site.env)
    app.declare(snapshots={"every": "1s"})
    site.write("volward.hcl", hcl({"volward": {"snapshots": {"every": "1s"}}}))
    for number in range(1, RUNS + 1):
        volward("apply", site.folder, env=site.env)
        assert len(site.snapshots()) >= number * DUE
        time.sleep(1)


def _row(work, app, calls):
    times = list(map(float, (app.folder / "times").read_text().split()))
    pauses = [end - began for began, end in zip(times[::2], times[1::2], strict=True)]
    floors = [first + second for first, second in zip(calls[::2], calls[1::2], strict=True)]
    assert len(pauses) == len(floors) == RUNS
    (app.folder / "times").unlink()
    calls.clear()
    return Row(
        work,
        f"{seconds(median(pauses))}, at most {seconds(max(pauses))}",
        f"{MORE_THAN_PLUGIN} s more",
        median(pauses) <= median(floors) + MORE_THAN_PLUGIN,
        floor=f"{seconds(median(floors))} (the plugin)",
    )
