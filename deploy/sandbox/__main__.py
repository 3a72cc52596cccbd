"""`make demo` and `make sandbox`."""

import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import click

from sandbox import demo, programs, stores
from sandbox.cluster import Cluster


@click.group()
def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    click.get_current_context().with_resource(stores.restic_on_path())
    demo.heading("Starting a Nomad server, three clients and two CSI plugins on loopback")


@main.command("demo")
def run_demo() -> None:
    try:
        click.get_current_context().with_resource(programs.on_path(programs.FOR_COPIES))
    except programs.MissingProgramError as error:
        raise click.ClickException(str(error)) from None
    with Cluster(clients=3, plugins=demo.PLUGINS) as cluster, _store_of(cluster) as store:
        demo.Demo(cluster, store).run()
    demo.heading("Done. The cluster is gone; `make sandbox` starts one to play with")


@main.command()
def up() -> None:
    try:
        click.get_current_context().with_resource(programs.on_path(programs.FOR_COPIES))
    except programs.MissingProgramError as error:
        click.echo(f"Copy jobs will fail in this sandbox. {error}", err=True)
    with Cluster(clients=3, plugins=demo.PLUGINS) as cluster, _store_of(cluster) as store:
        manifests = demo.prepare(cluster)
        folders = shlex.quote(f"{Path(sys.executable).parent}:{cluster.root}")
        variables = cluster.env | store.env | _git_identity()
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        (cluster.root / "env").write_text("".join(exports) + f'export PATH={folders}:"$PATH"\n')
        click.echo(f"In another terminal:\n\n  . {cluster.root}/env\n  volward diff {manifests}\n")
        click.echo("docs/start.md has a tour with files of your own.")
        click.echo(f"The disks are folders in {cluster.root}/disks. Ctrl-C ends it all.")
        try:
            threading.Event().wait()
        except KeyboardInterrupt:
            click.echo("\nStopping")


def _store_of(cluster: Cluster) -> stores.Store:
    return stores.Store(cluster.root / "store", "s3")


def _git_identity() -> dict[str, str]:
    """Return a name for the tour's commits if git has none, as on a new machine."""
    known = subprocess.run(["git", "var", "GIT_COMMITTER_IDENT"], cwd="/", capture_output=True)
    identity = {"NAME": "sandbox", "EMAIL": "sandbox@example.invalid"} if known.returncode else {}
    roles = ("AUTHOR", "COMMITTER")
    return {f"GIT_{role}_{part}": value for role in roles for part, value in identity.items()}


main()
