"""Turns an admitted proposal into the plan's line for its volume, with the ops to send now."""

from msgspec.structs import replace

from volward.model.copy_job import COPY_PREFIX
from volward.model.decision import Decision, Reason
from volward.model.ops import Op
from volward.plan import reasons
from volward.plan.context import file_digest
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import timing


def alone(inputs: PlanInputs, proposal: Proposal) -> Decision:
    """Decide a step that no limit applies to, such as a snapshot's or a manual command's."""
    return decide(inputs, timing.checked(inputs, proposal))


def decide(inputs: PlanInputs, proposal: Proposal) -> Decision:
    if not (proposal.blockers or proposal.awaits_stop):
        return _line(inputs, proposal, proposal.ops)
    if proposal.is_paused:
        others = tuple(each for each in proposal.blockers if each != reasons.PAUSED)
        line = _line(inputs, replace(proposal, blockers=others, stage="proposed"), ())
        advice = "" if line.cause == "in_use" else line.advice  # a stop would gain nothing
        return replace(line, state="paused", settling=False, advice=advice)
    if proposal.interim and _is_held_for_long(proposal):  # guard: harmless-goes-ahead
        return _with_interim(inputs, proposal, timing.checked(inputs, proposal.interim))
    return _line(inputs, proposal, _upkeep(inputs, proposal))


def _upkeep(inputs: PlanInputs, proposal: Proposal) -> tuple[Op, ...]:
    instead = timing.checked(inputs, replace(proposal, ops=proposal.upkeep, blockers=()))
    return () if instead.blockers else proposal.upkeep


def _is_held_for_long(proposal: Proposal) -> bool:
    reason = proposal.reason
    if not proposal.blockers or reason.needs_it_free:
        return True
    return reason.state != "ready" and not reason.settling


def _with_interim(inputs: PlanInputs, held: Proposal, interim: Proposal) -> Decision:
    """Let a growth or a new secret go ahead of a held edit, since both are harmless."""
    ops = _upkeep(inputs, interim) if interim.blockers else interim.ops
    if interim.state == "in_sync":
        return _line(inputs, held, ops or _upkeep(inputs, held))
    update = _line(inputs, interim, ops)
    goes_ahead = update.state == "ready"
    if interim.state == "failed" and held.blockers:
        held = held.blocked_by(interim.reason)
    line = _line(inputs, held, ops)
    line = replace(
        line,
        claims=line.claims or (update.claims if update.cause == "in_use" else ()),
        recheck_at=min(line.recheck_at, update.recheck_at),
        snapshots=line.snapshots + update.snapshots,
    )
    if goes_ahead and _only_waits_for_jobs(held):
        why = reasons.in_use(held.held_by, held.key.namespace).text
        notes = *update.notes, f"the {line.action} waits: {why}"
        shown = {"data": line.data, "means": line.means, "stops": line.stops, "rolls": line.rolls}
        claims, snapshots = update.claims or line.claims, line.snapshots
        return replace(update, notes=notes, claims=claims, snapshots=snapshots, **shown)
    what = update.reason or ", ".join(change.field for change in update.changes)
    verb = "goes ahead" if goes_ahead else f"is {update.state} too"
    note = f"the {update.action} {verb}: {what}"
    return replace(line, notes=(*line.notes, note), ahead=update if goes_ahead else None)


def _only_waits_for_jobs(held: Proposal) -> bool:
    """Whether a CSI recreate waits only for jobs, so the plan shows the interim update."""
    are_claims = all(each.needs_it_free for each in held.blockers)
    return held.key.type == "csi" and held.action == "recreate" and are_claims


def _line(inputs: PlanInputs, proposal: Proposal, ops: tuple[Op, ...]) -> Decision:
    edit, spec, disk, reason = proposal.edit, proposal.spec, proposal.disk, proposal.reason
    line = Decision(
        proposal.key,
        edit.action,
        reason.state,
        reason.text,
        reason.advice,
        changes=edit.changes,
        notes=proposal.notes + _other_blockers(proposal, reason),
        ops=ops,
        file=spec.file if spec else "",
        mode=proposal.mode,
        plugin=disk.plugin_id if disk else spec.volume.plugin_id if spec else "",
        disk=disk.disk_id if disk else "",
        node=disk.node_id if disk else proposal.key.node,
        size=proposal.size,
        underway=proposal.is_underway,
        settling=reason.settling,
        alarm=proposal.alarm,
        cause=reason.cause,
        data=edit.data,
        means=edit.means,
        claims=reason.claims or proposal.claims or proposal.holders,
        recheck_at=min(proposal.recheck_at, *(r.until for r in (proposal.why, *proposal.blockers))),
        undo=() if proposal.blockers else proposal.undo,
        progress=proposal.progress,
        snapshots=proposal.snapshots,
        stops=proposal.stops,
        rolls=proposal.rolls,
        once_free=proposal.ops if proposal.awaits_stop else (),
    )
    if spec is None or (edit.action == "none" and not edit.changes):
        return line
    first = edit.changes[0] if edit.changes else None
    jobs = (job.id for job in inputs.usage(spec.key.namespace).jobs_naming(spec.key))
    return replace(
        line,
        line=proposal.line or (spec.lines.get(first.setting, 0) if first else 0),
        overlaid_at=spec.overlaid.get(first.field, "") if first else "",
        asked=file_digest(spec),
        jobs=tuple(sorted(job for job in jobs if not job.startswith(COPY_PREFIX))),
    )


def _other_blockers(proposal: Proposal, shown: Reason) -> tuple[str, ...]:
    """Return the texts of the other lasting blockers, so that all are shown at once."""
    lasting = (each for each in proposal.blockers if each.state != "ready" and not each.settling)
    return tuple(dict.fromkeys(each.text for each in lasting if each.text != shown.text))
