"""When the snapshots and backups that the files ask for would be made."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from volward.model.schedule import Schedule
from volward.model.units import duration
from volward.report.phrases import printable

Users = Mapping[tuple[str, Schedule], Sequence[str]]  # the files, by "snapshot" or "backup"


def lines(schedules: Users, now: float) -> list[str]:
    found = []
    for (what, schedule), (first, *others) in schedules.items():
        files = f"{first} and {len(others):,} more" if others else first
        times = ", ".join(f"{each:%Y-%m-%d %H:%M:%S %Z}" for each in _next_three(schedule, now))
        if schedule.cron:
            when = f'at "{schedule.cron}" in {schedule.time_zone}; next'
        else:
            when = f"every {duration(schedule.every)}, counted from the last {what}; from now"
        found.append(printable(f"{files}: {what}s {when}: {times}"))
    return found


def data(schedules: Users, now: float) -> list[dict[str, object]]:
    return [
        {
            "of": f"{what}s",
            "cron": schedule.cron or None,
            "every": schedule.every or None,
            "time_zone": schedule.time_zone,
            "next": [each.isoformat(timespec="seconds") for each in _next_three(schedule, now)],
            "files": files,
        }
        for (what, schedule), files in schedules.items()
    ]


def _next_three(schedule: Schedule, moment: float) -> Iterator[datetime]:
    for _ in range(3):
        moment = schedule.after(moment)
        yield datetime.fromtimestamp(moment, schedule.zone)
