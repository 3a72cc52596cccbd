"""`snapshot create`, `list` and `delete`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from volward.cli import options, output

if TYPE_CHECKING:
    from volward.commands.snapshot import Unfinished
    from volward.model.snapshot import Catalog, Snapshot


@click.group()
def snapshot() -> None:
    """The snapshots that volward has taken. To restore one, write restore_from into the file.

    \b
    Examples:
      volward snapshot create db volumes/
      volward snapshot create pgdata pgwal volumes/
      volward snapshot list db
      volward snapshot delete db-20270104-030000-1a2b3c volumes/
    """


@snapshot.command()
@click.argument("volume", metavar="ID...")
@click.argument("more", nargs=-1, metavar="[PATH]...", type=click.Path())
@options.form
@options.reading
@options.lock_wait
@options.flag(
    "--copy-wait",
    type=options.duration,
    default="30s",
    help="How long to wait until the snapshot is ready. The loop or the next apply finishes it.",
)
def create(volume: str, more: tuple[str, ...], form: str, **flags: Any) -> None:
    """Take one point of these volumes or sets, with their hooks. It is kept until you delete it.

    The hooks and the order are read from the volumes' files under PATH. After the first ID, a word
    that names a file or a folder is a PATH.
    """
    from volward.commands import snapshot
    from volward.reconcile.reconciler import PassOptions

    paths = tuple(filter(os.path.lexists, more))
    tree = options.tree(paths or (".",), flags)
    reader = options.state_reader(flags | {"prune": True}, dry_run=False)
    waits = PassOptions(lock_wait=flags["lock_wait"], copy_wait=flags["copy_wait"])
    volumes = [volume, *(each for each in more if each not in paths)]
    with output.ended_as_by_ctrl_c():
        taken, unfinished = snapshot.create(reader, volumes, tree, waits, output.warn)
    for warning in snapshot.mistaken_paths(reader, paths):
        output.warn(warning)
    _show(reader.ledger.snapshots, taken, form)
    _conclude(unfinished)


@snapshot.command("list")
@click.argument("volume", metavar="[ID]", default="")
@options.form
@options.state
def list_(volume: str, form: str, **flags: Any) -> None:
    """Show the points of one volume or of all, oldest first. The JSON has each snapshot."""
    from volward.commands import snapshot

    _show(*snapshot.listed(options.state_reader(flags, dry_run=True), volume), form)


@snapshot.command()
@click.argument("which", metavar="NAME")
@options.paths
@options.form
@options.reading
@options.lock_wait
def delete(which: str, paths: tuple[str, ...], form: str, lock_wait: float, **flags: Any) -> None:
    """Delete a snapshot, or every snapshot of a point. This cannot be undone.

    The volume's file, under PATH, has the secrets that some plugins need for it.
    """
    from volward.commands import snapshot
    from volward.reconcile.reconciler import PassOptions
    from volward.report import data, snapshots

    reader = options.state_reader(flags | {"prune": True}, dry_run=False)
    gone, unfinished = snapshot.delete(
        reader, which, options.tree(paths, flags), PassOptions(lock_wait=lock_wait)
    )
    if form == "json":
        output.say(data.dumps([snapshots.fields(reader.ledger.snapshots, each) for each in gone]))
    for each in gone if form != "json" else ():
        output.say_lines(snapshots.deleted(each), [], form)
    _conclude(unfinished)


def _show(catalog: "Catalog", found: Sequence["Snapshot"], form: str) -> None:
    from volward.report import data, snapshots

    if form == "json":
        output.say(data.dumps([snapshots.fields(catalog, each) for each in found]))
    else:
        output.say_lines(*snapshots.by_point(catalog, found), form)


def _conclude(unfinished: Sequence["Unfinished"]) -> NoReturn:
    from volward.model.decision import Plan
    from volward.report import snapshots

    for name, step in unfinished:
        output.warn(snapshots.left_at(name, step))
    output.finish(Plan(tuple(step for _, step in unfinished)).exit)
