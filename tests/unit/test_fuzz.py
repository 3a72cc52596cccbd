"""Generated files: none crashes the reader, and none is read otherwise than by the real CLI."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support import generated
from support.files import csi_file
from unit.test_hcl_syntax import FILES, essence
from volward.cluster import wire

PIECES = [*'{}[]=,:"\\\n#$', "${", "/*", "*/", "<<E\n", "\nE\n", "true", "null", "1e9", "0x", "é"]
PIECES += ["type", '"csi"', '"host"', "capability", "volward", "per_alloc", "secrets", "constraint"]
SETTINGS = ["snapshots", "restore_from", "clone_from", "copy", "restart_jobs", "max_capacity"]
IN_BLOCKS = ["cron", "every", "time_zone", "keep", "before_change", "duration"]
VALUES = ['"0 3 * * *"', '"@daily"', '"6h"', '"Europe/Berlin"', '"snapshot"', '"prod/db"', '"a#2"']
OVERLAID = ["environment", "skip", "name_prefix", "namespace", "parameters", "capacity_min", "type"]
PIECES += [*SETTINGS, *IN_BLOCKS, *VALUES, *OVERLAID[:3]]
MAP = dict.fromkeys(["a", "b"])
TOPOLOGIES = {"topology": {"segments": MAP}}
IN_LISTS = ("required", "preferred", "topology")  # in JSON, or Nomad drops them
SHARED_BLOCKS = {"parameters": MAP, "capability": dict.fromkeys(["access_mode", "attachment_mode"])}
BLOCKS = {
    "csi": {
        **SHARED_BLOCKS,
        "secrets": MAP,
        "mount_options": dict.fromkeys(["fs_type", "mount_flags"]),
        "topology_request": {"required": TOPOLOGIES, "preferred": TOPOLOGIES},
    },
    "host": {**SHARED_BLOCKS, "constraint": dict.fromkeys(["attribute", "value", "regexp"])},
}
SEEDS = [
    path.read_bytes() for path in (*FILES, Path(__file__).parents[2] / "manifests/shop/db.hcl")
]


@given(st.binary())
@example(b"\r\xfe")
def test_any_bytes(data):
    generated.check_any_bytes(data)


@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(["", csi_file(), "{"]))
def test_any_run_of_tokens(pieces, start):
    generated.check_any_bytes(" ".join([start, *pieces]).encode())


def assignments(keys, values):
    return st.lists(st.builds("{} = {}\n".format, st.sampled_from(keys), values), max_size=3).map(
        "".join
    )


ANY_VALUE = st.sampled_from([*VALUES, '""', '"/"', "7", "true", "{}", "[]", '["a", "b"]', "[{}]"])
ANY_BLOCK = assignments(IN_BLOCKS, ANY_VALUE).map("{{\n{}}}".format)


@given(
    st.sampled_from([csi_file(), 'type = "host"\nname = "h"\n']),
    assignments(SETTINGS, ANY_VALUE) | assignments(["snapshots", "window"], ANY_BLOCK),
)
def test_any_value_for_a_snapshot_setting(start, settings):
    generated.check_any_bytes(f"{start}volward {{\n{settings}}}\n".encode())


@given(
    st.sampled_from([csi_file(), 'type = "host"\nname = "h"\n']),
    st.sampled_from(['environment "prod"', "environment", "environment =", "environment a b"]),
    assignments([*OVERLAID, *SETTINGS, "prod"], ANY_VALUE | ANY_BLOCK),
)
def test_any_value_in_an_environment(start, opening, pairs):
    generated.check_any_bytes(f"{start}volward {{\n{opening} {{\n{pairs}}}\n}}\n".encode())


@given(st.sampled_from(SEEDS), st.data())
def test_any_slip_in_a_real_file(data, source):
    for _ in range(source.draw(st.integers(1, 3))):
        at, cut = source.draw(st.integers(0, len(data))), source.draw(st.integers(0, 8))
        data = data[:at] + source.draw(st.sampled_from(["", *PIECES])).encode() + data[at + cut :]
    generated.check_any_bytes(data)


def as_typed(dice):
    """A volume file in the many ways that HCL1 allows, now and then with a slip in it."""
    pick = dice.choice
    literals = ['"a"', '""', '"a b"', '"${x.y}"', r'"\u00e9\t\\"', '"$${a}"', r'"\x41\101"', '"é"']
    literals += [
        "7",
        "-7",
        "010",
        "0x1F",
        "1.50",
        "1e3",
        "true",
        "<<E\n a\nE\n",
        "<<-E\n  a\n  E\n",
    ]
    sizes = ['"1GiB"', '"1.5 g"', '"10mb"', '"1,000K"', '"0GiB"', "4096", '".5Ti"', '"3 EB"']

    def pair(key, values=literals):
        return f"{pick([key, key, f'{chr(34)}{key}{chr(34)}'])}{pick([' = ', '='])}{pick(values)}"

    def joined(parts):
        gaps = ["\n", "\n", " ", ",\n", "\r\n", " # c\n", " // c\n", " /* c */ "]
        return "".join(part + pick(gaps) for part in parts)

    def block(key, parts):
        return f"{key}{pick([' ', ' = ', ''])}{{{pick([' ', chr(10)])}{joined(parts)}}}"

    def pairs(key):
        return block(key, [pair(pick(["a", "b", "a-b", "A"])) for _ in range(dice.randrange(4))])

    kind = pick(["csi", "csi", "host"])
    choices = [pair(key) for key in ("name", "plugin_id", "namespace", "NAME", "unheard_of")]
    choices += [pair("capacity_min", sizes), pair("capacity_max", sizes), pairs("parameters")]
    choices += [
        pairs("parameters"),
        block("capability", map(pair, ["access_mode", "attachment_mode"])),
    ]
    if kind == "csi":
        flags = pair("mount_flags", ['["a", "b",]', "[]", '[\n"a"\n]', '["a", 1]'])
        segments = block("required", [block("topology", [pairs("segments")])])
        choices += [pairs("context"), pairs("secrets"), block("topology_request", [segments])]
        choices += [block("mount_options", [pair("fs_type"), flags]), pair("external_id")]
    else:
        keys = dice.sample(["attribute", "operator", "value", "regexp", "version"], 2)
        choices += [block("constraint", map(pair, keys)), pair("node_id"), pair("node_pool")]
    parts = [f'type = "{kind}"', 'id = "v"', *dice.sample(choices, dice.randrange(1, 6))]
    text = joined(dice.sample(parts, len(parts)))
    at = dice.randrange(len(text))
    return text[:at] + pick(["", *PIECES]) + text[at + 1 :] if dice.random() < 0.25 else text


def with_repeated_blocks(dice):
    """A volume file in HCL or JSON, whose blocks are often repeated or empty."""
    is_json, numbers = dice.random() < 0.5, count()
    # The CLI refuses JSON that has one key both as a list and as an object.
    listed = [*IN_LISTS, *(key for key in (*BLOCKS["csi"], "segments") if dice.random() < 0.5)]

    def body(shape):
        parts = []
        for key, inner in shape.items():
            if inner:
                parts += repeated(key, inner)
            else:
                texts = (f'"{next(numbers)}"' for _ in range(dice.choice([0, 1, 1, 1, 2])))
                parts += [pair(key, f"[{t}]" if key == "mount_flags" else t) for t in texts]
        return (", " if is_json else "\n").join(dice.sample(parts, len(parts)))

    def repeated(key, shape):
        times = dice.choice([0, 1, 1, 1, 2, 2, 3] if key != "segments" else [1, 2, 3])
        may_be_empty = key != "topology"  # which is always an error
        blocks = [
            "{}" if may_be_empty and dice.random() < 0.15 else f"{{{body(shape)}}}"
            for _ in range(times)
        ]
        if is_json and blocks and key in listed:
            cut = dice.randint(1, len(blocks))
            blocks = [f"[{', '.join(each)}]" for each in (blocks[:cut], blocks[cut:]) if each]
        return [pair(key, block) for block in blocks]

    def pair(key, value):
        if is_json:
            return f'"{key}": {value}'
        return f"{key} {value}" if value[0] == "{" and dice.random() < 0.8 else f"{key} = {value}"

    kind = dice.choice(["csi", "csi", "csi", "host"])
    parts = [pair("type", f'"{kind}"'), pair("id", '"v"')]
    for key, shape in dice.sample(list(BLOCKS[kind].items()), 2):
        parts += repeated(key, shape)
    return f"{{{', '.join(parts)}}}" if is_json else "\n".join([*parts, ""])


@pytest.mark.long
@pytest.mark.parametrize("generate", [as_typed, with_repeated_blocks])
def test_a_generated_file_gives_the_clis_request_or_an_error(tmp_path, record_property, generate):
    dice, read = random.Random(1), {}
    for number in range(int(os.environ.get("EXAMPLES", "200"))):
        (file := tmp_path / f"{number}.hcl").write_bytes(generate(dice).encode())
        for spec in generated.decoded(file.read_bytes()).specs:
            read[file] = wire.encode(spec.volume)
    with ThreadPoolExecutor(2) as pool:
        sent = dict(zip(read, pool.map(generated.sent_by_cli, read), strict=True))
    both = [file for file in read if sent[file] is not None]
    for file in both:
        assert essence(read[file], mask=False) == essence(sent[file], mask=False), file.read_text()
    record_property("compared", len(both))
    assert len(both) > (number + 1) // 2
    assert [file.read_text() for file in read if sent[file] is None] == []
