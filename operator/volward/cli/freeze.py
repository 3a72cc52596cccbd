"""`freeze` and `thaw`."""

from typing import TYPE_CHECKING, Any

import click

from volward.cli import options, output
from volward.cli.options import flag
from volward.model.units import seconds

if TYPE_CHECKING:
    from volward.model.freeze import Freeze

_LONGEST = 200


def _one_line(text: str) -> str:
    from volward.source.tree import valid_text

    if len(text) > _LONGEST:
        raise ValueError(f"the limit is {_LONGEST} characters")
    return " ".join(valid_text(text).split())


def _length(text: str) -> float:
    if (length := seconds(text)) < 1:  # with a unit, since 2 may be meant as hours
        raise ValueError('it is at least "1s"; leave it out to freeze until volward thaw')
    return length


@click.command()
@flag(
    "--reason",
    type=_one_line,
    metavar="TEXT",
    help="Why changes are frozen. Shown beside each change that waits.",
)
@flag(
    "--for",
    "length",
    type=_length,
    metavar="DURATION",
    help="End the freeze after this long, as in 2h.",
)
@flag("--by", type=_one_line, metavar="WHO", help="Who is freezing. By default USER@HOST.")
@options.form
@options.state
def freeze(
    reason: str | None, length: float | None, by: str | None, form: str, **flags: Any
) -> None:
    """Let nothing new begin under this --name, in any copy of the loop or any apply.

    Swaps under way end, and jobs that volward has stopped are started. A second freeze replaces
    the first.

    \b
    Example:
      volward freeze --reason "storage firmware update" --for 2h
    """
    from volward.commands.freeze import begin

    reader = options.state_reader(flags, dry_run=False)
    frozen = begin(reader, by or options.user(), reason or "", length)
    if reader.variables.path("ledger", "0") not in reader.variables.listing()[0]:
        output.warn(f"--name {reader.options.name} has no ledger; is that the right name?")
    _say(str(frozen), frozen, form)


@click.command()
@options.form
@options.state
def thaw(form: str, **flags: Any) -> None:
    """End a freeze. The changes that waited for it go ahead.

    \b
    Example:
      volward thaw
    """
    reader = options.state_reader(flags, dry_run=False)
    store = reader.ledger.freeze
    was = store.read()
    if was:
        store.save(None)
    held = was and was.holds_at(reader.clock())
    name = reader.options.name
    _say(f"thawed; it was {was}" if held else f"--name {name} is not frozen", None, form)


def _say(words: str, frozen: "Freeze | None", form: str) -> None:
    from volward.report import data, phrases

    words = output.with_flags(words)
    if form == "json":
        output.say(data.document(freeze=frozen))
    elif form == "markdown":
        output.say_lines("frozen" if frozen else "not frozen", [phrases.printable(words)], form)
    else:
        output.say(phrases.printable(words))
