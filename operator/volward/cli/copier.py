"""`volward copier`, which copy jobs run. It is not meant for people, so the help leaves it out."""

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
@click.pass_context
def pull(
    ctx: click.Context, source: str, target: str, key: str | None, room: int | None, verified: str
) -> None:
    """Make the target equal to the source, and verify it by checksum.

    \b
    Example:
      volward copier pull --source tls://node1:7000 --key /secrets/key --target /new
    """
    from volward.copier import children, meter
    from volward.copier import pull as pulling
    from volward.model.progress import TOO_SMALL

    try:
        with children.supervised():
            pulling.pull(source, target, key, room, verified)
    except pulling.TooSmallError as error:
        meter.say(error.progress)
        click.echo(f"volward: {error}", err=True)
        ctx.exit(TOO_SMALL)


@copier.command()
@flag("--source", required=True, type=_FOLDER, help="What to offer.")
@flag("--port", required=True, type=click.IntRange(1, 65535), help="Where to listen.")
@flag("--key", required=True, metavar="FILE", help="Holds the key, as 64 hex digits.")
@flag("--listen", default="", metavar="ADDRESS", help="All addresses by default.")
def serve(source: str, port: int, key: str, listen: str) -> None:
    """Offer the source read-only, over TLS, to the holder of the key.

    \b
    Example:
      volward copier serve --source /old --port 7000 --key /secrets/key
    """
    from volward.copier import children
    from volward.copier import serve as serving

    with children.supervised():
        serving.serve(source, listen, port, key)
