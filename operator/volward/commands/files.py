"""`validate` and `render`, which read the files and need no cluster."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from volward.checks import environments, points, shared_storage
from volward.checks.jobs import unmet
from volward.cluster import wire
from volward.manifest import jobs, lint
from volward.manifest.environments import MAX_ENVIRONMENTS
from volward.manifest.loader import Loader
from volward.model.errors import VolwardError
from volward.model.schedule import Schedule
from volward.model.secrets import MASK
from volward.model.spec import MAX_MEMBERS, Desired, Problem
from volward.model.spelling import hint
from volward.model.volume import Capability, Key
from volward.plan import reasons
from volward.source.tree import Tree


class Findings(NamedTuple):
    valid_files: int
    problems: list[Problem]
    schedules: dict[tuple[str, Schedule], list[str]]  # of snapshots or backups, with their files


def validate(tree: Tree, namespace: str, exclude: Sequence[str], environment: str = "") -> Findings:
    """Return the problems of every environment, with the named one's count and schedules."""
    loader = partial(Loader, namespace, exclude)
    read = {"": loader().load(tree)}
    _check_known(replace(read[""], environment=environment))
    if len(names := sorted(read[""].environments)) > MAX_ENVIRONMENTS:
        raise VolwardError(
            f"the files name {len(names):,} environments; the limit is {MAX_ENVIRONMENTS}"
        )
    read |= {name: loader(environment=name).load(tree) for name in names}
    found = {name: _findings(tree, desired, namespace) for name, desired in read.items()}
    problems = environments.merged({name: each.problems for name, each in found.items()})
    problems += shared_storage.problems({name: read[name].specs for name in names})
    return found[environment]._replace(problems=problems)


def _check_known(desired: Desired) -> None:
    if why := environments.unknown_environment(desired):
        raise VolwardError(why)


def _findings(tree: Tree, desired: Desired, namespace: str) -> Findings:
    shared = list(lint.shared_disks(desired.specs))
    problems = [*desired.problems, *shared, *_job_problems(tree, desired, namespace)]
    problems += [
        *_unknown_jobs(tree, desired),
        *_too_large(desired),
        *points.unknown_order(desired),
    ]
    schedules: dict[tuple[str, Schedule], list[str]] = {}
    for spec in sorted(desired.specs, key=lambda spec: spec.file):
        if spec.key.type == "csi" and (schedule := spec.settings.snapshots.schedule):
            schedules.setdefault(("snapshot", schedule), []).append(spec.file)
        if (rule := spec.settings.backup) and rule.schedule:
            schedules.setdefault(("backup", rule.schedule), []).append(spec.file)
    return Findings(len(desired.specs) - len(shared), problems, schedules)


def render(
    tree: Tree, exclude: Sequence[str], environment: str = ""
) -> tuple[list[dict[str, Any]], tuple[Problem, ...]]:
    desired = Loader("", exclude, lint=False, environment=environment).load(tree)
    _check_known(desired)
    rendered = []
    for spec in sorted(desired.specs, key=lambda spec: spec.file):
        volume = spec.volume
        hidden = replace(
            volume,
            secrets=dict.fromkeys(volume.secrets, MASK),
            mount_flags=(MASK,) * len(volume.mount_flags),
        )
        body = wire.encode(hidden)
        if "mount_options" not in spec.lines and volume.type == "csi":
            body["MountOptions"] = None
        rendered.append(
            {"file": spec.file, "type": volume.type, "mode": spec.declared_mode, "volume": body}
        )
    return rendered, desired.problems


def _unknown_jobs(tree: Tree, desired: Desired) -> Iterator[Problem]:
    """Warn of `restart_jobs` names that no job file has. A volward.hcl's name is told once."""
    naming = [spec for spec in desired.specs if spec.settings.restart_jobs]
    volumes = {spec.path for spec in desired.specs}
    others = (file for file in tree.files if naming and file.path not in volumes)
    known, told = {name for file in others for name in jobs.names(file)}, set()
    if not known:  # the job files are kept elsewhere
        return
    for spec in sorted(naming, key=lambda spec: spec.file):
        line = spec.lines.get("restart_jobs")
        for name in spec.settings.restart_jobs:
            if name not in known and (line or name not in told):
                told.add(name)
                message = (
                    f"restart_jobs names {name[:64]}{hint(name, known)}, which no job file here has"
                )
                yield Problem("warning", spec.file, line or 1, 1, message)


def _too_large(desired: Desired) -> Iterator[Problem]:
    """Warn of sizes above `max_capacity`. That is no error, since the disk may be so large."""
    for spec in desired.specs:
        if 0 < (limit := spec.settings.max_capacity) < spec.asked_size:
            line = spec.lines.get("capacity_min") or spec.lines.get("capacity_max", 1)
            message = reasons.over_max_capacity(spec.asked_size, limit).text
            yield Problem("warning", spec.file, line, 1, message)


def _job_problems(tree: Tree, desired: Desired, namespace: str) -> Iterator[Problem]:
    offers: dict[Key, Collection[Capability]] = {key._replace(node=""): () for key in desired.held}
    for spec in desired.specs:
        key, per_alloc = spec.key._replace(node=""), spec.settings.per_alloc
        count = (MAX_MEMBERS if per_alloc.job else per_alloc.count) if per_alloc else 0
        keys = [key._replace(id=f"{key.id}[{n}]") for n in range(count)] if per_alloc else [key]
        if "namespace" in spec.overlaid:  # a job that names none is submitted to that one too
            keys += [each._replace(namespace=namespace) for each in keys]
        offers |= dict.fromkeys(keys, spec.volume.capabilities)
    # With no file of a type, such volumes come from elsewhere, as static host volumes do.
    types, namespaces = {key.type for key in offers}, {key.namespace for key in offers}
    skipped = desired.unread | {spec.path for spec in desired.specs}
    actions = []
    for file in tree.files:
        found = jobs.read(file, namespace) if file.path not in skipped else None
        # A job in another namespace is another environment's.
        if found and (not desired.environments or found.job.namespace in namespaces):
            yield from found.problems
            actions.append((found.job, found.actions))
            for mount, message in unmet(found.job, offers, "file here"):
                if mount.type in types:
                    yield Problem(
                        "warning",
                        file.shown,
                        found.lines[mount],
                        1,
                        f"job {found.job.id} {message}",
                    )
    yield from points.unknown_actions(desired, actions)
