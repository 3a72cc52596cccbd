"""Real PostgreSQL under pgbench, with a hook that holds a lock: each point restores whole."""

import os

import pytest

from support.postgres import Postgres
from support.snapshots import ABLE

POINTS = 10 if os.environ.get("FAULTS") == "all" else 2
# pgbench's transactions write to the accounts first, so this waits for all that have begun.
_LOCK = """
{ echo "SET lock_timeout = '1min'; BEGIN; LOCK pgbench_accounts IN SHARE MODE; CHECKPOINT;"
  echo "SELECT count(*) FROM pgbench_history \\\\g | cat >> $PGHOST/counts"
  echo "SELECT 'ready';"
  timeout 130 cat
  echo "COMMIT;"
} | psql --quiet --tuples-only --no-align --set ON_ERROR_STOP=1
"""
_SUMS = " UNION ALL ".join(
    f"SELECT sum({column}) FROM pgbench_{table}"
    for table, column in (
        ("accounts", "abalance"),
        ("tellers", "tbalance"),
        ("branches", "bbalance"),
        ("history", "delta"),
    )
)

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]


def test_each_point_has_the_transactions_that_its_hook_counted(site, copies, driver):
    if site.cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")
    plugin_id = driver(abilities=ABLE)

    def declare(**settings):
        for each in ("pgdata", "pgwal"):
            site.csi(each, plugin_id=plugin_id, volward={"restart_jobs": ["postgres"]} | settings)
        site.apply().expect(0)

    declare()
    db = Postgres(site)
    db.declare_action("lock", _LOCK)
    with db:
        db.load()
        with db.under_pgbench():
            for _ in range(POINTS):
                seen = db.query("SELECT count(*) FROM pgbench_history")
                db.await_query(f"SELECT 1 FROM pgbench_history HAVING count(*) > {seen[0] + 20}")
                site.skip(3700)
                snapshots = {"every": "1h", "keep": POINTS, "after": "pgdata"}
                declare(snapshots=snapshots, hooks={"before": "lock", "timeout": "2m"})
        listed = site.run("snapshot", "list", "--format=json").expect(0).json
        assert [(s["volume"], s["hooks"]) for s in listed] == [
            ("pgdata", "ran"),
            ("pgwal", "ran"),
        ] * POINTS
        counts = list(map(int, (db.folder / "counts").read_text().split()))
        assert counts == sorted(set(counts))

        for snapshot, count in zip(listed[::2], counts, strict=True):
            declare(restore_from=snapshot["point"])

            db.expect_no_corruption()
            assert db.query("SELECT count(*) FROM pgbench_history") == [count]
            assert len(set(db.query(_SUMS))) == 1, "the balances differ"
