"""The plan cache. A decision is reused only under an equal key, so a plan equals a full plan."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.decision import Decision, Plan
from volward.model.snapshot import Standing
from volward.model.volume import Key
from volward.plan.facts import (
    Facts,
    common_facts,
    facts_by_volume,
    is_self_contained,
    sources_of_facts,
)
from volward.plan.inputs import PlanInputs
from volward.plan.likeness import decision_for, likeness
from volward.plan.planner import plan
from volward.plan.reasons.commands import RunFlags
from volward.plan.snapshots.upkeep import AGAIN_IN

_FRESH_FOR = 5.0
_NO_FLAGS = RunFlags()
_LEFT_OUT = Decision(Key("csi", "", ""))  # stands in for each volume that a sample plan skips


class _Span(NamedTuple):
    """The time for which the decision of a volume with snapshots holds."""

    since: float
    until: float  # when its next snapshot, backup or test is due


class PlanCache:
    """Keeps the latest plan, and the decision of each volume at rest: in sync, and with no note."""

    def __init__(
        self, planner: Callable[[PlanInputs], Plan] | None = None, flags: RunFlags = _NO_FLAGS
    ) -> None:
        self._flags = flags
        self._planner = planner or self._plan_changed_volumes
        self._plan = Plan()
        self.inputs: PlanInputs | None = None  # what the latest plan was made from
        self._common_facts: object = None
        self._sources: object = None
        self._facts: dict[Key, Facts] = {}
        self._at_rest: dict[Key, Decision] = {}
        self._standings: dict[Key, Standing] = {}
        self._spans: dict[Key, _Span] = {}

    def plan(self, inputs: PlanInputs, *, to_carry_out: bool) -> Plan:
        """Return the plan. Its records are dated, so a plan `to_carry_out` must be recent."""
        if not self._latest_plan_holds(inputs, to_carry_out):
            self._plan, self.inputs = self._flags.added_to_plan(self._planner(inputs)), inputs
        return self._plan

    def _latest_plan_holds(self, inputs: PlanInputs, to_carry_out: bool) -> bool:
        before, latest = self.inputs, self._plan
        if before is None or not before.now <= inputs.now < latest.recheck_at:
            return False
        if to_carry_out and latest.has_work and inputs.now - before.now > _FRESH_FOR:
            return False
        return dataclasses.replace(inputs, now=before.now) == before

    def _plan_changed_volumes(self, inputs: PlanInputs) -> Plan:
        changed, now = self._renew_facts(inputs), inputs.now
        self._forget([key for key, at in self._spans.items() if not at.since <= now < at.until])
        self._at_rest |= _decide_by_likeness(inputs, changed)
        narrowed = dataclasses.replace(inputs, at_rest=self._at_rest)
        partial = plan(narrowed)
        next_snapshot = min((span.until for span in self._spans.values()), default=math.inf)
        whole = replace(
            partial,
            standings=self._standings | partial.standings,
            recheck_at=min(partial.recheck_at, max(next_snapshot, now + AGAIN_IN)),
        )
        for decision in _come_to_rest(narrowed, partial, self._facts):
            self._at_rest[decision.key] = decision
            if standing := partial.standings.get(decision.key):
                self._standings[decision.key] = standing
                self._spans[decision.key] = _Span(now, _due(standing))
        return whole

    def _renew_facts(self, inputs: PlanInputs) -> list[Facts]:
        """Forget each decision whose key has changed, and return the facts that are new."""
        common, sources = common_facts(inputs), sources_of_facts(inputs)
        if (common, sources) == (self._common_facts, self._sources):
            return []
        known = facts_by_volume(inputs)
        earlier = self._facts if common == self._common_facts else {}
        changed = [facts for key, facts in known.items() if earlier.get(key) != facts]
        outdated = [facts.spec.key for facts in changed]  # guard: changed-is-planned-again
        self._forget([*outdated, *(self._at_rest.keys() - known.keys())])
        self._common_facts, self._sources, self._facts = common, sources, known
        return changed

    def _forget(self, keys: list[Key]) -> None:
        for key in keys if self._at_rest else ():
            self._at_rest.pop(key, None)
            self._standings.pop(key, None)
            self._spans.pop(key, None)


def _decide_by_likeness(inputs: PlanInputs, volumes: list[Facts]) -> dict[Key, Decision]:
    """Plan one sample of each group of alike volumes. If the sample is at rest, so is its group."""
    alike: dict[bytes | None, list[Facts]] = defaultdict(list)
    for facts in volumes:
        alike[likeness(inputs, facts)].append(facts)
    groups = {each[0].spec.key: each for shape, each in alike.items() if shape and len(each) > 1}
    if not groups:
        return {}
    skipped = dict.fromkeys((*inputs.specs, *inputs.ledger.entries), _LEFT_OUT)
    for key in groups:
        del skipped[key]
    narrowed = dataclasses.replace(inputs, at_rest=skipped)
    sampled = plan(narrowed)
    samples = {key: group[0] for key, group in groups.items()}
    return {
        facts.spec.key: decision_for(facts, decision)
        for decision in _come_to_rest(narrowed, sampled, samples)
        if decision.key not in sampled.standings
        for facts in groups[decision.key]
    }


def _come_to_rest(
    inputs: PlanInputs, planned: Plan, known: Mapping[Key, Facts]
) -> Iterator[Decision]:
    """Yield the new decisions that hold for as long as their volume's facts do."""
    keys = {spec.key for spec in inputs.to_plan if spec.key in known}
    keys.difference_update(each.key for each in planned.withdrawals)
    for decision in planned.decisions if keys else ():
        if decision.key in keys and _is_quiet(decision):
            has_time = inputs.now < _due(planned.standings.get(decision.key))
            if has_time and is_self_contained(known[decision.key]):
                yield decision


def _is_quiet(decision: Decision) -> bool:
    is_idle = decision.state == "in_sync" and not (decision.ops or decision.notes)
    return is_idle and not decision.reason and decision.recheck_at == math.inf


def _due(standing: Standing | None) -> float:
    if standing is None:
        return math.inf
    backups = standing.backups
    times = standing.due, *((backups.due, backups.verify_due) if backups else ())
    return min((each for each in times if each is not None), default=math.inf)
