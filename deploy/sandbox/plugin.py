"""A small CSI plugin that speaks real gRPC and keeps each disk as a folder.

It runs in the caller's process, where a test can read its calls and make them fail.
"""

import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc  # type: ignore[import-untyped]

from sandbox.controller import ZONE, Controller, Reply, abilities
from sandbox.habits import Habits
from sandbox.storage import RefusedError, Storage

CONTROLLER_SERVICE, NODE_EXPAND = 1, 3
_SUBJECTS = ("source_volume_id", "name", "volume_id", "snapshot_id")


class Call(NamedTuple):
    method: str
    disk: str  # its name, or that of a snapshot's source. A list of snapshots has none
    request: Any


@cache
def wire() -> tuple[Any, dict[str, Any]]:
    """The services and the message classes of csi.proto."""
    with tempfile.NamedTemporaryFile() as out:
        here = Path(__file__).parent
        protoc.main(["protoc", f"-I{here}", f"--descriptor_set_out={out.name}", "csi.proto"])
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    return files[0].service, message_factory.GetMessages(files)


class Identity:
    def __init__(self, name: str, habits: Habits) -> None:
        self._name, self._habits = name, habits

    def probe(self, _: Any) -> None:
        """An empty reply means ready."""

    def get_plugin_info(self, _: Any) -> Reply:
        return {"name": self._habits.provider or f"{self._name}.sandbox", "vendor_version": "1.0.0"}

    def get_plugin_capabilities(self, _: Any) -> Reply:
        return abilities(CONTROLLER_SERVICE) if self._habits.controller else abilities()


class Node:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def node_get_capabilities(self, _: Any) -> Reply:
        return abilities(NODE_EXPAND)

    def node_get_info(self, _: Any) -> Reply:
        return {"node_id": "sandbox", "topology": {"segments": ZONE}}

    def node_expand_volume(self, request: Any) -> Reply:
        return {"capacity_bytes": self._storage.find(request.volume_id).size}

    def node_publish_volume(self, request: Any) -> None:
        if self._storage.habits.controller:
            disk = self._storage.find(request.volume_id)
            if not disk.mountable:
                raise RefusedError("INTERNAL", "the disk is not shared")
            disk.mounts.add(request.target_path)

    def node_unpublish_volume(self, request: Any) -> None:
        if disk := self._storage.disks.get(request.volume_id):
            disk.mounts.discard(request.target_path)


class Plugin(Storage):
    def __init__(self, name: str, habits: Habits, root: Path) -> None:
        super().__init__(habits, root / "disks" / name)
        self.name = name
        self.socket = root / f"{name}.sock"
        self.calls: list[Call] = []
        # Each is called before a request is served. It may sleep, raise, or give the reply.
        self.hooks: list[Callable[[Call], Reply | None]] = []
        self._services = {
            "Identity": Identity(name, habits),
            "Controller": Controller(self),
            "Node": Node(self),
        }
        self._server = grpc.server(ThreadPoolExecutor(32), handlers=self._handlers())

    def start(self) -> None:
        self._server.add_insecure_port(f"unix:{self.socket}")
        self._server.start()
        self.socket.chmod(0o777)

    def stop(self) -> None:
        self._server.stop(None).wait()

    def _handlers(self) -> list[grpc.GenericRpcHandler]:
        services, messages = wire()
        handlers = []
        for service in services:
            methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
                each.name: grpc.unary_unary_rpc_method_handler(
                    partial(self._serve, service.name, each.name, messages[each.output_type[1:]]),
                    messages[each.input_type[1:]].FromString,
                    lambda reply: reply.SerializeToString(),
                )
                for each in service.method
            }
            handlers.append(grpc.method_handlers_generic_handler(f"csi.v1.{service.name}", methods))
        return handlers

    def _serve(
        self, service: str, method: str, reply: Any, request: Any, context: grpc.ServicerContext
    ) -> Any:
        handler = getattr(self._services[service], re.sub(r"\B([A-Z])", r"_\1", method).lower())
        named = (getattr(request, key, "") for key in _SUBJECTS)
        subject = next(filter(None, named), "")
        try:
            if subject or method == "ListSnapshots":
                call = Call(method, self.name_of(subject), request)
                self.calls.append(call)
                for hook in list(self.hooks):
                    if (answer := hook(call)) is not None:
                        return reply(**answer)
            with self.lock:
                return reply(**(handler(request) or {}))
        except RefusedError as refusal:
            context.abort(refusal.code, str(refusal))
