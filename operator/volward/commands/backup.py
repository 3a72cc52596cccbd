"""The `backup` commands. They change no volume."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from volward.commands.state import write_lock
from volward.model.backup import Backup, SetName, owner
from volward.model.backup_run import Backups, Run, VerifyRun
from volward.model.decision import Reason
from volward.model.errors import VolwardError
from volward.model.history import is_named
from volward.model.ops import RecordRun
from volward.model.spec import Spec
from volward.model.spelling import hint
from volward.model.usage import set_of
from volward.model.volume import Key, digest
from volward.plan import gate, reasons
from volward.plan.backup_command import BackupCommand
from volward.plan.backups import repository, schedule
from volward.plan.inputs import PlanInputs
from volward.plan.rules import backup_looks
from volward.reconcile.reconciler import PassOptions, Reconciler
from volward.reconcile.state import StateReader
from volward.source.tree import Tree


class Result(NamedTuple):
    backups: list[Backup]
    known: Backups  # with the lists that tell whether their points are complete
    troubles: Sequence[tuple[str, Reason]] = ()  # each with the name of its volume or backup


def listed(reader: StateReader, which: str = "") -> Result:
    """Return backups, oldest first: all, or those of the volume, set or point named `which`."""
    ledger, store = reader.ledger.load(), reader.ledger.load_backups()
    environment = ledger.pin.environment if ledger.pin else reader.options.environment
    every = store.every_backup(reader.ledger.listing)
    own = [each for each in every if each.owner == owner(reader.options.name, environment)]
    found = [b for b in own if which in ("", b.name, b.point) or is_named(b.volume, which)]
    volumes = {*ledger.entries, *store.series}
    if which and not found and not any(is_named(key, which) for key in volumes):
        known = {key.id for key in volumes}
        raise VolwardError(f"volward knows no volume or backup {which}{hint(which, known)}")
    in_order = sorted(found, key=lambda each: (each.time, each.name))
    tests = {name: run for name, run in store.runs.items() if isinstance(run, VerifyRun)}
    return Result(in_order, Backups(runs=tests, lists={SetName("", ""): own}))


def create(reader: StateReader, volumes: Sequence[str], tree: Tree, options: PassOptions) -> Result:
    """Make one point of these volumes. Return its backups in the order of the volumes."""
    inputs = _read(reader, tree)
    specs = list({s.key: s for volume in volumes for s in _files(inputs, volume)}.values())
    if len({rule.url for spec in specs if (rule := spec.settings.backup)}) > 1:
        raise VolwardError("one point has one repository; back these volumes up one by one")
    runs = schedule.by_hand(inputs, specs)
    troubles = _carry_out(reader, tree, runs, [spec.key for spec in specs], options)
    every, places = listed(reader), {inputs.backed_up_as(s.key): n for n, s in enumerate(specs)}
    failed = {key for run in runs if run.name in troubles for key in run.volumes}
    made = (b for b in every.backups if b.kind == "manual" and b.time >= inputs.now - 0.001)
    own = {each.volume: each for each in made if each.volume in places.keys() - failed}
    for run in (each for each in runs if not own.keys() >= set(each.volumes)):
        troubles.setdefault(run.name, reasons.backups.CALLED_OFF)
    in_order = sorted(own.values(), key=lambda each: places[each.volume])
    return Result(in_order, every.known, _about(runs, troubles))


def verify(reader: StateReader, which: str, tree: Tree, options: PassOptions) -> Result:
    """Test the newest backup of a volume or of a set's members, or the backup that is named."""
    inputs, found = _read(reader, tree), listed(reader, which).backups
    newest = {each.volume[1:]: each for each in found}.values()
    if not newest:
        raise VolwardError(
            f"{which} has no backup yet; run volward backup create {shlex.quote(which)}"
        )
    _one_set(which, [each.volume for each in newest if which not in (each.name, each.point)])
    runs = []
    for backup in newest:
        spec = _with_a_rule(inputs, inputs.declaring(backup.volume), backup.volume)
        runs.append(replace(schedule.test_of(inputs, spec, backup), is_manual=True))
    troubles = _carry_out(reader, tree, runs, [run.volume for run in runs], options)
    every, names = listed(reader), {each.name for each in newest}
    tested = [each for each in every.backups if each.name in names]
    passed = {each.name for each in tested if (each.verified or 0) >= inputs.now}
    for run in (each for each in runs if each.backup.name not in passed):
        troubles.setdefault(run.name, reasons.backups.CALLED_OFF)
    return Result(tested, every.known, _about(runs, troubles))


