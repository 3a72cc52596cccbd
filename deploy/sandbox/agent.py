"""One Nomad agent, confined to loopback and never run as root."""

import atexit
import json
import os
import random
import socket
import subprocess
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from sandbox.pause import children

NOBODY = 65534
# A client that runs as root takes over the machine's cgroups. The PID namespace also makes every
# task end with its agent.
_UNPRIVILEGED = (
    "setpriv --pdeathsig KILL unshare --pid --fork --kill-child --mount-proc "
    f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups --pdeathsig KILL"
)
_PORTS = range(12_000, 20_000)  # below those that Nomad gives to jobs, and Linux to connections


def free_ports(count: int) -> list[int]:
    """Ports that no other sandbox takes for as long as this process lives."""
    return list(islice(filter(_reserve, random.sample(_PORTS, 200)), count))


def _reserve(port: int) -> bool:
    reservation = socket.socket(socket.AF_UNIX)
    try:
        reservation.bind(f"\0volward-sandbox-port-{port}")
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        reservation.close()
        return False
    atexit.register(reservation.close)
    return True


class Agent:
    def __init__(self, name: str, root: Path) -> None:
        self.name = name
        self.folder = root / name
        self.data = self.folder / "d"
        self.log = root / f"{name}.log"
        self.http, self.rpc, self.serf = free_ports(3)
        self._root = root
        self._process: subprocess.Popen[bytes] | None = None
        self.folder.mkdir()
        if os.geteuid() == 0:
            os.chown(self.folder, NOBODY, NOBODY)

    def configure(self, settings: str) -> None:
        (self.folder / "agent.hcl").write_text(f"""
            name                 = "{self.name}"
            data_dir             = {json.dumps(str(self.data))}
            bind_addr            = "127.0.0.1"
            disable_update_check = true
            ports     {{ http = {self.http}  rpc = {self.rpc}  serf = {self.serf} }}
            advertise {{ http = "127.0.0.1"  rpc = "127.0.0.1"  serf = "127.0.0.1" }}
            telemetry {{ collection_interval = "1m" }}  # each second, it keeps idle agents busy
            consul {{
              auto_advertise   = false
              server_auto_join = false
              client_auto_join = false
            }}
            {settings}
        """)

    def start(self) -> None:
        prefix = _UNPRIVILEGED.split() if os.geteuid() == 0 else []
        command: list[Any] = [self._root / "nomad", "agent", "-config", self.folder / "agent.hcl"]
        env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "CHECKPOINT_DISABLE": "1",
            **{name: os.environ.get(name, "") for name in ("GOGC", "GOMAXPROCS")},
            "TMPDIR": str(self.folder),  # each task has a socket there, which a kill leaves behind
        }
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                prefix + command,
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the sandbox, which then ends its agents
            )

    def check(self) -> None:
        """Fails, with the end of the log, if the agent has ended by itself."""
        if self._process and self._process.poll() is not None:
            raise RuntimeError(f"agent {self.name} ended:\n{self.log.read_text()[-2000:]}")

    def processes(self) -> list[psutil.Process]:
        """The agent and all that it started."""
        if self._process is None or self._process.poll() is not None:
            return []
        agent = psutil.Process(self._process.pid)
        return [agent, *agent.children(recursive=True)]

    def task_pids(self, allocation: str) -> list[int]:
        """Return the first process of each raw_exec task that this agent runs for an allocation."""
        folder, process = self.data / "alloc" / allocation, self._process
        if process is None or process.returncode is not None or not folder.exists():
            return []
        agents = children(process.pid) if os.geteuid() == 0 else [process.pid]  # under unshare
        found = []
        for helper in (child for agent in agents for child in children(agent)):
            with suppress(psutil.NoSuchProcess):
                # A task's executor has its log file, in the task's folder, among its arguments.
                if f"{folder}/" in " ".join(psutil.Process(helper).cmdline()):
                    found += children(helper)
        return found

    def kill(self) -> None:
        """Ends the agent and its tasks at once, as a power cut would."""
        frozen: set[psutil.Process] = set()
        while fresh := set(self.processes()) - frozen:
            for process in fresh:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()  # so that it starts nothing more
            frozen |= fresh
        for process in frozen:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if self._process:
            self._process.wait()
            self._process = None
        deadline = time.monotonic() + 2
        while any(map(is_alive, frozen)) and time.monotonic() < deadline:
            time.sleep(0.01)


def is_alive(process: psutil.Process) -> bool:
    """An orphan that has ended stays listed until init collects it, which can take seconds."""
    try:
        # The main thread can end before the others, which still hold the process's ports.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False
