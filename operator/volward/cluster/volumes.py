"""Nomad's volume routes, one volume per request."""

from msgspec.structs import replace

from volward.cluster import wire
from volward.cluster.client import Nomad, job_route, repeatable, route
from volward.cluster.connection import READ_TIMEOUT
from volward.cluster.errors import EmptyAnswerError, ForeignAnswerError, NomadError
from volward.model.errors import Fault
from volward.model.live import Live
from volward.model.ops import LONGEST_CALL
from volward.model.volume import Mode, Volume, VolumeType

WRITE_TIMEOUT = LONGEST_CALL


def read(nomad: Nomad, kind: VolumeType, namespace: str, volume_id: str) -> Live | None:
    path = route("volume", kind, volume_id)
    if kind == "csi":
        csi = nomad.read(path, wire.CsiVolume, namespace=namespace)
        return csi.live() if csi else None
    host = nomad.read(path, wire.HostVolume, namespace=namespace)
    return host.live() if host else None


def listed(nomad: Nomad, kind: VolumeType, namespace: str = "*", **filters: str) -> list[wire.Stub]:
    reply = nomad.query("volumes", type=kind, namespace=namespace, **filters)
    return reply.parse_list(list[wire.Stub])


@repeatable
def table_index(nomad: Nomad, kind: VolumeType, namespace: str) -> int | None:
    """Return the Raft index of the volume table, or None if this Nomad lacks that volume type."""
    reply = nomad.send("get", "volumes", type=kind, namespace=namespace, per_page=1)
    if not reply.body and kind == "host" and predates_host_volumes(nomad, namespace):
        return None
    reply.parse_list(list[wire.Stub])
    return reply.raft_index


def predates_host_volumes(nomad: Nomad, namespace: str) -> bool:
    """Whether Nomad is older than 1.10, and so has no dynamic host volumes.

    It then answers the list of host volumes with an empty 200, and the list of their claims with an
    empty 404. Either answer alone could be a proxy's.
    """
    if nomad.send("get", "volumes", type="host", namespace=namespace, per_page=1).body:
        return False
    try:
        nomad.send("get", "volumes/claims", namespace=namespace, per_page=1)
    except EmptyAnswerError:
        return True
    return False


class _Written(wire.Wire):
    warnings: str = ""


def write(nomad: Nomad, mode: Mode, volume: Volume) -> str:
    """Create or register a volume, and return Nomad's warnings, which may echo a secret.

    For an existing ID, both calls replace the volume's whole record.
    """
    body: wire.Json
    if volume.type == "host":
        path, body = route("volume", "host", mode), {"Volume": wire.encode(volume)}
    else:
        verb = ["create"] if mode == "create" else []
        path, body = route("volume", "csi", volume.id, *verb), {"Volumes": [wire.encode(volume)]}
    reply = nomad.send("put", path, body, timeout=WRITE_TIMEOUT, namespace=volume.namespace)
    # Only the register of a CSI volume, before Nomad 1.10, answers with no body.
    if not reply.body and not (
        (volume.type, mode) == ("csi", "register") and _exists(nomad, volume)
    ):
        raise _without_effect()
    try:
        return reply.parse(_Written).warnings
    except ForeignAnswerError:
        return ""  # the next read tells what became of the write


def free_name(nomad: Nomad, volume: Volume, name: str) -> None:
    """Release a renamed host volume's old name, which its node keeps locked.

    Only a failed write under that name lifts the lock. So this registers the volume on a path that
    cannot exist, which changes nothing else.
    """
    try:
        write(nomad, "register", replace(volume, name=name, host_path="/dev/null/volward"))
    except NomadError as error:
        if error.fault not in (Fault.GONE, Fault.STALE):  # freed, or another volume has the lock
            raise


def deregister(nomad: Nomad, volume: Volume) -> None:
    """Deregister a volume. For a host volume with no plugin that is a delete: the data stays."""
    _remove(nomad, volume, READ_TIMEOUT)


def delete(nomad: Nomad, volume: Volume) -> None:
    verb = ["delete"] if volume.type == "csi" else []
    _remove(nomad, volume, WRITE_TIMEOUT, *verb)


def _remove(nomad: Nomad, volume: Volume, timeout: float, *verb: str) -> None:
    path = route("volume", volume.type, volume.id, *verb)
    nomad.send("delete", path, timeout=timeout, namespace=volume.namespace)
    # Nomad's answer has nothing by which to tell it from a proxy's 200.
    if _exists(nomad, volume):  # guard: delete-is-read-back
        raise _without_effect()


def _exists(nomad: Nomad, volume: Volume) -> bool:
    try:
        return read(nomad, volume.type, volume.namespace, volume.id) is not None
    except NomadError as error:
        # The write may well have happened, whatever kept this read from being answered.
        raise NomadError(Fault.UNCLEAR, f"cannot read the change back: {error}") from None


def _without_effect() -> ForeignAnswerError:
    return ForeignAnswerError(Fault.UNCLEAR, "the change got HTTP 200, but it does not read back")


class _Evaluation(wire.Wire):
    eval_id: str


def evaluate(nomad: Nomad, namespace: str, job: str) -> None:
    nomad.call(_Evaluation, nomad.job(namespace).evaluate_job, job_route(job))


class _External(wire.Wire):
    external_id: str


class _Page(wire.Wire):
    volumes: list[_External] | None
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
