"""When a standby offers to lead, and when a leader accepts."""

import threading

import pytest

from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.daemon.handover import Handover
from volward.daemon.poller import SourcePoller
from volward.model.status import Status
from volward.source.git import GitError
from volward.source.remote import RejectedError
from volward.state import offers
from volward.state import status as status_store


class Source:
    def __init__(self, error):
        self.error = error

    def fetch(self):
        if self.error:
            raise self.error

    def tree(self):
        return None


@pytest.fixture
def variables(site, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    return Variables(Nomad(), "default", site.ns)


def polled(source):
    poller = SourcePoller(source, 1, on_change=lambda: None)
    poller.fetch()
    return poller


def test_an_offer_counts_once_and_only_while_the_failure_that_it_names_lasts(variables):
    source = Source(GitError("down"))
    poller = polled(source)
    handover = Handover(variables, poller, 1)

    def makes_way():
        accepted = threading.Event()
        handover.consider_offer(accepted.set)
        return accepted.is_set()

    assert not makes_way()
    offers.make(variables, "standby", poller.unreadable_since - 1)
    assert not makes_way()
    offers.make(variables, "standby", poller.unreadable_since)
    assert (makes_way(), makes_way()) == (True, False)
    offers.make(variables, "standby", poller.unreadable_since)
    source.error = None
    assert not makes_way()


def test_a_leader_that_rejects_a_commit_seeks_no_copy_that_would_take_it():
    assert polled(Source(RejectedError("not signed"))).unreadable_since is None


@pytest.mark.parametrize(
    ("leaders_failure", "own_error", "offered"),
    [
        (1.5, None, True),
        (None, None, False),
        (1.5, GitError("down"), False),
        (1.5, RejectedError("not signed"), False),
    ],
)
def test_a_standby_offers_only_what_the_leader_lacks(
    variables, leaders_failure, own_error, offered
):
    status_store.publish(variables, Status(leader="leader", unreadable_since=leaders_failure))
    Handover(variables, polled(Source(own_error)), 1).offer_if_needed("standby")
    offer = offers.read(variables)
    assert bool(offer and offer.answers(1.5)) == offered
