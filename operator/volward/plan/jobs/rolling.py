"""Which stops take only one member of a job, and when it is that member's turn."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.decision import Reason
from volward.model.ops import StopMember
from volward.model.restart import Stop, step_key
from volward.model.sources import Restored
from volward.model.spec import Spec
from volward.model.usage import Allocation, Job, Member, split_index
from volward.model.volume import Key
from volward.plan import group, reasons
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import stopped
from volward.plan.proposal import Proposal


def with_members(inputs: PlanInputs, proposal: Proposal) -> Proposal:
    """Name the one member to stop in each job whose other members can keep running."""
    spec, edit = proposal.spec, group.new_data(proposal)
    if not (spec and proposal.stops) or spec.settings.restart != "rolling":
        return proposal
    if edit and isinstance(edit.source, Restored):  # guard: restore-is-not-rolled
        return proposal
    members = {job: _member(inputs, spec, job) for job in proposal.stops}
    return replace(proposal, rolls={job: each for job, each in members.items() if each})


def _member(inputs: PlanInputs, spec: Spec, job_id: str) -> Member | None:
    usage = inputs.usage(spec.key.namespace)
    stop = inputs.stop_of(JobKey(spec.key.namespace, job_id))
    if stop and usage.is_stopped_for(spec.key, job_id):
        return stop.member
    job = usage.jobs.get(job_id)
    if job is None or job.parent:
        return None
    if job.type == "system" and spec.settings.per_node:
        others = (each for each in _allocations(inputs, job) if each.node != spec.key.node)
        return Member(node=spec.key.node) if any(others) else None
    blocks = [block for owner, block in inputs.mounts.blocks(spec.key) if owner.id == job_id]
    is_per_alloc = job.type == "service" and blocks and all(each.per_alloc for each in blocks)
    has_others = sum(each.count for each in job.groups) > 1
    if not (is_per_alloc and has_others):
        return None
    groups = {each.name for owner, each in inputs.mounts.groups(spec.key) if owner.id == job_id}
    return _indexed(job, split_index(spec.key.id)[1], groups.pop() if len(groups) == 1 else "")


def _indexed(job: Job, index: int | None, group_name: str) -> Member:
    return Member(index, group=group_name if len(job.groups) > 1 else "")


def whole_changes(
    proposals: Mapping[Key, Proposal], changes: Iterable[list[Key]]
) -> dict[Key, Proposal]:
    """Stop a whole job once, where one change needs more than one of its members stopped."""
    found = {}
    for members in ([proposals[key] for key in change] for change in changes):
        outages = {outage for each in members for outage in each.outages}
        for each in (each for each in members if each.rolls):
            shared = {job for _, job, member in outages if each.rolls.get(job, member) != member}
            rolls = {job: member for job, member in each.rolls.items() if job not in shared}
            found[each.key] = replace(each, rolls=rolls)
    return found


def out_of_turn(inputs: PlanInputs, job: Job, member: Member | None) -> Reason | None:
    """Return why it is not yet the turn of this member, or of the whole job, to be stopped."""
    key = JobKey(job.namespace, job.id)
    stop, timeout = inputs.stop_of(key), inputs.policy.job_timeout
    if stop is None and job.is_held:
        return reasons.jobs.held_by_another(job.id)
    if stop and stop.member != member:  # guard: one-member-at-a-time
        until = (stop.starting or stop.since) + timeout
        is_overdue = stop.starting and inputs.now >= until
        if not (is_overdue or stopped.start_has_failed(inputs, key)):
            return reasons.jobs.after_stop(job.id, stop.member, until)
        if member and stop.member:  # guard: failed-member-ends-the-roll
            return reasons.jobs.after_failed_member(job.id, stop.member)
    is_up = member and not member.node and any(not e.pending for e in _own(inputs, job, member))
    absent = next(_down(inputs, job), None) if is_up else None
    return reasons.jobs.other_member_is_down(job.id, absent) if absent else None


def _down(inputs: PlanInputs, job: Job) -> Iterator[Member]:
    """Yield each member of a service that has no running allocation."""
    running = [each for each in _allocations(inputs, job) if not each.pending]
    for each in job.groups:
        indexes = {one.index for one in running if one.group == each.name}
        down = set(range(each.count)) - indexes if any(m.per_alloc for m in each.mounts) else ()
        yield from (_indexed(job, n, each.name) for n in sorted(down))  # guard: others-must-be-up


def _allocations(inputs: PlanInputs, job: Job | JobKey) -> list[Allocation]:
    """Return the job's allocations that have not been told to stop."""
    every = inputs.usage(job.namespace).allocations
    return [each for each in every if each.job == job.id and each.version is not None]


def _own(inputs: PlanInputs, job: Job | JobKey, member: Member) -> list[Allocation]:
    return [e for e in _allocations(inputs, job) if member.runs_as(e.index, e.node, e.group)]


def to_stop(inputs: PlanInputs, job: JobKey, stop: Stop) -> list[Allocation]:
    """Return the allocations of the stop's member that have yet to be told to stop."""
    assert stop.member
    own = _own(inputs, job, stop.member)
    names = {(key.type, key.id) for key in stop.volumes}
    mounting = [e for e in own if any((m.type, m.source) in names for m in e.mounts)]
    return own if stop.member.node else mounting


def others_running(inputs: PlanInputs, job: JobKey, stop: Stop) -> int:
    leaving = to_stop(inputs, job, stop)
    return sum(not each.pending and each not in leaving for each in _allocations(inputs, job))


def why_lift_hold(inputs: PlanInputs, job: JobKey, stop: Stop) -> str:
    """Return why a member's hold must be lifted now, if so.

    While the hold is set, Nomad replaces none of the job's allocations.
    """
    if stop.member is None:
        return ""
    failure = inputs.failures.get(step_key(job))
    if failure and isinstance(failure.op, StopMember) and not failure.is_unanswered:
        return failure.message
    if others_running(inputs, job, stop) >= stop.others:  # guard: hold-ends-for-a-failure
        return ""
    found = inputs.usage(job.namespace).jobs.get(job.id)
    down = _down(inputs, found) if found and not stop.member.node else ()
    return reasons.jobs.went_down(job.id, next((e for e in down if e != stop.member), None))
