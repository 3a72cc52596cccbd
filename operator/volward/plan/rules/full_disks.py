"""The `grow` block. A growth raises a floor in the ledger, and is from then on an ordinary edit."""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.entry import InService, Managed
from volward.model.fullness import Growth, Reading, gauge_key
from volward.model.spec import Spec
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal

_FOLLOWS_WITHIN = 600.0  # the time that a file system may take to grow after its disk
_LEAST_SHARE = 0.7  # the share of a disk that its file system has, after overhead


def with_growth(inputs: PlanInputs, spec: Spec, entry: InService) -> tuple[Spec, InService]:
    """Return the entry with any new growth, and the file as if it asked for the grown size."""
    due = _next_growth(inputs, spec, entry) if spec.settings.grow else None
    growth = due if isinstance(due, Growth) else _standing(spec, entry)
    entry = entry if growth == entry.growth else entry.grown(growth)
    if growth is None or growth.size <= spec.volume.capacity_min:
        return spec, entry
    return replace(spec, volume=replace(spec.volume, capacity_min=growth.size)), entry


def explained(file: Spec, entry: InService | None, proposal: Proposal) -> Proposal:
    """Give the cause `full` to an expand that the file itself does not ask for."""
    growth = entry.growth if entry else None
    if growth is None or growth.size <= file.volume.capacity_min:
        return proposal
    interim = proposal.interim and explained(file, entry, proposal.interim)
    is_own = proposal.action == "expand" and proposal.why.state == "ready" and proposal.why.text
    why = reasons.growth.grows(growth, proposal.why) if is_own else proposal.why
    return replace(proposal, why=why, interim=interim)


def told(inputs: PlanInputs, decision: Decision) -> Decision:
    """Add to a volume's decision why its full disk does not grow."""
    spec, entry = inputs.specs.get(decision.key), inputs.entry(decision.key)
    if not (spec and entry and spec.settings.grow and decision.state == "in_sync"):
        return decision
    obstacle = _next_growth(inputs, spec, entry)
    if not isinstance(obstacle, Reason):
        return decision
    if obstacle.state == "blocked":
        return decision.because(obstacle)
    recheck_at = min(decision.recheck_at, obstacle.until)
    return replace(decision, notes=(*decision.notes, obstacle.text), recheck_at=recheck_at)


def _standing(spec: Spec, entry: InService) -> Growth | None:
    """Return the last growth, unless the file has since ruled out its size."""
    growth, disk = entry.growth, entry.disk
    if growth is None or 0 < spec.volume.capacity_max < growth.size:
        return None
    is_made = disk is None or (disk.capacity or disk.capacity_min) >= growth.size
    is_wanted = spec.settings.grow and growth.size <= spec.settings.max_capacity
    return growth if is_made or is_wanted else None


def _next_growth(inputs: PlanInputs, spec: Spec, entry: InService) -> Growth | Reason | None:
    """Return the growth that is due, or why the disk cannot grow now.

    Return None if the disk is not full, or if something else is changing its size.
    """
    rule, disk, last = spec.settings.grow, entry.disk, _standing(spec, entry)
    reading = inputs.full.get(gauge_key(disk)) if disk else None
    if not (rule and disk and reading and reading.is_of(disk) and isinstance(entry, Managed)):
        return None
    if max(spec.volume.capacity_min, last.size if last else 0) > disk.capacity > 0:
        return None
    if (
        reading.fullest < rule.above
        or spec.settings.paused
        or "capacity_min" in spec.settings.ignore
    ):
        return None
    ceiling = min(filter(None, (spec.settings.max_capacity, spec.volume.capacity_max)), default=0)
    if obstacle := _obstacle(inputs, spec, disk, reading, ceiling) or _too_soon(
        inputs, spec, last, reading
    ):
        return obstacle
    size = min(rule.size_after(disk.capacity), ceiling)  # guard: grow-keeps-to-its-ceiling
    return Growth(
        size, inputs.now, int(reading.fullest), reading.file_system_size, reading.inodes_are_fuller
    )


def _obstacle(
    inputs: PlanInputs, spec: Spec, disk: Volume, reading: Reading, ceiling: int
) -> Reason | None:
    plugin = inputs.plugin(disk.plugin_id) if disk.type == "csi" else None
    if reading.is_shared:  # guard: shared-file-system-never-grows
        return reasons.growth.is_shared(reading)
    if plugin and plugin.trouble:
        return reasons.growth.waits(reading, plugin.trouble)
    if not disk.capacity or not (plugin.can_expand if plugin else disk.plugin_id):
        return reasons.growth.cannot(reading, disk)
    if disk.capacity >= ceiling:
        return reasons.growth.at_ceiling(reading, spec, disk, ceiling)
    return None


def _too_soon(
    inputs: PlanInputs, spec: Spec, last: Growth | None, reading: Reading
) -> Reason | None:
    assert spec.settings.grow
    least = max(last.file_system_size if last else 0, reading.capacity * _LEAST_SHARE)
    if reading.file_system_size <= least:  # guard: file-system-must-follow
        until = last.time + _FOLLOWS_WITHIN if last else 0.0
        return reasons.growth.has_not_followed(reading, until if inputs.now < until else None)
    if last and inputs.now < (rested := last.time + spec.settings.grow.rest):  # guard: grow-rests
        return reasons.growth.rests(reading, rested)
    if inputs.freeze:  # guard: frozen-does-not-grow
        return reasons.growth.waits(reading, "a freeze holds it")
    if distrust := inputs.not_the_newest(spec):
        return reasons.growth.waits(reading, distrust)
    return None
