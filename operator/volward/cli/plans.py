"""`diff` and `apply`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from volward.cli import notify, options, output
from volward.model.errors import VolwardError

if TYPE_CHECKING:
    from volward.model.decision import Plan
    from volward.reconcile.state import StateReader

_DELIVER_WITHIN = 10.0


@click.command()
@options.paths
@options.form
@options.planning
@options.flag("--plans-in-comment", type=click.IntRange(1, 32), default=1, hidden=True)  # by `each`
def diff(paths: tuple[str, ...], form: str, **flags: Any) -> None:
    """Show what apply would do. Writes nothing, and works with a read-only token.

    \b
    Examples:
      volward diff
      volward diff volumes/ --prune --format markdown > comment.md
    """
    from volward.commands.diff import with_prune_warning
    from volward.reconcile.cache import PlanCache
    from volward.report import markdown
    from volward.report.phrases import printable

    try:
        tree = options.tree(paths, flags)
        reader = options.state_reader(flags, dry_run=True)
        cache = PlanCache(flags=reader.options.run_flags)
        plan = cache.plan(reader.read(lambda _: tree), to_carry_out=False)
        plan = with_prune_warning(reader, plan)
    except VolwardError as error:
        if form == "markdown" and (name := flags["environment"]):  # the comment has others too
            output.say(markdown.document(f"`{name}`: no plan", [[f"! {printable(str(error))}"]]))
        raise
    output.conclude(plan, form, flags["plans_in_comment"])


@click.command()
@options.paths
@options.form
@options.flag(
    "--plan-id",
    default="",
    metavar="ID",
    help="Apply only if the plan still has this ID, which diff prints.",
)
@options.planning
@options.lock_wait
@options.flag(
    "--copy-wait",
    type=options.duration,
    help="How long to wait for a copy, a snapshot or a backup; the next apply goes on with it. "
    "By default 30s, and for a job until it ends. A call under way is always awaited.",
)
@options.notify
@options.forge
def apply(paths: tuple[str, ...], form: str, plan_id: str, **flags: Any) -> None:
    """Make the cluster's volumes equal to the files. There is no prompt.

    \b
    Examples:
      volward apply volumes/db.hcl
      volward apply volumes/ --prune --plan-id 3f9c2a71d04e
    """
    from volward.reconcile.reconciler import PassOptions, Reconciler

    tree = options.tree(paths, flags)
    reader = options.state_reader(flags, dry_run=False, checks_in_each_pass=True)
    notifier = notify.notifier(flags, reader.variables, tree.remote_url)
    commits = () if tree.uncommitted else tree.history  # the plan is then no commit's
    how = PassOptions(plan_id, flags["lock_wait"], on_events=notifier.note)
    if flags["copy_wait"] is not None:
        how.copy_wait = how.job_wait = flags["copy_wait"]
    try:
        with output.ended_as_by_ctrl_c(), output.progress() as update:

            def on_progress(plan: "Plan") -> None:
                update(plan)
                notifier.during_pass(plan, commits)

            how.on_progress = on_progress
            plan = Reconciler(reader).apply(lambda _: tree, how)
        notifier.after_pass(plan, commits, reader.ledger.listing)
        output.conclude(plan, form)
    except VolwardError as error:
        notifier.after_error(str(error), commits)
        if reader.lost_its_environment:  # guard: only-own-files-start-a-job
            _start_stopped_jobs(reader, flags["lock_wait"])
        raise
    finally:
        notifier.finish(_DELIVER_WITHIN)


def _start_stopped_jobs(reader: "StateReader", lock_wait: float) -> None:
    """Start the jobs that volward stopped, although the files lack the ledger's environment."""
    from volward.model.restart import step_key
    from volward.plan.planner import only_job_starts
    from volward.reconcile.reconciler import PassOptions, Reconciler
    from volward.source.tree import NO_FILES

    stopped = {job for job, each in reader.ledger.current.restarts.items() if each.stop}
    if not reader.ledger.holds_up_a_job():
        return
    with suppress(VolwardError):  # the error that led here names the jobs
        reconciler = Reconciler(reader, planner=only_job_starts)
        left = reconciler.apply(lambda _: NO_FILES, PassOptions(lock_wait=lock_wait)).job_steps
        told = {step.key: step.reason for step in left}
        for job in sorted(stopped):
            output.warn(told.get(step_key(job)) or f"job {job.id} is no longer stopped by volward")
