"""How often a harmless request is sent again, on a clock that the test moves."""

import time

import pytest

from volward.cluster.client import repeatable
from volward.cluster.errors import NomadError
from volward.model.errors import Fault


@pytest.mark.parametrize(
    ("fault", "takes", "attempts"),
    [
        (Fault.REFUSED, 0, 1),
        (Fault.PASSING, 0, 5),
        (Fault.UNCLEAR, 0, 5),
        (Fault.UNCLEAR, 3, 3),
        (Fault.UNCLEAR, 5, 2),
        (Fault.UNCLEAR, 20, 1),
    ],
)
def test_retries_end_after_five_attempts_or_eight_seconds(monkeypatch, fault, takes, attempts):
    spent, sent = [], []
    monkeypatch.setattr(time, "monotonic", lambda: sum(spent))
    monkeypatch.setattr(time, "sleep", spent.append)

    @repeatable
    def request(path):
        sent.append(path)
        time.sleep(takes)
        raise NomadError(fault, "no")

    with pytest.raises(NomadError):
        request("volumes")
    assert sent == ["volumes"] * attempts
