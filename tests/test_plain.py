"""The usual file is read without the grammar, and to the same tree."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.files import csi_file
from support.generated import decoded, is_read_plainly
from test_fuzz import as_typed
from volward.manifest import plain, tokens
from volward.manifest.syntax import MAX_DEPTH
from volward.manifest.tokens import MAX_TOKENS


@pytest.mark.parametrize(
    "text",
    [
        "",
        'a = "x" # c\n// c\n/* a = 1 */ b\t=\t0755',
        '"a.b/c"="é", a-b.c = true,',
        'secrets { password = "x${nomad:db#password}y" }',
        'a = { b = [] }, a { b = [\n  "x" ,\n  "y",\n] }',
        'volward {\n  environment "prod" { parameters { "" = "" } }\n  environment "" {}\n}',
        'trueish = false\n"true" = 1',
        "a {" * MAX_DEPTH + "}" * MAX_DEPTH,
    ],
)
def test_what_is_plain(text):
    assert is_read_plainly(text)


@pytest.mark.parametrize(
    "text",
    [
        *('a = "\\n"', 'a = "${"}"}"', 'a = "${{}}"', "a = <<E\nx\nE\n", "a = 1.5", "a = [1]"),
        *("true = 1", "a = truer", "a = 10GiB", 'a = ["x" "y"]', "a = [,]", "a = 1,,", "a {,}"),
        *("a {", "}", "a = ", 'a = "x', "a = 1 /*", '{"a": 1}', 'a "b" = {}', 'a "b" "c" {}'),
        "a {" * (MAX_DEPTH + 1) + "}" * (MAX_DEPTH + 1),
    ],
)
def test_what_is_left_to_the_grammar(text):
    assert not is_read_plainly(text)


def test_files_as_people_type_them():
    dice = random.Random(2)
    assert sum(is_read_plainly(as_typed(dice)) for _ in range(2000)) > 100


def test_a_plain_file_has_the_same_limit_of_tokens():
    pairs = "".join(f"k{number} = 1\n" for number in range(MAX_TOKENS // 3))
    (problem,) = decoded(f"{csi_file()}parameters {{\n{pairs}}}".encode()).problems
    assert problem.message == "more than 20,000 tokens"


@pytest.mark.parametrize("module", [plain, tokens])
def test_each_group_with_a_possessive_repeat_is_atomic(module):
    """Otherwise Python 3.11.2, which Debian 12 has, takes an unclosed `/*` for a whole comment."""
    repeated = []
    for pattern in (each.pattern for each in vars(module).values() if isinstance(each, re.Pattern)):
        opened = []
        for mark in re.findall(r"\\.|\((?:\?>)?|\)(?:[*+?]\+)?", pattern):
            if mark[0] == "(":
                opened.append(mark)
            elif mark[0] == ")":
                group = opened.pop()
                repeated += [group] * mark.endswith("+")
    assert set(repeated) == {"(?>"}


def test_the_examples_do_not_load_the_grammar():
    shop = Path(__file__).parents[1] / "manifests/shop"
    command = [sys.executable, "-X", "importtime", "-m", "volward", "render", shop]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "volward.manifest.plain" in imports
    assert "hcl2" not in imports
