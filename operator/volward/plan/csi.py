"""A declared CSI volume: which of the rules applies."""

from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Entry
from volward.model.live import Live
from volward.model.volume import RETIRED_PREFIX, Volume
from volward.plan import consent, csi_absent, csi_update, fields, recreate, rename, sizes, swap
from volward.plan.context import VolumeContext
from volward.plan.csi_absent import inferred_mode, is_ambiguous


def decide(case: VolumeContext, found: tuple[Live, ...]) -> Decision:
    case.live = found[0] if found else None
    if case.entry and case.entry.intent:
        return swap.resume(case, case.entry, case.entry.intent)
    if renaming := rename.decide(case):
        return renaming
    if case.live is None:
        return csi_absent.decide(case)
    if case.entry is None or not _is_ours(case.entry, case.live):
        if case.entry and case.entry.lost:
            return case.report_loss(case.entry.lost)
        _adopt(case, case.live)
    elif case.settings.mode and is_ambiguous(case.want):
        case.mode = case.settings.mode  # the guess made at adoption can be put right
    return _present(case, case.live)


def _is_ours(entry: Entry, live: Live) -> bool:
    return entry.disk is None or entry.disk.storage == live.volume.storage


def _adopt(case: VolumeContext, live: Live) -> None:
    if case.entry and case.entry.disk:
        case.notes = [f"its disk was replaced by hand; it had {case.entry.disk.external_id}"]
    case.entry = None
    case.mode = inferred_mode(case)
    if is_ambiguous(case.want) and not case.settings.mode:
        # A create would have overwritten the file's external_id with the plugin's.
        case.mode = "register" if live.volume.external_id == case.want.external_id else "create"


def _present(case: VolumeContext, live: Live) -> Decision:
    have = live.volume
    want = fields.ignoring(case.want, have, case.settings.ignore)
    sizing = sizes.csi(want, have, case.inputs.plugin(have.plugin_id))
    if case.settings.mode not in (None, case.mode):
        case.notes.append(f"mode stays {case.mode}, as when it was first applied")
    if case.mode == "create":
        case.notes += _oddities(case, want, have)
    discarded = recreate.discarded_match(case, have)
    changes = case.fixed_changes(have, exact=bool(discarded))
    conflict = consent.conflict(case, have, changes, sizing.too_large, discarded)
    if conflict is None:
        return csi_update.decide(case, live, want, sizing)

    replacement = recreate.decide(case, live, conflict)
    other_storage = any(change.field in ("plugin_id", "external_id") for change in changes)
    if replacement.state == "ready" or case.entry is None or other_storage:
        return replacement
    # The edit is held up. A growth or a new secret need not be.
    meanwhile = csi_update.decide(case, live, want, sizing, urgent_only=True)
    if meanwhile.state == "in_sync":
        return replace(replacement, ops=meanwhile.ops)
    if meanwhile.state == "ready" and replacement.state == "waiting":
        later = f"the recreate waits: {replacement.reason}"
        return replace(meanwhile, notes=(*meanwhile.notes, later), destroys=True)
    verb = "goes ahead" if meanwhile.state == "ready" else f"is {meanwhile.state} too"
    note = f"the {meanwhile.action} {verb}: {meanwhile.reason or 'secrets'}"
    return replace(replacement, ops=meanwhile.ops, notes=(*replacement.notes, note))


def _oddities(case: VolumeContext, want: Volume, have: Volume) -> Iterator[str]:
    if want.external_id not in ("", have.external_id, want.id):
        yield f"external_id is ignored: the volume was created, as {have.external_id}"
    if have.parameters and not want.parameters:
        yield "the disk keeps its parameters, since the file has none"
    for other in case.inputs.cluster.csi.sharing(have):
        if not other.id.startswith(RETIRED_PREFIX):
            yield f"its disk is shared with {other}"
