"""`diff` and `apply`."""

from typing import Any

import click

from volward.cli import options, output


@click.command()
@options.paths
@options.form
@options.planning
def diff(paths: tuple[str, ...], form: str, **flags: Any) -> None:
    """Show what apply would do. Writes nothing, and works with a read-only token.

    \b
    Examples:
      volward diff
      volward diff volumes/ --prune --format markdown > comment.md
    """
    from volward.plan import plan
    from volward.source import folder

    tree = folder.read(paths)
    output.conclude(plan(options.state_reader(flags, dry_run=True).read(lambda _: tree)), form)


@click.command()
@options.paths
@options.form
@options.flag(
    "--plan-id",
    default="",
    metavar="ID",
    help="Refuse unless the plan is the one that diff printed.",
)
@options.planning
@options.lock_wait
@options.flag(
    "--copy-wait",
    type=options.duration,
    help="How long to wait for a copy or a snapshot; the next apply goes on with it. "
    "By default 30s, and for a copy job until it ends. A call under way is always awaited.",
)
def apply(paths: tuple[str, ...], form: str, plan_id: str, **flags: Any) -> None:
    """Make the cluster's volumes equal to the files. There is no prompt.

    \b
    Examples:
      volward apply volumes/db.hcl
      volward apply volumes/ --prune --plan-id 3f9c2a71d04e
    """
    from volward.reconcile.reconciler import PassOptions, Reconciler
    from volward.source import folder

    tree = folder.read(paths)
    reconciler = Reconciler(options.state_reader(flags, dry_run=False))
    with output.progress() as update:
        waits = {"lock_wait": flags["lock_wait"]}
        if flags["copy_wait"] is not None:
            waits |= dict.fromkeys(("copy_wait", "job_wait"), flags["copy_wait"])
        plan = reconciler.apply(lambda _: tree, PassOptions(plan_id, on_progress=update, **waits))
    output.conclude(plan, form)
