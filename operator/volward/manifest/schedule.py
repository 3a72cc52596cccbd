"""`cron`, `time_zone` and `every`, in any block that holds a schedule."""

import math
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from importlib.resources import files

from cronsim import CronSim, CronSimError

from volward.manifest import values
from volward.manifest.document import Document, did_you_mean
from volward.manifest.syntax import Item
from volward.model.cron import SHORTHANDS, has_padded_weekday, has_range_to_sunday, plain_cron
from volward.model.schedule import Schedule
from volward.model.spelling import near_miss

KEYS = ("cron", "every", "time_zone")
_MAX_CRON = 500
_MAX_DAYS = 3650
_FIELDS = 'minute, hour, day of month, month and day of week, as in "0 3 * * *"'


def read(doc: Document, items: Mapping[str, Item]) -> Schedule | None:
    """Return the schedule that a block's `cron` or `every` sets, or None if it has neither."""
    cron, every, zone = (items.get(key) for key in KEYS)
    if cron and every:
        doc.error(max(cron.offset, every.offset), "cron and every are both set; remove one")
    if zone and not cron:
        doc.error(zone.offset, "time_zone is only for cron; remove it, or add cron")
    interval = values.duration(_MAX_DAYS, doc, every) if every else 0.0
    if cron:
        return Schedule(cron=_cron(doc, cron), time_zone=_zone(doc, zone) if zone else "UTC")
    return Schedule(every=interval) if every else None


def _cron(doc: Document, item: Item) -> str:
    text = values.verbatim(doc, item)
    if fault := _fault(text):
        doc.error(item.offset, f"cron {fault}")
    elif has_range_to_sunday(text):
        advice = 'for Friday to Sunday, write "5-6,0"'
        doc.warn(
            item.offset, f"as in Nomad, a range of days up to Sunday ends on Saturday; {advice}"
        )
    return " ".join(text.split())


def _fault(cron: str) -> str:
    if len(cron) > _MAX_CRON:
        return f"is longer than {_MAX_CRON} characters; use ranges and steps, such as 1-5 or */10"
    fields = plain_cron(cron).split()
    if cron.lstrip().startswith("@") and len(fields) != 5:
        return f"has an unknown shorthand; {did_you_mean(cron, SHORTHANDS)}"
    if len(fields) in (6, 7):
        return f"has {len(fields)} fields, but takes no seconds or year; write only {_FIELDS}"
    if len(fields) != 5:
        return f"takes five fields: {_FIELDS}"
    if has_padded_weekday(cron):
        return "has a day of the week that Nomad would take for Sunday; leave out the leading 0"
    # With every month allowed, cronsim does not report February 30 as a bad day of the month.
    if fault := _bad_field([*fields[:3], "*", fields[4]]) or _bad_field([*"***", fields[3], "*"]):
        return f"has a {fault} field; it takes {_FIELDS}"
    # Any date that comes at all comes within 40 years, and cronsim looks through 50.
    if _bad_field(fields) or Schedule(cron).after(0) == math.inf:
        return "never comes, since no date matches it; check the day and the month"
    return ""


def _bad_field(fields: list[str]) -> str:
    try:
        CronSim(" ".join(fields), datetime.min)
    except CronSimError as error:
        return str(error).lower()
    return ""


def _zone(doc: Document, item: Item) -> str:
    name = values.verbatim(doc, item)
    if name in _zones():
        return name
    cities = {zone.rpartition("/")[2]: zone for zone in _zones()}
    near = near_miss(name, _zones()) or cities.get(near_miss(name, cities) or "")
    advice = f"did you mean {near}?" if near else 'write it like "Europe/Berlin" or "UTC"'
    doc.error(item.offset, f"unknown time_zone; {advice}")
    return "UTC"


@cache
def _zones() -> list[str]:
    """Return the time zones in the tzdata package, since the system's list differs by machine."""
    return sorted((files("tzdata") / "zones").read_text("ascii").split())
