"""`state export`, `import` and `forget`."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from volward.cli import options, output
from volward.cli.options import flag
from volward.model.errors import VolwardError

if TYPE_CHECKING:
    from volward.model.entry import Entry
    from volward.state.export import Merged


@click.group()
def state() -> None:
    """Save, restore or trim what volward remembers. No volume is touched.

    \b
    Examples:
      volward state export > state.json
      volward state import state.json && volward apply volumes/
      volward state forget prod/db
    """


@state.command()
@options.state
@flag("--format", "form", hidden=True)
def export(**flags: Any) -> None:
    """Print the ledger and the snapshots' records as JSON.

    It holds no secret, and a read-only token will do.
    """
    from volward.commands import state

    saved, sees_snapshots = state.export(options.state_reader(flags, dry_run=True))
    if not sees_snapshots:
        path = f"volward/{saved.name}/snapshots/*"
        output.warn(f"the token may not read {path}, so the export lacks any snapshots")
    if not saved.entries:
        output.warn(f"the ledger of --name {saved.name} is empty")
    output.say(saved.text())


@state.command("import")
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@options.form
@options.state
@options.lock_wait
def import_(file: str, form: str, lock_wait: float, **flags: Any) -> None:
    """Add what the ledger lacks from an export, or with - from standard input.

    Nothing is overwritten. The next pass registers the disks again.
    """
    from volward.commands import history, ledger_choice, state
    from volward.report import data, phrases
    from volward.report.snapshots import fields
    from volward.state.export import MAX_BYTES, BadExportError, parse

    label = "standard input" if file == "-" else phrases.printable(file)
    try:
        with click.open_file(file, "rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if flags["environment"] and not options.is_name_given():
            flags["name"] = ledger_choice.name_in_export(content) or flags["name"]
        saved = parse(content, flags["name"])
    except OSError as error:
        raise VolwardError(f"cannot read {label}: {error.strerror}") from None
    except BadExportError as error:
        raise VolwardError(f"{label} {error}. Nothing was written") from None
    ledger_choice.check_export(saved, flags["environment"])
    reader = options.state_reader(flags, dry_run=False, brings_a_pin=True)
    if reader.options.name != saved.name:  # guard: import-into-another-ledger
        raise VolwardError(
            f"{label} is the state of --name {saved.name}, but the ledger that is pinned to "
            f"{flags['environment']} is --name {reader.options.name}. Nothing was written. "
            f"To have both, add --name {saved.name}"
        )
    merged, snapshots = state.import_(reader, saved, lock_wait)
    if form == "json":
        rows = [_row(m.entry) | {"result": m.result, "reason": m.reason} for m in merged]
        catalog = reader.ledger.snapshots
        taken = [
            fields(catalog, m.snapshot) | {"result": m.result, "reason": m.reason}
            for m in snapshots
        ]
        output.say(data.document(entries=rows, snapshots=taken))
        return
    nodes = history.node_labels(reader, (each.entry.node for each in merged))
    lines = [f"added {_line(m.entry, nodes)}" for m in merged if m.result == "added"]
    for each in merged:
        if each.result == "conflict":
            lines += (
                f"left out {each.entry.key}: {each.reason}",
                *_advice(each, reader.options.name),
            )
    left_out = (each for each in snapshots if each.result == "conflict")
    lines += [f"left out snapshot {m.snapshot.name}: {m.reason}" for m in left_out]
    title = _tally(each.result for each in merged)
    if snapshots:
        title += f"; of the snapshots, {_tally(each.result for each in snapshots)}"
    output.say_lines(title, list(map(phrases.printable, lines)), form)


@state.command()
@click.argument("volume", metavar="ID")
@flag(
    "--type",
    "kind",
    type=click.Choice(["csi", "host"]),
    help="Which volume to forget, if a CSI and a host volume have that ID.",
)
@flag("--node", default="", metavar="ID", help="Only on the node whose ID starts with this.")
@options.form
@options.state
@options.lock_wait
def forget(
    volume: str, kind: str | None, node: str, form: str, lock_wait: float, **flags: Any
) -> None:
    """Drop a volume from the ledger, so that the next pass adopts it afresh.

    ID may start with NAMESPACE/. It can also be a host volume's name, a set's, or a retired ID.
    """
    from volward.commands import history, state
    from volward.report import data, phrases

    reader = options.state_reader(flags, dry_run=False)
    dropped = state.forget(reader, volume, kind or "", node, lock_wait)
    if form == "json":
        output.say(data.document(forgotten=list(map(_row, dropped))))
    else:
        nodes = history.node_labels(reader, (entry.node for entry in dropped))
        lines = [phrases.printable(_line(entry, nodes)) for entry in dropped]
        output.say_lines(f"{phrases.counted(len(dropped), 'volume')} forgotten", lines, form)


def _advice(conflict: "Merged", name: str) -> Iterator[str]:
    """Yield the commands that free a volume's ID for the export's disk."""
    live, recorded = conflict.live, conflict.recorded
    if live or recorded:
        yield "  If the export is right, stop the job and the loop, run this, and import again:"
    if live:
        namespace = f"-namespace={live.namespace}"
        if live.type == "csi":
            yield f"    nomad volume deregister {shlex.join([namespace, live.id])}"
        else:
            yield f"    # This erases {live.host_path}, so first save what was written there."
            yield f"    nomad volume delete -type=host {shlex.join([namespace, live.id])}"
    if recorded:
        key = recorded.key
        node = [f"--node={recorded.node}"] if key.node else []
        words = [str(key), f"--type={key.type}", *node, f"--name={name}"]
        yield output.with_flags(f"    volward state forget {shlex.join(words)}")


def _tally(results: Iterable[str]) -> str:
    counts = Counter(results)
    return f"{counts['added']} added, {counts['present']} present, {counts['conflict']} left out"


def _row(entry: "Entry") -> dict[str, str]:
    kind, namespace, name, _ = entry.key
    disk = entry.disk.storage[1] if entry.disk else ""
    return {"type": kind, "namespace": namespace, "id": name, "node": entry.node, "disk": disk}


def _line(entry: "Entry", nodes: Mapping[str, str]) -> str:
    from volward.report import phrases

    disk = f", disk {entry.disk.storage[1]}" if entry.disk else ""
    node = f" on node {phrases.node(entry.node, nodes)}" if entry.node else ""
    return f"{entry.key.type} {entry.key}{disk}{node}"
