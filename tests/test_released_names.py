"""What could be imported from the first release still can."""

import dataclasses
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path

import pytest

from support.model import spec
from volward.cluster.client import Nomad
from volward.model.ledger import Ledger
from volward.model.live import Plugin
from volward.model.spec import Desired
from volward.plan import plan
from volward.source import folder

# Each module of commit e4167b8 with its public names, apart from the planner's rules.
RELEASED = dict(
    line.split(": ")
    for line in Path(__file__).with_name("released-names.txt").read_text().splitlines()
)


@pytest.mark.parametrize("module", RELEASED)
def test_every_name_is_there_and_warns_only_if_it_moved(module):
    for name in RELEASED[module].split():
        moved = name not in vars(import_module(module))
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            getattr(import_module(module), name)
        assert [each.filename for each in warned] == ([__file__] if moved else []), name


def test_a_name_that_never_was_is_still_an_error():
    with pytest.raises(ImportError):
        from volward.plan.world import Planet  # noqa: F401


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_planner_takes_a_world_by_its_former_keywords():
    from volward.model.live import Snapshot
    from volward.model.secrets import Keyring
    from volward.plan.world import World

    snapshot = Snapshot(plugins={"p": Plugin("p", can_create=True)})
    world = World(
        desired=Desired((spec(),)),
        snapshot=snapshot,
        ledger=Ledger(),
        now=0.0,
        keyring=Keyring(b"k"),
        setbacks={},
    )
    assert world.snapshot is snapshot
    assert [each.state for each in plan(world).decisions] == ["ready"]
    without_plugins = dataclasses.replace(world, snapshot=Snapshot())
    assert [each.state for each in plan(without_plugins).decisions] == ["waiting"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_program_for_the_first_release_applies_a_folder(site):
    from volward.reconcile.look import Lookout, Options
    from volward.reconcile.reconciler import Reconciler, Steering
    from volward.report import words

    site.csi()
    tree = folder.read([str(site.folder)])
    with Nomad(site.env) as nomad:
        lookout = Lookout(nomad, Options(name=site.ns))
        assert words.tally(plan(lookout.look(lambda _: tree))) == "1 to create"
        Reconciler(lookout=lookout).apply(lambda _: tree, steering=Steering())
    assert site.ids() == ["db"]


@pytest.mark.parametrize("module", ["apply.steps", "apply.jobs", "plan.sets", "daemon.loop"])
def test_the_former_names_start_no_circle_of_imports(module):
    done = subprocess.run([sys.executable, "-c", f"import volward.{module}"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
