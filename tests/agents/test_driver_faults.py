"""A volume's life on a stand-in for each real driver, disturbed at every write.

By default each driver and each story gets a seeded sample. FAULTS=all runs every trial.
"""

import threading
from itertools import count, cycle, product

import pytest

from sandbox.habits import CLONE, PRESETS
from support.files import GIB
from support.site import Site
from support.trial import CLAIM, EVERY_TRIAL, KILL, KILL_AND_VISIT, VISIT, Trial, try_each

ONE, TWO = {"tier": "1"}, {"tier": "2"}
HOUR = 3600


def settled(trial, **fields):
    trial.declare(**fields)
    trial.calmly("apply", trial.site.folder).expect(0)
    trial.write()
    return trial.site.disk()


def expect_done(trial, result, parameters, size=1, retired=0):
    """Judged by the storage, whatever the plugin has reported."""
    result.expect(0)
    disk = trial.site.disk()
    assert (disk.parameters, len(trial.site.retired())) == (parameters, retired)
    assert disk.size == (size * GIB if trial.habits.has_sizes else 0)
    trial.expect_order()


def expect_blocked(trial, result, old):
    assert result.expect(3).of("db") == ("recreate", "blocked")
    assert any(way in result["db"]["reason"] for way in ("discard_once", "revert", "Revert"))
    assert (trial.site.disk(), trial.site.ids()) == (old, ["db"])
    trial.expect_order()


def create(trial):
    trial.declare(parameters=ONE)
    expect_done(trial, trial.apply(), ONE)


def grow(trial):
    old = settled(trial, parameters=ONE)
    trial.declare(parameters=ONE, capacity_min="2GiB")
    expect_done(trial, trial.apply(), ONE, size=2)
    assert trial.site.disk() is old


def recreate(trial):
    old = settled(trial, parameters=ONE)
    trial.declare(parameters=TWO, capacity_min="2GiB")
    if CLONE in trial.habits.abilities:
        expect_done(trial, trial.apply(), TWO, size=2, retired=1)
    else:
        expect_blocked(trial, trial.apply(), old)


def trap(trial):
    """The edit on which this driver's clone answers OK, and is not the disk that was asked for."""
    fixed = {"subDir": trial.site.name("folder")}
    before, after = {
        "rbd": ({"pool": "hdd"}, {"pool": "ssd"}),
        "ebs": ({"encrypted": "false"}, {"encrypted": "true"}),
        "csi-nfs": (ONE | fixed, TWO | fixed),
        "linode": (ONE, TWO),
    }[trial.preset]
    name = trial.site.name("db").ljust(32, "x")
    old = settled(trial, name=name, parameters=before)
    trial.declare(name=name, parameters=after)
    if trial.preset == "ebs":  # whose restore from a snapshot does take the edit
        expect_done(trial, trial.apply(), after, retired=1)
    else:
        expect_blocked(trial, trial.apply(), old)
    assert trial.site.snapshots() == []


def revert_in_mid_copy(trial):
    old, gate = settled(trial, parameters=ONE), threading.Event()
    trial.behave(copy_gate=gate, deadline=0.05)
    trial.declare(parameters=TWO)
    result = trial.disturbed("apply", trial.site.folder, "--copy-wait=0s")
    if result and CLONE in trial.habits.abilities:
        assert (result.expect(1)["db"]["cause"], len(trial.site.disks())) == ("copying", 2)
    trial.declare(parameters=ONE)
    trial.apply("--copy-wait=0s").expect(0)
    assert trial.site.disk() is old
    gate.set()
    for disk in trial.site.disks():
        if disk.copy:
            disk.copy.calls += trial.habits.copy_calls  # it has ended, asked or not
    expect_done(trial, trial.apply(), ONE)
    assert trial.site.disk() is old


def remove(trial):
    site = trial.site
    site.csi("other", plugin_id="absent", volward={"paused": True})  # no files would prune nothing
    old = settled(trial, volward={"on_remove": "delete", "grace": "1h"})
    site.remove("db")
    trial.apply().expect(0)
    assert [site.disk(each) for each in site.ids()] == [site.disk(*site.retired())] == [old]
    trial.expect_order()
    site.skip(HOUR + 1)
    trial.apply().expect(0)
    trial.kept.clear()
    assert (site.ids(), old.folder.exists()) == ([], False)
    trial.expect_order()


def restore(trial):
    old = settled(trial, parameters=ONE)
    trial.site.deregister()
    expect_done(trial, trial.apply(), ONE)
    assert trial.site.disk() is old


def restore_retired(trial):
    site, old = trial.site, settled(trial, parameters=ONE)
    can_clone = CLONE in trial.habits.abilities
    trial.declare(parameters=TWO, volward={"recreate": "safe" if can_clone else "discard"})
    trial.calmly("apply", site.folder).expect(0)
    trial.latest = trial.latest if can_clone else None
    trial.write()
    trial.declare(parameters=ONE)
    (retired,) = site.retired()
    trial.swaps_back = True
    arguments = "retired", "restore", retired, site.folder
    if not trial.disturbed(*arguments) and retired in trial.entries():
        trial.disturbed(*arguments).expect(0)
    expect_done(trial, trial.apply(), ONE, retired=1)
    assert site.disk() is old


STORIES = [create, grow, recreate, revert_in_mid_copy, remove, restore, restore_retired]
TRAPS = [(preset, trap) for preset in ("rbd", "ebs", "linode", "csi-nfs")]
MORE_FAULTS = {recreate: (VISIT, KILL_AND_VISIT)}  # where a copy could go stale


def cases():
    if EVERY_TRIAL:
        return [*product(PRESETS, STORIES), *TRAPS]
    return [*zip(PRESETS, cycle([recreate, *STORIES[3:], create, grow])), ("linode", trap)]


@pytest.mark.long
@pytest.mark.parametrize(
    ("preset", "story"), cases(), ids=lambda each: getattr(each, "__name__", each)
)
def test_a_change_ends_done_with_the_data_or_blocked_with_the_old_disk(
    cluster, forks, tmp_path, record_property, preset, story
):
    numbers, kinds = count(), (KILL, CLAIM, *MORE_FAULTS.get(story, ()))

    def new_trial(fault, at):
        return Trial(Site(cluster, tmp_path / str(next(numbers))), forks, preset, fault, at)

    record_property("trials", try_each(story, new_trial, kinds, f"{preset} {story.__name__}", 2))


LOST_DISK = {
    "rbd": "unnoticed",
    "cephfs": "unnoticed",
    "ebs": "blocked",
    "hetzner": "replaced",
    "linode": "replaced",
    "zfs": "replaced",
    "csi-nfs": "unnoticed",
}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_lost_disk_ends_as_the_manual_says(site, driver, preset):
    plugin_id = driver(preset)
    site.csi(plugin_id=plugin_id)
    site.apply().expect(0)
    old = site.disk()
    site.deregister()
    site.cluster.plugins[plugin_id].erase(old.id)
    result = site.apply()
    if LOST_DISK[preset] == "replaced":
        assert "empty" in result.expect(3).words("db")
        assert site.disk().id != old.id
    elif LOST_DISK[preset] == "blocked":
        assert "discard_once" in result.expect(3)["db"]["reason"]
        assert (site.ids(), site.disks()) == ([], [])
    else:
        assert (result.code, site.volume()["ExternalID"], site.disks()) == (0, old.id, [])
