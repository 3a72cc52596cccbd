"""A volume whose disk somebody has replaced, so that it may have lost its data."""

from collections.abc import Iterable

from volward.model.decision import Reason
from volward.model.entry import InService, Managed
from volward.model.live import Live
from volward.model.ops import Record, RecordOp, RecordSnapshot
from volward.model.snapshot import Snapshot
from volward.model.units import moment
from volward.model.volume import Volume
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import consent


def has_another_disk(want: Volume, entry: InService, live: Live) -> bool:
    """Whether the disk that volward made is no longer the volume's, and no file asked for that."""
    if not isinstance(entry, Managed) or entry.mode != "create":
        return False
    is_named_by_the_file = want.storage[1] == live.volume.storage[1]
    return not (entry.holds(live.volume) or is_named_by_the_file)


def as_a_source(inputs: PlanInputs, live: Live) -> Reason | None:
    """Why a copy of this volume would not have its data, if so."""
    have = live.volume
    keys = [have.key] if have.type == "csi" else inputs.namesakes(have.key)
    for entry in filter(None, map(inputs.entry, keys)):
        spec = inputs.specs.get(entry.key)
        want = spec.volume if spec else entry.applied
        if entry.node == have.node_id and has_another_disk(want, entry, live):
            return reasons.source_was_replaced(entry.key)
    return None


def may_be_made_anew(entry: InService, live: Live) -> bool:
    """Whether a person's create has replaced Nomad's record, under the same external ID.

    A plugin that goes by names answers such a create with the old disk, or with an empty disk if
    the old was deleted, and nothing tells which. A register leaves no capacity, and makes no disk.
    """
    is_new_record = 0 < entry.index < live.created_index
    was_registered = entry.disk and entry.disk.capacity and not live.volume.capacity
    is_created = entry.mode == "create" and not was_registered
    return is_new_record and is_created and entry.holds(live.volume)


def decide(
    ctx: VolumeContext,
    entry: InService,
    live: Live,
    *first: RecordOp,
    way_back: str = "",
    restores: bool = False,
) -> Proposal:
    """Block the volume until its file accepts the new disk, or restores a snapshot over it."""
    assert entry.disk
    token = consent.token(ctx, live.volume.disk_id)
    is_accepted = token in ctx.settings.discard_once or restores
    if not is_accepted:  # guard: replaced-disk-is-blocked
        offers = way_back + reasons.token_line(ctx.spec, token, "To go on with the new disk")
        return ctx.propose(KEEP, reasons.replaced_by_hand(entry.disk, live.volume, offers))
    had = entry.disk.storage[1]
    note = f"its disk was replaced outside volward before {moment(ctx.inputs.now)}; it had {had}"
    accepted = Record(ctx.key, ctx.declared(entry).took_over(live, note))
    spared = spare(ctx.inputs.snapshots.of(ctx.key))
    return ctx.propose(
        edits.Update(), reasons.new_disk_accepted(live.volume), *spared, *first, accepted
    )


def spare(snapshots: Iterable[Snapshot]) -> list[RecordSnapshot]:
    """Return the records that exempt these snapshots from deletion by `keep`."""
    by_rule = (s for s in snapshots if s.is_usable and s.kind in ("scheduled", "before_change"))
    return [RecordSnapshot(each.name, each.made_manual()) for each in by_rule]
