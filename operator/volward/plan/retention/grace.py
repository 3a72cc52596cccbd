"""How long a retired disk is kept: its grace runs, stands still, or has ended."""

from msgspec import Struct

from volward.model.entry import Replacing, Retired
from volward.model.ops import Record
from volward.model.sources import Empty
from volward.model.spec import Spec
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import consent, timing

# The time added to a grace that is held only after its end. With no time left, the pass that gives
# the volume a disk again would also erase the retired disk, which its plan had not said.
_REPRIEVE = 600.0


class Grace(Struct, frozen=True):
    ctx: VolumeContext  # of the retired disk
    entry: Retired
    spec: Spec | None  # of the volume that the disk belonged to
    wanted_back: bool  # that file's volume has no disk, or the file describes the retired disk

    @property
    def is_due(self) -> bool:
        """Whether the retired disk is to be deleted now."""
        now, retirement = self.ctx.inputs.now, self.entry.retirement
        if retirement.doomed:
            in_grace = retirement.expires and now < retirement.expires  # guard: longer-grace
            return not (self.ctx.live and (in_grace or self._may_be_wanted))
        if retirement.expires is None or self._may_be_wanted:
            return False
        # A grace that was held goes on from where it stood, which may be past its end.
        in_grace = (retirement.held_since or now) < retirement.expires  # guard: grace
        return not in_grace

    def kept(self) -> Proposal | None:
        """Hold or resume the grace of a disk that is not due. None if its entry is unchanged."""
        ctx, entry, retirement = self.ctx, self.entry, self.entry.retirement
        if retirement.doomed:
            return spare(ctx.inputs, entry)
        if retirement.expires is not None and self.wanted_back:
            if retirement.held_since is None and retirement.expires <= ctx.inputs.now:
                entry = entry.grace_extended(ctx.inputs.now + _REPRIEVE)
            entry = entry.grace_held(ctx.inputs.now)
        elif retirement.expires is not None and retirement.held_since and not self._may_be_wanted:
            entry = entry.grace_resumed(ctx.inputs.now)
        changed = ctx.record(entry)
        return ctx.in_sync(*changed) if changed else None

    @property
    def _may_be_wanted(self) -> bool:
        """Whether this pass cannot tell that the disk is still unwanted."""
        inputs, entry, spec = self.ctx.inputs, self.entry, self.spec
        former, desired = entry.former_key, inputs.desired
        if inputs.stale_checkout or (inputs.other_source and not spec) or inputs.heir(entry):
            return True
        if _consent_is_withdrawn(entry, spec) or former in inputs.renamed:
            return True
        if spec:
            return spec.settings.paused or self.wanted_back
        unsure = desired.has_errors or not desired.specs or former in desired.held
        return unsure or entry.path in desired.unread


def _consent_is_withdrawn(entry: Retired, spec: Spec | None) -> bool:
    """The grace of a discarded disk goes on only once a file consents again."""
    if entry.retirement.cause == "delete":
        return entry.on_remove == "retain"
    consents = spec is not None and consent.allows_a_discard(spec.settings)
    return entry.retirement.held_since is not None and not consents


def purge_after_swap(
    ctx: VolumeContext, entry: Retired, parent: Replacing, spec: Spec | None
) -> Proposal | None:
    """Announce a purge that is due, and will follow as soon as the volume's swap has ended."""
    inputs, expires, intent = ctx.inputs, entry.retirement.expires, parent.intent
    is_swapped = any(each and entry.holds(each) for each in (intent.old, intent.new))
    may_come_back = is_swapped and intent.action in ("restore", "delete")
    is_kept = may_come_back or _consent_is_withdrawn(entry, spec)
    if expires is None or (entry.retirement.held_since or inputs.now) < expires or is_kept:
        return None
    return ctx.propose(edits.Purge(), reasons.after_member(parent.key, "waiting"))


def spare(inputs: PlanInputs, entry: Retired) -> Proposal:
    """Keep a disk that is wanted again, once the delete that was sent can no longer land."""
    ctx, held = VolumeContext.without_file(inputs, entry), entry.grace_held(inputs.now)
    until = timing.delete_lands_by(inputs, held)
    if inputs.now < until:  # guard: unanswered-delete-is-waited-out
        reason = reasons.retired.delete_unanswered(entry.key, until)
        return ctx.propose(KEEP, reason, *ctx.record(held))
    return ctx.in_sync(Record(entry.key, entry.spared()))


def noted(proposal: Proposal) -> Proposal:
    """Add a note if the edit retires a disk with no grace, which the same pass deletes."""
    if proposal.spec is None or proposal.spec.settings.grace:
        return proposal
    edit = proposal.edit.then or proposal.edit
    is_discard = isinstance(edit, edits.Replace) and isinstance(edit.source, Empty)
    is_given_up = is_discard or (isinstance(edit, edits.Remove) and edit.how == "delete")
    return proposal.noting(reasons.NO_GRACE if is_given_up else "")
