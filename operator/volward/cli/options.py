"""The flags that commands share."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import click

from volward.cli import output
from volward.model.units import seconds

if TYPE_CHECKING:
    from volward.cluster.client import Nomad
    from volward.reconcile.state import Options, StateReader
    from volward.source.tree import Tree

F = TypeVar("F", bound=Callable[..., Any])


class Decorator(Protocol):
    def __call__(self, command: F, /) -> F: ...


def flag(name: str, *aliases: str, **details: Any) -> Decorator:
    variable = "VOLWARD_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *aliases, envvar=variable, show_default=True, **details)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: F, /) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def duration(text: str) -> float:
    return seconds(f"{text}s" if text[-1:].isdigit() else text)


def name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text):
        raise ValueError("a name has up to 64 letters, digits, - and _")
    return text


def environment(text: str) -> str:
    return text and name(text)


def image(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.:/@+\[\]-]{0,500}", text):
        raise ValueError("an image is named like registry.example.com/volward:0.4.0")
    return text


paths = click.argument(
    "paths",
    nargs=-1,
    metavar="[PATH]...",
    type=click.Path(),
    callback=lambda _, __, given: given or (".",),
)
form = flag(
    "--format",
    "form",
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    help="How to print the result.",
)
exclude = flag(
    "--exclude", multiple=True, metavar="GLOB", help="Skip the files that match. May be repeated."
)
follow_links = flag(
    "--follow-links", is_flag=True, help="Follow symbolic links within the repository."
)


def _environment_flag(meaning: str) -> Decorator:
    return flag("--environment", type=environment, default="", metavar="NAME", help=meaning)


files = together(
    exclude, _environment_flag("Use the files' environment blocks of this name."), follow_links
)
set_name = flag(
    "--name",
    type=name,
    default="default",
    help="Which ledger to use. Each set of volume files on a cluster needs its own name.",
)
state = together(
    set_name,
    _environment_flag(
        "Use the files' environment blocks of this name, and that environment's ledger."
    ),
    flag(
        "--state-namespace",
        default="default",
        metavar="NAME",
        help="The Nomad namespace whose Variables hold the ledger and the locks.",
    ),
    flag(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        help="Log from this level up on standard error, as JSON lines unless that is a terminal. "
        "By default run logs from info, and other commands print only warnings, as text.",
    ),
)
reading = together(
    state,
    exclude,
    follow_links,
    flag(
        "--allow-env",
        multiple=True,
        metavar="GLOB",
        help="Environment variables that ${env:NAME} in a volume file may read.",
    ),
)
jobs = together(
    flag(
        "--copy-timeout",
        type=duration,
        default="12h",
        help="How long a copy, a backup or a restore may take.",
    ),
    flag(
        "--copy-image",
        type=image,
        default="",
        metavar="IMAGE",
        help="volward's own container image. Nomad jobs run it to make backups, and to copy the "
        "data that a plugin cannot.",
    ),
    flag(
        "--copy-image-auth",
        default="",
        metavar="PATH",
        help="A Nomad Variable with the username and password for that image's registry.",
    ),
    flag(
        "--max-backups",
        type=click.IntRange(min=1),
        default=4,
        help="How many backups and tests of backups run at once.",
    ),
    flag(
        "--job-timeout",
        type=duration,
        default="10m",
        help="How long a job in restart_jobs may take to stop, and to come up again.",
    ),
)
planning = together(
    reading,
    flag(
        "--prune",
        is_flag=True,
        help="Treat a volume whose file is gone as removed, and follow its on_remove.",
    ),
    flag(
        "--max-destroy",
        type=click.IntRange(min=0),
        default=5,
        help="If a plan has more recreates and removals than this, block all of them.",
    ),
    jobs,
    flag(
        "--new-source",
        is_flag=True,
        help="Accept, once, that the repository, its history, the default namespace or the "
        "environment differs from the last apply.",
    ),
)
notify = flag(
    "--notify",
    multiple=True,
    metavar="URL",
    help="An Apprise URL to send messages to. It is a secret, so prefer VOLWARD_NOTIFY.",
)
forge = together(
    flag(
        "--forge",
        type=click.Choice(["github", "gitlab", "gitea"]),
        help="The git host to post commit statuses or comments to, with the token in "
        "VOLWARD_FORGE_TOKEN. For Forgejo, choose gitea.",
    ),
    flag(
        "--forge-url",
        default="",
        metavar="URL",
        help="The web address of the git host or repository, if the git remote does not give it.",
    ),
)
lock_wait = flag(
    "--lock-wait",
    type=duration,
    default="35s",
    help="How long to wait while another volward is writing.",
)


def default_namespace() -> str:
    """Return NOMAD_NAMESPACE, which in a task is the job's. Like the CLI, take * as default."""
    given = os.environ.get("NOMAD_NAMESPACE", "")
    return "default" if given in ("", "*") else given


def user() -> str:
    import getpass
    import socket

    from volward.source.tree import valid_text

    try:
        login = getpass.getuser()
    except (KeyError, OSError):  # as in a container that is run under a bare number
        login = "somebody"
    return valid_text(f"{login}@{socket.gethostname()}")[:100]


def options(flags: dict[str, Any], *, dry_run: bool, unattended: bool = False) -> "Options":
    from volward.plan.inputs import Policy
    from volward.reconcile.state import Options

    names = "prune", "max_destroy", "new_source", "job_timeout", "max_backups"
    copying = "copy_timeout", "copy_image", "copy_image_auth"
    rules = {name: flags[name] for name in (*names, *copying) if name in flags}
    allocation = os.environ.get("NOMAD_ALLOC_ID", "")[:8]
    copy = f"in allocation {allocation}" if allocation else f"on {user().partition('@')[2]}"
    own_job = os.environ.get("NOMAD_JOB_ID", "")
    policy = Policy(
        default_namespace(), dry_run=dry_run, unattended=unattended, own_job=own_job, **rules
    )
    return Options(
        flags["name"],
        flags["state_namespace"],
        flags.get("exclude", ()),
        flags.get("allow_env", ()),
        policy,
        f"the loop {copy}" if unattended else user(),
        flags["environment"],
    )


def tree(paths: tuple[str, ...], flags: dict[str, Any]) -> "Tree":
    from volward.source import folder

    return folder.read(paths, follow_links=flags["follow_links"])


def is_name_given() -> bool:
    source = click.get_current_context().get_parameter_source("name")
    return source is not click.core.ParameterSource.DEFAULT


def with_chosen_ledger(nomad: "Nomad", flags: dict[str, Any], **traits: bool) -> dict[str, Any]:
    """Return the flags with the `--name` for their `--environment`. `traits` go to the Request."""
    from volward.commands import ledger_choice

    request = ledger_choice.Request(
        flags["environment"],
        flags["name"],
        is_name_given(),
        moves_the_pin=flags.get("new_source", False),
        **traits,
    )
    return flags | {"name": ledger_choice.choose(nomad, flags["state_namespace"], request)}


def state_reader(flags: dict[str, Any], *, dry_run: bool, **traits: bool) -> "StateReader":
    from volward.cluster.client import Nomad
    from volward.reconcile.state import StateReader

    if not dry_run:  # the other commands log nothing
        from volward.cli import logs

        logs.configure(flags["log_level"])
    nomad = click.get_current_context().with_resource(Nomad())
    flags = with_chosen_ledger(nomad, flags, **traits)
    clock = click.get_current_context().obj  # a caller of the group may bring its own
    chosen = options(flags, dry_run=dry_run)
    output.remember_flags(chosen.run_flags)
    return StateReader(nomad, chosen, clock)
