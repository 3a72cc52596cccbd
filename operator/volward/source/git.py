"""The git command, and the spelling of remotes."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from volward.model.errors import VolwardError

TIMEOUT = 120
_SCP_LIKE = re.compile(r"(?:[^@/:]+@)?([^/:]+):(?!//)(.*)")
# A hook sets these, and they would point every command at the hook's repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


class GitError(VolwardError):
    pass


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    return kept | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


def git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    try:
        process = subprocess.Popen(
            ["git", "-C", folder, *arguments],
            env={**environment(), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # so that a hung ssh goes with it, and nothing can prompt
        )
    except OSError as error:
        raise GitError(f"cannot run git: {error.strerror}") from None
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        raise GitError(f"git gave no answer in {TIMEOUT} s") from None
    if process.returncode:
        lines = errors.decode(errors="replace").splitlines()
        causes = [line.removeprefix("fatal: ") for line in lines if not line.startswith("Warning")]
        raise GitError(causes[0] if causes else f"git exited with {process.returncode}")
    return os.fsdecode(output).removesuffix("\n")


def ask(folder: Path, *arguments: str) -> str | None:
    """For questions to which git says no by failing."""
    try:
        return git(folder, *arguments)
    except GitError:
        return None


def is_ancestor(folder: Path, commit: str, of: str) -> bool:
    question = ("merge-base", "--is-ancestor", "--end-of-options", commit, of)
    return commit == of or ask(folder, *question) is not None


def is_url(source: str) -> bool:
    return "://" in source or (bool(_SCP_LIKE.fullmatch(source)) and not os.path.exists(source))


def canonical(url: str) -> str:
    """One spelling for a remote, whether reached by SSH or HTTPS, and without credentials."""
    if "://" in url:
        parts = urlsplit(url)
        host, path = parts.hostname or "", parts.path
    elif scp := _SCP_LIKE.fullmatch(url):
        host, path = scp[1].lower(), scp[2]
    else:
        host, path = "", url
    path = f"{host}/{path.strip('/').lower()}" if host else os.path.realpath(path)
    return path.removesuffix(".git").rstrip("/")
