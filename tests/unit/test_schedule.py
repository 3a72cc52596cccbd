"""When a schedule comes next, and what a spec makes of the settings for snapshots."""

import math
import zoneinfo
from datetime import datetime

import cronsim
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import generated
from support.files import csi_file
from volward.model.schedule import Schedule
from volward.model.spec import Settings, Snapshots, Spec
from volward.model.volume import Key, Volume

BERLIN, LORD_HOWE, SANTIAGO = "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("@yearly", "2028-01-01T00:00Z"),
        ("@annually", "2028-01-01T00:00Z"),
        ("@monthly", "2027-07-01T00:00Z"),
        ("@weekly", "2027-06-20T00:00Z"),
        ("@daily", "2027-06-16T00:00Z"),
        ("@hourly", "2027-06-15T13:00Z"),
        ("* * * * *", "2027-06-15T12:01Z"),
        ("0 12 * * *", "2027-06-16T12:00Z"),
        ("0 3 ? * fri", "2027-06-18T03:00Z"),
        ("0 3 20 * ?", "2027-06-20T03:00Z"),
        ("0 3 20 * fri", "2027-06-18T03:00Z"),
        ("0 3 */2 * 1", "2027-06-17T03:00Z"),
        ("0 0 L * *", "2027-06-30T00:00Z"),
        ("0 0 29 2 *", "2028-02-29T00:00Z"),
        ("0 0 * 2 mon#5", "2044-02-29T00:00Z"),
    ],
)
@pytest.mark.parametrize("seconds", [0, 0.001, 59.999])
def test_the_next_time_is_strictly_later(cron, expected, seconds):
    assert Schedule(cron).after(at("2027-06-15T12:00Z") + seconds) == at(expected)


@pytest.mark.parametrize(
    ("cron", "zone", "times"),
    [
        ("30 2 * * *", BERLIN, "2027-03-27T02:30+01 2027-03-28T03:00+02 2027-03-29T02:30+02"),
        ("*/20 * * * *", BERLIN, "2027-03-28T01:40+01 2027-03-28T03:00+02 2027-03-28T03:20+02"),
        ("30 2 * * *", BERLIN, "2027-10-30T02:30+02 2027-10-31T02:30+02 2027-11-01T02:30+01"),
        ("30 2 * * *", BERLIN, "2027-10-31T02:10+01 2027-11-01T02:30+01"),
        ("@hourly", BERLIN, "2027-10-31T01:00+02 2027-10-31T02:00+02 2027-10-31T03:00+01"),
        ("15 2 * * *", LORD_HOWE, "2024-10-05T02:15+10:30 2024-10-06T02:30+11 2024-10-07T02:15+11"),
        ("@daily", SANTIAGO, "2024-09-07T00:00-04 2024-09-08T01:00-03 2024-09-09T00:00-03"),
        (
            "0 9 * * *",
            "Pacific/Apia",
            "2011-12-29T09:00-10 2011-12-31T00:00+14 2011-12-31T09:00+14",
        ),
    ],
)
def test_a_time_that_the_clock_skips_or_repeats_comes_once(cron, zone, times):
    moments = [at(each) for each in times.split()]
    assert [Schedule(cron, time_zone=zone).after(each) for each in moments[:-1]] == moments[1:]


@pytest.mark.parametrize(
    ("weekdays", "severities"),
    [
        *((each, ["warning"]) for each in ("5-7", "1,fri-sun", "1-7/2")),
        *((each, []) for each in ("5-6,0", "0-7", "7", "sun-tue", "monday")),
        *((each, ["error"]) for each in ("01", "1-05", "5-2", "mon1")),
    ],
)
def test_weekdays_that_nomad_reads_unexpectedly_are_reported(weekdays, severities):
    text = csi_file(volward={"snapshots": {"cron": f"0 3 * * {weekdays}", "keep": 1}})
    problems = generated.decoded(text.encode(), lint=True).problems
    assert [each.severity for each in problems] == severities


def test_an_interval_counts_from_the_moment():
    assert Schedule(every=90).after(1000.5) == 1090.5


@pytest.mark.parametrize("moment", [at("9999-12-31T00:00Z"), 1e18, math.inf])
def test_nothing_comes_after_the_calendar_ends(moment):
    assert Schedule("@yearly", time_zone=BERLIN).after(moment) == math.inf


def test_moments_within_one_minute_cost_one_search(monkeypatch):
    searches, real = [], cronsim.CronSim
    monkeypatch.setattr(cronsim, "CronSim", lambda *given: searches.append(given) or real(*given))
    times = {Schedule("7 7 7 7 *").after(at("2031-01-01T00:00Z") + n / 2) for n in range(120)}
    assert (times, len(searches)) == ({at("2031-07-07T07:07Z")}, 1)


