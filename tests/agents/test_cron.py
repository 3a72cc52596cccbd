"""A `cron` comes when a periodic job with the same expression would."""

import time
from datetime import datetime

from volward.model.cron import SHORTHANDS
from volward.model.schedule import Schedule

DAYS = (
    *("*/2 1", "*/10 mon", "20 */2", "*/5 */3", "20 5", "1-31 5", "20 0-6", "? 5", "20 ?"),
    *("*,20 5", "20,* 5", "20 5,*", "20,? 5", "5,*/9 *", "20/5 *", "L 5L", "LW *", "*/20 2#2"),
    *("* 5-7", "* 1-7", "* 0-7", "* 7-7", "* 0-0", "* 7-2", "* fri-sun", "* 3-7/2", "* 7", "* 7L"),
    *("* 1/2", "* 7/3", "* 4/3", "* */4", "* 7#2", "* Saturday", "* friL", "* 5-6,0", "* sun#3"),
)
OTHERS = ("*/25 5/7 1 * *", "5-50/20 ? 1 */5 *", "0 3 1 march-December/4 *", *SHORTHANDS)


def test_the_next_time_is_the_next_launch_in_nomads_plan(cluster):
    """Nomad tells only the next launch, so each pair of days is tried in several months."""
    pairs = [each.split() for each in DAYS]
    months = (1, 2, 3, 4, 5, 6, 8, 9, 10)  # they begin on all seven weekdays, in any year
    crons = [f"0 3 {day} {month} {weekday}" for day, weekday in pairs for month in months]
    task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}
    job = {"ID": "cron", "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}
    differing = {}
    for cron in (*crons, *OTHERS):
        periodic = {"Periodic": {"Spec": cron, "SpecType": "cron"}}
        before = time.time()
        launch = cluster.api("PUT", "job/cron/plan", {"Job": job | periodic})["NextPeriodicLaunch"]
        ours = {Schedule(cron).after(moment) for moment in (before, time.time())}
        if datetime.fromisoformat(launch).timestamp() not in ours:
            differing[cron] = launch
    assert differing == {}
