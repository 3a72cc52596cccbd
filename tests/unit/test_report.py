"""Plans as text, Markdown and JSON."""

import json

import msgspec
import pytest
from click import unstyle
from markdown_it import MarkdownIt

from volward.model.decision import Change, Decision, Plan
from volward.model.ledger import Ledger
from volward.model.spec import Problem
from volward.model.status import Row, Status
from volward.model.units import size
from volward.model.volume import Key
from volward.report import data, markdown, text
from volward.state import status as status_store


def decision(name, action="create", state="ready", **more):
    return Decision(Key("csi", "prod", name), action, state, file=f"{name}.hcl", **more)


def test_the_text_plan():
    pool = (Change("parameters.pool", "hdd", "ssd"),)
    plan = Plan(
        (
            decision("cache", reason="10 GiB on ceph"),
            decision(
                "media",
                "recreate",
                "blocked",
                reason="needs a new disk",
                advice="Add:\nthis",
                changes=pool,
                line=9,
            ),
            decision("quiet", "none", "in_sync"),
        ),
        id="0123",
    )
    assert unstyle(text.plan(plan)).splitlines() == [
        "+ create    csi   prod/cache  10 GiB on ceph                        cache.hcl",
        '! blocked   csi   prod/media  parameters.pool: "hdd" -> "ssd"       media.hcl:9',
        "                  needs a new disk",
        "                  Add:",
        "                  this",
        "",
        "Plan 0123",
        "1 to create, 1 blocked, 1 in sync",
    ]


def test_the_json_plan_has_the_promised_keys():
    plan = Plan(
        (decision("db", "expand", changes=(Change("capacity_min", 1, 2),)),),
        (Problem("error", "x.hcl", 3, 1, "m"),),
    )
    document = json.loads(data.plan(plan))
    assert document.keys() >= {"format_version", "plan_id", "revision", "volumes", "problems"}
    assert document["volumes"][0].keys() >= {
        "type",
        "namespace",
        "id",
        "file",
        "action",
        "state",
        "reason",
        "notes",
    }
    assert document["volumes"][0]["changes"] == [{"field": "capacity_min", "from": 1, "to": 2}]
    assert document["problems"] == [
        {"severity": "error", "file": "x.hcl", "line": 3, "column": 1, "message": "m"}
    ]


@pytest.mark.parametrize(
    ("states", "code"),
    [
        (["in_sync", "done", "paused"], 0),
        (["in_sync", "waiting"], 1),
        (["ready"], 1),
        (["ready", "blocked"], 3),
        (["ready", "blocked", "failed"], 2),
    ],
)
def test_exit_codes(states, code):
    warning = Problem("warning", "x.hcl", 1, 1, "m")
    assert Plan(tuple(decision("db", state=state) for state in states), (warning,)).exit == code


def test_names_stay_text():
    hostile = "a\n````\n# [x](http://example.com) <b> @all \x1b[2J"
    plan = Plan((decision(hostile, reason=hostile),), (Problem("error", hostile, 1, 1, hostile),))
    blocks = [token.type for token in MarkdownIt().parse(markdown.plan(plan)) if token.nesting >= 0]
    assert blocks == ["heading_open", "inline", "fence", "paragraph_open", "inline"]
    assert "\x1b[2J" not in text.plan(plan) + markdown.plan(plan)


def test_a_large_plan_fits_in_a_comment_with_its_trouble_first():
    many = [decision(f"v{number}", reason="日" * 200) for number in range(5000)]
    comment = markdown.plan(Plan((*many, decision("zzz", state="blocked"))))
    assert len(comment.encode()) < 65_536
    assert "! blocked csi prod/zzz" in comment
    assert "more did not fit" in comment


def test_a_large_status_fits_in_a_variable_and_admits_what_it_leaves_out():
    rows = [Row("csi", "prod", f"v{number}", "waiting", reason="x" * 200) for number in range(1000)]
    brief, _ = status_store.brief(Status(volumes=(*rows, Row("csi", "prod", "bad", "failed"))))
    assert len(json.dumps(json.loads(data.dumps(brief)), separators=(",", ":"))) < 65_536
    assert (brief.volumes[0].id, len(brief.volumes) + brief.omitted) == ("bad", 1001)
    assert status_store.in_full(brief, Ledger()) == brief


def test_one_long_definition_or_error_crowds_no_volume_out_of_the_status():
    long = "日" * 70_000
    changes = (Change(f"parameters.{long}", long, long),) * 100
    rows = (
        Row("csi", "prod", "a", "failed", reason=long, changes=changes),
        Row("csi", "prod", "b", "ready"),
    )
    problems = (Problem("error", "a.hcl", 1, 1, long),) * 30
    brief, _ = status_store.brief(Status(volumes=rows, problems=problems, error=long))
    assert len(msgspec.json.encode(brief)) < 65_000
    assert [row.id for row in brief.volumes] == ["a", "b"]


@pytest.mark.parametrize(
    ("count", "shown"),
    [
        (10 << 30, "10 GiB"),
        (10**10, "10 GB"),
        (3 << 29, "1.5 GiB"),
        (15 * 10**8, "1500 MB"),
        (1431 << 20, "1.397 GiB"),
        (10, "10 B"),
    ],
)
def test_sizes(count, shown):
    assert size(count) == shown
