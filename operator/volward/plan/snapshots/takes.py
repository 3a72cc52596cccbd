"""The next step for a take: to run it, to run an `after` hook that it owes, or to close it."""

from collections.abc import Iterator, Sequence

from volward.model.backup_run import BackupRun
from volward.model.decision import Reason
from volward.model.ops import Op, RecordSnapshot, RecordTake, RunAfter, TakeTogether
from volward.model.snapshot import Snapshot
from volward.model.take import Hooks, Take
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.snapshots import steps

_CLOCK_SLACK = 1.0
_THAW_FIRST_FOR = 60.0  # for this long, an owed `after` hook holds up every new hook


def hooks_of(inputs: PlanInputs, volume: Key) -> Hooks | None:
    spec = inputs.file_of(volume)
    return spec.settings.hooks if spec else None


def begin(inputs: PlanInputs, snapshots: Sequence[Snapshot], obstacle: Reason | None) -> Proposal:
    """Begin a take of new snapshots, given in the order in which they are to be taken."""
    volumes = tuple(each.volume for each in snapshots)
    hooks = tuple((key, found) for key in volumes if (found := hooks_of(inputs, key)))
    if len(snapshots) == 1 and not hooks:
        return steps.take(inputs, snapshots[0]).blocked_by(obstacle)
    names = tuple(each.name for each in snapshots)
    take = Take(snapshots=names, volumes=volumes, kind=snapshots[0].kind, began=inputs.now)
    take = take.opened(hooks)
    op = obstacle or in_the_way(inputs, take, snapshots) or _op(inputs, take, snapshots)
    if isinstance(op, Reason):
        return Proposal(take.key, KEEP, op)
    records = (RecordSnapshot(each.name, each) for each in snapshots)
    return _step(take.key, RecordTake(take.name, take), *records, op)


def follow_up(inputs: PlanInputs) -> Iterator[Proposal]:
    """Yield the next step of each recorded take.

    A service may be waiting, so a take needs no file, and neither a freeze nor `paused` holds it.
    """
    for take in inputs.snapshots.takes.values():
        if take.name in inputs.running_takes:
            yield from [] if take.kind == "backup" else [_as_planned(inputs, take)]
        elif take.is_open:
            yield _left_open(inputs, take)
        elif take.owes_after and not (_is_disowned(inputs, take) or _is_overtaken(inputs, take)):
            yield _run_owed_after(inputs, take)
        elif take.owes_after or _is_outdated(inputs, take):
            yield _step(take.after_key, RecordTake(take.name, None))


def _op(inputs: PlanInputs, take: Take, snapshots: Sequence[Snapshot]) -> TakeTogether | Reason:
    shots = []
    for shot in (steps.shot(inputs, each) for each in snapshots):
        if isinstance(shot, Reason):
            return shot
        shots.append(shot)
    return TakeTogether(shots[0].volume, take, tuple(shots), inputs.policy.copy_timeout)


def in_the_way(inputs: PlanInputs, take: Take, snapshots: Sequence[Snapshot]) -> Reason | None:
    """Return why a new take must wait for what an earlier take has left behind."""
    failure = inputs.failures.get(take.key)
    tried = failure.op.take if failure and isinstance(failure.op, TakeTogether) else None
    if failure and tried and (tried.volumes, tried.hooks) == (take.volumes, take.hooks):
        return reasons.snapshots.take_backs_off(failure)
    for other in _takes_nearby(inputs, take):
        is_owed = take.hooks and other.owes_after and not _after_backs_off(inputs, other)
        if other.is_open or is_owed:  # guard: one-take-at-a-time
            return reasons.snapshots.after_take(other)
    for new in snapshots:
        earlier = (s for s in inputs.snapshots.of(new.volume) if s.spoiled and not s.snapshot_id)
        if unsettled := next((s for s in earlier if s.storage == new.storage), None):
            return reasons.snapshots.after_spoiled(unsettled)
        # An open call would delay the snapshots while the hooks have the service paused.
        if (take.hooks or new.kind == "scheduled") and steps.plugin_is_slow(inputs, new):
            return reasons.snapshots.IN_TURN
    return None


def _takes_nearby(inputs: PlanInputs, take: Take) -> Iterator[Take]:
    """Yield the takes whose hooks may run in the same allocations as this take's."""
    keys = {*take.volumes, *(mate for key in take.volumes for mate in inputs.mates.of(key))}
    return (each for key in keys for each in inputs.snapshots.takes_of(key))


