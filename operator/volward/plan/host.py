"""A declared host volume that Nomad has. One cannot be copied or set aside: its delete is final."""

from msgspec.structs import replace

from volward.model.decision import Action, Change, Decision
from volward.model.ledger import Entry, Intent
from volward.model.live import Live
from volward.model.ops import Delete, Deregister, Op, Record, Update
from volward.model.volume import Volume
from volward.plan import consent, fields, host_absent, sizes
from volward.plan.context import VolumeContext
from volward.plan.placement import Obstacle, Placer

# A node that returns reports its volumes within seconds.
UNAVAILABLE_FOR = 30.0


def decide(case: VolumeContext, found: tuple[Live, ...], placer: Placer) -> Decision:
    matches = _matches(case, found)
    if not matches:
        return host_absent.decide(case, placer)
    entry = case.entry
    known = entry and entry.disk and entry.disk.id
    case.live = live = next((each for each in matches if each.volume.id == known), matches[0])
    case.mode = "create" if live.volume.plugin_id else "register"
    if entry and live.volume.id != known:
        if entry.lost:
            return case.report_loss(entry.lost)
        if known and not entry.intent:
            case.entry = None  # replaced by hand, so it is adopted afresh
        else:
            what = f"on node {host_absent.node_name(case, live.volume.node_id)}"
            ops: tuple[Op, ...] = (*case.wake_jobs(), Record(case.key, case.entry_for(live)))
            return case.decide("recreate" if entry.intent else case.mode, "ready", what, *ops)
    if len(matches) > 1:
        return _several(case, live, matches)
    return _one(case, live, placer)


def _matches(case: VolumeContext, found: tuple[Live, ...]) -> list[Live]:
    key, entry = case.key, case.entry
    lives = [each for each in found if not entry or each.volume.id not in entry.abandoned]
    if len(lives) < len(found):
        case.notes.append(
            "a stranded volume of this name was given up; if its node returns, delete it"
        )
    if not key.node:
        specs = case.inputs.specs
        return [each for each in lives if key._replace(node=each.volume.node_id) not in specs]
    here = [each for each in lives if each.volume.node_id == key.node]
    return here or [
        each for each in lives if entry and entry.disk and each.volume.id == entry.disk.id
    ]


def _several(case: VolumeContext, first: Live, matches: list[Live]) -> Decision:
    case.notes.append(
        f"{len(matches)} volumes have this name; all of them match, and none is destroyed"
    )
    decisions = []
    for live in sorted(matches, key=lambda each: each is not first):
        case.live = live
        conflict = _conflict(case, live.volume, _sizing(case, live.volume))
        if conflict:
            reason = "this cannot change in place, and several volumes have the name"
            advice = "Revert the edit, or give each its own file with node_id."
            return case.decide(
                "recreate", "blocked", reason, advice=advice, changes=conflict.changes
            )
        decision = host_absent.stranded(case, live.volume) or _in_place(case, live)
        own = (
            decision.ops
            if live is first
            else [op for op in decision.ops if not isinstance(op, Record)]
        )
        decisions.append(replace(decision, ops=tuple(own)))
    worst = next((each for each in decisions if each.state != "in_sync"), decisions[0])
    return replace(worst, ops=tuple(op for each in decisions for op in each.ops))


def _one(case: VolumeContext, live: Live, placer: Placer) -> Decision:
    have = live.volume
    if stranded := host_absent.stranded(case, have):
        return stranded
    sizing = _sizing(case, have)
    conflict = _conflict(case, have, sizing)
    if conflict is None:
        return _in_place(case, live)
    replacement = _recreate(case, live, conflict, placer)
    if replacement.state == "ready" or case.entry is None:
        return replacement
    if case.entry.intent:
        return replace(replacement, ops=case.record(replace(case.entry, intent=None)))
    meanwhile = _in_place(case, live, urgent_only=True)
    if meanwhile.state != "ready":
        return replacement
    note = f"the {meanwhile.action} goes ahead: {meanwhile.reason}"
    return replace(replacement, ops=meanwhile.ops, notes=(*replacement.notes, note))


def _sizing(case: VolumeContext, have: Volume) -> sizes.Sizing:
    want = fields.ignoring(case.want, have, case.settings.ignore)
    return sizes.host(want, have, case.entry.applied if case.entry else None)


def _conflict(case: VolumeContext, have: Volume, sizing: sizes.Sizing) -> consent.Conflict | None:
    skipped = set(case.settings.ignore)
    if case.mode == "register":
        skipped |= {"plugin_id", "constraint"}
    if case.spec.member_of:
        skipped |= {"constraint", "node_pool"}  # for a set these only say where new members go
    changes = [c for c in fields.fixed_changes(have, case.want) if c.setting not in skipped]
    return consent.conflict(case, have, changes, sizing.too_large and case.mode == "create")


