"""A change that stops a job, killed after each write. The job always comes back.

By default each story gets a seeded sample. FAULTS=all runs every trial.
"""

import pytest

from support.service import RESTARTS, Service, most_down_at_once
from support.trial import KILL, Trial, try_each

ONE, TWO = {"tier": "1"}, {"tier": "2"}


def running(trial):
    trial.declare(parameters=ONE, volward=RESTARTS)
    trial.calmly("apply", trial.site.folder).expect(0)
    trial.write()
    app = Service(trial.site).start()
    trial.declare(parameters=TWO, volward=RESTARTS)
    return app


def recreate(trial):
    app = running(trial)
    trial.apply().expect(0)
    assert (trial.site.disk().parameters, app.stops) == (TWO, 1)
    return app


def refused(trial):
    app = running(trial)
    trial.site.fail("CreateVolume", "INVALID_ARGUMENT")
    trial.apply().expect(3)
    assert (trial.site.disk().parameters, app.stops) == (ONE, 1)
    return app


def reverted_after_the_kill(trial):
    app = running(trial)
    trial.disturbed("apply", trial.site.folder)
    trial.declare(parameters=ONE, volward=RESTARTS)
    trial.calmly("apply", trial.site.folder).expect(0)
    assert trial.site.disk().parameters == ONE
    return app


def rolled(trial):
    """Two members of a job that has deployments, with `auto_revert`."""
    site, members = trial.site, ("db[0]", "db[1]")
    trial.declare(parameters=ONE, volward=RESTARTS | {"per_alloc": {"count": 2}})
    trial.calmly("apply", site.folder).expect(0)
    for each in members:
        site.mark(each)
    app = Service(site, members=2, deployments=True).start()
    trial.declare(parameters=TWO, volward=RESTARTS | {"per_alloc": {"count": 2}})
    trial.apply().expect(0)
    assert [(site.disk(e).parameters, site.has_data(e)) for e in members] == [(TWO, True)] * 2
    assert (app.stops, most_down_at_once(site)) == (0, 1)
    return app


@pytest.mark.long
@pytest.mark.parametrize("story", [recreate, refused, reverted_after_the_kill, rolled])
def test_the_job_comes_back_after_a_kill_at_any_write(
    cluster, forks, new_site, record_property, story
):
    if cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")

    def new_trial(fault, at):
        return Trial(new_site(cluster), forks, "folders", fault, at)

    def told(trial):
        app = story(trial)
        app.expect_back()
        assert trial.site.disk("db[0]" if app.members > 1 else "db").mounts
        trial.expect_order()

    trials = try_each(told, new_trial, [KILL], seed=story.__name__, sample=2)
    record_property("trials", trials)
    assert trials >= 2
