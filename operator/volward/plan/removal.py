"""A volume that is in the ledger and not in the files. Absence alone is never intent."""

import posixpath

from msgspec.structs import replace

from volward.model.decision import Action, Decision
from volward.model.ledger import Entry, Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Deregister, Record
from volward.model.spec import Settings, Spec
from volward.model.volume import Volume
from volward.plan import consent, host, swap
from volward.plan.context import NEW_SOURCE, PULL_FIRST, VolumeContext
from volward.plan.inputs import PlanInputs


def case_of(inputs: PlanInputs, entry: Entry) -> VolumeContext:
    """With the last applied file standing in for the one that is gone."""
    settings = Settings(on_remove=entry.on_remove, grace=entry.grace)
    return VolumeContext(
        inputs, Spec(entry.key, entry.applied, settings, entry.path, entry.path), entry
    )


def decide(inputs: PlanInputs, entry: Entry) -> Decision | None:
    desired = inputs.desired
    if _is_declared_otherwise(inputs, entry):
        return case_of(inputs, entry).decide("none", "in_sync", "", Record(entry.key, None))
    prunes = inputs.policy.prune and not desired.has_errors and not _is_unread(inputs, entry)
    if not prunes and not entry.intent:
        return None
    case = case_of(inputs, entry)
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown):
        return case.decide("none", "failed", found.reason)
    doubt = _doubt(inputs, entry)
    if entry.key.type == "csi" and entry.intent:
        case.live = found[0] if found else None
        return _resolved(case, swap.resume(case, entry, entry.intent, removed=prunes and not doubt))
    if not prunes:
        return None
    if entry.disk is None:
        still_speaks = doubt or entry.path in desired.paths
        return None if still_speaks else case.decide("none", "in_sync", "", Record(entry.key, None))
    case.live = next((each for each in found if _same(each.volume, entry.disk)), None)
    action = _action(entry, case.live)
    if doubt:
        return case.decide(action, "blocked", f"not removed: {doubt[0]}", advice=doubt[1])
    if case.live is None or action == "retain":
        last = entry.disk.external_id or entry.disk.host_path
        stays = "it stays as it is" if case.live else f"Nomad no longer has its disk {last}"
        return case.decide(
            "retain", "ready", f"leaves the ledger; {stays}", Record(entry.key, None)
        )
    if len(found) > 1 and not entry.key.node:
        advice = "Delete them by hand; it then leaves the ledger."
        return case.decide(action, "blocked", "several volumes have this name", advice=advice)
    return _resolved(case, _remove(case, entry, case.live, action))


def _is_unread(inputs: PlanInputs, entry: Entry) -> bool:
    path = entry.path
    while path not in inputs.desired.unread and path != posixpath.dirname(path):
        path = posixpath.dirname(path)
    stem = entry.key._replace(id=entry.key.id.partition("[")[0], node="")
    return path in inputs.desired.unread or not inputs.desired.held.isdisjoint((entry.key, stem))


def _doubt(inputs: PlanInputs, entry: Entry) -> tuple[str, str] | None:
    if inputs.other_source:
        return inputs.other_source, NEW_SOURCE
    if inputs.stale_checkout:
        return inputs.stale_checkout, PULL_FIRST
    if not inputs.desired.specs:
        return "there is no volume file at all", "Keep one file, or remove the last volume by hand."
    if entry.key.type == "csi" and (heir := inputs.heir(entry)):
        # A rename that was reverted, or that lacks renamed_from, looks just like this.
        return f"{heir} asks for a disk of the same name", f"Settle {heir} first."
    if entry.on_remove == "delete" and entry.disk and entry.path in inputs.desired.paths:
        # A file that was cut off before its namespace, or given another ID, looks just like this.
        how = "add renamed_from" if entry.key.type == "csi" else "revert the edit"
        advice = f"If that is the same volume, {how}. If not, give the file a new name."
        return f"{entry.path} is still there, and declares another volume", advice
    return None


def _is_declared_otherwise(inputs: PlanInputs, entry: Entry) -> bool:
    """A host volume's key changes with the node_id in its file."""
    if entry.key.type != "host" or entry.disk is None:
        return False
    if any(entry.key._replace(node=node) in inputs.specs for node in ("", entry.disk.node_id)):
        return True
    heirs = (
        inputs.ledger.entries.get(key) for key in inputs.namesakes(entry.key) if key in inputs.specs
    )
    return any(heir and heir.disk and heir.disk.id == entry.disk.id for heir in heirs)


def _same(have: Volume, disk: Volume) -> bool:
    return have.storage == disk.storage and have.id == disk.id


def _action(entry: Entry, live: Live | None) -> Action:
    if entry.on_remove == "retain" or live is None:
        return "retain"
    return "delete" if entry.mode == "create" else "deregister"


def _remove(case: VolumeContext, entry: Entry, live: Live, action: Action) -> Decision:
    have, inputs = live.volume, case.inputs
    if action == "delete" and (others := consent.sharers(case, have)):
        advice = "Deregister one of them by hand."
        return case.decide(action, "blocked", f"its disk is shared with {others}", advice=advice)
    if refused := swap.remembered_refusal(case, action):
        return refused
    if claims := case.usage.claims(have, live.allocations):
        return replace(case.wait_for(claims, action), destroys=True)
    forget = Record(entry.key, None)
    if have.type == "host":
        node = inputs.cluster.nodes.get(have.node_id)
        if not node or not node.ready:
            return case.decide(action, "waiting", "stranded: its node is down or gone")
        reason = "erased, cannot be undone" if have.plugin_id else "the folder is not touched"
        decision = case.decide(action, "ready", reason, host.take_away(have), forget)
    elif action == "deregister":
        decision = case.decide(
            action, "ready", "the storage is not touched", Deregister(have), forget
        )
    elif trouble := inputs.plugin(have.plugin_id).trouble:
        return case.decide(action, "waiting", trouble)
    else:
        intent = Intent("delete", have, retired_id=swap.retired_id(have), discard=True)
        begin = Record(entry.key, replace(entry, intent=intent))
        decision = case.decide(action, "ready", swap.describe(intent), begin)
    return replace(decision, destroys=True)


def _resolved(case: VolumeContext, decision: Decision) -> Decision:
    unresolved = case.inputs.secrets.unresolved(case.want)
    needs_secrets = decision.ops and case.mode == "create" and not case.inputs.policy.dry_run
    return (
        case.decide(decision.action, "failed", unresolved)
        if unresolved and needs_secrets
        else decision
    )
