"""Times that recur: a cron expression in a time zone or an interval, and windows."""

import math
from collections.abc import Collection
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from msgspec import Struct

from volward.model.cron import plain_cron

_MAX_OPENINGS = 400


class Schedule(Struct, frozen=True):
    cron: str = ""  # as it was written
    every: float = 0.0
    time_zone: str = "UTC"

    def after(self, moment: float) -> float:
        """Return the first time strictly after `moment`, or infinity if the calendar has none.

        Cron goes by the zone's wall clock. A time that the clock jumps over comes as the jump ends,
        and a time that the clock shows twice comes the first time.
        """
        if not self.cron:
            return moment + self.every
        return _after_minute(self.cron, self.time_zone, moment // 60)

    @property
    def zone(self) -> tzinfo:
        return _zone(self.time_zone)


class Window(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The `window` block. It opens by the wall clock, and lasts `duration` if that clock jumps."""

    schedule: Schedule
    duration: float
    inherited: bool = False  # from a volward.hcl

    def opening(self, now: float) -> float:
        """When the window opened if it is open, or else when it opens next."""
        return self.schedule.after(now - self.duration)


def ever_open_together(windows: Collection[Window], now: float) -> bool:
    """Whether all the windows are open at once, now or within the next few hundred openings."""
    for _ in range(_MAX_OPENINGS):
        last_to_open = max(each.opening(now) for each in windows)
        if last_to_open <= now:
            return True
        if math.isinf(now := last_to_open):
            break
    return False


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return UTC if name == "UTC" else ZoneInfo(name)


@lru_cache(maxsize=16384)
def _after_minute(cron: str, time_zone: str, minute: float) -> float:
    from cronsim import CronSim

    zone, start = _zone(time_zone), minute * 60
    try:
        # Given a zone, cronsim can answer with a time in the past during a repeated hour.
        times = (_first_shown(wall, zone) for wall in CronSim(plain_cron(cron), _wall(start, zone)))
        return next((each for each in times if each > start), math.inf)
    except (OverflowError, OSError, ValueError):  # beyond the year 9999
        return math.inf


def _wall(moment: float, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None, fold=0)


def _first_shown(wall: datetime, zone: tzinfo) -> float:
    """When the zone's clock first shows that time or a later one."""
    while _wall(moment := wall.replace(tzinfo=zone).timestamp(), zone) != wall:
        wall += timedelta(minutes=1)
    return moment
