"""A restore of two volumes, killed after each write. Their job never runs on a mix.

By default each story gets a seeded sample. FAULTS=all runs every trial.
"""

import pytest

from support.snapshots import ABLE, data_in
from support.trial import KILL, Trial, try_each
from support.two_volumes import STEMS, TwoVolumes


def goes_on(trial, pair):
    trial.apply().expect(0)
    assert pair.stops == 1
    return "monday"


def reverted_after_the_kill(trial, pair):
    trial.disturbed("apply", trial.site.folder)
    has_new_disk = any(_day(trial.site, each) == "monday" for each in STEMS)
    pair.declare(*STEMS)
    trial.calmly("apply", trial.site.folder).expect(0)
    return "monday" if has_new_disk else _day(trial.site, "db")


def deployed_after_the_kill(trial, pair):
    """The job asks for its volumes while no volward runs."""
    trial.disturbed("apply", trial.site.folder)
    if all(map(trial.site.volume, STEMS)):
        pair.start()
    else:
        pair.submit()
    assert trial.calmly("apply", trial.site.folder).code in (0, 1)
    return _day(trial.site, "db")


def _day(site, volume_id):
    return site.volume(volume_id) and data_in(site.disk(volume_id))


@pytest.mark.long
@pytest.mark.parametrize("story", [goes_on, reverted_after_the_kill, deployed_after_the_kill])
def test_both_volumes_are_of_one_day_after_a_kill_at_any_write(
    cluster, forks, new_site, record_property, story
):
    if cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")

    def new_trial(fault, at):
        return Trial(new_site(cluster), forks, "folders", fault, at, abilities=ABLE)

    def told(trial):
        site = trial.site
        pair = TwoVolumes(site, run=trial.calmly).start()
        old = site.disks()
        pair.go_back()
        pair.expect_running_on(story(trial, pair))
        assert [data_in(disk) for disk in old] == ["friday"] * 2
        assert sorted(site.disk(each).id for each in site.ids()) == sorted(
            disk.id for disk in site.disks()
        ), "a disk has no ID, or two"

    trials = try_each(told, new_trial, [KILL], seed=story.__name__, sample=2)
    record_property("trials", trials)
    assert trials >= 2
