"""The scanner and the grammar: the tree that a text gives, and where a broken text is refused."""

import re

import pytest

from support.files import csi_file
from support.generated import decoded
from volward.manifest import syntax, tokens
from volward.manifest.syntax import MAX_DEPTH, Block, MalformedError
from volward.manifest.tokens import MAX_TOKENS


def parse(text):
    return syntax.parse(tokens.scan(text), json=tokens.is_json(text))


def as_pairs(value):
    if isinstance(value, Block):
        return [(item.key, *item.labels, as_pairs(item.value)) for item in value.items]
    return tuple(map(as_pairs, value)) if isinstance(value, list) else value.text


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("", []),
        ('a = "x" # c\n// c\n/* a = 1 */ b\t=\t0755', [("a", "x"), ("b", "0755")]),
        ('"a.b/c"="é", a-b.c = true,', [("a.b/c", "é"), ("a-b.c", "true")]),
        ('a { b = "x${nomad:db#key}y" }', [("a", [("b", "x${nomad:db#key}y")])]),
        (
            'a = { b = [] }, a { b = ["x" ,\n"y",] }',
            [("a", [("b", ())]), ("a", [("b", ("x", "y"))])],
        ),
        ('a "prod" { "" = "" } a "" {}', [("a", "prod", [("", "")]), ("a", "", [])]),
        ('trueish = false\n"true" = 1', [("trueish", "false"), ("true", "1")]),
        (
            'a = "\\n" b = "${"x"}" c = <<E\nx\nE\nd = 1.5',
            [*zip("abcd", ["\n", '${"x"}', "x\n", "1.5"], strict=True)],
        ),
        ('{"a": 1, "b": ["x"]}', [("a", "1"), ("b", ("x",))]),
    ],
)
def test_a_text_gives_its_pairs_in_order(text, pairs):
    assert as_pairs(parse(text)) == pairs


@pytest.mark.parametrize(
    ("before", "rest", "cause"),
    [
        ("", "true = 1", "this key needs quotes"),
        ("a = ", "truer", "this value needs quotes"),
        ("a = ", "10GiB", "not a number"),
        ('a = ["x" ', '"y"]', "unexpected string"),
        ("a = [", ",]", "unexpected ,"),
        ("a = 1,", ",", "unexpected ,"),
        ("a {} b ", "{ c = []", "this { is never closed"),
        ("a {} ", "}", "this } closes nothing"),
        ("a { b = [", "} ]", "this } closes nothing"),
        ("a ", "= ", "a value is missing"),
        ("a = ", '"x', "this string is never closed"),
        ("a = 1 ", "/*", "this comment is never closed"),
        ("a {" * MAX_DEPTH + "a ", "{" + "}" * (MAX_DEPTH + 1), "nested more than 32"),
    ],
)
def test_a_broken_text_is_refused_at_the_token_that_breaks_it(before, rest, cause):
    with pytest.raises(MalformedError, match=re.escape(cause)) as refused:
        parse(before + rest)
    assert refused.value.offset == len(before)


def test_the_deepest_nesting_that_is_allowed_is_read():
    assert str(as_pairs(parse("a {" * MAX_DEPTH + "}" * MAX_DEPTH))).count("a") == MAX_DEPTH


def test_a_file_with_too_many_tokens_is_an_error():
    pairs = "".join(f"k{number} = 1\n" for number in range(MAX_TOKENS // 3))
    (problem,) = decoded(f"{csi_file()}parameters {{\n{pairs}}}".encode()).problems
    assert problem.message == "more than 20,000 tokens"


@pytest.mark.parametrize("token", ["a ", '"\\n" '])
def test_the_scan_ends_at_the_first_token_past_the_limit(token):
    assert tokens.scan(token * MAX_TOKENS)[-1].kind != "bad"
    *_, last = tokens.scan(token * (MAX_TOKENS + 5))
    assert (last.kind, last.offset) == ("bad", len(token) * MAX_TOKENS)


def test_each_group_with_a_possessive_repeat_is_atomic():
    """Otherwise Python 3.11.2, which Debian 12 has, takes an unclosed `/*` for a whole comment."""
    repeated = []
    for pattern in (each.pattern for each in vars(tokens).values() if isinstance(each, re.Pattern)):
        opened = []
        for mark in re.findall(r"\\.|\((?:\?>)?|\)(?:[*+?]\+)?", pattern):
            if mark[0] == "(":
                opened.append(mark)
            elif mark[0] == ")":
                group = opened.pop()
                repeated += [group] * mark.endswith("+")
    assert set(repeated) == {"(?>"}
