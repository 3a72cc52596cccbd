"""The manual, held against the code."""

import re
import shlex
from pathlib import Path
from typing import get_args

import click
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.manual import blocks
from volward.cli import volward
from volward.daemon.metrics import Metrics
from volward.daemon.poller import SourcePoller
from volward.daemon.tracker import StatusTracker
from volward.manifest import settings
from volward.model.decision import Action, Cause, Plan, State
from volward.model.freeze import Freeze
from volward.model.status import Backup

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
HOW_TOS = sorted(DOCS.glob("how-to/*.md"))
FOR_USERS = [*HOW_TOS, *sorted(set(DOCS.glob("*.md")) - {DOCS / "performance.md"})]
FIRST_STEPS = [DOCS / "how-to" / f"{name}.md" for name in ("adopt", "grow", "run-the-operator")]


def section(title):
    text = (DOCS / "reference.md").read_text()
    return re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", text, re.M | re.S)[1]


def cells(text, column):
    """What is in backticks, in that column of each table."""
    rows = re.sub(r"^\|.*\n\|---.*\n", "", text, flags=re.M).splitlines()
    found = (row.split("|")[column + 1] for row in rows if row.startswith("|"))
    return [word for cell in found for word in re.findall("`([^`]+)`", cell)]


def commands(group=volward, path=()):
    for name, command in group.commands.items():
        if command.hidden:
            continue
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def flags():
    every = (each for _, command in commands() for each in command.params)
    return [each for each in every if isinstance(each, click.Option) and not each.hidden]


def test_the_reference_has_each_setting_and_no_other():
    listed = {each.split()[0] for each in cells(section("Settings"), 0)}
    assert listed == {*settings.NAMES, "environment"}


def test_the_reference_has_each_command_and_no_other():
    listed = {re.match("[a-z ]+", each)[0].strip() for each in cells(section("Commands"), 0)}
    assert listed - {"completion bash", "zsh", "fish"} == dict(commands()).keys() - {"completion"}


def test_the_reference_has_each_flag_with_its_default_and_no_other():
    text = section("Flags")
    assert set(re.findall("`(--[a-z-]+)", text)) == {each.opts[0] for each in flags()}
    for name, default in re.findall(r"^\| `(--[a-z-]+)` \| `?([\w]+)`? \|", text, re.M):
        own = {str(each.default) for each in flags() if each.opts[0] == name}
        assert default in own or default == "off", name


def test_the_reference_has_each_action_state_and_cause_and_no_other():
    text, _, causes = section("The JSON plan").partition("| A `cause` says")
    plain = re.sub(r"\(.*?\)", "", "| A" + causes)
    assert set(cells(plain, 1)) == set(get_args(Cause)) - {""}
    for key, words in (("action", Action), ("state", State)):
        (row,) = re.findall(rf"^\| `{key}` .*", text, re.M)
        assert set(cells(row, 1)) == set(get_args(words))


def test_the_reference_has_each_metric_and_no_other():
    tracker, poller = StatusTracker("a", dry_run=False), SourcePoller(None, 1, None)
    tracker.take_over(None)
    tracker.post(Plan(freeze=Freeze("a", "", 0)), None, "")
    tracker.note_backup(Backup("state"))
    scraped = text_string_to_metric_families(Metrics(tracker, poller).text().decode())
    every = (each.name for each in scraped if not each.name.endswith("_created"))
    exported = {name.removeprefix("volward_") for name in every if name.startswith("volward_")}
    names = (re.match(r"\w*", each)[0] for each in cells(section("Metrics"), 0))
    assert {name.removesuffix("_total") for name in names if name} == exported


@each_page
def test_each_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        titles = re.findall("^#+ (.*)", linked.read_text(), re.M) if anchor else ()
        anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
        assert not anchor or anchor in anchors, f"{target}#{anchor}"


@each_page
def test_each_command_line_is_one_that_volward_takes(page):
    text = "\n".join(body for kind, body in blocks(page) if kind == "sh").replace("\\\n", "")
    for line in re.findall(r"(?:^|&& |\| |… ) *volward ([^&|>#\n]*)", text, re.M):
        command, words = volward, shlex.split(line.removesuffix(" 2"))
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context("volward", words)


def test_each_page_can_be_reached_from_the_readme():
    linked = set(re.findall(r"\]\((docs/[^)#]*)", (ROOT / "README.md").read_text()))
    assert {str(page.relative_to(ROOT)) for page in DOCS.rglob("*.md")} <= linked


def test_the_first_steps_are_short_and_name_no_advanced_feature():
    text = "".join(page.read_text() for page in FIRST_STEPS)
    assert len(text.split()) <= 1200
    assert not re.findall("copy.image|state.branch|restart_jobs|snapshot|backup|environment", text)


@pytest.mark.parametrize("page", HOW_TOS, ids=lambda page: page.stem)
def test_each_how_to_says_first_whether_the_service_stops(page):
    first = page.read_text().split("\n\n")[1]
    assert re.match(r"\*\*The service (keeps running|stops|is down)", first)


@pytest.mark.parametrize("page", FOR_USERS, ids=lambda page: page.stem)
def test_each_page_for_users_opens_with_an_example_and_keeps_rules_out_of_tables(page):
    text = page.read_text()
    opening, fence, _ = text.partition("```")
    assert fence
    assert len(opening.split()) < 200
    for row in re.findall(r"^\|.*", text, re.M):
        prose = re.sub(r"`[^`]*`,?", "", row)
        assert max(len(cell.split()) for cell in prose.split("|")) <= 15, row
