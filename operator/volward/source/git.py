"""Running the git command."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from volward.model.errors import VolwardError
from volward.source.tree import valid_text
from volward.source.urls import canonical as canonical
from volward.source.urls import is_url as is_url

TIMEOUT = 120
# A git hook sets these, and they would point every command at the hook's repository.
_INHERITED = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
)
# Lines of stderr that name no cause: ssh's remarks, the report of a push or fetch, and progress.
_NO_CAUSE = re.compile(
    r"[Ww]arning|To |From | |(remote: *)?($|(Enumerating|Counting|Compressing|Receiving) objects"
    r"|Resolving deltas|Total \d)"
)


class GitError(VolwardError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(valid_text(message))
        self.status = status  # git's exit status, if it ran to its end


class NoAnswerError(GitError):
    """git was stopped after TIMEOUT without progress."""


@dataclass(frozen=True)
class Repository:
    """Runs git on one repository. If it is damaged, git never falls back on an enclosing one."""

    folder: Path
    bare: bool = False
    # Fetches the blobs that a partial clone lacks.
    supply: Callable[[Collection[str]], None] = field(default=lambda blobs: None, compare=False)

    def run(
        self,
        *arguments: str,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        timeout: float | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> str:
        env = {**self._confinement, **(env or {})}
        return git(
            self.folder, *arguments, env=env, stdin=stdin, timeout=timeout, progress=progress
        )

    def ask(self, *arguments: str) -> str | None:
        """Run git and return its output, or None on any failure."""
        return ask(self.folder, *arguments, env=self._confinement)

    def resolve(self, name: str) -> str | None:
        """Return an object's ID, or None if there is no such object. Any other failure raises."""
        try:
            return self.run("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        except GitError as error:
            if error.status != 1:
                raise
            return None

    def is_ancestor(self, commit: str, of: str) -> bool:
        return is_ancestor(self.folder, commit, of, env=self._confinement)

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        """Start a git command whose output is read while it runs."""
        return _start(self.folder, arguments, self._confinement, subprocess.DEVNULL)

    @property
    def _confinement(self) -> dict[str, str]:
        if self.bare:
            return {"GIT_DIR": str(self.folder)}  # guard: git-only-on-the-cache
        return {"GIT_CEILING_DIRECTORIES": str(self.folder.parent)}


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    return kept | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


def git(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
    progress: Callable[[int], object] | None = None,
) -> str:
    """Run git in a folder, and return its output.

    `progress` is called with the number of bytes that git has written to stderr. The timeout begins
    anew whenever its result changes.
    """
    reading, writing = os.pipe()  # `communicate` sends no more input once it has timed out
    threading.Thread(target=_feed, args=(writing, os.fsencode(stdin)), daemon=True).start()
    try:
        process = _start(folder, arguments, env or {}, subprocess.PIPE, reading)
    finally:
        os.close(reading)
    output, errors = _finish(process, timeout or TIMEOUT, progress or (lambda reported: None))
    if status := process.returncode:
        lines = errors.decode(errors="replace").splitlines()
        causes = [line.removeprefix("fatal: ") for line in lines if not _NO_CAUSE.match(line)]
        raise GitError(causes[0] if causes else f"git exited with {status}", status)
    return os.fsdecode(output).removesuffix("\n")


def _feed(pipe: int, data: bytes) -> None:
    with suppress(BrokenPipeError), open(pipe, "wb") as stream:
        stream.write(data)


def _finish(
    process: "subprocess.Popen[bytes]", timeout: float, progress: Callable[[int], object]
) -> tuple[bytes, bytes]:
    seen, since = None, time.monotonic()
    while time.monotonic() - since < timeout:
        try:
            return process.communicate(timeout=min(1, timeout / 4))
        except subprocess.TimeoutExpired as waiting:
            if (now := progress(len(waiting.stderr or b""))) != seen:
                seen, since = now, time.monotonic()
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    raise NoAnswerError(f"git gave no answer in {timeout} s; check that the remote is reachable")


def _start(
    folder: Path,
    arguments: Sequence[str],
    env: Mapping[str, str],
    stderr: int,
    stdin: int = subprocess.PIPE,
) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            ["git", "-C", folder, *arguments],
            env={**environment(), **env},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,  # so a hung ssh is killed with git, and nothing can prompt
        )
    except OSError as error:
        raise GitError(f"cannot run git: {error.strerror}") from None


def ask(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str | None:
    """Run git and return its output, or None if it fails, which is how git often says no."""
    try:
        return git(folder, *arguments, env=env)
    except GitError:
        return None


def is_ancestor(folder: Path, commit: str, of: str, env: Mapping[str, str] | None = None) -> bool:
    question = ("merge-base", "--is-ancestor", "--end-of-options", commit, of)
    return commit == of or ask(folder, *question, env=env) is not None


def object_format(listed_refs: str) -> str:
    """Return the hash format of the IDs in the output of `ls-remote`, or "" if it has none."""
    found = re.search(r"^([0-9a-f]+)\t", listed_refs, re.MULTILINE)
    return {40: "sha1", 64: "sha256"}.get(len(found[1]), "") if found else ""
