"""The guest itself: QEMU in software emulation, unprivileged, and with no network card.

The only way in is SSH over a serial port, which is the emulator's standard input and output.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from sandbox.agent import NOBODY, is_alive
from sandbox.cluster import eventually

PATIENCE = 900  # seconds. The guest is some twenty times slower than its host
_DIES_WITH_PARENT = ("setpriv", "--pdeathsig=KILL")
_KERNEL_FLAGS = (
    "root=/dev/vda rw init=/init console=ttyS0 quiet panic=-1 fsck.mode=skip apparmor=0 "
    "mitigations=off"
)


class Machine:
    def __init__(self, folder):
        self.folder = Path(folder)

    def run(self, script, stdin=b""):
        """Run a bash script as root. It stops at its first failing command."""
        command = self._ssh(f"set -eo pipefail\n{script}")
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE)
        out, err = (each.decode(errors="backslashreplace") for each in (done.stdout, done.stderr))
        return subprocess.CompletedProcess(script, done.returncode, out, err)

    def sh(self, script, stdin=b""):
        """Run a script that must succeed, and return its output."""
        done = self.run(script, stdin)
        assert not done.returncode, f"{script}\nexit {done.returncode}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def write(self, path, content):
        data = content.encode() if isinstance(content, str) else content
        self.sh(f"mkdir -p {Path(path).parent}; cat > {path}", data)

    def start(self, name, command):
        """Leave a command running, with its output in /var/log/NAME.log and its ID in /run."""
        self.sh(f"{command} </dev/null >/var/log/{name}.log 2>&1 & echo $! >/run/{name}.pid")

    def until(self, condition):
        """Wait until a command succeeds."""
        self.sh(f"until {condition}; do sleep 2; done")

    def start_docker(self):
        self.start("dockerd", "dockerd --log-level=warn")
        self.until("curl --silent --fail --unix-socket /run/docker.sock http://docker/_ping")

    def forward(self, port, guest_port):
        """Make a loopback port of the guest reachable on a loopback port of the host."""
        route = f"127.0.0.1:{port}:127.0.0.1:{guest_port}"
        subprocess.run(self._ssh(options=("-O", "forward", "-L", route)), check=True)

    def _ssh(self, *command, options=()):
        # Should the connection be gone, ssh must not look for a host of that name.
        through = ("-S", self.folder / "control", "-o", "ProxyCommand=false")
        return ["ssh", "-F", os.devnull, *through, *options, "root@guest", *command]


@contextmanager
def booted(system, *, second_disk=None, keeps_writes=False):
    """Boot from the `kernel`, `initrd` and `disk` in the folder `system`."""
    files = {name: system / name for name in ("kernel", "initrd", "disk")}
    files |= {"second": second_disk} if second_disk else {}
    # The cache may be in root's home, which the emulator's user cannot enter.
    with tempfile.TemporaryDirectory(prefix="vw", dir="/tmp") as name:
        folder = Path(name)
        for each, source in files.items():
            _link_or_copy(source, folder / each)
        for each in (folder, *folder.iterdir()):
            os.chown(each, NOBODY, NOBODY)
        with _connected(folder, _emulator(folder, keeps_writes)):
            yield Machine(folder)
        if keeps_writes and not (folder / "disk").samefile(system / "disk"):
            _link_or_copy(folder / "disk", system / "disk")


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        subprocess.run(["cp", "--sparse=always", source, target], check=True)


def _emulator(folder, keeps_writes):
    snapshot = "off" if keeps_writes else "on"
    drives = [f"file={folder}/disk,snapshot={snapshot}"]
    drives += [f"file={folder}/second,readonly=on"] if (folder / "second").exists() else []
    return [
        *_DIES_WITH_PARENT,
        *(f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
        *("env", f"TMPDIR={folder}", shutil.which("qemu-system-x86_64")),
        # On a busy host, a second processor spends its time waiting for the first.
        *("-accel", "tcg", "-smp", "1", "-m", "3072"),
        *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-kernel", f"{folder}/kernel", "-initrd", f"{folder}/initrd", "-append", _KERNEL_FLAGS),
        *(w for each in drives for w in ("-drive", f"{each},format=raw,if=virtio,cache=unsafe")),
        *("-serial", f"file:{folder}/console.log", "-device", "virtio-rng"),
        *("-chardev", "stdio,id=ssh,signal=off", "-device", "virtio-serial"),
        *("-device", "virtserialport,chardev=ssh"),
    ]


@contextmanager
def _connected(folder, emulator):
    settings = {
        "ProxyCommand": shlex.join(emulator),
        "BatchMode": "yes",
        "StrictHostKeyChecking": "no",
        "UserKnownHostsFile": os.devnull,
        "LogLevel": "error",
        # Now and then a packet stays in the emulated serial port until the next one comes.
        "ServerAliveInterval": "2",
        "ServerAliveCountMax": str(PATIENCE),
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    master = ["ssh", "-F", os.devnull, "-N", "-M", "-S", folder / "control", *options, "root@guest"]
    ssh = subprocess.Popen([*_DIES_WITH_PARENT, *master], cwd=folder, start_new_session=True)

    def is_up():
        if ssh.poll() is not None:
            logs = (each.read_text(errors="replace") for each in folder.glob("console.log"))
            raise RuntimeError(f"the guest did not boot:\n{''.join(logs)[-3000:]}")
        return (folder / "control").exists()

    try:
        eventually(is_up, "the guest to boot", PATIENCE)
        yield
    finally:
        children = psutil.Process(ssh.pid).children() if ssh.poll() is None else []
        for each in children:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        ssh.kill()
        ssh.wait()
        eventually(lambda: not any(map(is_alive, children)), "the emulator to end")
