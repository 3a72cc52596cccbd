"""What `validate` says of a `grow` block."""

import pytest

from support.command import run
from support.files import csi_file

CEILING = {"max_capacity": "1TiB"}


@pytest.mark.parametrize(
    ("settings", "fields", "code", "words"),
    [
        (CEILING | {"grow": {"above": "80 %", "by": "10GiB", "rest": "1h"}}, {}, 0, "1 valid"),
        ({"grow": {}}, {}, 0, "1 valid"),
        ({"grow": {"above": "80%"}}, {}, 2, "grow needs a ceiling"),
        (CEILING | {"grow": {"above": 0.8}}, {}, 2, 'from "1%" to "99%"'),
        (CEILING | {"grow": {"above": "100%"}}, {}, 2, 'from "1%" to "99%"'),
        (CEILING | {"grow": {"by": 25}}, {}, 2, "by needs its unit"),
        (CEILING | {"grow": {"abov": "80%"}}, {}, 2, "above"),
        (CEILING | {"grow": {"by": "9%"}}, {"capacity_max": "1GiB"}, 0, "never goes past"),
    ],
)
def test_a_grow_block(tmp_path, settings, fields, code, words):
    (tmp_path / "db.hcl").write_text(csi_file(capacity_min="1GiB", volward=settings, **fields))
    result = run("validate", tmp_path).expect(code)
    assert words in result.out + result.err
