"""A small CSI plugin that speaks real gRPC and keeps each disk as a folder.

It runs in the caller's process, where a test can read its calls and make them fail.
"""

import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc  # type: ignore[import-untyped]

CREATE_DELETE, LIST, CLONE, EXPAND, NODE_EXPAND = 1, 3, 7, 9, 3
MIB = 1 << 20
Reply = dict[str, Any]


@dataclass(frozen=True)
class Habits:
    """The ways in which real plugins differ."""

    abilities: tuple[int, ...] = (CREATE_DELETE, LIST, CLONE, EXPAND)
    grows_online: bool = True
    # As democratic-csi's nfs-client: no size, the name is the ID, few characters are
    # allowed in it, and a repeated clone copies again.
    like_nfs: bool = False
    controller: bool = True


HABITS = {
    "folders": Habits(),
    "offline": Habits((CREATE_DELETE, EXPAND), grows_online=False),
    "nfs": Habits((CREATE_DELETE, CLONE), like_nfs=True),
    "shares": Habits((), controller=False),
}


class RefusedError(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = grpc.StatusCode[code]


@dataclass
class Disk:
    id: str
    name: str
    size: int
    parameters: dict[str, str]
    folder: Path
    mounts: set[str] = field(default_factory=set)


class Call(NamedTuple):
    method: str
    disk: str  # its name
    request: Any


@cache
def _wire() -> tuple[Any, dict[str, Any]]:
    """The services and the message classes of csi.proto."""
    with tempfile.NamedTemporaryFile() as out:
        here = Path(__file__).parent
        protoc.main(["protoc", f"-I{here}", f"--descriptor_set_out={out.name}", "csi.proto"])
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    return files[0].service, message_factory.GetMessages(files)


class Plugin:
    def __init__(self, name: str, habits: Habits, root: Path) -> None:
        self.name = name
        self.habits = habits
        self.socket = root / f"{name}.sock"
        self.folder = root / "disks" / name
        self.disks: dict[str, Disk] = {}
        self.calls: list[Call] = []
        # Each is called before a request is served. It may sleep, raise, or give the reply.
        self.hooks: list[Callable[[Call], Reply | None]] = []
        self._by_name: dict[str, Disk] = {}
        self._lock = threading.RLock()
        self._server = grpc.server(ThreadPoolExecutor(32), handlers=self._handlers())

    def start(self) -> None:
        self._server.add_insecure_port(f"unix:{self.socket}")
        self._server.start()
        self.socket.chmod(0o777)

    def stop(self) -> None:
        self._server.stop(None).wait()

    def add_disk(self, name: str, size: int = 0, parameters: dict[str, str] | None = None) -> Disk:
        disk_id = name if self.habits.like_nfs else f"disk-{uuid.uuid4().hex[:12]}"
        disk = Disk(disk_id, name, size, parameters or {}, self.folder / disk_id)
        disk.folder.mkdir(parents=True)
        self.disks[disk_id] = self._by_name[name] = disk
        return disk

    def erase(self, disk_id: str) -> None:
        if disk := self.disks.pop(disk_id, None):
            del self._by_name[disk.name]
            shutil.rmtree(disk.folder)

    def _handlers(self) -> list[grpc.GenericRpcHandler]:
        services, messages = _wire()
        handlers = []
        for service in services:
            methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
                method.name: grpc.unary_unary_rpc_method_handler(
                    partial(self._serve, method.name, messages[method.output_type[1:]]),
                    messages[method.input_type[1:]].FromString,
                    lambda reply: reply.SerializeToString(),
                )
                for method in service.method
            }
            handlers.append(grpc.method_handlers_generic_handler(f"csi.v1.{service.name}", methods))
        return handlers

    def _serve(self, method: str, reply: Any, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            if subject := getattr(request, "name", "") or getattr(request, "volume_id", ""):
                disk = self.disks.get(subject)
                call = Call(method, disk.name if disk else subject, request)
                self.calls.append(call)
                for hook in list(self.hooks):
                    if (answer := hook(call)) is not None:
                        return reply(**answer)
            with self._lock:
                handler = getattr(self, re.sub("([A-Z])", r"_\1", method).lower())
                return reply(**(handler(request) or {}))
        except RefusedError as refusal:
            context.abort(refusal.code, str(refusal))

    def _probe(self, _: Any) -> None:
        """An empty reply means ready."""

    def _get_plugin_info(self, _: Any) -> Reply:
        return {"name": f"{self.name}.sandbox", "vendor_version": "1.0.0"}

    def _get_plugin_capabilities(self, _: Any) -> Reply:
        return _abilities((1,) if self.habits.controller else ())

    def _controller_get_capabilities(self, _: Any) -> Reply:
        return _abilities(self.habits.abilities)

    def _node_get_capabilities(self, _: Any) -> Reply:
        return _abilities((NODE_EXPAND,))

    def _node_get_info(self, _: Any) -> Reply:
        return {"node_id": "sandbox"}

    def _create_volume(self, request: Any) -> Reply:
        like_nfs, wanted = self.habits.like_nfs, request.capacity_range
        if like_nfs and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}", request.name):
            raise RefusedError("INVALID_ARGUMENT", "the name has a character that is not allowed")
        source = self._find(request.source.volume.id) if request.source.volume.id else None
        size = 0 if like_nfs else _rounded(wanted.required_bytes or wanted.limit_bytes or MIB)
        if source and size < source.size:
            raise RefusedError("OUT_OF_RANGE", "a clone cannot be smaller than its source")
        known = self._by_name.get(request.name)
        if known and known.size and not size <= known.size <= (wanted.limit_bytes or known.size):
            raise RefusedError("ALREADY_EXISTS", "a disk of that name has another size")
        disk = known or self.add_disk(request.name, size, dict(request.parameters))
        if source and (like_nfs or not known):
            shutil.copytree(source.folder, disk.folder, dirs_exist_ok=True)
        return _entry(disk)

    def _delete_volume(self, request: Any) -> None:
        self.erase(request.volume_id)  # even while it is mounted, as real plugins do

    def _validate_volume_capabilities(self, request: Any) -> None:
        self._find(request.volume_id)

    def _list_volumes(self, _: Any) -> Reply:
        return {"entries": [_entry(disk) for disk in self.disks.values()]}

    def _controller_expand_volume(self, request: Any) -> Reply:
        disk = self._find(request.volume_id)
        if disk.mounts and not self.habits.grows_online:
            raise RefusedError("FAILED_PRECONDITION", "the disk is attached")
        disk.size = max(disk.size, _rounded(request.capacity_range.required_bytes))
        return {"capacity_bytes": disk.size, "node_expansion_required": True}

    def _node_expand_volume(self, request: Any) -> Reply:
        return {"capacity_bytes": self._find(request.volume_id).size}

    def _node_publish_volume(self, request: Any) -> None:
        if self.habits.controller:
            self._find(request.volume_id).mounts.add(request.target_path)

    def _node_unpublish_volume(self, request: Any) -> None:
        if disk := self.disks.get(request.volume_id):
            disk.mounts.discard(request.target_path)

    def _find(self, disk_id: str) -> Disk:
        if disk_id not in self.disks:
            raise RefusedError("NOT_FOUND", f"no disk {disk_id}")
        return self.disks[disk_id]


def _rounded(size: int) -> int:
    return -(-size // MIB) * MIB


def _abilities(types: tuple[int, ...]) -> Reply:
    return {"abilities": [{"kind": {"type": each}} for each in types]}


def _entry(disk: Disk) -> Reply:
    context = {"folder": disk.id}
    return {"volume": {"capacity_bytes": disk.size, "volume_id": disk.id, "context": context}}
