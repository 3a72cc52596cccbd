"""Running `volward copier`, and reading what it prints."""

import os
import secrets
from contextlib import contextmanager

import msgspec
import psutil

from sandbox.agent import free_ports
from support.command import run, spawn
from volward.model.progress import Progress

BLOCK = 4096
ODD = "a b:%HOME% '\"$x *\n# "  # as the name of a folder


class Server:
    def __init__(self, source, key):
        self.source, self.key, self.port = source, key, free_ports(1)[0]
        self.url = f"tls://127.0.0.1:{self.port}"
        self.secrets = made(key.parent / f"secrets {ODD}")

    def start(self):
        env = {"VOLWARD_LISTEN": "127.0.0.1", "NOMAD_SECRETS_DIR": str(self.secrets)}
        env["NOMAD_ADDR"] = f"unix://{self.key.parent}/nobody-listens"
        flags = ("--port", self.port, "--key", self.key)
        flags += ("--source", self.source) if self.source else ()
        self.process = spawn("copier", "serve", *flags, env=env)
        return self.process

    @contextmanager
    def running(self):
        with self.start():
            try:
                assert progress(self.process.stdout.readline()) == [Progress("serving")]
                yield self
            finally:
                self.process.terminate()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def made(folder):
    folder.mkdir(parents=True)
    return folder


def new_key(folder):
    (folder / "key").write_text(secrets.token_hex(32) + "\n")
    return folder / "key"


def progress(text):
    return [msgspec.json.decode(line, type=Progress) for line in text.splitlines()]


def pull(source, target, *flags):
    return run("copier", "pull", "--source", source, "--target", target, *flags)


def run_trial(source, target, *flags):
    return run(
        "copier", "try", *(["--source", source] if source else []), "--target", target, *flags
    )


def last(result, code=0):
    return progress(result.expect(code).out)[-1]


def phases(result):
    return list(dict.fromkeys(each.phase for each in progress(result.expect(0).out)))


def spoil(path):
    """Changes a byte, and neither the size nor the time."""
    before = path.stat()
    path.chmod(0o600)  # only root can write to a read-only file
    with open(path, "r+b") as file:
        file.write(bytes([path.read_bytes()[0] ^ 1]))
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
