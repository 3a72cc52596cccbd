"""Nomad's volume routes, one volume a request."""

from volward.cluster import wire
from volward.cluster.client import Nomad, route
from volward.model.live import Live
from volward.model.volume import Mode, Volume, VolumeType

# Nomad gives a plugin two minutes a call, and an expansion makes two.
WRITE_TIMEOUT = 270


def read(nomad: Nomad, kind: VolumeType, namespace: str, volume_id: str) -> Live | None:
    path = route("volume", kind, volume_id)
    if kind == "csi":
        csi = nomad.read(path, wire.CsiVolume, namespace=namespace)
        return csi.live() if csi else None
    host = nomad.read(path, wire.HostVolume, namespace=namespace)
    return host.live() if host else None


def listed(nomad: Nomad, kind: VolumeType, namespace: str = "*", **filters: str) -> list[wire.Stub]:
    reply = nomad.query("volumes", type=kind, namespace=namespace, **filters)
    return reply.parse(list[wire.Stub]) if reply.body.strip() not in (b"", b"null") else []


def write(nomad: Nomad, mode: Mode, volume: Volume) -> None:
    """Creates or registers. On an existing ID either one replaces the whole record."""
    body: wire.Json
    if volume.type == "host":
        path, body = route("volume", "host", mode), {"Volume": wire.encode(volume)}
    else:
        path = route("volume", "csi", volume.id) + "/create" * (mode == "create")
        body = {"Volumes": [wire.encode(volume)]}
    nomad.send("put", path, body, timeout=WRITE_TIMEOUT, namespace=volume.namespace)


def deregister(nomad: Nomad, volume: Volume) -> None:
    """For a host volume with no plugin, Nomad's delete is a deregister: the data stays."""
    nomad.send("delete", route("volume", volume.type, volume.id), namespace=volume.namespace)


def delete(nomad: Nomad, volume: Volume) -> None:
    path = route("volume", volume.type, volume.id) + "/delete" * (volume.type == "csi")
    nomad.send("delete", path, timeout=WRITE_TIMEOUT, namespace=volume.namespace)


def evaluate(nomad: Nomad, namespace: str, job: str) -> None:
    nomad.send("put", route("job", job, "evaluate"), {"JobID": job}, namespace=namespace)


class _External(wire.Wire):
    external_id: str


class _Page(wire.Wire):
    volumes: list[_External] | None = None
    next_token: str = ""


def backing(nomad: Nomad, plugin: str, namespace: str) -> frozenset[str]:
    """The external IDs of every disk that a plugin has."""
    found: set[str] = set()
    token = None
    while token != "":
        reply = nomad.query(
            "volumes/external", plugin_id=plugin, namespace=namespace, next_token=token
        )
        page = reply.parse(_Page)
        found.update(each.external_id for each in page.volumes or ())
        token = "" if page.next_token == token else page.next_token
    return frozenset(found)
