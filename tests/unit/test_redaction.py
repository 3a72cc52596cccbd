"""A secret is masked however a plugin's error spells it."""

import base64
import html
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from google.protobuf.text_encoding import CEscape
from hypothesis import given
from hypothesis import strategies as st

from volward.model.secrets import MASK, Reference, SecretResolver
from volward.model.volume import Volume


def go_json(text):
    escapes = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}
    return json.dumps(text, ensure_ascii=False)[1:-1].translate(escapes)


def go_quote(text):
    named = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))

    def spell(each):
        if each in named:
            return "\\" + named[each]
        code = ord(each)
        escape = f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}"
        return each if each.isprintable() else escape if code < 0x10000 else f"\\U{code:08x}"

    return "".join(map(spell, text))


SPELLINGS = {
    "plain": str,
    "Go's JSON": go_json,
    "JSON in ASCII": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "Go's %q": go_quote,
    "protobuf text": lambda text: CEscape(text.encode(), as_utf8=False),
    "Python's bytes": lambda text: repr(text.encode())[2:-1],
    "query": quote_plus,
    "path": lambda text: quote(text, safe="$&+=:@/"),
    "HTML": html.escape,
    "Go's HTML": lambda text: html.escape(text).replace("&quot;", "&#34;").replace("x27", "39"),
}
AWKWARD = "p<4> &s'\"w/+%41\\d é\x7f\u2028😀"


def scrub(text, secret):
    volume = Volume(type="csi", id="db", namespace="default", secrets={"key": secret})
    return SecretResolver().scrub(text, volume)


@pytest.mark.parametrize("inner", SPELLINGS)
def test_each_spelling_within_each_other_is_masked_whole(inner):
    for name, outer in SPELLINGS.items():
        echo = outer(SPELLINGS[inner](AWKWARD))
        assert scrub(f"bad login [{echo}], 5% off", AWKWARD) == f"bad login [{MASK}], 5% off", name


@given(
    st.text("a1 <>&'\"\\/+%;#=\té😀", min_size=4).filter(lambda text: text.strip()),
    st.lists(st.sampled_from(list(SPELLINGS)), max_size=3),
)
def test_any_secret_under_three_layers_is_masked(secret, layers):
    echo = secret
    for name in layers:
        echo = SPELLINGS[name](echo)
    assert scrub(f"({echo})", secret).replace(MASK, "") == "()"


@pytest.mark.parametrize("before", ["", "u:", "us:", "use:"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_a_secret_inside_a_longer_base64_value_is_masked(before, encode):
    secret = "p?>~w0?>~d!?>"
    echo = quote(encode(f"{before}{secret}@host".encode()), safe="")
    start, end = scrub(echo, secret).split(MASK)
    assert len(start) <= len(before) * 4 // 3 + 1
    assert len(end.replace("%3D", "")) <= len("@host") * 4 // 3 + 2


@pytest.mark.parametrize(
    ("secret", "echo", "left"),
    [
        ("it's-a-key", shlex.quote("it's-a-key"), f"'{MASK}'"),
        ("p@ss", b"p@ss".hex(), MASK),
        ("a\xa0b", repr("a\xa0b"), f"'{MASK}'"),
        ("-- a --\n  b:c\n", "line b:c is bad", f"line {MASK} is bad"),
    ],
)
def test_other_spellings(secret, echo, left):
    assert scrub(echo, secret) == left


@given(st.text("\\uUxd8Df0179%&#;+a é"))
def test_a_text_without_the_secret_stays_as_it_is_whatever_its_escapes(text):
    assert scrub(text, "p@ss-word") == text


def test_a_referenced_secret_of_another_volume_is_masked_among_thousands():
    values = {Reference("nomad", f"k{n}#key", "default"): f"pass-{n}-word" for n in range(3000)}
    resolver, volume = SecretResolver(values=values), Volume(type="csi", id="db")
    assert resolver.scrub("was pass-2999-word, or pass", volume) == f"was {MASK}, or pass"
    assert resolver == SecretResolver(values=values)
