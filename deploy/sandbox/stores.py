"""restic, and stores for its repositories on loopback: rclone as a REST or an S3 server."""

import json
import os
import resource
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from sandbox import binary
from sandbox.agent import free_ports
from sandbox.cluster import eventually

VERSIONS = {"restic": "0.18.1", "rclone": "1.73.3"}
PASSWORD = 'only for "the" $andbox ü'
_LOGIN = "backup-user", "backup-login-word"


def fetch(program: str) -> Path:
    return binary.from_conda_forge(program, VERSIONS[program])


@contextmanager
def restic_on_path() -> Iterator[None]:
    """Alone in a folder, so that nothing else of conda-forge comes along."""
    with tempfile.TemporaryDirectory(prefix="vw", dir="/tmp") as folder:
        binary.link_or_copy(fetch("restic"), Path(folder, "restic"))
        before = os.environ.get("PATH", os.defpath)
        os.environ["PATH"] = f"{folder}{os.pathsep}{before}"
        try:
            yield
        finally:
            os.environ["PATH"] = before


class Store:
    """A server that keeps repositories in a folder. It can be killed, and started again."""

    def __init__(self, folder: Path, kind: Literal["rest", "s3"] = "rest", *flags: str) -> None:
        self.folder, self._kind, self._flags = folder, kind, flags
        (self.port,) = free_ports(1)
        self.url = f"{kind}:http://127.0.0.1:{self.port}/backups"
        names = {
            "rest": ("RESTIC_REST_USERNAME", "RESTIC_REST_PASSWORD"),
            "s3": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        }
        self.credentials = {"RESTIC_PASSWORD": PASSWORD} | dict(
            zip(names[kind], _LOGIN, strict=True)
        )
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def env(self) -> dict[str, str]:
        """What plain restic needs to reach the repository."""
        return self.credentials | {"RESTIC_REPOSITORY": self.url}

    def start(self) -> None:
        (self.folder / "backups").mkdir(parents=True, exist_ok=True)  # for S3, the bucket
        user, password = _LOGIN
        how = {
            "rest": ["restic", f"--user={user}", f"--pass={password}", "--cache-objects=false"],
            "s3": ["s3", f"--auth-key={user},{password}"],
        }[self._kind]
        place = f"--addr=127.0.0.1:{self.port}", f"--config={os.devnull}", str(self.folder)
        command = [str(fetch("rclone")), "serve", *how, *self._flags, *place]
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
        eventually(self._listens, "the store", timeout=30)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def limit_files_to(self, size: int) -> None:
        """Stands in for a full disk: from now on, the server fails to write a larger file."""
        assert self._process
        resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, (size, size))

    def restic(self, *arguments: str | Path, check: bool = True) -> str:
        """Run plain restic on the repository, as its owner would."""
        env = os.environ | self.env
        command = [fetch("restic"), "--no-cache", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=check).stdout

    def snapshots(self) -> list[Any]:
        found: list[Any] = json.loads(self.restic("snapshots", "--json", "--no-lock"))
        return found

    def files(self, kind: str) -> list[Path]:
        """Return the repository's files of one kind, such as `data` or `locks`."""
        return [each for each in (self.folder / "backups" / kind).rglob("*") if each.is_file()]

    def erase(self) -> None:
        shutil.rmtree(self.folder / "backups")

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


if __name__ == "__main__":
    for each in VERSIONS:
        fetch(each)
