"""Snapshots in the status, on the page and in the metrics."""

import math
import re
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from sandbox.cluster import eventually
from support.files import HOUR
from support.snapshots import Database
from test_state_snapshots import older_token
from volward.cluster import status as status_store
from volward.cluster.variables import MAX_BYTES
from volward.daemon.metrics import Metrics
from volward.daemon.tracker import StatusTracker
from volward.model.decision import Decision, Plan
from volward.model.snapshot import Standing
from volward.model.status import Row, Status
from volward.model.volume import Key
from volward.report import text

NOW = 1_800_000_000.0


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=NOW)
    monkeypatch.setattr("volward.daemon.tracker.time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture
def tracker(clock):
    made = StatusTracker("here", dry_run=False)
    made.take_over(None)
    return made


def plan_of(**standings):
    keyed = {Key("csi", "prod", name): each for name, each in standings.items()}
    decisions = tuple(Decision(key, "none", "in_sync") for key in keyed)
    return Plan(decisions, standings={key: each for key, each in keyed.items() if each})


def troubles(status):
    return [(row.id, row.snapshot_trouble) for row in status.volumes]


def test_time_alone_makes_a_volume_overdue_and_only_then_is_the_status_new(tracker, clock):
    plan = plan_of(cache=None, db=Standing(NOW - HOUR, NOW))
    tracker.post(plan, None, "")
    before = tracker.status
    assert status_store.brief(before).volumes == ()
    clock.now += HOUR - 1
    tracker.post(plan, None, "")
    assert tracker.status is before
    clock.now += 1
    tracker.post(plan, None, "")
    assert troubles(tracker.status) == [("db", "overdue"), ("cache", "")]
    assert troubles(status_store.brief(tracker.status)) == [("db", "overdue")]


def test_a_first_snapshot_that_is_never_asked_for_goes_overdue_however_often_it_is_planned(
    tracker, clock
):
    for _ in range(3):
        tracker.post(plan_of(db=Standing(None, clock.now)), None, "")
        clock.now += HOUR / 2
    assert troubles(tracker.status) == [("db", "overdue")]
    tracker.post(plan_of(db=Standing(clock.now - 2, clock.now - 1)), None, "")
    assert troubles(tracker.status) == [("db", "")]


def test_overdue_volumes_come_before_notes_and_those_that_do_not_fit_are_counted():
    noted = [Row("csi", "prod", f"n{n}", "in_sync", reason="a note") for n in range(1000)]
    late = [Row("csi", "prod", f"v{n}", "in_sync", snapshot_trouble="overdue") for n in range(1000)]
    brief = status_store.brief(Status(volumes=(*noted, *late)))
    assert len(msgspec.json.encode(brief)) < MAX_BYTES
    assert {row.snapshot_trouble for row in brief.volumes} == {"overdue"}
    assert len(brief.volumes) + brief.omitted == 1000


def test_the_column_is_there_only_with_snapshots(tracker):
    tracker.post(plan_of(cache=None, db=Standing(None, NOW)), None, "")
    assert "SNAPSHOT" not in text.status(tracker.status, NOW)
    standings = {
        "db": Standing(NOW - 3 * HOUR, None),
        "late": Standing(NOW - 50 * HOUR, NOW - 26 * HOUR),
        "new": Standing(None, NOW, "refused"),
    }
    tracker.post(plan_of(cache=None, **standings), None, "")
    assert text.status(tracker.status, NOW).split("\n")[-5:] == [
        "STATE    TYPE  VOLUME      SIZE  SNAPSHOT             REASON",
        "in_sync  csi   prod/late         2 days ago, overdue",
        "in_sync  csi   prod/new          none, failing",
        "in_sync  csi   prod/cache",
        "in_sync  csi   prod/db           3 hours ago",
    ]


def test_a_metric_has_a_sample_only_where_it_has_a_value_and_any_id_stays_text(tracker):
    odd = 'é"} 1\nvolward_leader{a="\\'
    standings = {odd: Standing(1.0, 2.0), "new": Standing(None, math.inf, "no"), "cache": None}
    tracker.post(plan_of(**standings), None, "")
    scraped = generate_latest(Metrics(tracker, SimpleNamespace(last_good=0)).registry).decode()
    samples = (each for found in text_string_to_metric_families(scraped) for each in found.samples)
    assert [(s.name, s.labels, s.value) for s in samples if "snapshot" in s.name] == [
        (f"volward_snapshot_{name}", {"namespace": "prod", "volume": volume}, value)
        for name, volume, value in (
            ("newest_timestamp_seconds", odd, 1),
            ("due_timestamp_seconds", odd, 2),
            ("failing", odd, 0),
            ("failing", "new", 1),
        )
    ]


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
