"""`retired list`, `restore` and `purge`."""

from typing import TYPE_CHECKING, Any

import click

from volward.cli import options, output
from volward.model.units import moment, size

if TYPE_CHECKING:
    from volward.model.ledger import Retirement
    from volward.model.volume import Volume


@click.group()
def retired() -> None:
    """The disks that a recreate or a removal set aside.

    \b
    Examples:
      volward retired list
      volward retired restore volward-retired-db-1a2b3c4d volumes/
      volward retired purge volward-retired-db-1a2b3c4d
    """


@retired.command("list")
@options.form
@options.state
def list_(form: str, **flags: Any) -> None:
    """Show each retired disk, and until when it is kept."""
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
    cells = [
        (
            entry.key.id,
            f"{entry.key.namespace}/{r.former_id}",
            _where(disk) or entry.disk_name,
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


def _where(disk: "Volume") -> str:
    return f"{disk.node_id[:8]}:{disk.host_path}" if disk.host_path else disk.external_id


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


@retired.command()
@click.argument("disk", metavar="ID")
@options.paths
@options.form
@options.reading
@options.lock_wait
def restore(disk: str, paths: tuple[str, ...], form: str, lock_wait: float, **flags: Any) -> None:
    """Put a retired disk back under its volume's ID. The disk that is there is retired in turn.

    The volume's file, under PATH, must be paused or match that disk, or the loop would undo this.
    """
    from volward.commands import retired

    reader = options.state_reader(flags, dry_run=False)
    output.conclude(retired.restore(reader, disk, options.tree(paths, flags), lock_wait), form)


@retired.command()
@click.argument("disks", metavar="ID...", nargs=-1, required=True)
@options.form
@options.reading
@options.lock_wait
@options.flag(
    "--despite-snapshots",
    is_flag=True,
    help="Also a disk that has snapshots, which some plugins delete with it.",
)
def purge(disks: tuple[str, ...], form: str, despite_snapshots: bool, **flags: Any) -> None:
    """Delete retired disks now. This cannot be undone."""
    from volward.commands import retired

    reader = options.state_reader(flags, dry_run=False)
    done = retired.purge(reader, disks, flags["lock_wait"], despite_snapshots=despite_snapshots)
    output.conclude(done, form)
