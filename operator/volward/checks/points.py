"""Whether the names in `hooks` and in `snapshots { after }` mean anything, by the files alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from volward.model.spec import Desired, Problem, Spec
from volward.model.spelling import hint
from volward.model.usage import Job, set_of, split_index
from volward.plan.mates import Mates
from volward.plan.mounts import Mounts

JobActions = tuple[Job, Mapping[str, set[str] | None]]  # by group; None where they cannot be read


def unknown_actions(desired: Desired, jobs: Iterable[JobActions]) -> Iterator[Problem]:
    """Report hooks that are no job's action. A job with neither is skipped if another has one."""
    writers = defaultdict(list)
    for job, actions in jobs:
        for group in job.groups:
            for mount in group.mounts:
                writers[mount.type, split_index(mount.source)[0]].append((job, actions[group.name]))
    for spec in desired.specs:
        hooks = spec.settings.hooks
        if not (hooks and (spec.key.type == "csi" or spec.settings.backup)):
            continue
        names, line = list(filter(None, (hooks.before, hooks.after))), spec.lines.get("hooks", 1)
        namespace = None if "namespace" in spec.overlaid else spec.key.namespace
        mounting = writers[spec.key.type, set_of(spec.key).id]
        own = [w for w in mounting if namespace in (None, w[0].namespace)]
        if not own and "hooks" in spec.lines:
            message = f"no job file here mounts {spec.key.id}, so its hooks go unchecked"
            yield Problem("warning", spec.file, line, 1, message)
        knowing = [w for w in own if w[1] is None or w[1].intersection(names)]
        for job, declared in knowing or own:
            for name in (n for n in names if declared is not None and n not in declared):
                message = f"job {job.id} declares no action {name}{hint(name, declared or ())}"
                yield Problem("error", spec.file, line, 1, message)


def unknown_order(desired: Desired) -> Iterator[Problem]:
    specs = {key: spec for key, spec in desired.by_key.items() if key.type == "csi"}
    ordered = [spec for spec in specs.values() if spec.settings.snapshots_after]
    mates = Mates(specs, Mounts(()))
    known = {key.id for key in specs}
    for spec in ordered:
        for key in (k for k in mates.undeclared(spec) if {k, set_of(k)}.isdisjoint(specs)):
            message = f"after names {key.id[:64]}{hint(key.id, known)}, which no CSI file here has"
            yield _at_snapshots(spec, "warning", message)
        earlier = (specs.get(spec.key._replace(id=name)) for name in spec.settings.snapshots_after)
        for other in filter(None, earlier):
            if other.settings.snapshots.schedule != spec.settings.snapshots.schedule:
                message = f"{other.key.id} has another schedule, so `after` seldom has any effect"
                yield _at_snapshots(spec, "warning", message)
    for take in mates.linked([spec.key for spec in ordered]):
        if mates.in_order(take) is None:
            names = ", ".join(key.id for key in take[:10])
            message = f"the snapshots of {names} are to come after one another in a circle"
            yield _at_snapshots(specs[take[0]], "error", message)


def _at_snapshots(spec: Spec, severity: Literal["error", "warning"], message: str) -> Problem:
    return Problem(severity, spec.file, spec.lines.get("snapshots", 1), 1, message)
