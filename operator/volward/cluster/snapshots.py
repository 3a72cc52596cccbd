"""Nomad's snapshot routes, one snapshot per request: a failed batch would lose the IDs."""

from collections.abc import Mapping

from volward.cluster.client import Nomad, repeatable
from volward.cluster.errors import ForeignAnswerError, NomadError
from volward.cluster.volumes import WRITE_TIMEOUT
from volward.cluster.wire import Wire
from volward.model.errors import Fault
from volward.model.volume import Volume

_ROUTE = "volumes/snapshot"


class Answer(Wire):
    id: str
    create_time: int = 0  # in seconds
    is_ready: bool = False


class _Answers(Wire):
    snapshots: list[Answer] | None
    next_token: str = ""


def take(nomad: Nomad, name: str, source: Volume, parameters: Mapping[str, str]) -> Answer:
    """Take a snapshot, or poll for one: a plugin answers a known name with that snapshot."""
    asked = {"Name": name, "SourceVolumeID": source.id, "Secrets": source.secrets}
    body = {"Snapshots": [asked | {"Parameters": parameters}]}
    reply = nomad.send("put", _ROUTE, body, timeout=WRITE_TIMEOUT, namespace=source.namespace)
    answers = reply.parse(_Answers).snapshots
    if not answers or not answers[0].id:
        raise ForeignAnswerError(Fault.UNCLEAR, "the answer names no snapshot")
    return answers[0]


def delete(nomad: Nomad, snapshot_id: str, volume: Volume) -> None:
    """Delete a snapshot. `volume` gives the plugin, the namespace for the ACL, and the secrets."""
    try:
        nomad.send(
            "delete",
            _ROUTE,
            timeout=WRITE_TIMEOUT,
            headers=_header(volume.secrets),
            plugin_id=volume.plugin_id,
            snapshot_id=snapshot_id,
            namespace=volume.namespace,
        )
    except NomadError as error:
        if error.fault is not Fault.GONE:
            raise


def listed(nomad: Nomad, volume: Volume) -> frozenset[str]:
    """The IDs of every snapshot that this volume's plugin has."""
    found: set[str] = set()
    token = None
    while token != "":
        page = _page(nomad, volume, token)
        found.update(each.id for each in page.snapshots or ())
        token = "" if page.next_token == token else page.next_token
    return frozenset(found)


@repeatable
def _page(nomad: Nomad, volume: Volume, token: str | None) -> _Answers:
    reply = nomad.send(
        "get",
        _ROUTE,
        headers=_header(volume.secrets),
        plugin_id=volume.plugin_id,
        namespace=volume.namespace,
        per_page=1000,
        next_token=token,
    )
    return reply.parse(_Answers)


def unsendable(secrets: Mapping[str, str]) -> list[str]:
    """Return the names of the secrets that do not fit Nomad's header of `name=value,...` pairs."""
    return [
        name
        for name, value in secrets.items()
        if "=" in name or not _fits(name) or not _fits(value)
    ]


def _fits(text: str) -> bool:
    return "," not in text and text.isprintable() and text == text.strip()


def _header(secrets: Mapping[str, str]) -> dict[str, bytes]:
    left_out = unsendable(secrets)
    pairs = [f"{name}={value}" for name, value in secrets.items() if name not in left_out]
    return {"X-Nomad-CSI-Secrets": ",".join(pairs).encode()} if pairs else {}
