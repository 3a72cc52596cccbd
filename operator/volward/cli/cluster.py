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
    findings = [each._replace(advice=output.with_flags(each.advice)) for each in findings]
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


def _secret(text: str) -> tuple[str, str]:
    """Accept only a reference, since the files go into git. The error never repeats the value."""
    from volward.model.secrets import REFERENCE

    key, _, value = text.partition("=")
    if not (key and REFERENCE.fullmatch(value)):
        raise click.BadParameter(
            "write KEY=${nomad:PATH#ITEM} or KEY=${env:NAME}, in single quotes"
        )
    return key, value


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.flag(
    "--namespace",
    "namespaces",
    multiple=True,
    metavar="NAME",
    help="Only volumes in this namespace.",
)
@options.flag(
    "--plugin", "plugins", multiple=True, metavar="ID", help="Only volumes of this plugin."
)
@options.flag("--id", "ids", multiple=True, metavar="ID", help="Only this volume or set.")
@options.flag(
    "--mode",
    type=click.Choice(["register", "create"]),
    default="register",
    help="How the CSI volumes were made. volward copies or deletes a disk only with create.",
)
@options.flag(
    "--secret",
    "secrets",
    type=_secret,
    multiple=True,
    metavar="KEY=REFERENCE",
    help="A secret of the CSI volumes, as in 'userKey=${nomad:storage/ceph#key}'.",
)
@options.flag("--no-secrets", is_flag=True, help="Confirm that the CSI volumes have no secrets.")
@options.flag(
    "--mount-flag",
    "mount_flags",
    multiple=True,
    metavar="FLAG",
    help="A mount flag, for the CSI volumes that have any.",
)
@options.form
@options.state
def export(folder: Path, form: str, **flags: Any) -> None:
    """Write a file for each live volume. Overwrites nothing.

    Each filter may be repeated, and takes * for any text.

    Nomad shows neither a CSI volume's secrets nor its mount flags, and an update without them
    erases them. Give them with --secret (or --no-secrets) and --mount-flag, and the files are
    ready to apply. Otherwise a CSI volume's file starts with paused = true.

    \b
    Examples:
      volward export volumes/ --no-secrets && volward diff volumes/
      volward export volumes/ --namespace prod --plugin ceph --id 'db-*'
    """
    from volward.commands import cluster
    from volward.manifest.writer import Hidden
    from volward.report import data, phrases, text

    if flags["secrets"] and flags["no_secrets"]:
        raise click.UsageError("give --secret or --no-secrets, not both")
    secrets = dict(flags["secrets"]) if flags["secrets"] or flags["no_secrets"] else None
    hidden = Hidden(flags["mode"], secrets, flags["mount_flags"])
    only = cluster.Only(flags["namespaces"], flags["plugins"], flags["ids"])
    reader = options.state_reader(flags, dry_run=True)
    written, paused, problems = cluster.export(reader, folder, only, hidden)
    if paused:
        lacking = "--secret or --no-secrets, and any " * (secrets is None) + "--mount-flag"
        output.warn(
            f"paused = true is in {phrases.counted(paused, 'file')}, since Nomad hides secrets and "
            f"mount flags. For files that need no edit, export to an empty folder with {lacking}"
        )
    if form == "json":
        output.say(data.document(files=written, problems=problems))
    else:
        output.say_lines(
            f"{phrases.counted(len(written), 'file')} written",
            [*written, *text.problems(problems)],
            form,
        )
    output.finish(2 * bool(problems))
