"""`backup create`, `list`, `verify` and `delete`."""

import math
import os
from typing import TYPE_CHECKING, Any, NoReturn

import click

from volward.cli import options, output

if TYPE_CHECKING:
    from volward.commands.backup import Result
    from volward.reconcile.reconciler import PassOptions
    from volward.reconcile.state import StateReader

_runs_a_job = options.together(
    options.form,
    options.reading,
    options.jobs,
    options.lock_wait,
    options.flag(
        "--copy-wait",
        type=options.duration,
        help="How long to wait for the Nomad job, by default until it ends. "
        "The loop or the next apply finishes the work.",
    ),
)


@click.group()
def backup() -> None:
    """The backups in restic's repositories. To restore one, write restore_from into the file.

    \b
    Examples:
      volward backup create pgdata pgwal volumes/
      volward backup list db
      volward backup verify db volumes/
      volward backup delete db-20270104-030000-1a2b3c volumes/
    """


@backup.command()
@click.argument("volume", metavar="ID...")
@click.argument("more", nargs=-1, metavar="[PATH]...", type=click.Path())
@_runs_a_job
def create(volume: str, more: tuple[str, ...], form: str, **flags: Any) -> None:
    """Back up these volumes or sets as one point, with their hooks. It is kept until you delete it.

    The repository and the hooks are read from the volumes' files under PATH. After the first ID, a
    word that names a file or a folder is a PATH.
    """
    from volward.commands import backup, snapshot

    paths = tuple(filter(os.path.lexists, more))
    tree, reader = options.tree(paths or (".",), flags), _reader(flags)
    volumes = [volume, *(each for each in more if each not in paths)]
    with output.ended_as_by_ctrl_c():
        made = backup.create(reader, volumes, tree, _waits(flags))
    for warning in snapshot.mistaken_paths(reader, paths):
        output.warn(warning)
    _show(made, form)
    _conclude(made)


@backup.command("list")
@click.argument("volume", metavar="[ID]", default="")
@options.form
@options.state
def list_(volume: str, form: str, **flags: Any) -> None:
    """Show the points of one volume or of all, oldest first. The JSON has each backup.

    It reads what volward last saw in the repositories, and contacts none.
    """
    from volward.commands import backup

    _show(backup.listed(options.state_reader(flags, dry_run=True), volume), form)


@backup.command()
@click.argument("which", metavar="ID")
@options.paths
@_runs_a_job
def verify(which: str, paths: tuple[str, ...], form: str, **flags: Any) -> None:
    """Restore a volume's newest backup into a scratch volume, and check every file.

    It also runs the command of the verify block. ID may be the name of a backup or a point.
    """
    from volward.commands import backup

    with output.ended_as_by_ctrl_c():
        tested = backup.verify(_reader(flags), which, options.tree(paths, flags), _waits(flags))
    _show(tested, form)
    _conclude(tested)


@backup.command()
@click.argument("which", metavar="NAME")
@options.paths
@_runs_a_job
def delete(which: str, paths: tuple[str, ...], form: str, **flags: Any) -> None:
    """Delete a backup, or every backup of a point. This cannot be undone."""
    from volward.commands import backup

    gone = backup.delete(_reader(flags), which, options.tree(paths, flags), _waits(flags))
    if form == "json":
        _show(gone, form)
    for each in gone.backups if form != "json" else ():
        output.say_lines(f"deleted backup {each.name}", [], form)
    _conclude(gone)


def _reader(flags: dict[str, Any]) -> "StateReader":
    return options.state_reader(flags | {"prune": True}, dry_run=False)


def _waits(flags: dict[str, Any]) -> "PassOptions":
    from volward.reconcile.reconciler import PassOptions

    wait = math.inf if flags["copy_wait"] is None else flags["copy_wait"]
    return PassOptions(lock_wait=flags["lock_wait"], job_wait=wait)


def _show(result: "Result", form: str) -> None:
    from volward.report import backups, data

    if form == "json":
        output.say(data.dumps([backups.fields(result.known, each) for each in result.backups]))
    else:
        output.say_lines(*backups.by_point(result.known, result.backups), form)


def _conclude(result: "Result") -> NoReturn:
    from volward.model.decision import Decision, Plan
    from volward.model.volume import Key
    from volward.report import backups

    for about, reason in result.troubles:
        output.warn(backups.left_at(about, reason))
    left = (Decision(Key("csi", "", about)).because(reason) for about, reason in result.troubles)
    output.finish(Plan(tuple(left)).exit)
