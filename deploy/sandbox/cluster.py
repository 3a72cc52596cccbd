"""Servers, clients and plugins, started together and ended together. ACLs are on."""

import json
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self, TypeVar

import requests

from sandbox import binary, docker, folders, jobs, mounts
from sandbox.agent import Agent
from sandbox.engine import Engine
from sandbox.habits import HABITS, Habits
from sandbox.pause import paused
from sandbox.plugin import Plugin
from sandbox.storage import Disk

T = TypeVar("T")
_LONGEST_PAUSE = 0.3


def eventually(probe: Callable[[], T], what: str, timeout: float = 90, pause: float = 0.05) -> T:
    """Polls until the probe gives something true, and less often the longer that takes."""
    began = time.monotonic()
    while True:
        try:
            if result := probe():
                return result
            cause = None
        except requests.RequestException as error:
            cause = error
        if (waited := time.monotonic() - began) > timeout:
            raise TimeoutError(f"waited {timeout} s for {what}") from cause
        time.sleep(max(pause, min(waited / 8, _LONGEST_PAUSE)))


class Cluster:
    def __init__(
        self,
        clients: int = 2,
        plugins: Sequence[str] | Mapping[str, Habits] = ("folders",),
        servers: int = 1,
    ) -> None:
        """A plugin that is only named has the habits that `HABITS` gives it."""
        if not isinstance(plugins, Mapping):
            plugins = {name: HABITS[name] for name in plugins}
        self._wanted = servers, clients, plugins
        self._stack = ExitStack()
        self.servers: list[Agent] = []
        self.clients: list[Agent] = []
        self.plugins: dict[str, Plugin] = {}
        self.engine = Engine(self.plugins)
        self.token = str(uuid.uuid4())
        self._session = self._stack.enter_context(requests.Session())
        self._session.trust_env = False

    def __enter__(self) -> Self:
        try:
            self._start(*self._wanted)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with _uninterrupted():
            self._stack.close()

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.servers[0].http}"

    @property
    def env(self) -> dict[str, str]:
        return {"NOMAD_ADDR": self.address, "NOMAD_TOKEN": self.token}

    def api(self, method: str, path: str, body: object = None, **params: Any) -> Any:
        """The decoded reply, or None for a 404."""
        url = f"{self.address}/v1/{path}"
        headers = {"X-Nomad-Token": self.token, "Accept-Encoding": "identity"}
        reply = self._session.request(method, url, params, json=body, headers=headers, timeout=60)
        if reply.status_code == 404:
            return None
        if not reply.ok:
            raise requests.HTTPError(f"{method} {path}: {reply.status_code} {reply.text}")
        return reply.json() if reply.content else {}

    def get(self, path: str, **params: Any) -> Any:
        return self.api("GET", path, **params)

    def cli(self, *arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        command = [self.root / "nomad", *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        if check and done.returncode:
            raise RuntimeError(f"nomad {arguments}: {done.stdout}{done.stderr}")
        return done

    def submit(self, job: jobs.Json, namespace: str = "default") -> None:
        self.api("PUT", "jobs", {"Job": {**job, "Namespace": namespace}})

    def running(self, job: str, namespace: str = "default") -> list[jobs.Json]:
        found = self.get(f"job/{job}/allocations", namespace=namespace) or []
        return [allocation for allocation in found if allocation["ClientStatus"] == "running"]

    def node_id(self, name: str) -> str:
        return next((node["ID"] for node in self.get("nodes") if node["Name"] == name), "")

    def add_client(self, settings: str = "", blocks: str = "") -> Agent:
        """`settings` go into the `client` block, and `blocks` beside it."""
        agent = self._agent(f"n{len(self.clients) + 1}")
        self._stack.enter_context(docker.serve(self.engine, agent.name, agent.folder / "docker"))
        host_plugins = f'host_volume_plugin_dir = "{self.root}/host-plugins"'
        agent.configure(f"""
            acl {{ enabled = true }}
            client {{
              enabled           = true
              servers           = {json.dumps([f"127.0.0.1:{each.rpc}" for each in self.servers])}
              network_interface = "lo"
              cpu_total_compute = 20000
              gc_disk_usage_threshold = 100
              {host_plugins if self.has_host_volumes else ""}
              meta {{ rack = "r{len(self.clients) + 1}" }}
              options = {{
                "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
                "driver.allowlist"     = "raw_exec,docker"
              }}
              {settings}
            }}
            {blocks}
            plugin "raw_exec" {{ config {{ enabled = true }} }}
            plugin "docker"   {{ config {{ endpoint = "unix://{agent.folder}/docker" }} }}
        """)
        self.clients.append(agent)
        agent.start()
        return agent

    def await_clients(self) -> None:
        def ready() -> bool:
            for agent in self.clients:
                agent.check()
            names = {node["Name"] for node in self.get("nodes") if node["Status"] == "ready"}
            return all(agent.name in names for agent in self.clients if agent.processes())

        eventually(ready, "the clients")

    def add_plugin(self, name: str, habits: Habits, node: str = "") -> Plugin:
        plugin = self.plugins[name] = Plugin(name, habits, self.root)
        plugin.pause_users = self._pause_users
        plugin.start()
        self._stack.callback(plugin.stop)
        kind = "monolith" if habits.controller else "node"
        self.submit(jobs.plugin(name, plugin.socket, kind, node))
        return plugin

    def await_plugin(self, name: str, nodes: int) -> None:
        replaced: set[str] = set()

        def healthy() -> bool:
            # Nomad gives a plugin's first answer one second, which a busy machine can miss. It
            # then fails the allocation, and a system job gets another only when it is evaluated.
            job = f"plugin-{name}"
            allocations = self.get(f"job/{job}/allocations") or []
            failed = {each["ID"] for each in allocations if each["ClientStatus"] == "failed"}
            if failed - replaced:
                self.api("PUT", f"job/{job}/evaluate", {"JobID": job})
                replaced.update(failed)
            found = self.get(f"plugin/csi/{name}")
            return bool(found) and found["NodesHealthy"] >= nodes

        eventually(healthy, f"plugin {name}")

    def _pause_users(self, disk: Disk) -> AbstractContextManager[None]:
        """Pause the tasks and containers of each allocation that has the disk mounted."""
        pids = []
        for allocation in mounts.allocations_on(disk):
            pids += [pid for agent in self.clients for pid in agent.task_pids(allocation)]
            containers = (each for each in self.engine.containers if each.allocation == allocation)
            pids += filter(None, (each.pid for each in containers))
        return paused(pids) if pids else nullcontext()

    def _agent(self, name: str) -> Agent:
        agent = Agent(name, self.root)
        self._stack.callback(agent.kill)
        return agent

    def _start(self, servers: int, clients: int, plugins: Mapping[str, Habits]) -> None:
        # Not in $TMPDIR, which may be long or private: a socket's path ends at 108 bytes.
        self.root = Path(tempfile.mkdtemp(prefix="vw", dir="/tmp"))
        self._stack.callback(folders.remove, self.root)
        self.root.chmod(0o755)
        binary.place(self.root / "nomad")  # the cache may be in root's home
        (self.root / "host-plugins").mkdir()
        for name in ("sized", "by-name"):
            shutil.copy(Path(__file__).with_name("sized"), self.root / "host-plugins" / name)
        self._stack.callback(self.engine.close)
        self._start_servers(servers)
        for _ in range(clients):
            self.add_client()
        self.await_clients()
        for name, habits in plugins.items():
            self.add_plugin(name, habits)
        for name in plugins:
            self.await_plugin(name, clients)

    def _leader(self) -> Any:
        self.servers[0].check()
        return self.get("status/leader")

    def _start_servers(self, count: int) -> None:
        self.servers = [self._agent(f"s{number + 1}") for number in range(count)]
        peers = json.dumps([f"127.0.0.1:{server.serf}" for server in self.servers])
        join = f'server_join {{ retry_join = {peers}  retry_interval = "1s" }}'
        for server in self.servers:
            server.configure(f"""
                acl {{ enabled = true }}
                server {{
                  enabled          = true
                  bootstrap_expect = {count}
                  raft_multiplier  = 1
                  {join if count > 1 else ""}
                }}
            """)
            server.start()
        eventually(self._leader, "a leader")
        secret = {"BootstrapSecret": self.token}
        eventually(lambda: self.api("PUT", "acl/bootstrap", secret), "the first token")
        # A client that comes before the keyring waits half a minute to try again.
        eventually(lambda: self.get("operator/keyring/keys"), "the keyring")
        itself = eventually(lambda: self.get("agent/self"), "the token to reach this server")
        version = itself["member"]["Tags"]["build"]
        self.version = tuple(map(int, re.findall("[0-9]+", version)[:3]))
        self.has_host_volumes = self.version >= (1, 10)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not leave agents behind."""
    on_main = threading.current_thread() is threading.main_thread()
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if on_main else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in endings}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
