"""`volward copier`, the command that copy jobs run. The help hides it from people."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import click

from volward.cli.options import flag

_FOLDER = click.Path(exists=True, file_okay=False)


@click.group(hidden=True)
def copier() -> None:
    """What a copy job runs. It prints its progress as lines of JSON.

    \b
    Example:
      volward copier pull --source /old --target /new
    """


@copier.command()
@flag("--source", required=True, metavar="PATH|tls://HOST:PORT", help="What to copy.")
@flag("--target", required=True, type=_FOLDER, help="Loses whatever the source lacks.")
@flag("--key", metavar="FILE", help="Holds the server's key, as 64 hex digits.")
@flag("--room", type=click.IntRange(0), metavar="BYTES", help="The target's capacity.")
@flag(
    "--verified",
    default="",
    metavar="FINGERPRINT",
    help="Of an earlier copy. If it is still fresh, no data is read.",
)
@flag(
    "--first-pass",
    type=click.Choice(["live", "seed"]),
    help="Copy ahead, from a source in use or from a clone, and leave notes for a last pass.",
)
def pull(
    source: str,
    target: str,
    key: str | None,
    room: int | None,
    verified: str,
    first_pass: Literal["live", "seed"] | None,
) -> None:
    """Make the target equal to the source, and verify it by checksum.

    \b
    Example:
      volward copier pull --source tls://node1:7000 --key /secrets/key --target /new
    """
    with _running():
        if first_pass:
            from volward.copier.first_pass import first_pass as copy_ahead

            copy_ahead(source, target, key, room, first_pass)
        else:
            from volward.copier import pull as pulling

            pulling.pull(source, target, key, room, verified)


@copier.command("try")
@flag("--source", metavar="PATH|tls://HOST:PORT", help="What would be copied, if it can be seen.")
@flag("--target", required=True, type=_FOLDER, help="Is left as it is.")
@flag("--key", metavar="FILE", help="Holds the server's key, as 64 hex digits.")
@flag("--room", type=click.IntRange(0), metavar="BYTES", help="The target's capacity.")
def run_trial(source: str | None, target: str, key: str | None, room: int | None) -> None:
    """Check that a true copy can be made, and copy nothing. The source may be in use.

    \b
    Example:
      volward copier try --source /old --target /new
    """
    from volward.copier import trial

    with _running():
        trial.run_trial(source, target, key, room)


@copier.command()
@flag("--source", type=_FOLDER, help="What to offer. Without it, only a trial can connect.")
@flag("--port", required=True, type=click.IntRange(1, 65535), help="Where to listen.")
@flag("--key", required=True, metavar="FILE", help="Holds the key, as 64 hex digits.")
@flag("--listen", default="", metavar="ADDRESS", help="All addresses by default.")
def serve(source: str | None, port: int, key: str, listen: str) -> None:
    """Offer the source read-only, over TLS, to the holder of the key.

    \b
    Example:
      volward copier serve --source /old --port 7000 --key /secrets/key
    """
    from volward.copier import serve as serving

    with _running():
        serving.serve(source, listen, port, key)


@copier.command()
@flag("--secrets", required=True, type=_FOLDER, help="Has the order, credentials and signal.")
@flag("--work", required=True, type=_FOLDER, help="For restic's cache.")
@flag("--volume", type=_FOLDER, help="What to back up, or to restore into.")
@flag("--host-volume", is_flag=True, help="The volume may share its disk with others.")
def restic(secrets: str, work: str, volume: str | None, host_volume: bool) -> None:
    """Back up, restore or tend a repository with restic, as an order says.

    \b
    Example:
      volward copier restic --secrets /secrets --work /local --volume /volward/source
    """
    from pathlib import Path

    from volward.copier.restic import orders

    with _running():
        orders.carry_out(Path(secrets), Path(work), volume, is_host_volume=host_volume)


@contextmanager
def _running() -> Iterator[None]:
    """Supervises the child processes, and gives a refusal its last line and exit code."""
    from volward.copier import children, meter
    from volward.copier.errors import RefusalError

    try:
        with children.supervised():
            yield
    except RefusalError as error:
        meter.say(error.progress)
        click.echo(f"volward: {error}", err=True)
        click.get_current_context().exit(error.code)
