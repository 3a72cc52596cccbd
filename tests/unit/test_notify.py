"""Messages without a cluster: their queue, their URLs, and the text that a chat gets."""

import time

import pytest

from sandbox.cluster import eventually
from support import command
from volward.model.history import Event
from volward.model.volume import Key
from volward.notify import messages, outbox
from volward.notify.troubles import Trouble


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
