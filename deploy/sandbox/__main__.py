"""`make demo` and `make sandbox`."""

import shlex
import signal
import sys
import threading
from pathlib import Path

import click

from sandbox import demo
from sandbox.cluster import Cluster


@click.group()
def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    demo.heading("Starting a Nomad server, three clients and two CSI plugins on loopback")


@main.command("demo")
def run_demo() -> None:
    with Cluster(clients=3, plugins=demo.PLUGINS) as cluster:
        demo.Demo(cluster).run()
    demo.heading("Done. The cluster is gone; `make sandbox` starts one to play with")


@main.command()
def up() -> None:
    with Cluster(clients=3, plugins=demo.PLUGINS) as cluster:
        manifests = demo.prepare(cluster)
        programs = shlex.quote(f"{Path(sys.executable).parent}:{cluster.root}")
        exports = [f"export {name}={value}\n" for name, value in cluster.env.items()]
        (cluster.root / "env").write_text("".join(exports) + f'export PATH={programs}:"$PATH"\n')
        click.echo(f"In another terminal:\n\n  . {cluster.root}/env\n  volward diff {manifests}\n")
        click.echo("docs/start.md has a tour with files of your own.")
        click.echo(f"The disks are folders in {cluster.root}/disks. Ctrl-C ends it all.")
        try:
            threading.Event().wait()
        except KeyboardInterrupt:
            click.echo("\nStopping")


main()
