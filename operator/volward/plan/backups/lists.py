"""Which lists of backups a plan needs. No other list is read, or kept in memory."""

from itertools import islice
from typing import NamedTuple

from volward.model.backup import SetName
from volward.model.snapshot import volume_in
from volward.model.spec import Spec
from volward.plan.backups import keep
from volward.plan.backups.repository import MOST_VOLUMES
from volward.plan.inputs import PlanInputs


class Wanted(NamedTuple):
    sets: frozenset[SetName] = frozenset()
    of_others: frozenset[SetName] = frozenset()  # sets that another --name may have recorded
    may_delete: bool = False


def wanted(inputs: PlanInputs) -> Wanted:
    """Return the sets whose backup lists must be read. `inputs` need not have any list yet."""
    specs = inputs.desired.specs
    lines = [(spec, line) for spec in specs for line in inputs.unspent(spec)]
    named = {SetName.of(key) for spec, line in lines for key in spec.restore_sources(line)}
    others = {
        SetName.of(k) for s, line in lines if volume_in(line) for k in s.restore_sources(line)
    }
    backed_up = [s for s in specs if _has_backups(inputs, s)] if inputs.backups.series else []
    lost = {SetName.of(spec.key) for spec in backed_up if _seems_lost(inputs, spec)}
    renamed = (s for s in specs if s.settings.renamed_from and not inputs.has_disk(s.key))
    lost |= {SetName.of(key) for s in renamed for key in s.meant_by(s.settings.renamed_from)}
    due = (spec for spec in backed_up if keep.is_applied(inputs, spec))
    pruned = {
        SetName.of(s.key) for s in islice(due, None if inputs.policy.dry_run else MOST_VOLUMES)
    }
    return Wanted(frozenset(named | lost | pruned), frozenset(others), bool(pruned))


def _has_backups(inputs: PlanInputs, spec: Spec) -> bool:
    series = inputs.series(spec.key)
    return series is not None and series.newest is not None


def _seems_lost(inputs: PlanInputs, spec: Spec) -> bool:
    entry, live = inputs.entry(spec.key), inputs.cluster.one(spec.key)
    if entry is None or entry.disk is None or live is None:
        return not spec.spare
    return spec.key.type == "host" and not inputs.is_up(entry.node)
