"""`audit` and `export`, which look at every volume that the token may see."""

from pathlib import Path
from typing import Any

import click

from volward.cli import options, output


@click.command()
@options.paths
@options.form
@options.reading
def audit(paths: tuple[str, ...], form: str, **flags: Any) -> None:
    """Look for shared disks, twins, stranded volumes, stale claims and dead plugins. Read-only.

    It checks the recorded snapshots too. With volume files under PATH it also lists the volumes
    that they lack. Exits 1 on a finding.

    \b
    Example:
      volward audit
    """
    from volward.commands import cluster
    from volward.report import data, phrases, text

    findings, problems = cluster.audit(
        options.state_reader(flags, dry_run=True), options.tree(paths, flags)
    )
    if form == "json":
        output.say(data.document(findings=[each._asdict() for each in findings], problems=problems))
    else:
        lines = text.problems(problems)
        for each in findings:
            advice = (f"    {line}" for line in each.advice.split("\n"))
            lines += map(
                phrases.printable, (f"{each.kind}: {each.subject}: {each.message}", *advice)
            )
        output.say_lines(phrases.counted(len(findings), "finding"), lines, form)
    output.finish(2 if any(problem.severity == "error" for problem in problems) else bool(findings))


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.flag(
    "--namespace", "namespaces", multiple=True, metavar="NAME", help="Only from this one."
)
@options.flag("--plugin", "plugins", multiple=True, metavar="ID", help="Only those of this plugin.")
@options.flag("--id", "ids", multiple=True, metavar="ID", help="Only this volume or set.")
@options.form
@options.state
def export(folder: Path, form: str, **flags: Any) -> None:
    """Write a file for each live volume. Overwrites nothing.

    Each filter may be repeated, and takes * for any text.

    \b
    Examples:
      volward export volumes/ && volward diff volumes/
      volward export volumes/ --namespace prod --plugin ceph --id 'db-*'
    """
    from volward.commands import cluster
    from volward.report import data, phrases, text

    only = cluster.Only(flags["namespaces"], flags["plugins"], flags["ids"])
    written, problems = cluster.export(options.state_reader(flags, dry_run=True), folder, only)
    if form == "json":
        output.say(data.document(files=written, problems=problems))
    else:
        output.say_lines(
            f"{phrases.counted(len(written), 'file')} written",
            [*written, *text.problems(problems)],
            form,
        )
    output.finish(2 * bool(problems))
