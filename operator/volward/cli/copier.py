"""`volward copier`, which copy jobs run. It is not meant for people, so the help leaves it out."""

import click

from volward.cli.options import flag

_FOLDER = click.Path(exists=True, file_okay=False)


@click.group(hidden=True)
def copier() -> None:
    """What a copy job runs. It prints its progress as lines of JSON."""


@copier.command()
@click.option("--source", required=True, metavar="PATH|tls://HOST:PORT", help="What to copy.")
@click.option("--target", required=True, type=_FOLDER, help="Loses whatever the source lacks.")
@click.option("--key", metavar="FILE", help="Holds the server's key, as 64 hex digits.")
@click.option("--room", type=click.IntRange(0), metavar="BYTES", help="The target's capacity.")
@click.option(
    "--verified",
    default="",
    metavar="FINGERPRINT",
    help="Of an earlier copy. If it is still fresh, no data is read.",
)
@click.pass_context
def pull(
    ctx: click.Context, source: str, target: str, key: str | None, room: int | None, verified: str
) -> None:
    """Make the target equal to the source, and verify it by checksum."""
    from volward.copier import children, meter
    from volward.copier import pull as pulling
    from volward.model.progress import TOO_SMALL

    children.stop_on_signals()
    try:
        pulling.pull(source, target, key, room, verified)
    except pulling.TooSmallError as error:
        meter.say(error.progress)
        click.echo(f"volward: {error}", err=True)
        ctx.exit(TOO_SMALL)


@copier.command()
@click.option("--source", required=True, type=_FOLDER, help="What to offer.")
@click.option("--port", required=True, type=click.IntRange(1, 65535), help="Where to listen.")
@click.option("--key", required=True, metavar="FILE", help="Holds the key, as 64 hex digits.")
@flag("--listen", default="", metavar="ADDRESS", help="All addresses by default.")
def serve(source: str, port: int, key: str, listen: str) -> None:
    """Offer the source read-only, over TLS, to the holder of the key."""
    from volward.copier import children
    from volward.copier import serve as serving

    children.stop_on_signals()
    serving.serve(source, listen, port, key)
