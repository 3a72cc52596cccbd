"""`notify` and `comment`, and the receivers that the flags name."""

import os
from typing import IO, TYPE_CHECKING, Any

import click

from volward.cli import options, output
from volward.model.errors import VolwardError

if TYPE_CHECKING:
    from volward.cluster.variables import Variables
    from volward.notify.forge import Forge
    from volward.notify.notifier import Notifier

_TRIES = 4


def notifier(flags: dict[str, Any], variables: "Variables", remote: str) -> "Notifier":
    from volward.notify.notifier import Notifier

    channels = []
    if flags["notify"]:  # Apprise takes longer to load than all the rest
        from volward.notify.channels import connect

        channels = connect(flags["notify"])
    return Notifier(variables, channels, _forge(flags, remote) if flags["forge"] else None)


def _forge(flags: dict[str, Any], remote: str) -> "Forge":
    from volward.notify import forge_url
    from volward.notify.forge import Forge

    token = os.environ.get("VOLWARD_FORGE_TOKEN", "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise VolwardError("--forge needs a token in VOLWARD_FORGE_TOKEN")
    url = forge_url.repository(flags["forge"], flags["forge_url"], remote)
    return Forge(flags["forge"], url, token, flags.get("ref") or "")


@click.command()
@options.notify
@options.set_name
def notify(notify: tuple[str, ...], name: str) -> None:
    """Send a test message to each --notify URL. Exits 2 if one does not take it.

    \b
    Example:
      VOLWARD_NOTIFY=slack://TOKEN/storage volward notify
    """
    from volward.notify import channels, messages
    from volward.notify.outbox import UndeliveredError

    if not notify:
        raise click.UsageError("name a receiver with --notify URL, or in VOLWARD_NOTIFY")
    failures = 0
    for channel in channels.connect(notify):
        try:
            channel.send(messages.trial(name, options.user()))
            output.say(f"{channel.name}: sent")
        except UndeliveredError as error:
            failures += 1
            output.say(f"{channel.name}: {error}")
    output.finish(2 * bool(failures))


@click.command()
@click.argument("number", type=click.IntRange(min=1))
@click.argument("file", type=click.File(encoding="utf-8-sig", errors="replace"), default="-")
@options.forge
@options.set_name
def comment(number: int, file: IO[str], **flags: Any) -> None:
    """Put a Markdown FILE on pull request NUMBER, as the one comment of this --name.

    An earlier one is edited. The repository is the working folder's remote.

    \b
    Example:
      volward diff --format markdown | volward comment 17 --forge gitea
    """
    from pathlib import Path

    from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

    from volward.notify.outbox import UndeliveredError
    from volward.report.markdown import LIMIT
    from volward.source.checkout import Checkout

    def may_pass(error: BaseException) -> bool:
        return isinstance(error, UndeliveredError) and error.retry_after is not None

    def pause(attempt: RetryCallState) -> float:
        asked = getattr(attempt.outcome and attempt.outcome.exception(), "retry_after", 0.0)
        return min(60.0, max(float(asked), attempt.attempt_number))

    if not flags["forge"]:
        raise click.UsageError("name the kind of forge with --forge")
    checkout, marker = Checkout.around(Path.cwd()), f"<!-- volward/{flags['name']} -->"
    forge, text = _forge(flags, checkout.remote_url if checkout else ""), file.read(LIMIT)
    if not text.strip() or len(marker + text) >= LIMIT:
        raise VolwardError(f"a comment has from 1 to {LIMIT:,} characters; nothing was sent")
    patiently = Retrying(
        retry=retry_if_exception(may_pass),
        stop=stop_after_attempt(_TRIES),
        wait=pause,
        reraise=True,
    )
    output.say(f"comment {patiently(forge.comment, number, marker, text)}")
