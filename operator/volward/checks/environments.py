"""Checks that a run has the right environment, and merges the environments' problems."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from volward.model.ledger import Ledger
from volward.model.spec import Desired, Problem
from volward.model.spelling import hint
from volward.plan import reasons
from volward.plan.inputs import Policy


def unknown_environment(desired: Desired) -> str:
    name, known = desired.environment, sorted(desired.environments)
    if not name or name in known:
        return ""
    broken = next((each for each in desired.problems if each.severity == "error"), None)
    advice = f'If that is meant, put environment "{name}" {{}} into the block of a volward.hcl'
    advice = (
        f"Give the whole folder. {advice}" if desired.paths == {*desired.origin.paths} else advice
    )
    advice = f"It may be in a file that cannot be read: {broken}" if broken else advice
    return f"no file has environment {name}{hint(name, known)}. {advice}"


def wrong_environment(desired: Desired, ledger: Ledger, policy: Policy) -> str:
    """Return why the run's environment does not fit the files or the ledger, or ""."""
    if policy.dry_run and not (desired.specs or desired.held_specs or desired.has_errors):
        return ""  # as for `show` in a folder with no files
    if why := unknown_environment(desired):  # guard: unknown-environment
        return why
    name, pin = desired.environment, ledger.pin
    if policy.new_source:
        return ""
    if pin is None and ledger.entries and desired.environments:  # guard: lost-pin-no-environment
        return f"the ledger has no record of its environment. {reasons.NEW_ENVIRONMENT}"
    if pin is None or pin.environment == name:  # guard: pinned-environment
        return ""
    was, now = (f"environment {e}" if e else "no environment" for e in (pin.environment, name))
    back = f"Give --environment {pin.environment}" if pin.environment else "Leave out --environment"
    return (
        f"the ledger is pinned to {was}, and this run has {now}. {back}. To manage a second "
        f"environment on this cluster, add --name {name or 'NAME'}. {reasons.NEW_ENVIRONMENT}"
    )


def merged(problems: Mapping[str, Sequence[Problem]]) -> list[Problem]:
    """Return each problem once. A problem that the base files lack names its environments."""
    base, found = set(problems[""]), defaultdict(list)
    for name, own in problems.items():
        for problem in (each for each in own if each not in base):
            found[problem].append(name)
    named = (
        replace(p, message=f"in {', '.join(names)}: {p.message}") for p, names in found.items()
    )
    return [*problems[""], *named]
