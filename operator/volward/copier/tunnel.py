"""stunnel's files for each end of the channel, in a private folder."""

import os
import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from volward.model.errors import VolwardError

# stunnel runs in the folder, so no path has to be written into its configuration.
COMMAND = ("stunnel", "stunnel.conf")
PID_FILE, SCRIPT = "stunnel.pid", "answer.sh"

# TLS 1.3 would let a server without the key show a certificate instead. This suite has no such
# way out, and has forward secrecy. A checksum can keep a connection idle for hours, so it is
# TCP's keepalive that finds a dead one. rsync waits for stunnel to end, so stunnel must not linger.
_BOTH_ENDS = """\
foreground = yes
syslog = no
debug = err
PSKsecrets = key
sslVersion = TLSv1.2
ciphers = ECDHE-PSK-CHACHA20-POLY1305
renegotiation = no
TIMEOUTidle = 604800
TIMEOUTclose = 0
"""
_KEEPALIVE = ("SO_KEEPALIVE=yes", "TCP_KEEPIDLE=30", "TCP_KEEPINTVL=10", "TCP_KEEPCNT=6")


def client(host: str, port: int) -> str:
    """Return the configuration of a stunnel client that relays its stdin and stdout.

    The client listens on no port.
    """
    return f"{_BOTH_ENDS}{_keepalive('r')}client = yes\nconnect = {_address(host, port)}\n"


def server(host: str, port: int) -> str:
    """Return the configuration of a stunnel server that runs `SCRIPT` for each client with the key.

    With no host, the server listens on all addresses.
    """
    both = not host and socket.has_dualstack_ipv6()
    return (
        f"pid = /proc/self/cwd/{PID_FILE}\n{_BOTH_ENDS}{_keepalive('l')}[copy]\n"
        + ("socket = a:IPV6_V6ONLY=no\n" if both else "")
        + f"accept = {_address(host or ('::' if both else '0.0.0.0'), port)}\n"
        + f"exec = /bin/sh\nexecArgs = sh {SCRIPT}\n"
    )


@contextmanager
def folder(key_file: str, configuration: str) -> Iterator[Path]:
    """Make a temporary folder with the key and the configuration, in which `COMMAND` can run."""
    key = _read_key(key_file)
    parent = os.environ.get("NOMAD_SECRETS_DIR") or None
    try:
        made = tempfile.TemporaryDirectory(prefix="copier-", dir=parent)
    except OSError as error:
        where = parent or "a temporary folder"
        raise VolwardError(f"cannot write to {where}: {error.strerror}") from None
    with made as name:
        path = Path(name).absolute()
        (path / "key").touch(0o600)
        (path / "key").write_bytes(b"volward:%b\n" % key)
        (path / COMMAND[1]).write_text(configuration)
        yield path


def _read_key(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            key = file.read(128).strip()
    except OSError as error:
        raise VolwardError(f"cannot read the key file: {error.strerror}") from None
    if not re.fullmatch(rb"[0-9a-fA-F]{64}", key):
        raise VolwardError("the key file must hold 64 hex digits")
    return key.lower()


def _address(host: str, port: int) -> str:
    bare = host.removeprefix("[").removesuffix("]")
    if not re.fullmatch(r"[A-Za-z0-9_.:%-]+", bare):
        raise VolwardError(f"{host!r} is not a host's name or address")
    return f"{bare}:{port}"  # stunnel splits at the last colon, and knows no brackets


def _keepalive(side: str) -> str:
    return "".join(f"socket = {side}:{option}\n" for option in _KEEPALIVE)
