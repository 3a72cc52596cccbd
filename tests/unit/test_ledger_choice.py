"""Every command that is given an --environment uses that environment's ledger, or none."""

import pytest

from volward.commands.ledger_choice import Pinned, Request, decide
from volward.model.errors import VolwardError

UNNAMED, STAGING = Request("staging", "default", is_named=False), Pinned("staging", True)


def test_several_ledgers_of_one_environment_need_a_name():
    ledgers = {"eu": STAGING, "us": STAGING}
    with pytest.raises(VolwardError, match="--name eu or --name us"):
        decide(UNNAMED, ledgers)
    assert decide(UNNAMED._replace(name="us", is_named=True), ledgers) == "us"


@pytest.mark.parametrize("pinned", [Pinned("", True), Pinned(None, True)])
def test_a_ledger_with_no_environment_gets_one_only_by_new_source(pinned):
    with pytest.raises(VolwardError, match="--new-source"):
        decide(UNNAMED, {"default": pinned})
    assert decide(UNNAMED._replace(moves_the_pin=True), {"default": pinned}) == "default"
