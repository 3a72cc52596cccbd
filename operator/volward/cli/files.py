"""`validate` and `render`, which need no cluster."""

import time
from typing import Any

import click

from volward.cli import options, output


@click.command()
@options.paths
@options.form
@options.files
def validate(paths: tuple[str, ...], form: str, **flags: Any) -> None:
    """Check the volume files, and the job files beside them, with no cluster.

    Checks every environment. Prints the next three times of each schedule.

    \b
    Examples:
      volward validate
      volward validate volumes/ --exclude 'templates/*'
    """
    from volward.commands import files
    from volward.report import data, phrases, schedules, text

    count, problems, used = files.validate(
        options.tree(paths, flags),
        options.default_namespace(),
        flags["exclude"],
        flags["environment"],
    )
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
@options.files
@options.flag("--format", "form", hidden=True, help="Always JSON.")
def render(paths: tuple[str, ...], **flags: Any) -> None:
    """Print each volume as Nomad's API would get it, with secrets masked. Needs no cluster.

    \b
    Example:
      volward render volumes/db.hcl
    """
    from volward.commands import files
    from volward.report import data, text

    volumes, problems = files.render(
        options.tree(paths, flags), flags["exclude"], flags["environment"]
    )
    output.say(data.dumps(volumes))
    for line in text.problems(problems):
        click.echo(line, err=True, color=output.colour())
    output.finish(2 * any(problem.severity == "error" for problem in problems))
