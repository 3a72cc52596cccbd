"""The receivers of messages, by way of Apprise. Their URLs are secrets."""

import logging
import re
from collections.abc import Sequence

from apprise import Apprise, AppriseAsset, NotifyFormat

from volward.model.errors import VolwardError
from volward.notify.messages import Message
from volward.notify.outbox import UndeliveredError

_TIMEOUT = 30


class Channel:
    def __init__(self, number: int, url: str) -> None:
        logging.getLogger("apprise").disabled = True  # it would quote a URL that it cannot read
        asset = AppriseAsset(
            app_id="volward", image_url_mask="", image_url_logo="", http_redirects=False
        )
        self._apprise = Apprise(asset=asset)
        if not self._apprise.add(url):
            raise VolwardError(
                f"--notify URL number {number} is not one that Apprise knows, or lacks a part; "
                "it is not shown, since it may hold a secret"
            )
        service = re.sub("[^a-z0-9]+", "-", str(self._apprise[0].service_name).lower())
        self.name = f"{service}-{number}"

    def send(self, message: Message) -> None:
        """Send a message. The error gives no cause, since Apprise tells only whether it worked."""
        is_sent = self._apprise.notify(
            message.body, message.title, message.level, NotifyFormat.TEXT, timeout=_TIMEOUT
        )
        if not is_sent:
            raise UndeliveredError("the receiver refused the message, or did not answer")


def connect(urls: Sequence[str]) -> list[Channel]:
    return [Channel(number, url) for number, url in enumerate(urls, 1)]
