"""Files against what the real CLI sent for them, or its refusal, as recorded in syntax/."""

import json
from pathlib import Path

import pytest

from support.command import run
from support.generated import decoded
from volward.model.secrets import MASK

SAMPLES = Path(__file__).parents[1] / "syntax"
FILES = sorted(
    path
    for path in SAMPLES.iterdir()
    if path.suffix in (".hcl", ".json") and not path.name.endswith(".expected.json")
)
# Nomad takes these, and sends something else than their author meant.
REFUSED = {
    "csi-go-field-names": "did you mean capacity_min",
    "form-labelled-block": "drops a block with a label",
    "json-api-shape": "did you mean plugin_id",
    "json-topology-objects": "Nomad drops this",
    "key-unknown-top": "did you mean capacity_min",
    "size-commas": "1,5G is 15G",
    "size-list": "takes a single value",
    "size-wraps-negative": "too large",
    "syntax-truncated-value": "cut off",
    "topology-empty": "a topology needs segments",
    "topology-typo": "did you mean segments",
}
# Nomad refuses these, whose meaning is plain.
ACCEPTED = {
    "json-empty-list": {"ID": "v", "MountOptions": {"FSType": "xfs"}},
    "json-escaped-slash": {"ID": "a/b"},
    "json-surrogate-pair": {"ID": "v", "Name": "😀"},
    "syntax-bom": {"ID": "v"},
}


def essence(value, *, mask=True):
    """Without what is empty, and with what `render` masks masked."""
    if isinstance(value, list):
        return [essence(each, mask=mask) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, each in value.items():
        if key == "Secrets" and each and mask:
            kept[key] = dict.fromkeys(each, MASK)
        elif key == "MountFlags" and each and mask:
            kept[key] = [MASK] * len(each)
        elif key in ("Parameters", "Context", "Segments", "Secrets") and each:
            kept[key] = each
        elif key != "ResourceExhausted" and (inner := essence(each, mask=mask)):
            kept[key] = inner
    return kept


def sent(request):
    body = request["body"]
    return essence(body["Volumes"][0] if "Volumes" in body else body["Volume"])


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_gives_nomads_request_or_a_positioned_error(path):
    result = run("render", path)
    recorded = path.with_suffix(".expected.json")
    if path.stem in ACCEPTED:
        assert essence(result.expect(0).json[0]["volume"]) == ACCEPTED[path.stem]
    elif path.stem in REFUSED or not recorded.exists():
        assert result.expect(2).json == []
        assert result.err.startswith(f"{path}:")
        assert REFUSED.get(path.stem, ": error: ") in result.err
    else:
        assert essence(result.expect(0).json[0]["volume"]) == sent(json.loads(recorded.read_text()))


@pytest.mark.parametrize(
    ("sample", "warnings"),
    [
        ("repeat-segments.hcl", []),
        ("repeat-required-after-empty.hcl", [(6, "required", 5)]),
        ("repeat-topology-request-then-empty.hcl", [(4, "topology_request", 4)]),
        ("repeat-mount-options-after-empty.hcl", [(4, "mount_options", 3)]),
    ],
)
def test_a_block_that_nomad_passes_over_gets_a_warning(sample, warnings):
    found = [
        (each.line, each.message) for each in decoded((SAMPLES / sample).read_bytes()).problems
    ]
    assert found == [
        (line, f"{key} is repeated; Nomad uses the one on line {used}")
        for line, key, used in warnings
    ]


def test_a_block_that_nomad_passes_over_in_a_json_list_gets_a_warning():
    text = b'{"type": "csi", "id": "v", "mount_options": [\n{"fs_type": "a"},\n{"fs_type": "b"}]}'
    (problem,) = decoded(text).problems
    assert problem.message == "mount_options is repeated; Nomad uses the one on line 2"


def test_at_least_90_samples_have_the_same_outcome_as_the_cli():
    assert len(FILES) - len(REFUSED) - len(ACCEPTED) >= 90
