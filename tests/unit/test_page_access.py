"""How long, and within which bounds, the page remembers tokens and sessions."""

from types import SimpleNamespace

import pytest

from volward.daemon import access, rate_limit, sessions
from volward.daemon.access import Access, Verdict
from volward.model.errors import VolwardError


@pytest.fixture
def gate(monkeypatch):
    """An `Access` whose Nomad accepts the tokens in `good`, on a clock that the test moves."""
    state = SimpleNamespace(now=0.0, good={"good"}, is_down=False, asked=[])
    monkeypatch.setattr(rate_limit, "time", SimpleNamespace(monotonic=lambda: state.now))

    def ask_nomad(token):
        state.asked.append(token)
        if state.is_down:
            raise VolwardError("down")
        return token in state.good

    state.access = Access(ask_nomad, lambda: state.now)
    state.verdict = state.access.verdict
    return state


def test_a_verdict_is_remembered_briefly(gate):
    assert [gate.verdict(each) for each in ("good", "bad") * 2] == [
        Verdict.ACCEPTED,
        Verdict.REFUSED,
    ] * 2
    gate.good, gate.now = {"bad"}, access.FRESH_FOR
    assert (gate.verdict("good"), gate.verdict("bad")) == (Verdict.REFUSED, Verdict.ACCEPTED)
    assert gate.asked == ["good", "bad"] * 2


def test_an_outage_admits_for_a_bounded_time_those_last_accepted(gate):
    gate.good.add("revoked")
    assert gate.verdict("good") is gate.verdict("revoked") is Verdict.ACCEPTED
    gate.good, gate.now = {"good", "new"}, access.FRESH_FOR
    assert gate.verdict("revoked") is Verdict.REFUSED
    gate.is_down, gate.now, gate.asked = True, access.OUTAGE_GRACE - 1, []
    assert gate.verdict("good") is Verdict.ACCEPTED
    assert gate.verdict("revoked") is gate.verdict("new") is Verdict.UNKNOWN
    assert gate.asked == ["good"]
    gate.now += 2
    assert gate.verdict("good") is Verdict.UNKNOWN


def test_many_bad_tokens_cost_bounded_work_and_memory_and_shut_out_no_viewer(gate):
    gate.verdict("good")
    gate.now, gate.asked = access.FRESH_FOR, []
    assert {gate.verdict(f"bad{n}") for n in range(500)} == {Verdict.REFUSED, Verdict.TOO_MANY}
    assert (len(gate.asked), gate.verdict("good")) == (rate_limit.BURST, Verdict.ACCEPTED)
    for number in range(2 * access.MAX_REMEMBERED):
        gate.now += 1
        gate.verdict(f"slow{number}")
    gate.is_down = True
    assert len(gate.access._refused) == access.MAX_REMEMBERED
    assert gate.verdict("good") is Verdict.ACCEPTED


def test_a_session_ends_with_time_or_when_there_are_too_many():
    now = [0.0]
    known = sessions.Sessions("a copy", lambda: now[0])
    oldest, *_, newest = (
        known.begin(f"token{n}", over_tls=False).partition(";")[0]
        for n in range(sessions.MAX_SESSIONS + 1)
    )
    assert (known.token(oldest), known.token(f'odd="{{ ; {newest}')) == ("", "token1000")
    now[0] = sessions.LASTS
    assert known.token(newest) == ""
