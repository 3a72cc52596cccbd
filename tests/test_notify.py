"""Messages: one for a pass, one when trouble begins and ends, and never in a volume's way."""

import re
import time

import pytest

from sandbox.agent import free_ports
from sandbox.cluster import eventually
from support import command
from support.receiver import HANG, Receiver
from volward.model.history import Event
from volward.model.volume import Key
from volward.notify import messages, outbox
from volward.notify.troubles import Trouble

ONE, TWO = {"tier": "1"}, {"tier": "2"}
NEVER = {"recreate": "never"}


@pytest.fixture
def chat():
    with Receiver() as started:
        yield started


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


def test_the_queue_is_bounded_and_keeps_the_newest(monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_DELAY", 0.01)
    box, sent, is_up = outbox.Outbox("chat", capacity=3), [], False

    def send(number):
        if not is_up:
            raise outbox.UndeliveredError("down")
        sent.append(number)

    for number in range(10):
        box.put(lambda number=number: send(number))
    eventually(lambda: box.results["retried"] > 1, "a retry", pause=0.01)
    is_up = True
    box.drain(time.monotonic() + 30)
    assert (sent, box.results["dropped"]) == ([7, 8, 9], 7)


def test_a_test_message(chat):
    assert command.run("notify", "--notify", chat.apprise).expect(0).out == "json-1: sent\n"
    assert chat.messages[0].startswith("volward/default: a test")
    chat.answer = lambda request: (403,)
    assert "refused" in command.run("notify", env={"VOLWARD_NOTIFY": chat.apprise}).expect(2).out


@pytest.mark.parametrize("url", ["s3cret", "nosuch://s3cret", "slack://s3cret"])
def test_a_url_that_cannot_be_read_is_not_shown(url):
    process = command.spawn("notify", "--notify", url, env={})
    refused = command.finish(process).expect(2)
    assert ("URL number 1" in refused.err, "s3cret" in refused.err) == (True, False)


@pytest.mark.parametrize(
    "live",
    [
        "@everyone",
        "<!channel>",
        "<@U1>",
        "#ops",
        "https://",
        "example.com",
        "](",
        "<a ",
        "10.0.0.1",
    ],
)
def test_users_text_pings_nobody_and_is_no_link(live):
    text = f"x {live} y"
    event = Event(
        serial="", volume=Key("csi", "default", text), action="create", reason=text, author=text
    )
    message = messages.news("default", [event], [Trouble("csi", text, "failed", text)], [])
    assert live not in message.title + message.body
    assert message.body.replace("\u200b", "").count(text) == 5


def test_a_message_fits_every_chat_however_long_its_parts():
    long = "a.b" * 1000
    done = [Event(serial="", volume=Key("csi", "n", long), action="create")] * 50
    troubles = [Trouble("csi", long, "blocked", long)] * 50
    assert len(messages.news("default", done, troubles, troubles).body) < 1900
