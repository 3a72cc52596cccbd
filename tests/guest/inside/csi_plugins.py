"""The guest's CSI plugins, in one process. None can clone a disk or take a snapshot.

Usage: csi_plugins.py DESCRIPTORS, which is the sandbox's csi.proto as protoc compiles it.

Each mount is one line of output: the plugin, the disk, the file system and the flags.
"""

import os
import re
import shutil
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, message_factory

CONTROLLER_SERVICE, CREATE_DELETE, LIST, EXPAND, NODE_EXPAND = 1, 1, 3, 9, 3


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def abilities(*types):
    return {"abilities": [{"kind": {"type": each}} for each in types]}


class Plugin:
    """Each public method is a CSI call. A disk lies in /srv/disks/PLUGIN, under its name."""

    def __init__(self, name):
        self.name = name
        self.disks = Path("/srv/disks", name)
        self.disks.mkdir(parents=True, exist_ok=True)
        self.lock = threading.Lock()

    def probe(self, _):
        """An empty reply means ready."""

    def get_plugin_info(self, _):
        return {"name": f"{self.name}.guest", "vendor_version": "1.0.0"}

    def get_plugin_capabilities(self, _):
        return abilities(CONTROLLER_SERVICE)

    def node_get_info(self, _):
        return {"node_id": "guest"}

    def validate_volume_capabilities(self, request):
        (self.disks / request.volume_id).stat()

    def list_volumes(self, _):
        return {"entries": [self._entry(each) for each in self.disks.iterdir()]}

    def node_unpublish_volume(self, request):
        if os.path.ismount(request.target_path):
            run("umount", request.target_path)

    def _mount(self, request, fs_type, source, *options):
        if not os.path.ismount(request.target_path):
            os.makedirs(request.target_path, exist_ok=True)
            flags = ",".join([*options, *request.capability.mount.mount_flags])
            run("mount", "-t", fs_type, "-o", flags, source, request.target_path)
            print(self.name, request.volume_id, fs_type, flags, flush=True)

    def _entry(self, disk):
        size = disk.stat().st_size if disk.is_file() else 0
        return {"volume": {"volume_id": disk.name, "capacity_bytes": size}}


class LoopPlugin(Plugin):
    """A disk is a sparse file, which its first mount formats as ext4 or XFS."""

    def controller_get_capabilities(self, _):
        return abilities(CREATE_DELETE, LIST, EXPAND)

    def node_get_capabilities(self, _):
        return abilities(NODE_EXPAND)

    def create_volume(self, request):
        disk, wanted = self.disks / request.name, request.capacity_range
        if not disk.exists():
            disk.touch()
            os.truncate(disk, wanted.required_bytes or wanted.limit_bytes)
        return self._entry(disk)

    def delete_volume(self, request):
        (self.disks / request.volume_id).unlink(missing_ok=True)

    def controller_expand_volume(self, request):
        disk = self.disks / request.volume_id
        os.truncate(disk, max(disk.stat().st_size, request.capacity_range.required_bytes))
        return {"capacity_bytes": disk.stat().st_size, "node_expansion_required": True}

    def node_publish_volume(self, request):
        disk, fs_type = self.disks / request.volume_id, request.capability.mount.fs_type
        present = self._fs_type(disk)
        if not present and fs_type == "xfs":
            run("mkfs.xfs", "-q", "-K", disk)
        elif not present:
            run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", disk)
        # As with real plugins, a disk that has another file system than the one asked for fails.
        self._mount(request, fs_type or present or "ext4", disk, "loop")

    def node_expand_volume(self, request):
        disk = self.disks / request.volume_id
        device = run("losetup", "--noheadings", "--output=NAME", "--associated", disk)
        run("losetup", "--set-capacity", device)
        run("xfs_growfs" if self._fs_type(disk) == "xfs" else "resize2fs", device)
        return {"capacity_bytes": disk.stat().st_size}

    def _fs_type(self, disk):
        command = ["blkid", "--probe", "--output=value", "--match-tag=TYPE", disk]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()


class NfsPlugin(Plugin):
    """A disk is an export of the guest's own NFS server. The parameter `export` has its options."""

    def controller_get_capabilities(self, _):
        return abilities(CREATE_DELETE, LIST)

    def node_get_capabilities(self, _):
        return abilities()

    def create_volume(self, request):
        disk = self.disks / request.name
        if not disk.exists():
            disk.mkdir()
            disk.chmod(0o777)
            options = f"rw,async,no_subtree_check,fsid={uuid.uuid4()}"
            squash = request.parameters.get("export", "no_root_squash")
            run("exportfs", "-o", f"{options},{squash}", f"127.0.0.1:{disk}")
        return self._entry(disk)

    def delete_volume(self, request):
        disk = self.disks / request.volume_id
        if disk.exists():
            run("exportfs", "-u", f"127.0.0.1:{disk}")
            shutil.rmtree(disk)

    def node_publish_volume(self, request):
        self._mount(request, "nfs", f"127.0.0.1:{self.disks / request.volume_id}", "vers=4.2")


def answer(plugin, method, reply, request, context):
    call = getattr(plugin, re.sub(r"\B([A-Z])", r"_\1", method).lower(), None)
    if call is None:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, method)
    try:
        if not method.endswith("Volume"):  # Nomad gives a probe one second, so that waits for none
            return reply(**(call(request) or {}))
        with plugin.lock:
            return reply(**(call(request) or {}))
    except FileNotFoundError as error:
        context.abort(grpc.StatusCode.NOT_FOUND, str(error))
    except OSError as error:
        context.abort(grpc.StatusCode.INTERNAL, str(error))


def serve(plugin, services, messages):
    server = grpc.server(ThreadPoolExecutor(8))
    for service in services:
        methods = {
            each.name: grpc.unary_unary_rpc_method_handler(
                partial(answer, plugin, each.name, messages[each.output_type[1:]]),
                messages[each.input_type[1:]].FromString,
                lambda reply: reply.SerializeToString(),
            )
            for each in service.method
        }
        handler = grpc.method_handlers_generic_handler(f"csi.v1.{service.name}", methods)
        server.add_generic_rpc_handlers([handler])
    server.add_insecure_port(f"unix:/run/csi-{plugin.name}.sock")
    server.start()
    return server


if __name__ == "__main__":
    files = descriptor_pb2.FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()).file
    classes = message_factory.GetMessages(files)
    plugins = LoopPlugin("ssd"), LoopPlugin("hdd"), NfsPlugin("nfs")
    servers = [serve(each, files[0].service, classes) for each in plugins]
    threading.Event().wait()
