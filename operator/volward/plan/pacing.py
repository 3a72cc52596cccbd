"""Limits which due creates run side by side. The others lose their ops for this round."""

from collections import Counter, defaultdict
from itertools import pairwise

from msgspec.structs import replace

from volward.model.ops import CALLS_PER_PLUGIN, Create
from volward.model.volume import STAGING_PREFIX, Volume
from volward.plan.backends.csi.drivers import SHORTEST_CUT
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal

COPIES_PER_PLUGIN = CALLS_PER_PLUGIN // 2  # so that other changes always find a worker


def limit_copies_per_plugin(inputs: PlanInputs, proposals: list[Proposal]) -> list[Proposal]:
    calls = (call for call in inputs.open_calls if call.target.id.startswith(STAGING_PREFIX))
    copies = Counter(call.plugin_id for call in calls)
    paced = []
    for proposal in proposals:
        new = _created(proposal) if proposal.cause == "copying" else None
        copies.update([new.plugin_id] if new else ())
        too_many = new and copies[new.plugin_id] > COPIES_PER_PLUGIN
        paced.append(replace(proposal, ops=()) if too_many else proposal)
    return paced


def serialize_similar_names(inputs: PlanInputs, proposals: list[Proposal]) -> list[Proposal]:
    """Create disks with similar long names one at a time.

    A plugin that truncates names would give them one disk, which is then seen at once.
    """
    creates = [(each, new) for each in proposals if (new := _created(each))]
    long = [(each, new) for each, new in creates if len(new.name) >= SHORTEST_CUT]
    if not long:
        return proposals
    kept = _characters_kept(inputs)
    taken = {(c.plugin_id, c.disk_name[: kept[c.plugin_id]]) for c in inputs.open_calls}
    later = set()
    for proposal, new in long:
        start = new.plugin_id, new.name[: kept[new.plugin_id]]
        if start in taken:  # guard: like-names-in-turn
            later.add(proposal.key)
        taken.add(start)
    return [replace(each, ops=()) if each.key in later else each for each in proposals]


def _characters_kept(inputs: PlanInputs) -> dict[str, int]:
    """Return, for each plugin, how many characters of a name it is known to distinguish."""
    names = defaultdict(list)
    for entry in inputs.ledger.entries.values():
        if entry.disk and entry.disk.external_id and entry.mode == "create":
            names[entry.disk.plugin_id].append((entry.disk_name, entry.disk.external_id))
    kept: dict[str, int] = defaultdict(lambda: SHORTEST_CUT)
    for plugin, disks in names.items():
        for (name, disk), (next_name, next_disk) in pairwise(sorted(disks)):
            if name != next_name and disk != next_disk:
                kept[plugin] = max(kept[plugin], _common_length(name, next_name) + 1)
    return kept


def _common_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (own, its) in pairs if own != its), min(len(one), len(other)))


def _created(proposal: Proposal) -> Volume | None:
    last = proposal.ops[-1] if proposal.ops and not proposal.blockers else None
    return last.volume if isinstance(last, Create) and last.volume.type == "csi" else None
