"""Results go to standard output, and progress to standard error."""

import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NoReturn

import click

if TYPE_CHECKING:
    from volward.model.decision import Plan
    from volward.model.progress import Progress as CopyProgress
    from volward.model.spec import Problem
    from volward.plan.reasons.commands import RunFlags

_RUN_FLAGS = "volward.run_flags"


def colour() -> bool | None:
    """Return False if colour is switched off, and None to use colour only on a terminal."""
    return False if os.environ.get("NO_COLOR") or os.environ.get("NOMAD_CLI_NO_COLOR") else None


def say(text: str) -> None:
    click.echo(text, color=colour())


def warn(message: str) -> None:
    from volward.report.phrases import printable

    click.echo(f"volward: {printable(with_flags(message))}", err=True)


def remember_flags(flags: "RunFlags") -> None:
    click.get_current_context().meta[_RUN_FLAGS] = flags


def with_flags(message: str) -> str:
    """Add this run's `--name` and the like to the commands in a message, once they are known."""
    context = click.get_current_context(silent=True)
    flags: RunFlags | None = context.meta.get(_RUN_FLAGS) if context else None
    return flags.added_to(message) if flags else message


class Terminated(KeyboardInterrupt):
    """SIGTERM, as from a workflow that is cancelled."""


@contextmanager
def ended_as_by_ctrl_c() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C: release the write lock, end hooks, and name stopped jobs."""

    def terminate(*_: object) -> None:
        raise Terminated

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        yield


def finish(code: int) -> NoReturn:
    raise click.exceptions.Exit(int(code))


def annotate(problems: "Iterable[Problem]", form: str) -> None:
    """Print GitHub Actions annotations, on standard error if the result may go into a file."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from volward.report import text

        for line in text.annotations(problems):
            click.echo(line, err=form != "text")


def say_lines(title: str, lines: list[str], form: str) -> None:
    if form == "markdown":
        from volward.report import markdown

        say(markdown.document(title, ([click.unstyle(line)] for line in lines)))
    else:
        say("\n".join([*lines, "", title]) if lines else title)


def conclude(plan: "Plan", form: str, plans_in_comment: int = 1) -> NoReturn:
    from volward.report import data, markdown, text

    annotate(plan.problems, form)
    if form == "text":
        say(text.plan(plan, shutil.get_terminal_size().columns if sys.stdout.isatty() else None))
    elif form == "json":
        say(data.plan(plan))
    else:
        say(markdown.plan(plan, markdown.LIMIT // plans_in_comment))
    finish(plan.exit)


@contextmanager
def progress() -> "Iterator[Callable[[Plan], None]]":
    """Show how far `apply` is. After Ctrl-C, name the copy jobs and stopped jobs that are left."""
    last: Plan | None = None

    def update(plan: "Plan") -> None:
        nonlocal last
        last = plan
        draw(plan)

    try:
        with _bars() as draw:
            yield update
    except KeyboardInterrupt:
        for volume in _copying(last) if last else ():
            warn(f"a copy job may still hold {volume}; run apply again to finish it")
        for job in sorted({job for each in last.decisions for job in each.stops} if last else ()):
            warn(f"job {job} may be STOPPED; run apply again, which starts it")
        raise


def _copying(plan: "Plan") -> "dict[str, CopyProgress]":
    """Return the progress of each copy job, by its volume's name."""
    from volward.report import phrases

    nodes = phrases.node_labels(plan.node_names)
    return {phrases.name(d.key, nodes): d.progress for d in plan.decisions if d.progress}


@contextmanager
def _bars() -> "Iterator[Callable[[Plan], None]]":
    """Draw a bar for the pass and for each copy job, on a terminal and after the first second."""
    if not sys.stderr.isatty():
        yield lambda plan: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

    from volward.report import phrases

    name, amount = (TextColumn(f"{{task.fields[{n}]}}", markup=False) for n in ("name", "amount"))
    columns = name, BarColumn(), amount, TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task, began = bar.add_task("", name="Applying", amount=""), time.monotonic()
    copies: dict[str, TaskID] = {}

    def update(plan: "Plan") -> None:
        done = sum(each.state == "done" for each in plan.decisions)
        left = sum(each.state == "ready" or each.settling for each in plan.decisions)
        bar.update(task, completed=done, total=done + left, amount=f"{done}/{done + left}")
        copying = _copying(plan)
        for volume in copies.keys() - copying.keys():
            bar.remove_task(copies.pop(volume))
        for volume, told in copying.items():
            if volume not in copies:
                copies[volume] = bar.add_task("", name=phrases.printable(volume), amount="")
            bar.update(copies[volume], completed=told.done, total=told.total or 1, amount=told.text)
        if time.monotonic() - began >= 1:
            bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
