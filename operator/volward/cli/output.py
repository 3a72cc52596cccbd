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
    from volward.model.spec import Problem


def colour() -> bool | None:
    """None leaves it to whether there is a terminal."""
    return False if os.environ.get("NO_COLOR") or os.environ.get("NOMAD_CLI_NO_COLOR") else None


def say(text: str) -> None:
    click.echo(text, color=colour())


def warn(message: str) -> None:
    from volward.report.phrases import printable

    click.echo(f"volward: {printable(message)}", err=True)


class Terminated(KeyboardInterrupt):
    """SIGTERM, as from a workflow that is cancelled."""


@contextmanager
def ended_as_by_ctrl_c() -> Iterator[None]:
    """On SIGTERM too, the write lock is released, hooks end, and a stopped job is named."""

    def terminate(*_: object) -> None:
        raise Terminated

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        yield


def finish(code: int) -> NoReturn:
    raise click.exceptions.Exit(int(code))


def annotate(problems: "Iterable[Problem]", form: str) -> None:
    """GitHub reads both streams, and standard output may be on its way into a file."""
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
    """Shows how far `apply` is and, after Ctrl-C, what goes on without it."""
    from volward.report import phrases

    last: Plan | None = None

    def update(plan: "Plan") -> None:
        nonlocal last
        last = plan
        draw(plan)

    try:
        with _bars() as draw:
            yield update
    except KeyboardInterrupt:
        copying = [each for each in last.decisions if each.progress] if last else []
        for volume in map(phrases.name, copying):
            warn(f"a copy job may still hold {volume}; run apply again to finish it")
        for job in sorted({job for each in last.decisions for job in each.stops} if last else ()):
            warn(f"job {job} may be STOPPED; run apply again, which starts it")
        raise


@contextmanager
def _bars() -> "Iterator[Callable[[Plan], None]]":
    """A bar, and one for each copy job, on a terminal, once the work has taken a second."""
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
        copying = {phrases.name(each): each.progress for each in plan.decisions if each.progress}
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
