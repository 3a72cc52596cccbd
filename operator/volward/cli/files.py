"""`validate` and `render`, which need no cluster."""

import time
from typing import Any

import click

from volward.cli import options, output


@click.command()
@options.paths
@options.form
@options.exclude
def validate(paths: tuple[str, ...], form: str, exclude: tuple[str, ...]) -> None:
    """Check the volume files, and the job files beside them, with no cluster.

    Prints the next three times of each snapshot schedule.

    \b
    Examples:
      volward validate
      volward validate volumes/ --exclude 'templates/*'
    """
    from volward.commands import files
    from volward.report import data, phrases, schedules, text
    from volward.source import folder

    count, problems, used = files.validate(folder.read(paths), options.default_namespace(), exclude)
    now = (click.get_current_context().obj or time.time)()
    output.annotate(problems, form)
    if form == "json":
        times = schedules.data(used, now)
        output.say(data.document(valid_files=count, problems=problems, schedules=times))
    else:
        tally = ", ".join(
            [phrases.counted(count, "valid volume file"), *phrases.problem_counts(problems)]
        )
        output.say_lines(tally, [*text.problems(problems), *schedules.lines(used, now)], form)
    output.finish(2 * any(problem.severity == "error" for problem in problems))


@click.command()
@options.paths
@options.exclude
@options.flag("--format", "form", hidden=True, help="Always JSON.")
def render(paths: tuple[str, ...], exclude: tuple[str, ...], **_: Any) -> None:
    """Print each volume as Nomad's API would get it, with secrets masked. Needs no cluster.

    \b
    Example:
      volward render volumes/db.hcl
    """
    from volward.commands import files
    from volward.report import data, text
    from volward.source import folder

    volumes, problems = files.render(folder.read(paths), exclude)
    output.say(data.dumps(volumes))
    for line in text.problems(problems):
        click.echo(line, err=True, color=output.colour())
    output.finish(2 * any(problem.severity == "error" for problem in problems))
