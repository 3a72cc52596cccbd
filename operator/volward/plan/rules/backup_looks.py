"""What only a listing of the backup repository can tell. That takes a job, so no dry run can."""

from volward.model.backup import Repository
from volward.model.decision import Reason
from volward.model.spec import Spec
from volward.model.volume import digest
from volward.plan import reasons
from volward.plan.inputs import PlanInputs


def run_name(repository: Repository) -> str:
    return f"look-{digest(repository)}"


def is_listed(inputs: PlanInputs, spec: Spec) -> bool:
    """Whether volward knows which backups the file's repository has of the volume."""
    series, rule = inputs.series(spec.key), spec.settings.backup
    return rule is None or (series is not None and series.listed_in == rule.url)


def unknown_lines(inputs: PlanInputs, spec: Spec) -> list[str]:
    """The `restore_from` lines that may name a backup of which volward has no record."""
    series = inputs.series(spec.key)
    looked_for = series.looked_for if series and is_listed(inputs, spec) else ()
    lines = inputs.unspent(spec) if spec.settings.backup else ()
    return [line for line in lines if line not in looked_for and not inputs.restores.point(line)]


def for_line(inputs: PlanInputs, spec: Spec, line: str) -> Reason | None:
    return pending(inputs, spec) if line in unknown_lines(inputs, spec) else None


def pending(inputs: PlanInputs, spec: Spec) -> Reason:
    """Return why a volume waits for its repository to be listed, or why it cannot be."""
    assert spec.repository
    run = inputs.backups.runs.get(run_name(spec.repository))
    if not inputs.policy.copy_image:
        return reasons.backups.NO_IMAGE
    if inputs.policy.dry_run:
        return reasons.backups.not_looked(spec.repository.url, run.error if run else "")
    if run and run.error:
        return reasons.backups.look_fails(spec.repository.url, run.error)
    if inputs.freeze:
        return reasons.frozen(inputs.freeze)
    return reasons.backups.looking(spec.repository.url)
