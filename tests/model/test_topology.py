"""A topology that a disk still fits, or may fit, never empties it."""

import pytest

from support.model import Model, spec
from volward.model.volume import TopologyRequest

A, B, RACK = {"zone": "a"}, {"zone": "b"}, {"rack": "1"}


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ([A], [A, B], True),
        ([A | RACK], [A, RACK], True),
        ([], [A], True),
        ([A], [B], False),
        ([A], [A | RACK], False),
    ],
)
def test_which_edits_a_discard_consents_to(old, new, is_kept):
    def file(required):
        request = TopologyRequest(required=tuple(required))
        return spec(settings={"recreate": "discard"}, topology_request=request)

    model = Model()
    model.settle(file(old))
    model.disk("db").data = "rows"
    model.declare(file(new))
    model.apply()
    assert (model.disk("db").data == "rows") == is_kept
