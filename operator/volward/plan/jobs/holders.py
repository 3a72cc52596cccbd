"""Whether the jobs whose claims block an edit are to be stopped for that edit.

The rules give every blocker, so whatever else would hold the edit back is known before the outage.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.copy_job import COPY_PREFIX, JobKey
from volward.model.decision import Reason
from volward.model.restart import stopped_part
from volward.model.sources import FilesOf
from volward.model.spec import Spec
from volward.model.usage import Claim, Job
from volward.model.volume import Key, Volume
from volward.plan import edits, fields, reasons
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import obstacles, rolling
from volward.plan.proposal import Proposal


class _Holders(NamedTuple):
    """The jobs that hold one volume, sorted by whether volward stops them."""

    stopped: list[str]  # already stopped by volward for this volume
    named: list[str]  # in `restart_jobs`, and still to be stopped
    unnamed: list[str]  # could be stopped, if `restart_jobs` named them
    objections: list[str]  # why a job that is named is not stopped
    others: list[Claim]  # claims that must end by themselves


def with_stops(inputs: PlanInputs, proposal: Proposal) -> Proposal:
    """Name the jobs that the edit stops, and lift the blocker that their claims cause."""
    spec = inputs.specs.get(proposal.key)
    if spec is None or not _may_stop_jobs(inputs, spec, proposal):
        return proposal
    if not isinstance(proposal.edit, edits.Replace | edits.Update):
        # No job is stopped for this edit, such as a rename, but the next edit may stop a job.
        later = _holders(inputs, spec, proposal.holders)
        return replace(proposal, stops=tuple(sorted((*later.stopped, *later.named))))
    holders = _holders(inputs, spec, proposal.held_by or proposal.claims or proposal.reason.claims)
    if proposal.action == "expand" and not proposal.held_by:
        shows_note = inputs.policy.dry_run or proposal.state != "ready"
        members = rolling.with_members(inputs, replace(proposal, stops=tuple(holders.named))).rolls
        parts = (stopped_part(job, members.get(job)) for job in holders.named if shows_note)
        proposal = replace(proposal, stops=tuple(holders.stopped))
        proposal = proposal.noting(*map(reasons.jobs.stopped_if_offline, parts))
    else:
        stops = tuple(sorted((*holders.stopped, *holders.named)))
        proposal = replace(proposal, stops=stops, holders=proposal.held_by)
        proposal = proposal.noting(*holders.objections)
    blockers = (_after_stops(spec, each, holders) for each in proposal.blockers)
    left = tuple(filter(None, blockers))
    return replace(proposal, blockers=left, awaits_stop=len(left) < len(proposal.blockers))


def _may_stop_jobs(inputs: PlanInputs, spec: Spec, proposal: Proposal) -> bool:
    if not (proposal.held_by or spec.settings.restart_jobs) or proposal.is_paused:
        return False
    changes_disk = isinstance(proposal.edit.then or proposal.edit, edits.Replace | edits.Update)
    # After a change of type, the job as it is would not find the new volume.
    is_retyped = inputs.formers_of_other_type(spec)
    return changes_disk and proposal.state in ("ready", "waiting") and not is_retyped


def _after_stops(spec: Spec, blocker: Reason, holders: _Holders) -> Reason | None:
    """What is left of a blocker, given the jobs that are stopped or will be."""
    if (blocker.state, blocker.cause) != ("waiting", "in_use"):
        return blocker
    if holders.unnamed and blocker.needs_it_free:
        offer = reasons.jobs.offer(spec, holders.unnamed)
        return replace(blocker, advice="\n".join(filter(None, (blocker.advice, offer))))
    if holders.unnamed or holders.others:
        return blocker
    if holders.named:
        return None if blocker.needs_it_free else blocker
    # Nomad may drop a stopped job's claim before its allocation ends or its disk is detached.
    letting_go = replace(reasons.jobs.letting_go(blocker.claims), until=blocker.until)
    return letting_go if holders.stopped else blocker


def _holders(inputs: PlanInputs, spec: Spec, claims: Collection[Claim]) -> _Holders:
    usage, names = inputs.usage(spec.key.namespace), spec.settings.restart_jobs
    found = _Holders([job for job in names if usage.is_stopped_for(spec.key, job)], [], [], [], [])
    for claim in claims:
        # Nomad lists an allocation that has ended until its claim is released.
        is_letting_go = claim.job in found.stopped or (found.stopped and _has_ended(claim))
        if is_letting_go and claim.kind != "sticky":
            continue
        job = usage.jobs.get(claim.job)
        if job is None or claim.kind in ("sticky", "purged", "unread"):
            found.others.append(claim)
        elif why := _objection(inputs, spec, job):  # guard: only-stoppable-jobs
            found.others.append(claim)
            found.objections.extend([why] * (job.id.partition("/")[0] in names))
        elif not job.active and not inputs.stop_of(JobKey(job.namespace, job.id)):
            found.others.append(claim)  # somebody else has stopped it
        else:
            is_named = job.id in names  # guard: only-named-jobs
            (found.named if is_named else found.unnamed).append(job.id)
    named, unnamed, objections = (sorted(set(each)) for each in found[1:4])
    return _Holders(found.stopped, named, unnamed, objections, found.others)


def _has_ended(claim: Claim) -> bool:
    return claim.kind == "allocation" and not claim.job


def _objection(inputs: PlanInputs, spec: Spec, job: Job) -> str:
    if job.id == inputs.policy.own_job or job.id.startswith(COPY_PREFIX):
        return reasons.jobs.is_volward(job.id)
    if (job.type not in ("service", "system") and not job.parent) or "/" in job.id:
        return reasons.jobs.is_batch(job.id)
    if job.is_multiregion:  # guard: no-multiregion-stop
        return reasons.jobs.is_multiregion(job.id)
    volumes = (name for mount, name in job.requests() if mount.type == "csi")
    lives = (inputs.cluster.one(Key("csi", job.namespace, name)) for name in volumes)
    needed = {spec.volume.plugin_id, *(live.volume.plugin_id for live in lives if live)}
    if plugins := needed.intersection(job.plugins):
        return reasons.jobs.runs_plugin(job.id, min(plugins))
    return ""


# Whether the jobs could start again


def unable_to_restart(
    inputs: PlanInputs, proposals: Mapping[Key, Proposal], changes: Iterable[list[Key]]
) -> dict[Key, Proposal]:
    """Block the proposals whose jobs must not be stopped after all, and return only those."""
    held = {key for keys in changes if any(proposals[k].is_stuck for k in keys) for key in keys}
    going = [p for p in proposals.values() if p.stops and not (p.is_stuck or p.key in held)]
    after: dict[JobKey, dict[Key, Volume]] = defaultdict(dict)
    for each in going:
        for job in each.stops:
            after[JobKey(each.key.namespace, job)][each.key._replace(node="")] = _afterwards(each)
    # Until a new host volume is made, its node is not known. No job is stopped before that.
    too_soon = {outage for each in going if _has_no_node_yet(each) for outage in each.outages}
    going = [each for each in going if too_soon.isdisjoint(each.outages)]
    return {
        each.key: replace(each, awaits_stop=False, holders=()).blocked_by(obstacle)
        for each in going
        if each.awaits_stop and (obstacle := _obstacle(inputs, each, after))
    }


def _has_no_node_yet(proposal: Proposal) -> bool:
    edit = proposal.edit
    if proposal.key.type != "host" or not isinstance(edit, edits.Replace):
        return False
    return proposal.stage == "building" and edit.builds_in_service and not edit.nodes


def _afterwards(proposal: Proposal) -> Volume:
    """Return the volume as the edit leaves it. `node_id` is empty while several nodes fit."""
    spec, have, edit = proposal.spec, proposal.disk, proposal.edit
    assert spec
    if have is None:
        return spec.volume
    want = fields.ignoring(spec.volume, have, spec.settings.ignore)
    nodes = edit.nodes if isinstance(edit, edits.Replace) and edit.nodes else (have.node_id,)
    node = nodes[0] if len(nodes) == 1 else ""
    return replace(want, capabilities=want.capabilities or have.capabilities, node_id=node)


def _obstacle(
    inputs: PlanInputs, proposal: Proposal, after: Mapping[JobKey, Mapping[Key, Volume]]
) -> Reason | None:
    spec, edit = inputs.specs[proposal.key], proposal.edit
    is_copied = isinstance(edit, edits.Replace) and isinstance(edit.source, FilesOf)
    copied = (proposal.disk, _afterwards(proposal)) if is_copied and proposal.disk else ()
    for job in _still_running(inputs, proposal):
        if why := inputs.not_the_newest(spec):  # guard: only-own-files-stop-a-job
            return reasons.stop_needs_newest_files(job, why)
        its_volumes, member = after[JobKey(spec.key.namespace, job)], proposal.rolls.get(job)
        if found := obstacles.before_stop(inputs, spec, job, member, its_volumes, copied):
            return found
    return None


def _still_running(inputs: PlanInputs, proposal: Proposal) -> list[str]:
    usage = inputs.usage(proposal.key.namespace)
    return [job for job in proposal.stops if not usage.is_stopped_for(proposal.key, job)]


def foretold(inputs: PlanInputs, proposal: Proposal) -> Proposal:
    """Note each coming job stop, except on a step whose notes go into a pass's report."""
    is_carried_out = proposal.state == "ready" and not (
        proposal.awaits_stop or inputs.policy.dry_run
    )
    if not proposal.holders or is_carried_out:
        return proposal
    jobs = _still_running(inputs, proposal)
    return proposal.noting(*(reasons.jobs.will_be_stopped(j, proposal.rolls.get(j)) for j in jobs))
