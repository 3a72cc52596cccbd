"""Real PostgreSQL keeps its commits through a recreate, a move and a restore of its two volumes."""

import pytest

from support.postgres import Postgres
from support.service import expect_no_trace, stops
from support.snapshots import ABLE

VOLUMES = "pgdata", "pgwal"

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]


def declare(site, plugin_id, volumes=VOLUMES, tier="ssd", **settings):
    volward = {"restart_jobs": ["postgres"]} | settings
    for each in volumes:
        fields = {"plugin_id": plugin_id, "capacity_min": "1GiB", "parameters": {"tier": tier}}
        site.csi(each, volward=volward, **fields)


def disks(site):
    return {site.disk(each).id for each in VOLUMES}


def apply_in_one_stop(site, db):
    """Apply a change that replaces both disks, and wait until the client commits again."""
    old_disks, earlier_stops = disks(site), stops(site, db.job)
    result = site.apply().expect(0)
    db.await_ready()
    db.writer.await_commits()
    assert disks(site).isdisjoint(old_disks)
    assert stops(site, db.job) == earlier_stops + 1
    expect_no_trace(site, db.job)
    return result


def snapshot(site, volume_id):
    (taken,) = (
        site.run("snapshot", "create", volume_id, site.folder, "--format=json").expect(0).json
    )
    return taken["name"]


def test_a_database_under_load_is_moved_recreated_and_restored(site, copies, driver):
    """One story, since each start of a new database costs more than a change does."""
    if site.cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")
    plugin_id = driver(abilities=ABLE)
    declare(site, "offline", tier="hdd")
    site.apply().expect(0)
    with Postgres(site) as db:
        db.load()
        with db.writer:
            db.writer.await_commits()
            move_by_copy_job(site, db, plugin_id)
            recreate_by_clone(site, db, plugin_id)
            restore_after_a_typo(site, db, plugin_id)
        expect_the_checks_to_notice_damage(db)


def move_by_copy_job(site, db, plugin_id):
    declare(site, plugin_id, tier="hdd")
    assert [site.diff().expect(1)[each]["means"] for each in VOLUMES] == ["job", "job"]

    apply_in_one_stop(site, db)

    assert [site.volume(each)["PluginID"] for each in VOLUMES] == [plugin_id] * 2
    db.expect_no_lost_commit()
    db.expect_no_corruption()


def recreate_by_clone(site, db, plugin_id):
    old_disks, db.writer.longest_gap = disks(site), 0
    declare(site, plugin_id, tier="ssd")

    apply_in_one_stop(site, db)

    assert {site.disk(each).origin for each in VOLUMES} == old_disks
    assert db.writer.longest_gap > 0
    db.expect_no_lost_commit()
    assert "automatic recovery" not in db.log, "a stop did not wait for a clean shutdown"


def restore_after_a_typo(site, db, plugin_id):
    writer = db.writer
    data = snapshot(site, "pgdata")  # first, since the WAL must not be older than the data
    writer.await_commits()
    last_before_snapshot = writer.acknowledged[-1]
    wal = snapshot(site, "pgwal")
    last_during_snapshot = writer.sent
    writer.await_commits()
    started, old_disks = db.query("SELECT pg_postmaster_start_time()"), disks(site)
    declare(site, plugin_id, ["pgdata"], restore_from=data)
    declare(site, plugin_id, ["pgwal"], restore_from=wal[:-1])

    held = site.apply().expect(3)

    assert [held[each]["cause"] for each in VOLUMES] == ["together", "no_source"]
    writer.await_commits()
    assert (db.query("SELECT pg_postmaster_start_time()"), disks(site)) == (started, old_disks)
    db.expect_no_lost_commit()
    before_restore = db.commits()
    declare(site, plugin_id, ["pgwal"], restore_from=wal)

    apply_in_one_stop(site, db)

    acknowledged, stored = list(writer.acknowledged), db.commits()
    restored = [number for number in stored if number <= before_restore[-1]]
    new = stored[len(restored) :]
    assert restored == before_restore[: len(restored)]
    assert last_before_snapshot <= restored[-1] <= last_during_snapshot
    assert {number for number in acknowledged if number >= new[0]} <= set(new)
    assert "automatic recovery" in db.log
    assert db.query("SELECT count(*) FROM pgbench_accounts") == [100_000]
    db.expect_no_corruption()


def expect_the_checks_to_notice_damage(db):
    with pytest.raises(AssertionError, match="acknowledged commits are lost"):
        db.expect_no_lost_commit()  # the restore went back on those after the snapshots

    keep_index = "UPDATE pg_index SET indisready = {} WHERE indrelid = 'commits'::regclass"
    db.query(keep_index.format(False))
    db.query("INSERT INTO commits VALUES (0)")
    db.query(keep_index.format(True))
    with pytest.raises(AssertionError, match="lacks matching index tuple"):
        db.expect_no_corruption()
