"""`run` and `status`."""

import os
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from volward.cli import notify, options, output
from volward.cli.options import flag
from volward.model.errors import VolwardError

if TYPE_CHECKING:
    from volward.daemon.poller import Source
    from volward.source.branch import Branch

_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@click.argument("source", envvar="VOLWARD_SOURCE")
@flag(
    "--ref",
    default="",
    metavar="REF",
    help="A branch, tag or commit. By default the remote's HEAD.",
)
@flag("--path", default=".", metavar="PATH", help="The folder in SOURCE that has the volume files.")
@flag("--interval", type=options.duration, default="30s", help="How often to poll the source.")
@flag(
    "--listen",
    default="",
    metavar="HOST:PORT",
    help="Serve health checks, metrics, the page and the webhook.",
)
@flag("--dry-run", is_flag=True, help="Only observe and report.")
@flag("--allowed-signers", type=_FILE, help="Accept only commits signed by an SSH key listed here.")
@flag("--ssh-key", type=_FILE, help="A private SSH key that may read the repository.")
@flag("--known-hosts", type=_FILE, help="The remote's SSH host keys.")
@flag(
    "--git-user",
    default="x-access-token",
    metavar="NAME",
    help="The user name to send with VOLWARD_GIT_TOKEN.",
)
@flag(
    "--cache-dir",
    type=click.Path(file_okay=False),
    help="Where to keep the clone of SOURCE. By default ~/.cache/volward.",
)
@flag(
    "--state-branch",
    default="",
    metavar="BRANCH",
    help="Commit the ledger to this branch of SOURCE after each change.",
)
@flag(
    "--no-volume-metrics",
    is_flag=True,
    help="Leave each volume's capacity, state and usage out of /metrics.",
)
@options.planning
@options.notify
@options.forge
@flag("--format", "form", hidden=True)
def run(source: str, interval: float, listen: str, dry_run: bool, **flags: Any) -> None:
    """Keep the cluster equal to SOURCE, a folder or a git URL, until stopped.

    Several copies may run: one leads and the rest stand by. A token for HTTPS is read from
    VOLWARD_GIT_TOKEN, and the secret for /webhook from VOLWARD_WEBHOOK_SECRET. If Nomad has
    ACLs on, the page asks for a Nomad token that could run volward status.

    \b
    Examples:
      volward run volumes/ --interval 10s
      volward run git@git.example.com:ops.git --ref main --path volumes --listen 127.0.0.1:9464
    """
    from volward.cli import logs
    from volward.cluster.client import Nomad
    from volward.cluster.variables import Variables
    from volward.daemon import threads, web
    from volward.daemon.loop import Daemon

    if interval <= 0:
        raise click.BadParameter("must be more than 0", param_hint="--interval")
    threads.share_one_heap()
    logs.configure(flags["log_level"] or "info")
    files, state_branch = _source(source, flags)
    nomad, notifier = Nomad(), None
    flags = options.with_chosen_ledger(nomad, flags, checks_in_each_pass=True)
    settings = options.options(flags, dry_run=dry_run, unattended=True)
    if not dry_run:
        variables = Variables(nomad, settings.state_namespace, settings.name)
        notifier = notify.notifier(flags, variables, _remote_of(source))
    daemon = Daemon(nomad, settings, files, interval, state_branch, notifier)
    daemon.metrics.volumes.with_size_and_state = not flags["no_volume_metrics"]
    if listen:
        web.listen(listen, web.App(daemon, os.environ.get("VOLWARD_WEBHOOK_SECRET", "").strip()))
    for ending in (signal.SIGTERM, signal.SIGINT):
        # On a thread, since the signal may arrive while the main thread holds an event's lock.
        signal.signal(ending, lambda *_: threading.Thread(target=daemon.stop).start())
    daemon.run()


def _remote_of(source: str) -> str:
    from volward.source import git
    from volward.source.checkout import Checkout

    checkout = None if git.is_url(source) else Checkout.around(Path(source).resolve())
    return checkout.remote_url if checkout else source


def _source(source: str, flags: dict[str, Any]) -> "tuple[Source, Branch | None]":
    """Return the source of the files, and the branch to which the state is saved."""
    from volward.daemon.poller import Folder
    from volward.source import git
    from volward.source.branch import Branch
    from volward.source.remote import Access, Remote

    is_bare = Path(source, "HEAD").is_file() and Path(source, "objects").is_dir()
    if not (git.is_url(source) or is_bare or flags["ref"] or flags["allowed_signers"]):
        path = os.path.normpath(os.path.join(source, flags["path"]))
        if not os.path.exists(path):
            raise VolwardError(f"{path}: no such folder")
        if flags["state_branch"]:
            raise VolwardError(
                f"--state-branch needs a git URL, and {source} is a folder. "
                "Give the repository's URL, or keep a volward state export instead"
            )
        return Folder(path, follow_links=flags["follow_links"]), None
    files = (flags[name] or "" for name in ("ssh_key", "known_hosts", "allowed_signers"))
    access = Access(os.environ.get("VOLWARD_GIT_TOKEN", ""), flags["git_user"], *files)
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache_dir, branch = Path(flags["cache_dir"] or f"{caches}/volward"), None
    if flags["state_branch"]:
        branch = Branch(source, flags["state_branch"], flags["ref"], cache_dir, access)
        branch.check()
    where = source, flags["ref"], flags["path"], cache_dir
    return Remote(*where, access, follow_links=flags["follow_links"]), branch


@click.command()
@flag(
    "--wait",
    "revision",
    default="",
    metavar="REV",
    help="Wait until the loop has applied or rejected this commit, or applied a later one.",
)
@flag("--timeout", type=options.duration, default="10m", help="How long --wait waits.")
@options.form
@options.state
def status(revision: str, timeout: float, form: str, **flags: Any) -> None:
    """Show the loop's leader, revision and volumes, and exit with its last pass's code.

    \b
    Examples:
      volward status
      git push && volward status --wait HEAD
    """
    from volward.commands import status as command
    from volward.model.decision import Exit
    from volward.report import data
    from volward.report.status import lines

    reader = options.state_reader(flags, dry_run=True)
    commit = revision and command.commit_of(revision)
    told = command.read(reader, commit, timeout)
    if form == "json":
        output.say(data.dumps(told))
    elif form == "markdown":
        output.say_lines("status", lines(told, reader.clock(), reader.options.run_flags), form)
    else:
        output.say("\n".join(lines(told, reader.clock(), reader.options.run_flags)))
    for loss in told.losses_since(commit) if commit else ():
        output.warn(f"the disk of {loss.volume} was gone, and an empty one took its place")
    if commit and told.rejects(commit):
        output.warn(f"{commit[:12]} is not applied: {told.error}")
        output.finish(Exit.ERROR)
    if commit and not told.is_done_with(commit):
        if told.covers(commit):
            output.warn(f"the loop has {commit[:12]}, and is still at work after {timeout:g} s")
        else:
            output.warn(f"no pass over {commit[:12]} has ended in {timeout:g} s")
        output.finish(Exit.ERROR if told.error else Exit.DIFFERS)
    output.finish(told.exit_code)
