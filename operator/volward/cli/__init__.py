"""The command line. Commands import what they need as they run, which keeps `--help` quick."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from volward.cli import (
    backup,
    cluster,
    copier,
    each,
    files,
    freeze,
    history,
    loop,
    notify,
    output,
    plans,
    retired,
    snapshot,
    state,
    streams,
)
from volward.model.errors import describe

ERROR, INTERRUPTED, PIPE_CLOSED, TERMINATED = 2, 130, 141, 143


class _Volward(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_codes(ctx):  # --help and --version print from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_codes(ctx):
            return super().invoke(ctx)


@contextmanager
def _exit_codes(ctx: click.Context) -> Iterator[None]:
    """Map errors to exit codes. Python and click would use 1, which means "changes remain"."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except KeyboardInterrupt as end:
        ctx.exit(TERMINATED if isinstance(end, output.Terminated) else INTERRUPTED)
    except BrokenPipeError:
        ctx.exit(PIPE_CLOSED)
    except Exception as error:
        click.echo(f"volward: {output.with_flags(' '.join(describe(error).split()))}", err=True)
        ctx.exit(ERROR)


@click.group(
    cls=_Volward, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="volward", message="volward %(version)s")
def volward() -> None:
    """Keeps a Nomad cluster's volumes equal to the volume files in git.

    The cluster is reached by the nomad CLI's NOMAD_* variables. Every flag can also be set as
    VOLWARD_<FLAG>. volward records what it has applied in a ledger, which it keeps in Nomad
    Variables.

    \b
    Examples:
      volward validate                  check the files, with no cluster
      volward diff volumes/             show what would change
      volward apply volumes/            make those changes
      volward run https://git.example.com/ops.git --path volumes

    \b
    Exit codes:
      0 in sync    1 changes remain    2 error    3 a person must decide
    """


@volward.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands in a shell.

    \b
    Example:
      eval "$(volward completion bash)"
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(volward, {}, "volward", "_VOLWARD_COMPLETE").source())


for _command in (
    files.validate,
    files.render,
    plans.diff,
    plans.apply,
    each.each,
    loop.run,
    loop.status,
    history.history,
    history.show,
    freeze.freeze,
    freeze.thaw,
    cluster.export,
    cluster.audit,
    retired.retired,
    snapshot.snapshot,
    backup.backup,
    state.state,
    notify.notify,
    notify.comment,
    copier.copier,
):
    volward.add_command(_command)


def main() -> None:
    # By default a tenth of a large diff goes into looking for cycles. The imports stay below this.
    gc.set_threshold(200_000, 100)
    streams.prepare()
    try:
        volward(prog_name="volward")
    except SystemExit as end:
        # Python's own exit would wait for a worker whose plugin takes minutes, though Nomad
        # finishes that call without us. It would also spend 0.1 s on freeing a large plan.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(end.code or 0))
