"""A point with hooks, killed after each write. The job is thawed, and no bad point is kept.

By default each story gets a seeded sample. FAULTS=all runs every trial.
"""

import pytest

from support.hooked import FREEZE, LOCK, VOLUMES, Hooked
from support.snapshots import ABLE
from support.trial import KILL, Trial, try_each


def scheduled(trial, app):
    app.declare(snapshots={"every": "1h", "keep": 1})
    trial.apply().expect(0)
    trial.site.skip(3700)
    trial.apply().expect(0)
    assert len(app.expect_order()) == 2


def by_hand(trial, app):
    trial.disturbed("snapshot", "create", *VOLUMES, trial.site.folder)
    trial.calmly("apply", trial.site.folder).expect(0)
    assert len(app.expect_order()) in (0, 2)


def before_a_growth(trial, app):
    app.declare(snapshots={"before_change": True, "keep": 9}, fields={"capacity_min": "5GiB"})
    trial.apply().expect(0)
    assert {each["volume"] for each in app.expect_order()} == set(VOLUMES)


@pytest.mark.long
@pytest.mark.parametrize(
    ("story", "freeze"),
    [(scheduled, FREEZE), (by_hand, LOCK), (before_a_growth, FREEZE)],
    ids=["scheduled", "by_hand", "before_a_growth"],
)
def test_no_job_stays_frozen_after_a_kill_at_any_write(
    cluster, forks, new_site, record_property, story, freeze
):
    if cluster.version < (1, 7):
        pytest.skip("actions came with Nomad 1.7")

    def new_trial(fault, at):
        return Trial(new_site(cluster), forks, "folders", fault, at, abilities=ABLE)

    def told(trial):
        app = Hooked(trial.site, run=trial.calmly).start()
        app.behave(freeze=freeze)
        story(trial, app)

    trials = try_each(told, new_trial, [KILL], seed=story.__name__, sample=2)
    record_property("trials", trials)
    assert trials >= 2