def test_zones_are_known_on_a_machine_that_has_none():
    zoneinfo.reset_tzpath([])
    try:
        next_time = Schedule("@daily", time_zone="Asia/Kathmandu").after(at("2027-01-01T00:00Z"))
    finally:
        zoneinfo.reset_tzpath()
    assert next_time == at("2027-01-02T00:00+05:45")


JUMPS = [
    (BERLIN, "2027-03-28T01:00Z"),
    (BERLIN, "2027-10-31T01:00Z"),
    (LORD_HOWE, "2024-04-06T15:00Z"),
    (LORD_HOWE, "2024-10-05T15:30Z"),
    (SANTIAGO, "2024-04-07T03:00Z"),
    (SANTIAGO, "2024-09-08T04:00Z"),
]


@given(
    st.sampled_from(JUMPS),
    st.sets(st.integers(0, 59), min_size=1),
    st.sets(st.sampled_from([22, 23, 0, 1, 2, 3, 4]), min_size=1),
    st.integers(-7200, 7200),
)
def test_cron_agrees_with_watching_the_clock(jump, minutes, hours, offset):
    """It comes whenever the latest time that the clock has shown reaches or passes a match."""
    name, start = jump[0], int(at(jump[1]))
    zone, moment = zoneinfo.ZoneInfo(name), start + offset

    def shown(instant):
        return (
            instant + int(datetime.fromtimestamp(instant, zone).utcoffset().total_seconds())
        ) // 60

    latest = shown(start - 10800)
    for instant in range(start - 10800, start + 200_000, 60):
        passed = range(latest + 1, shown(instant) + 1)
        latest = max(latest, shown(instant))
        if instant > moment and any(n % 60 in minutes and n // 60 % 24 in hours for n in passed):
            break
    cron = " ".join(",".join(map(str, field)) for field in (minutes, hours)) + " * * *"
    assert Schedule(cron, time_zone=name).after(moment) == instant


def field(*usual):
    return st.sampled_from(["*", *usual]) | st.sampled_from(usual) | st.just("*")


CRONS = st.tuples(
    field("0", "*/7", "59", "5-10/2"),
    field("2", "0,23", "?"),
    field("29", "31", "L", "LW", "*/28", "?"),
    field("2", "feb,apr", "*/5"),
    field("7", "1#5", "5L", "mon-fri", "?"),
).map(" ".join)
SLIPS = st.builds(
    lambda cron, place, slip: cron[:place] + slip + cron[place:],
    CRONS,
    st.integers(0, 20),
    st.text("019*/,-#?LW@ ²", max_size=3),
)
MOMENTS = st.floats(0, at("2200-01-01T00:00Z"))


@given(CRONS | SLIPS, st.sampled_from(["UTC", BERLIN, LORD_HOWE]), MOMENTS, st.floats(0, 1e6))
def test_a_cron_is_refused_or_always_comes_and_never_goes_back(cron, zone, moment, later):
    text = csi_file(volward={"snapshots": {"cron": cron, "time_zone": zone, "keep": 1}})
    desired = generated.decoded(text.encode(), lint=True)
    assert bool(desired.specs) != desired.has_errors
    for spec in desired.specs:
        after = spec.settings.snapshots.schedule.after
        assert moment < after(moment) <= after(moment + later) < math.inf


@pytest.mark.parametrize(
    ("clone_from", "index", "sources"),
    [
        ("", 1, []),
        ("db", None, ["test/db"]),
        ("prod/db", None, ["prod/db"]),
        ("prod/db", 0, ["prod/db[0]", "prod/db"]),
        ("db[2]", 1, ["test/db[2]"]),
    ],
)
def test_what_clone_from_names(clone_from, index, sources):
    volume = Volume(type="csi", namespace="test", id="copy")
    spec = Spec(volume.key, volume, Settings(clone_from=clone_from), index=index)
    assert spec.clone_sources == tuple(Key("csi", *each.split("/")) for each in sources)


@pytest.mark.parametrize(
    ("name", "value"),
    [("snapshots", Snapshots(Schedule("@daily"))), ("restore_from", ("a",)), ("clone_from", "a")],
)
def test_a_digest_has_these_settings_only_where_they_are_used(name, value):
    assert name not in Settings().for_digest
    assert Settings(**{name: value}).for_digest == Settings().for_digest | {name: value}