def _after_backs_off(inputs: PlanInputs, owing: Take) -> bool:
    """Whether an old take's `after` hook has just failed, and so holds up no new take.

    A hook that thaws a file system fails for ever where nothing is frozen.
    """
    is_running = any(call.key == owing.after_key for call in inputs.open_calls)
    is_old = inputs.now >= owing.began + _THAW_FIRST_FOR
    return owing.after_key in inputs.failures and is_old and not is_running


def _as_planned(inputs: PlanInputs, take: Take) -> Proposal:
    """Propose a queued take again, since it goes on only while each plan has it."""
    snapshots = list(filter(None, map(inputs.snapshots.named.get, take.snapshots)))
    specs = filter(None, map(inputs.file_of, take.volumes))
    is_called_off = any(spec.settings.paused for spec in specs)
    if is_called_off or not take.is_open or len(snapshots) < len(take.snapshots):
        return Proposal(take.key, KEEP, reasons.snapshots.after_take(take))
    op = _op(inputs, take, snapshots)
    return Proposal(take.key, KEEP, op) if isinstance(op, Reason) else _step(take.key, op)


def _left_open(inputs: PlanInputs, take: Take) -> Proposal:
    """Wait for, or close, a take whose process is at work without the write lock, or has died.

    The snapshots are trusted only if the plugin's answer for each is recorded.
    """
    for call in (each for each in inputs.open_calls if each.key == take.key):
        until = call.sent + take.timeout + _CLOCK_SLACK if take.owes_after else call.until
        if inputs.now < until:
            return Proposal(take.after_key, KEEP, reasons.snapshots.after_take(take, until))
    known = [inputs.snapshots.named.get(name) for name in take.snapshots]
    if all(each and each.snapshot_id and not each.spoiled for each in known):
        return _step(take.after_key, RecordTake(take.name, None))
    spoil = (
        RecordSnapshot(s.name, s.abandoned()) for s in known if s
    )  # guard: cut-off-take-is-spoiled
    return _step(take.after_key, *spoil, RecordTake(take.name, take.closed().if_still_needed()))


def _run_owed_after(inputs: PlanInputs, take: Take) -> Proposal:
    if failure := inputs.failures.get(take.after_key):
        return Proposal(take.after_key, KEEP, reasons.snapshots.take_backs_off(failure))
    other = next((each for each in _takes_nearby(inputs, take) if each.is_open), None)
    if other:  # guard: no-after-in-another-pause
        return Proposal(take.after_key, KEEP, reasons.snapshots.after_take(other))
    return _step(take.after_key, RunAfter(take))


def _is_overtaken(inputs: PlanInputs, take: Take) -> bool:
    """Whether a later take has run the same `after` hooks, or owes them itself."""

    def is_settled(key: Key, hooks: Hooks) -> bool:
        later = (t for t in inputs.snapshots.takes_of(key) if t.began > take.began)
        if any(t.owes_after and not t.is_open and (key, hooks) in t.hooks for t in later):
            return True
        since = (each for each in inputs.snapshots.of(key) if each.time > take.began)
        return any(each.is_usable and each.hooks == "ran" for each in since)

    return all(is_settled(key, hooks) for key, hooks in take.hooks if hooks.after)


def _is_disowned(inputs: PlanInputs, take: Take) -> bool:
    """Whether a take's failing `after` hook is no longer named by the files."""
    specs = [(inputs.file_of(key), hooks) for key, hooks in take.hooks]
    return take.after_has_failed and all(
        spec and not inputs.distrust(spec) and (spec.settings.hooks or Hooks()).after != hooks.after
        for spec, hooks in specs
        if hooks.after
    )


def _is_outdated(inputs: PlanInputs, take: Take) -> bool:
    """Whether the error of a take that has ended need no longer be reported."""
    first = take.volumes[0]
    if take.kind == "backup":  # the backup run takes the error over
        runs = (r for r in inputs.backups.runs.values() if isinstance(r, BackupRun))
        return not any(run.take == take.name and run.state == "running" for run in runs)
    if take.kind == "manual" or inputs.snapshots.failed_take(first, take.kind) != take:
        return True
    spec = inputs.file_of(first)
    if spec is None:
        return not inputs.has_disk(first)
    rule = spec.settings.snapshots
    return not (rule.schedule if take.kind == "scheduled" else rule.before_change)


def _step(key: Key, *ops: Op) -> Proposal:
    return Proposal(key, KEEP, reasons.snapshots.STEP, ops)