def delete(reader: StateReader, name: str, tree: Tree, options: PassOptions) -> Result:
    """Delete a backup or a whole point. Return the backups that are gone."""
    before = listed(reader)
    doomed = [each for each in before.backups if name in (each.name, each.point)]
    if not doomed:
        raise VolwardError(f"volward knows no backup {name}; see volward backup list")
    inputs = _read(reader, tree)
    if needed := next(filter(None, (gate.backup_is_needed(inputs, b) for b in doomed)), None):
        return Result([], before.known, [(name, needed)])
    spec, place = inputs.declaring(doomed[0].volume), doomed[0].repository
    place = own if spec and (own := spec.repository) and own.url == place.url else place
    runs = []
    for start in range(0, len(doomed), repository.MOST_DELETES):
        part = doomed[start : start + repository.MOST_DELETES]
        run = repository.deleting(place, part, [each.volume for each in part])
        runs.append(
            replace(run, name=f"delete-{digest(name, start)}", is_manual=True, asked=inputs.now)
        )
    troubles = _carry_out(reader, tree, runs, [], options)
    left = {each.name for each in listed(reader).backups}
    gone = [each for each in doomed if each.name not in left]
    return Result(gone, before.known, [(name, each) for each in troubles.values()])


def _read(reader: StateReader, tree: Tree) -> PlanInputs:
    if not reader.options.policy.copy_image:
        raise VolwardError(f"{reasons.backups.NO_IMAGE.text}. {reasons.backups.NO_IMAGE.advice}")
    return reader.read(lambda _: tree)


def _files(inputs: PlanInputs, volume: str) -> list[Spec]:
    """Return the spec of the named volume, or of each member of the named set."""
    keys = [
        key for key, entry in inputs.ledger.entries.items() if entry.disk and not entry.retirement
    ]
    found = [key for key in keys if volume in (key.id, str(key))]
    found = sorted(found or (key for key in keys if is_named(key, volume)))
    if not found and any(is_named(key, volume) for key in inputs.specs):
        raise VolwardError(f"{volume} is not in the ledger yet; run volward apply first")
    if not found:
        raise VolwardError(f"the ledger has no volume {volume}{hint(volume, [k.id for k in keys])}")
    _one_set(volume, found)
    return [_with_a_rule(inputs, inputs.specs.get(key), key) for key in found]


def _one_set(text: str, keys: Sequence[Key]) -> None:
    if len(meant := sorted({str(set_of(key)) for key in keys})) > 1:
        raise VolwardError(f"{text} could be any of {', '.join(meant)}; write NAMESPACE/ID")


def _with_a_rule(inputs: PlanInputs, spec: Spec | None, key: Key) -> Spec:
    if spec is None:
        errors = (each for each in inputs.desired.problems if each.severity == "error")
        way_on = next(map(str, errors), "give its folder as PATH")
        raise VolwardError(f"no file that could be read declares {key}: {way_on}")
    if spec.settings.backup is None:
        raise VolwardError(f"{spec.file} has no backup block; add one that names a repository")
    if spec.settings.paused and not backup_looks.is_listed(inputs, spec):
        raise VolwardError(f"{key} is paused, so volward has not looked into its repository yet")
    if not inputs.has_disk(spec.key):
        raise VolwardError(f"{key} has no disk; run volward diff to see why")
    return spec


def _carry_out(
    reader: StateReader, tree: Tree, runs: Sequence[Run], volumes: list[Key], options: PassOptions
) -> dict[str, Reason]:
    """Carry out the runs. Return why each failed or unfinished run is so, by the run's name."""
    with write_lock(reader, options.lock_wait):
        reader.ledger.load()
        store = reader.ledger.load_backups()
        idle = (run for run in runs if not ((same := store.runs.get(run.name)) and same.is_active))
        store.save([RecordRun(run.name, run) for run in idle])
    command = BackupCommand([run.name for run in runs], volumes)
    last = Reconciler(reader, planner=command.plan).apply(lambda _: tree, options)
    left = (run for run in runs if (now := store.runs.get(run.name)) and now.state != "done")
    troubles = {run.name: reasons.backups.GOES_ON for run in left} | command.troubles
    failed = (reasons.backups.gave_up(d.reason) for d in last.job_steps if d.state == "failed")
    return troubles | ({runs[0].name: reason} if (reason := next(failed, None)) else {})


def _about(runs: Sequence[Run], troubles: dict[str, Reason]) -> list[tuple[str, Reason]]:
    return [(str(run.volumes[0]), troubles[run.name]) for run in runs if run.name in troubles]
