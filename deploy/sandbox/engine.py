"""The containers of a cluster. Each is a plain process: no namespaces, mounts or cgroups."""

import threading
from collections.abc import Mapping
from typing import Any

from sandbox import mounts
from sandbox.container import Container, Hook
from sandbox.storage import Storage


class Engine:
    def __init__(self, plugins: Mapping[str, Storage]) -> None:
        self.containers: list[Container] = []  # oldest first, removed ones too
        # Each is called before a container's command and after it. It may wait, call the
        # container's `hold`, or give a command to run instead.
        self.hooks: list[Hook] = []
        self._plugins = plugins
        self._lock = threading.Lock()
        self._closed = False

    def create(self, node: str, name: str, config: Mapping[str, Any]) -> Container:
        found = mounts.resolve(config.get("HostConfig") or {}, list(self._plugins.values()))
        self.containers.append(container := Container(node, name, config, found))
        return container

    def start(self, container: Container) -> None:
        with self._lock:
            if not self._closed:
                container.start(self.hooks)

    def on(self, node: str) -> list[Container]:
        return [each for each in self.containers if each.node == node and not each.removed]

    def kill_node(self, node: str) -> None:
        """Ends a node's containers and their mounts, which outlive its agent as real ones do."""
        disks = [disk for plugin in self._plugins.values() for disk in plugin.disks.values()]
        for container in self.on(node):
            container.kill()
            folders = {each.folder for each in container.mounts.values()}
            for disk in disks:
                if disk.folder in folders:
                    disk.mounts.clear()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for container in self.containers:
            container.kill()
