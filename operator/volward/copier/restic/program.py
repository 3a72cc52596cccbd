"""Running restic: its environment, its locks, and the causes of its failures."""

import json
import re
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_exponential

from volward.copier import children
from volward.copier.errors import ResticError
from volward.copier.meter import Meter, Phase, say
from volward.model.progress import Progress
from volward.model.redaction import Spellings, redact
from volward.model.secrets import MASK

INCOMPLETE, NO_REPOSITORY, LOCKED, WRONG_PASSWORD = 3, 10, 11, 12
UNTIL_STALE = 35 * 60.0  # restic takes a lock for stale after 30 minutes
_OLDEST_VERSION = (0, 17, 1)
_UNLOCKS_WITHIN = 4.0  # of the five seconds that Nomad gives a task to end
_LAST_LINES = 4
_SHORTEST_SECRET = 4
# restic tries a failing store for 15 minutes, with ever longer delays, which it announces.
_RETRY = re.compile(r"returned error, retrying after (?:[0-9]+m)?([0-9.]+)s: (.*)")
_LONGEST_DELAY_AT_FIRST, _LONGEST_DELAY = 2.0, 8.0
# restic expects a file's path in each of these items, but a Variable can only hold the file's text.
_FILES = (
    "RESTIC_CACERT",
    "RESTIC_TLS_CLIENT_CERT",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "SSH_KEY",
    "SSH_KNOWN_HOSTS",
)


class Result(NamedTuple):
    code: int
    output: bytes  # without the lines of progress
    errors: list[str]  # the last lines of standard error
    only_vanished: bool  # each file that restic could not read was deleted during the run


class Restic:
    def __init__(self, url: str, credentials: Mapping[str, str], secrets: Path, work: Path) -> None:
        """Files with secrets go into `secrets`, and restic's cache into `work`."""
        self.url, self.work = url, work
        self._secrets = Spellings(v for v in credentials.values() if len(v) >= _SHORTEST_SECRET)
        defaults = {"GOMAXPROCS": "4"}  # restic's memory grows with the node's cores
        own = {
            "RESTIC_REPOSITORY": url,
            "RESTIC_CACHE_DIR": str(work / "cache"),
            "RESTIC_PROGRESS_FPS": "1",
            "TMPDIR": str(work),
            "TZ": "UTC",
        }
        self._environment = defaults | dict(credentials) | _as_files(credentials, secrets) | own
        self._has_answered = False

    def check_version(self) -> None:
        output = self._run(("version",), None).output.decode(errors="replace")
        version = tuple(map(int, re.findall("[0-9]+", output)[:3]))
        if version < _OLDEST_VERSION:
            raise ResticError(f"the image has {output[:20].strip()}, and needs 0.17.1 or later")

    def run(self, *arguments: str, phase: Phase | None = None, patience: float = 0) -> Result:
        """Run restic, and raise if it fails. A backup that only lacks some files does not raise.

        `patience` is how long to wait for a lock. Only locks that restic calls stale are removed.
        """

        def clear_stale_locks(_: object) -> None:
            say(Progress("locked"))
            self._run(("unlock",), None)  # guard: only-stale-locks-are-removed

        result: Result = Retrying(
            retry=retry_if_result(lambda result: result.code == LOCKED),
            before_sleep=clear_stale_locks,
            wait=wait_exponential(multiplier=0.25, max=15),
            stop=stop_after_delay(patience),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(self._run, arguments, phase)
        if result.code and (result.code, arguments[0]) != (INCOMPLETE, "backup"):
            raise ResticError(self.explain(result), result.code)
        self._has_answered = True
        return result

    def explain(self, result: Result) -> str:
        stderr = "; ".join(result.errors)
        return {
            INCOMPLETE: f"restic could not read every file: {stderr}",
            NO_REPOSITORY: (
                f"there is no repository at {self.url} any more. Bring it back, or "
                "run restic init there"
            ),
            LOCKED: f"another process holds a lock on the repository: {stderr}",
            WRONG_PASSWORD: "the credentials have a wrong password for the repository",
        }.get(result.code, f"restic failed: {stderr or f'exit code {result.code}'}")

    def _run(self, arguments: tuple[str, ...], phase: Phase | None) -> Result:
        command = ["restic", *arguments, *self._ssh_options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with children.child(command, env=self._environment, **pipes) as process:
            assert process.stdout
            longest = _LONGEST_DELAY if self._has_answered else _LONGEST_DELAY_AT_FIRST
            errors = _Errors(longest, lambda: process.send_signal(signal.SIGINT))
            reader = threading.Thread(target=errors.read, args=(process.stderr,), daemon=True)
            reader.start()
            try:
                output = _without_progress(process.stdout, phase)
                process.wait()
            finally:
                process.send_signal(signal.SIGINT)  # on which restic removes its own lock
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_UNLOCKS_WITHIN)
                reader.join(1)
        lines = [f"the store fails: {errors.store}"] if errors.store else errors.last
        masked = [redact(line, MASK, self._secrets) for line in lines]  # guard: restic-is-scrubbed
        code = (process.returncode and 1) if errors.store else process.returncode
        return Result(code, output, masked, errors.only_vanished)

    @property
    def _ssh_options(self) -> list[str]:
        given = self._environment
        if "SSH_KEY" not in given:
            return []
        known_hosts = given.get("SSH_KNOWN_HOSTS", "/dev/null")
        ssh = f"-i {given['SSH_KEY']} -o BatchMode=yes -o UserKnownHostsFile={known_hosts}"
        return ["--option", f"sftp.args={ssh}"]


class _Errors:
    """Reads restic's standard error, and gives up on a store that keeps failing."""

    def __init__(self, longest_delay: float, give_up: Callable[[], None]) -> None:
        self._longest_delay, self._give_up = longest_delay, give_up
        self.last: deque[str] = deque(maxlen=_LAST_LINES)
        self.store = ""
        self.only_vanished = True

    def read(self, stream: IO[bytes]) -> None:
        with suppress(ValueError):  # the stream is closed
            for line in stream:
                self._add(line.decode(errors="replace").strip())

    def _add(self, line: str) -> None:
        message = _message(line.encode())
        if message.get("message_type") == "error":
            error = message.get("error")
            line = f"{error.get('message') if isinstance(error, dict) else error}"
            line += f" ({message['item']})" if message.get("item", "") not in line else ""
            self.only_vanished &= "no such file or directory" in line
        line = " ".join(message.get("message", line).split())
        retry = _RETRY.search(line)
        if retry and float(retry[1]) > self._longest_delay and not self.store:
            self.store = retry[2]
            self._give_up()
        if line and line not in self.last:
            self.last.append(line)


def _without_progress(stream: IO[bytes], phase: Phase | None) -> bytes:
    meter, kept = Meter(phase) if phase else None, []
    for line in stream:
        status = _message(line) if meter else {}
        if meter and status.get("message_type") == "status":
            done = status.get("bytes_done") or status.get("bytes_restored", 0)
            meter.reach(done, total=status.get("total_bytes", 0))
        else:
            kept.append(line)
    return b"".join(kept)


def _message(line: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := json.loads(line), dict):
            return found
    return {}


def _as_files(credentials: Mapping[str, str], folder: Path) -> dict[str, str]:
    paths = {name: folder / name for name in _FILES if name in credentials}
    for name, path in paths.items():
        path.touch(0o600)
        path.write_text(f"{credentials[name].strip()}\n")
    return {name: str(path) for name, path in paths.items()}
