"""Snapshots in the status, on the page and in the metrics."""

import re

from agents.test_state_snapshots import older_token
from sandbox.cluster import eventually
from support.files import HOUR
from support.snapshots import Database


def test_the_leader_a_standby_and_the_command_tell_the_same_and_idle_passes_write_nothing(
    site, proxy
):
    db, daily = Database(site), {"every": "24h"}
    site.csi("cache")
    db.declare(snapshots=daily)
    db.declare("late", snapshots={"every": "1h"})
    site.skip(-5.5 * HOUR)
    site.apply().expect(0)
    site.skip(5.5 * HOUR)
    taken = {each["volume"]: each["created"] for each in db.listed()}
    db.declare("late", snapshots={"every": "1h"}, paused=True)
    site.csi("unable", volward={"snapshots": daily})
    leader = site.loop("--interval=100ms")
    leader.until("unable", "blocked")
    standby = site.loop()

    def column(status):
        return {r["id"]: (r["newest_snapshot"], r["snapshot_trouble"]) for r in status["volumes"]}

    expected = {
        "cache": (None, ""),
        "db": (taken["db"], ""),
        "late": (taken["late"], "overdue"),
        "unable": (None, "failing"),
    }
    for loop in (leader, standby):
        eventually(lambda loop=loop: column(loop.status) == expected, "the status")
        page = " ".join(re.sub("<[^>]*>", " ", loop.get("/").text).split())
        assert re.search("Newest snapshot .* none failing .* 5 hours ago overdue", page)
    assert column(site.run("status", "--format=json").expect(3).json) == expected
    assert "5 hours ago, overdue" in site.run("status").out
    blind = site.run("status", "--format=json", NOMAD_TOKEN=older_token(site)).expect(3)
    assert column(blind.json) == expected | {"db": (None, "")}

    def metric(name, volume):
        return leader.metric(f'volward_snapshot_{name}{{namespace="{site.ns}",volume="{volume}"}}')

    assert metric("newest_timestamp_seconds", "db") == taken["db"]
    assert metric("due_timestamp_seconds", "late") == taken["late"] + HOUR
    assert [metric("failing", each) for each in expected] == [None, 0, 0, 1]

    passes = 'volward_passes_total{result="blocked"}'
    eventually(lambda: leader.status["settled"], "the rest")
    standby.stop()
    before = leader.metric(passes)
    eventually(lambda: leader.metric(passes) > before + 2, "two passes")
    proxy.requests.clear()
    site.set_variable("unrelated", key="value")
    site.cluster.cli("volume", "create", site.csi("by-hand", file="draft.txt"))
    before = leader.metric(passes)
    eventually(lambda: leader.metric(passes) > before + 5, "five passes")
    assert [each for each in proxy.writes if each.lock != "renew"] == []
