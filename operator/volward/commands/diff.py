"""What `diff` can add to a plan from the loop's status."""

from contextlib import suppress

from msgspec.structs import replace

from volward.model.decision import REMOVALS, Plan
from volward.model.errors import VolwardError
from volward.model.spec import Problem
from volward.reconcile.state import StateReader
from volward.state import status

_LOOP_DOES_NOT_PRUNE = (
    "file removed; pruning is off in the loop, which will not carry out this plan's removals. "
    "Give it --prune, or apply them by hand"
)


def with_prune_warning(reader: StateReader, plan: Plan) -> Plan:
    """Warn if the plan has removals that the running loop would not carry out."""
    if reader.options.policy.prune and any(
        each.action in REMOVALS and each.cause != "retired" for each in plan.decisions
    ):
        with suppress(VolwardError):  # a token need not see the status
            told = status.read(reader.variables)
            if (
                told
                and told.prunes is False
                and not told.dry_run
                and status.is_led(reader.variables)
            ):
                warning = Problem("warning", "", 0, 0, _LOOP_DOES_NOT_PRUNE)
                return replace(plan, problems=(*plan.problems, warning))
    return plan
