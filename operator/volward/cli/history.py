"""`history` and `show`."""

from typing import Any

import click

from volward.cli import options, output


@click.command()
@click.argument("volume", metavar="[ID]", default="")
@options.form
@options.state
def history(volume: str, form: str, **flags: Any) -> None:
    """Show what was done, oldest first: when, by which commit, and what became of the data.

    ID may start with NAMESPACE/. It can also be a host volume's name, or a set's.

    \b
    Examples:
      volward history
      volward history prod/db --format json
    """
    from volward.commands.history import events, node_labels, why_none
    from volward.report import data, phrases
    from volward.report.history import fields, lines

    reader = options.state_reader(flags, dry_run=True)
    if not (found := events(reader, volume)):
        output.warn(why_none(reader, volume))
    if form == "json":
        output.say(data.dumps(list(map(fields, found))))
    else:
        title = phrases.counted(len(found), "event")
        nodes = node_labels(reader, (each.volume.node for each in found))
        # A comment is cut off at its end, so there the newest events come first.
        output.say_lines(title, lines(found[::-1] if form == "markdown" else found, nodes), form)


@click.command()
@click.argument("volume", metavar="ID")
@options.paths
@options.form
@options.planning
def show(volume: str, paths: tuple[str, ...], form: str, **flags: Any) -> None:
    """Show one volume: its file beside Nomad's record, its jobs, old disks and last changes.

    With no file for it under PATH, the one that was last applied stands in.

    \b
    Example:
      volward show prod/db volumes/
    """
    from volward.commands import history
    from volward.report import data, phrases
    from volward.report.volume import data as fields
    from volward.report.volume import lines

    reader = options.state_reader(flags, dry_run=True)
    found, no_history = history.show(reader, volume, options.tree(paths, flags))
    if no_history:
        output.warn(no_history)
    shown = [line for each in found for line in ("", *lines(each, reader.clock()))][1:]
    if form == "json":
        output.say(data.document(volumes=list(map(fields, found))))
    elif form == "markdown":
        output.say_lines(phrases.counted(len(found), "volume"), shown, form)
    else:
        output.say("\n".join(shown))
