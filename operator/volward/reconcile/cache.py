"""The latest plan, kept for as long as planning again would give the same."""

import dataclasses
from collections.abc import Callable

from volward.model.decision import Plan
from volward.plan.incremental import Memo, replan
from volward.plan.inputs import PlanInputs

_FRESH_FOR = 5.0


class PlanCache:
    def __init__(self, planner: Callable[[PlanInputs], Plan] | None = None) -> None:
        self._planner = planner or self._replan
        self._memo = Memo()
        self._plan = Plan()
        self.inputs: PlanInputs | None = None  # that the plan was made from

    def plan(self, inputs: PlanInputs, *, to_carry_out: bool) -> Plan:
        """The records in a plan hold its time, so one that is to be carried out must be recent."""
        if not self._holds(inputs, to_carry_out):
            self._plan, self.inputs = self._planner(inputs), inputs
        return self._plan

    def _replan(self, inputs: PlanInputs) -> Plan:
        plan, self._memo = replan(inputs, self._memo)
        return plan

    def _holds(self, inputs: PlanInputs, to_carry_out: bool) -> bool:
        before, plan = self.inputs, self._plan
        if before is None or not before.now <= inputs.now < plan.recheck_at:
            return False
        if to_carry_out and plan.has_work and inputs.now - before.now > _FRESH_FOR:
            return False
        return dataclasses.replace(inputs, now=before.now) == before
