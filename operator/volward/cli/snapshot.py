"""`snapshot create`, `list` and `delete`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from volward.cli import options, output

if TYPE_CHECKING:
    from volward.model.decision import Decision
    from volward.model.snapshot import Snapshot


@click.group()
def snapshot() -> None:
    """The snapshots that volward has taken. To restore one, write restore_from into the file.

    \b
    Examples:
      volward snapshot create db volumes/
      volward snapshot list db
      volward snapshot delete db-20270104-030000-1a2b3c volumes/
    """


@snapshot.command()
@click.argument("volume", metavar="ID")
@options.paths
@options.form
@options.reading
@options.lock_wait
@options.flag(
    "--copy-wait",
    type=options.duration,
    default="30s",
    help="How long to wait for it to be ready. The next pass goes on asking.",
)
def create(volume: str, paths: tuple[str, ...], form: str, **flags: Any) -> None:
    """Take a snapshot of a volume, or of each member of a set. It is kept until you delete it."""
    from volward.commands import snapshot
    from volward.reconcile.reconciler import PassOptions

    reader = options.state_reader(flags | {"prune": True}, dry_run=False)
    waits = PassOptions(lock_wait=flags["lock_wait"], copy_wait=flags["copy_wait"])
    results = snapshot.create(reader, volume, options.tree(paths, flags), waits)
    recorded = reader.ledger.snapshots.named
    _show([taken for taken, _ in results if taken.name in recorded], form)
    _conclude([(taken, left) for taken, left in results if left])


@snapshot.command("list")
@click.argument("volume", metavar="[ID]", default="")
@options.form
@options.state
def list_(volume: str, form: str, **flags: Any) -> None:
    """Show the snapshots of one volume or of all, oldest first."""
    from volward.commands import snapshot

    _show(snapshot.listed(options.state_reader(flags, dry_run=True), volume), form)


@snapshot.command()
@click.argument("which", metavar="NAME")
@options.paths
@options.form
@options.reading
@options.lock_wait
def delete(which: str, paths: tuple[str, ...], form: str, lock_wait: float, **flags: Any) -> None:
    """Delete a snapshot. This cannot be undone.

    The volume's file, under PATH, has the secrets that some plugins need for it.
    """
    from volward.commands import snapshot
    from volward.reconcile.reconciler import PassOptions
    from volward.report import data, snapshots

    reader = options.state_reader(flags | {"prune": True}, dry_run=False)
    last, left = snapshot.delete(
        reader, which, options.tree(paths, flags), PassOptions(lock_wait=lock_wait)
    )
    if form == "json":
        output.say(data.dumps([] if left else [snapshots.fields(last)]))
    elif not left:
        output.say_lines(snapshots.deleted(last), [], form)
    _conclude([(last, left)] if left else [])


def _show(found: Sequence["Snapshot"], form: str) -> None:
    from volward.report import data, phrases, snapshots

    if form == "json":
        output.say(data.dumps([snapshots.fields(each) for each in found]))
    else:
        output.say_lines(phrases.counted(len(found), "snapshot"), snapshots.table(found), form)


def _conclude(unfinished: Sequence[tuple["Snapshot", "Decision"]]) -> NoReturn:
    from volward.model.decision import Plan
    from volward.report import snapshots

    for each, step in unfinished:
        click.echo(snapshots.left_at(each, step), err=True)
    output.finish(Plan(tuple(step for _, step in unfinished)).exit)
