"""`each`, which runs a command once for each environment."""

import os
import subprocess
import sys
from collections.abc import Mapping

import click

from volward.cli import options, output

_WORST_FIRST = (2, 3, 1, 0)


@click.command(context_settings={"allow_interspersed_args": False})
@options.flag(
    "--environments",
    default="",
    metavar="NAMES",
    help='The environments in order, as in "staging prod".',
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def each(environments: str, command: tuple[str, ...]) -> None:
    """Run a COMMAND of volward for each environment, with that as its --name too.

    It stops at the first that does not exit with 0, except for diff. A variable such as
    NOMAD_ADDR_PROD replaces NOMAD_ADDR for prod. With no environments, COMMAND runs once.

    \b
    Example:
      volward each --environments 'staging prod' apply volumes/
    """
    try:
        names = list(map(options.name, environments.replace(",", " ").split()))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--environments") from None
    if names and any(word.partition("=")[0] in ("--name", "--environment") for word in command):
        raise click.UsageError(
            "each sets --name and --environment; to give prod another name, set VOLWARD_NAME_PROD"
        )
    codes = []
    for name in names or [""]:
        if name:
            click.echo(f"volward: environment {name}", err=True)
        env = variables_for(name, len(names), os.environ) if name else None
        codes.append(subprocess.call([sys.executable, "-P", "-m", "volward", *command], env=env))
        if codes[-1] not in _WORST_FIRST or (codes[-1] and command[0] != "diff"):
            output.finish(codes[-1] if codes[-1] > 0 else 128 - codes[-1])
    output.finish(min(codes, key=_WORST_FIRST.index))


def variables_for(name: str, count: int, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the process environment for one of volward's environments.

    An empty override counts as unset, since a forge turns a missing secret into an empty string.
    """
    suffix = "_" + name.upper().replace("-", "_")
    own = {
        key.removesuffix(suffix): value
        for key, value in variables.items()
        if key.startswith(("NOMAD_", "VOLWARD_")) and key.endswith(suffix) and value
    }
    chosen = {"VOLWARD_ENVIRONMENT": name, "VOLWARD_NAME": name}
    return {**variables, **chosen, "VOLWARD_PLANS_IN_COMMENT": str(count), **own}
