"""Messages: one for a pass, one when trouble begins and ends, and never in a volume's way."""

import re

import pytest

from sandbox.agent import free_ports
from sandbox.cluster import eventually
from support.receiver import HANG, Receiver

ONE, TWO = {"tier": "1"}, {"tier": "2"}
NEVER = {"recreate": "never"}


@pytest.mark.long
def test_one_message_sums_up_500_changes_and_a_quiet_pass_sends_none(own_cluster, new_site, chat):
    site = new_site(own_cluster(clients=1))
    for number in range(500):
        site.csi(f"v{number}")
    for _ in range(2):
        site.apply("--notify", chat.apprise).expect(0)
    (message,) = chat.messages
    assert message.startswith(f"volward/{site.ns}: 500 created\n")
    assert "and 494 more" in message
    assert len(site.run("history", "--format=json").json) == 500


def test_trouble_is_told_once_also_across_a_failover_and_so_is_its_end(site, chat):
    site.csi(parameters=ONE, volward=NEVER)
    first = site.loop("--interval=200ms", VOLWARD_NOTIFY=chat.apprise)
    assert "db created" in chat.message(1)
    site.csi(parameters=TWO, volward=NEVER)
    assert re.search(
        "db is blocked: parameters.*tier.*: this cannot change in place", chat.message(2)
    )

    second = site.loop("--interval=200ms", VOLWARD_NOTIFY=chat.apprise)
    assert first.stop() == 0
    eventually(lambda: (second.metric('volward_passes_total{result="blocked"}') or 0) > 3, "passes")
    site.apply("--notify", chat.apprise).expect(3)
    site.csi(parameters=ONE, volward=NEVER)
    assert "db has recovered" in chat.message(3)

    site.write("db.hcl", 'type = "csi"\nid = ')
    assert re.search("hcl has failed: line 2", chat.message(4))
    site.csi(parameters=ONE, volward=NEVER)
    assert "hcl has recovered" in chat.message(5)
    assert second.stop() == 0
    assert len(chat.messages) == 5
    assert "s3cret" not in first.log.read_text() + second.log.read_text() + str(site.variables())


def test_another_reason_to_be_blocked_is_news(site, chat):
    site.csi(parameters=ONE, volward=NEVER)
    site.apply().expect(0)
    for size in ("1GiB", "3GiB", "4GiB"):
        site.csi(
            parameters=TWO if size == "1GiB" else ONE,
            capacity_min=size,
            volward=NEVER | {"max_capacity": "2GiB"},
        )
        site.apply("--notify", chat.apprise).expect(3)
    assert ["max_capacity" in each for each in chat.messages] == [False, True]


def test_retries_of_a_volume_that_fails_are_no_news(site, chat):
    site.csi()
    site.fail("CreateVolume", "INVALID_ARGUMENT", times=3)
    loop = site.loop(VOLWARD_NOTIFY=chat.apprise)
    assert "1 created, 1 recovered" in chat.message(2)
    loop.stop()
    assert [each.json["type"] for each in chat.taken] == ["failure", "success"]


@pytest.mark.parametrize("trouble", [HANG, (429,), (500,), "down"], ids=str)
def test_a_receiver_in_trouble_delays_no_volume_shows_in_a_metric_and_is_retried(site, trouble):
    (port,) = free_ports(1)
    url = f"json://127.0.0.1:{port}/s3cret?rto=1"
    site.csi()
    loop = site.loop("--interval=200ms", VOLWARD_NOTIFY=url)
    retried = 'volward_deliveries_total{receiver="json-1",result="retried"}'
    if trouble == "down":
        eventually(lambda: loop.metric(retried), "a retry")
    with Receiver(port) as chat:
        chat.answer = lambda request: (503,) if trouble == "down" else trouble
        site.csi("more")
        loop.until("more", "in_sync")
        eventually(lambda: loop.metric(retried), "a retry")
        assert loop.metric('volward_deliveries_waiting{receiver="json-1"}')

        chat.answer = lambda request: None

        eventually(lambda: "more created" in "".join(chat.messages), "the last message")
        assert "db created" in chat.messages[0]
    assert "s3cret" not in loop.log.read_text() + loop.get("/metrics").text


def test_nor_does_it_change_applys_exit_code(site, chat, monkeypatch):
    monkeypatch.setattr("volward.cli.plans._DELIVER_WITHIN", 0.5)
    chat.answer = lambda request: HANG
    site.csi()
    assert "delivery.dropped" in site.apply("--notify", chat.apprise).expect(0).err