def _recreate(
    case: VolumeContext, live: Live, conflict: consent.Conflict, placer: Placer
) -> Decision:
    have, changes = live.volume, conflict.changes
    if objection := consent.objection(case, have, conflict):
        return objection
    only_registered = case.mode == "register" and case.want.host_path
    if not only_registered and not consent.discards(case, conflict):
        advice = f"{consent.MIGRATE} {case.offer(conflict.token, 'To erase it')}"
        reason = "needs a new volume, and a host volume cannot be copied"
        return case.decide("recreate", "blocked", reason, advice=advice, changes=changes)
    case.mode = case.spec.declared_mode
    target = placer.place(case, replacing=have)
    if isinstance(target, Obstacle) and target.state != "ready":
        return case.decide(
            "recreate", target.state, target.reason, advice=target.advice, changes=changes
        )
    if claims := case.usage.claims(have):
        return replace(case.wait_for(claims, "recreate", changes), destroys=True)
    if any(change.field == "constraint" for change in changes):
        case.notes.append("Nomad tells only afterwards whether any node meets the constraints")
    entry = case.entry or replace(case.entry_for(live), applied=have)
    begin = case.record(replace(case.with_policy(entry), intent=Intent("recreate", have)))
    reason = "erased and made again, cannot be undone" if have.plugin_id else "registered again"
    decision = case.decide("recreate", "ready", reason, *begin, take_away(have), changes=changes)
    return replace(decision, destroys=True)


def take_away(have: Volume) -> Op:
    return Delete(have) if have.plugin_id else Deregister(have)


def _in_place(case: VolumeContext, live: Live, *, urgent_only: bool = False) -> Decision:
    have = live.volume
    sizing = _sizing(case, have)
    request = replace(have, capacity_min=sizing.sizes[0], capacity_max=sizing.sizes[1])
    if not urgent_only:
        request = _edited(case, request)
    changes = _changes(have, request, resized=sizing.sizes != sizes.host(have, have, None).sizes)
    if sizing.note:
        case.notes.append(sizing.note)
    entry = _entry(case, live, settled=not changes, urgent_only=urgent_only)
    upkeep: tuple[Op, ...] = (
        *(case.wake_jobs() if case.entry is None else ()),
        *case.record(entry),
    )
    if sizing.trouble:
        state, reason = sizing.trouble
        return case.decide("expand", state, reason, *upkeep, advice=sizes.ADVICE[state])
    since = max(live.modified, case.inputs.cluster.nodes[have.node_id].since)
    overdue = live.state == "unavailable" and case.inputs.now - since > UNAVAILABLE_FOR
    if not changes and not overdue:
        if live.state == "ready":
            return case.decide("none", "in_sync", "", *upkeep)
        waiting = case.decide("none", "waiting", f"{live.state} on its node", *upkeep)
        return replace(waiting, settling=live.state == "pending")
    action: Action = "expand" if sizing.grows else "update"
    if holders := case.usage.holders(have):
        return replace(case.wait_for(holders, action, changes), ops=upkeep)
    if any(change.setting == "parameters" for change in changes):
        case.notes.append("a plugin may not apply new parameters to a volume that exists")
    reason = (
        sizes.growth(have, sizing.sizes[0])
        if sizing.grows
        else "unavailable, so set up again" * overdue
    )
    wake = case.wake_jobs() if any(change.field == "capability" for change in changes) else ()
    sent = _entry(case, live, settled=True, urgent_only=urgent_only)
    ops: tuple[Op, ...] = (
        *upkeep,
        Update(request, case.mode),
        *wake,
        *(case.record(sent) if sent != entry else ()),
    )
    return case.decide(action, "ready", reason, *ops, changes=changes)


def _edited(case: VolumeContext, request: Volume) -> Volume:
    want = fields.ignoring(case.want, request, case.settings.ignore)
    request = replace(
        request, capabilities=want.capabilities or request.capabilities, parameters=want.parameters
    )
    if case.mode == "create":
        return request
    return replace(
        request,
        host_path=want.host_path or request.host_path,
        capacity=want.capacity or request.capacity,
    )


def _changes(have: Volume, request: Volume, *, resized: bool) -> list[Change]:
    changes = fields.size_changes(have.sizes, request.sizes) if resized else []
    changes += fields.capability_changes(have, request)
    changes += fields.map_changes("parameters", have.parameters, request.parameters)
    for field in ("host_path", "capacity"):
        if getattr(have, field) != getattr(request, field):
            changes.append(Change(field, getattr(have, field), getattr(request, field)))
    return changes


def _entry(case: VolumeContext, live: Live, *, settled: bool, urgent_only: bool) -> Entry:
    entry, old = case.entry_for(live), case.entry
    if old is None:
        return entry
    if not settled:
        return replace(entry, applied=old.applied)
    return (
        replace(entry, applied=fields.keep_fixed(entry.applied, old.applied))
        if urgent_only
        else entry
    )
