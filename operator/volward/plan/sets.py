"""One file for many volumes: `per_alloc` and `per_node`."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.ledger import Ledger
from volward.model.live import ClusterState
from volward.model.spec import MAX_MEMBERS, Desired, PerAlloc, Problem, Spec
from volward.model.usage import split_index
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.backends.host.placement import fitness, suits


def expand(desired: Desired, survey: ClusterState, ledger: Ledger) -> Desired:
    """Replace each set's file with one file for each of its members."""
    sets = [spec for spec in desired.specs if spec.settings.is_set]
    if not sets:
        return desired
    taken = {spec.key: spec for spec in desired.specs if not spec.settings.is_set}
    specs, problems = list(taken.values()), list(desired.problems)
    declared = {spec.key for spec in sets}
    existing, removed = _indexes(ledger)
    held_specs, memberless = list(desired.held_specs), []
    for spec in sets:
        if unseen := survey.unseen.get((spec.key.type, spec.key.namespace)):
            problems.append(_problem(spec, unseen.reason))
            held_specs.append(spec)
            continue
        members: Iterator[Spec] = _per_node(spec, survey, ledger)
        problems += _plugin_on_no_node(spec, survey) if spec.settings.per_node else []
        if per_alloc := spec.settings.per_alloc:
            count, problem = _count(spec, per_alloc, survey)
            problems += [problem] if problem else []
            # A member stays for each disk that the set had, even if renamed or within its grace.
            needed = {*range(count), *removed[spec.key]}
            if (former := spec.former_key) and former not in declared:
                needed |= existing[former] | removed[former]
            indexes = sorted(needed | existing[spec.key])
            members = (member(spec, n, spare=n not in needed) for n in indexes)
        # A member's own file overrides the set, as when one replica needs other settings.
        own_files = {*taken, *desired.held}
        own_files |= {key._replace(node="") for key in own_files} if per_alloc else set()
        every = list(members)
        specs += [m for m in every if m.key not in own_files]
        memberless += [] if every else [spec]
    return replace(
        desired,
        specs=tuple(specs),
        problems=tuple(problems),
        held_specs=tuple(held_specs),
        memberless=tuple(memberless),
    )


def _indexes(ledger: Ledger) -> tuple[dict[Key, set[int]], dict[Key, set[int]]]:
    """Return each set's indexes in the ledger, and those whose removal can still be undone."""
    existing: dict[Key, set[int]] = defaultdict(set)
    removed: dict[Key, set[int]] = defaultdict(set)
    for key, entry in ledger.entries.items():
        retirement = entry.retirement
        was_removed = retirement is not None and retirement.cause == "delete"
        stem, index = split_index(retirement.former_id if retirement and was_removed else key.id)
        if index is not None:
            (removed if was_removed else existing)[key._replace(id=stem)].add(index)
    return existing, removed


def _count(spec: Spec, per_alloc: PerAlloc, survey: ClusterState) -> tuple[int, Problem | None]:
    if not per_alloc.job:
        return per_alloc.count, None
    usage = survey.usage[spec.key.namespace]
    if usage.blind:
        needs = f"it needs list-jobs and read-job in namespace {spec.key.namespace}"
        return 0, _problem(spec, f"the token cannot see job {per_alloc.job}: {needs}")
    if per_alloc.job in usage.unread:
        message = f"job {per_alloc.job} could not be read, so no member is added"
        return 0, replace(_problem(spec, message), severity="warning")
    job = usage.jobs.get(per_alloc.job)
    counts = [
        group.count
        for group in (job.groups if job else ())
        for mount in group.mounts
        if mount.per_alloc and (mount.type, mount.source) == (spec.key.type, spec.key.id)
    ]
    if not counts:
        message = (
            f"no job {per_alloc.job} mounts {spec.key.id} per_alloc, so no member is added. "
            "Run the job, or correct per_alloc"
        )
        return 0, replace(_problem(spec, message), severity="warning")
    if max(counts) > MAX_MEMBERS:
        return 0, _problem(
            spec,
            f"job {per_alloc.job} needs {max(counts):,} volumes, but a set has at most "
            f"{MAX_MEMBERS:,} members. Lower the group's count",
        )
    return max(counts), None


def _plugin_on_no_node(spec: Spec, survey: ClusterState) -> list[Problem]:
    """Warn if no node has a `per_node` set's plugin, since no member exists to report that."""
    volume, nodes = spec.volume, survey.nodes.values()
    if spec.declared_mode == "register" or any(volume.plugin_id in each.plugins for each in nodes):
        return []
    message = (
        f"no node has plugin {reasons.host.plugin_among(volume, nodes)}, so no member is added"
    )
    return [Problem("warning", spec.file, spec.lines.get("plugin_id", 1), 1, message)]


def _problem(spec: Spec, message: str) -> Problem:
    return Problem("error", spec.file, spec.lines.get("volward", 1), 1, message)


def member(spec: Spec, index: int, *, spare: bool = False) -> Spec:
    volume, settings = spec.volume, spec.settings
    if volume.type == "host":
        volume = replace(volume, name=f"{volume.name}[{index}]")
    else:
        # Some plugins refuse brackets in a disk's name.
        volume = replace(
            volume, id=f"{volume.id}[{index}]", name=f"{volume.name or volume.id}-{index}"
        )
    if settings.renamed_from:
        settings = replace(settings, renamed_from=f"{settings.renamed_from}[{index}]")
    return replace(
        spec,
        key=volume.key,
        volume=volume,
        settings=settings,
        member_of=spec.key,
        index=index,
        spare=spare,
    )


def _per_node(spec: Spec, survey: ClusterState, ledger: Ledger) -> Iterator[Spec]:
    named = survey.hosts.named(spec.volume.name)
    existing = {each.node_id for each in named if each.namespace == spec.key.namespace}
    existing |= {
        key.node for key, entry in ledger.entries.items() if key[:3] == spec.key[:3] and entry.disk
    }
    existing |= {
        entry.node
        for entry in ledger.entries.values()
        if entry.retirement
        and entry.retirement.cause == "delete"
        and entry.former_key[:3] == spec.key[:3]
    }
    wanted = set()
    for node in survey.nodes.values():
        entry = ledger.entries.get(spec.key._replace(node=node.id))
        unfit = entry and entry.refusal and entry.refusal.request == fitness(spec.volume, node)
        if suits(node, spec.volume) and not (unfit or spec.settings.avoids(node)):
            wanted.add(node.id)
    for node_id in sorted((wanted | existing) - {""}):
        yield replace(
            spec,
            key=spec.key._replace(node=node_id),
            member_of=spec.key,
            spare=node_id not in wanted,
        )
