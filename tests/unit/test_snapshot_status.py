"""Snapshots in the status, on the page and in the metrics."""

import math
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.files import HOUR
from volward.cluster.variables import MAX_BYTES
from volward.daemon.metrics import Metrics
from volward.daemon.tracker import StatusTracker
from volward.model.decision import Decision, Plan
from volward.model.snapshot import Standing
from volward.model.status import Row, Status
from volward.model.volume import Key
from volward.report.status import lines
from volward.state import status as status_store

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
    assert status_store.brief(before)[0].volumes == ()
    clock.now += HOUR - 1
    tracker.post(plan, None, "")
    assert tracker.status is before
    clock.now += 1
    tracker.post(plan, None, "")
    assert troubles(tracker.status) == [("db", "overdue"), ("cache", "")]
    assert troubles(status_store.brief(tracker.status)[0]) == [("db", "overdue")]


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
    brief, _ = status_store.brief(Status(volumes=(*noted, *late)))
    assert len(msgspec.json.encode(brief)) < MAX_BYTES
    assert {row.snapshot_trouble for row in brief.volumes} == {"overdue"}
    assert len(brief.volumes) + brief.omitted == 1000


def test_the_column_is_there_only_with_snapshots(tracker):
    tracker.post(plan_of(cache=None, db=Standing(None, NOW)), None, "")
    assert "SNAPSHOT" not in "".join(lines(tracker.status, NOW))
    standings = {
        "db": Standing(NOW - 3 * HOUR, None),
        "late": Standing(NOW - 50 * HOUR, NOW - 26 * HOUR),
        "new": Standing(None, NOW, "refused"),
    }
    tracker.post(plan_of(cache=None, **standings), None, "")
    assert lines(tracker.status, NOW)[-5:] == [
        "STATE    TYPE  VOLUME      SIZE  SNAPSHOT",
        "in_sync  csi   prod/late         2 days ago, overdue",
        "in_sync  csi   prod/new          none, failing",
        "in_sync  csi   prod/cache",
        "in_sync  csi   prod/db           3 hours ago",
    ]


def test_a_metric_has_a_sample_only_where_it_has_a_value_and_any_id_stays_text(tracker):
    odd = 'é"} 1\nvolward_leader{a="\\'
    standings = {odd: Standing(1.0, 2.0), "new": Standing(None, math.inf, "no"), "cache": None}
    tracker.post(plan_of(**standings), None, "")
    scraped = Metrics(tracker, SimpleNamespace(last_good=0)).text().decode()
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
