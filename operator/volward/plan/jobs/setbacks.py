"""Remembers a job stop that was in vain, so that only time or an edit of the file repeats it."""

from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.decision import Decision
from volward.model.restart import Restart, Setback, SetbackKind, shared_key
from volward.model.secrets import Seal, masked
from volward.model.spec import Spec
from volward.model.volume import Key, digest
from volward.plan.inputs import PlanInputs

_NO_STOP_FOR = {"failed": 24 * 3600.0, "interrupted": 3600.0, "touched": 3600.0}
_LONGEST_MESSAGE = 500


def of_change(inputs: PlanInputs, decision: Decision, why: str) -> Iterator[Setback]:
    """Yield a setback for a change that is still undone when its job is started again.

    The setback's message is `why`, or else the decision's own reason.
    """
    is_undone = decision.action != "none" or decision.state == "failed"
    is_held_by_a_person = decision.state == "paused" or inputs.freeze
    # Only the volume that holds a change up gets a setback, so that editing its file ends it.
    is_own = is_undone and not is_held_by_a_person and decision.cause != "together"
    if is_own and (spec := inputs.specs.get(decision.key)):
        kind: SetbackKind = "failed" if decision.state in ("failed", "blocked") else "interrupted"
        yield _new(inputs, spec, kind, why or decision.reason)


def by_a_person(inputs: PlanInputs, decision: Decision, message: str) -> Iterator[Setback]:
    if spec := inputs.specs.get(decision.key):
        yield _new(inputs, spec, "touched", message)


def _new(inputs: PlanInputs, spec: Spec, kind: SetbackKind, message: str) -> Setback:
    until, seal = inputs.now + _NO_STOP_FOR[kind], inputs.secrets.seal(spec.volume) or Seal()
    message = message[:_LONGEST_MESSAGE]
    return Setback(shared_key(spec.key), _request(spec), kind, message, until, seal)


def standing(inputs: PlanInputs, spec: Spec, job: str) -> Setback | None:
    restart = inputs.ledger.restarts.get(JobKey(spec.key.namespace, job))
    own = (e for e in (restart.setbacks if restart else ()) if e.volume == shared_key(spec.key))
    return next((each for each in own if _stands(inputs, each, spec)), None)


def without_spent(inputs: PlanInputs, restart: Restart, specs: dict[Key, list[Spec]]) -> Restart:
    """Drop the setbacks that time or an edit has ended. An old or unread file is no edit."""

    def is_kept(setback: Setback) -> bool:
        files = () if inputs.stale_checkout else specs.get(setback.volume)
        is_edited = files and not any(_stands(inputs, setback, spec) for spec in files)
        return inputs.now < setback.until and not is_edited

    return replace(restart, setbacks=tuple(filter(is_kept, restart.setbacks)))


def _stands(inputs: PlanInputs, setback: Setback, spec: Spec) -> bool:
    same_secrets = inputs.secrets.seal(spec.volume) in (None, setback.seal)
    return inputs.now < setback.until and same_secrets and _request(spec) == setback.request


def _request(spec: Spec) -> str:
    """Return a digest of what the file asks for, which is equal for all members of a set."""
    volume = masked(spec.volume if spec.index is None else replace(spec.volume, id="", name=""))
    return digest(volume, replace(spec.settings, renamed_from=""))
