"""`retired list`, `restore` and `purge`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from volward.cli import options, output
from volward.model.units import moment, size

if TYPE_CHECKING:
    from volward.model.decision import Plan
    from volward.model.entry import Retirement
    from volward.model.volume import Volume


@click.group()
def retired() -> None:
    """The disks that a recreate or a removal set aside.

    \b
    Examples:
      volward retired list
      volward retired restore volward-retired-db-1a2b3c4d volumes/
      volward retired restore db wal volumes/ --dry-run
      volward retired purge volward-retired-db-1a2b3c4d
    """


@retired.command("list")
@options.form
@options.state
def list_(form: str, **flags: Any) -> None:
    """Show each retired disk, and until when it is kept."""
    from volward.commands.history import node_labels
    from volward.report import data, phrases, text

    reader = options.state_reader(flags, dry_run=True)
    entries = sorted(reader.ledger.load().entries.items())
    found = [(e, e.retirement, e.disk) for _, e in entries if e.retirement and e.disk]
    if form == "json":
        rows = [
            {
                "namespace": entry.key.namespace,
                "id": entry.key.id,
                "former_id": retirement.former_id,
                "plugin_id": disk.plugin_id,
                "external_id": disk.external_id,
                "size": disk.capacity,
                "cause": retirement.cause,
                "since": retirement.since,
                "expires": retirement.expires,
                "held": retirement.held_since is not None,
                "name": entry.disk_name,
                "note": entry.note,
                "type": entry.key.type,
                "node": disk.node_id,
                "host_path": disk.host_path,
            }
            for entry, retirement, disk in found
        ]
        output.say(data.document(retired=rows))
        return
    nodes = node_labels(reader, (disk.node_id for _, _, disk in found))
    cells = [
        (
            entry.key.id,
            f"{entry.key.namespace}/{r.former_id}",
            _where(disk, nodes) or entry.disk_name,
            size(disk.capacity) if disk.capacity else "unknown",
            moment(r.since),
            "; ".join(filter(None, (_until(r, entry.note, reader.clock()), entry.note))),
        )
        for entry, r, disk in found
    ]
    table = (
        text.table([("ID", "WAS", "DISK", "SIZE", "SINCE", "KEPT UNTIL"), *cells]) if cells else []
    )
    output.say_lines(phrases.counted(len(cells), "retired disk"), table, form)


def _where(disk: "Volume", nodes: Mapping[str, str]) -> str:
    from volward.report.phrases import node

    return f"{node(disk.node_id, nodes)}:{disk.host_path}" if disk.host_path else disk.external_id


def _until(retirement: "Retirement", note: str, now: float) -> str:
    if retirement.cause == "attempt" and not note:
        return "the plugin lets go of it (a new disk that was given up)"
    if retirement.cause == "lost":
        return "you purge it (it seems to be gone)"
    if retirement.expires is None:
        return "you purge it"
    if retirement.held_since:
        return "its file gives it up again"
    if retirement.expires <= now:
        return f"a pass finds that no file wants it (its grace ended {moment(retirement.expires)})"
    return moment(retirement.expires)


dry_run = options.flag("--dry-run", is_flag=True, help="Only show what would be done.")


@retired.command()
@click.argument("arguments", metavar="ID... [PATH]...", nargs=-1, required=True)
@options.form
@options.reading
@options.lock_wait
@dry_run
def restore(arguments: tuple[str, ...], form: str, dry_run: bool, **flags: Any) -> None:
    """Put retired disks back under their volumes' IDs. The disks there are retired in turn.

    Several IDs are restored together, or not at all. Each volume's file, under PATH, must be paused
    or match its disk, or the loop would undo this.
    """
    from volward.commands import retired

    paths = tuple(each for each in arguments[1:] if Path(each).exists())
    disks = [arguments[0], *(each for each in arguments[1:] if each not in paths)]
    reader = options.state_reader(flags, dry_run=dry_run)
    tree = options.tree(paths or (".",), flags)
    done = retired.restore(reader, disks, tree, flags["lock_wait"], partial(_announce, form))
    output.conclude(done, form)


@retired.command()
@click.argument("disks", metavar="ID...", nargs=-1, required=True)
@options.form
@options.reading
@options.lock_wait
@dry_run
@options.flag(
    "--despite-snapshots",
    is_flag=True,
    help="Purge a disk even if it has snapshots, which some plugins delete with it.",
)
def purge(
    disks: tuple[str, ...], form: str, dry_run: bool, despite_snapshots: bool, **flags: Any
) -> None:
    """Delete retired disks now. This cannot be undone."""
    from volward.commands import retired

    reader, announce = options.state_reader(flags, dry_run=dry_run), partial(_announce, form)
    lock_wait = flags["lock_wait"]
    done = retired.purge(reader, disks, lock_wait, announce, despite_snapshots=despite_snapshots)
    output.conclude(done, form)


def _announce(form: str, plan: "Plan") -> None:
    """Tell a person what is about to be done. JSON and Markdown have only the result."""
    from volward.report import phrases

    for each in (each for each in plan.decisions if form == "text" and each.state == "ready"):
        told = "; ".join(filter(None, (each.reason, *each.notes)))
        click.echo(phrases.printable(f"About to {each.action} {each.key}: {told}"), err=True)
