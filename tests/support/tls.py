"""Certificates made by Nomad's own `tls` commands."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from sandbox import binary


class Certificates(NamedTuple):
    authority: str
    server: tuple[str, str]
    client: tuple[str, str]


def certificates(parent):
    folder = Path(tempfile.mkdtemp(dir=parent))
    for words in ("ca create", "cert create -server", "cert create -cli"):
        subprocess.run(
            [binary.nomad(), "tls", *words.split()], cwd=folder, check=True, capture_output=True
        )
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    pairs = [
        (f"{folder}/global-{role}-nomad.pem", f"{folder}/global-{role}-nomad-key.pem")
        for role in ("server", "cli")
    ]
    return Certificates(f"{folder}/nomad-agent-ca.pem", *pairs)
