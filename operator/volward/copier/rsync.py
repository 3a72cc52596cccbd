"""The runs of rsync that a copy is made of."""

import os
import re
import select
import subprocess
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from volward.copier.attributes import RSYNC_FILTERS
from volward.copier.children import StderrTail, child
from volward.copier.errors import NoRoomError, PassFailedError
from volward.copier.probe import Abilities
from volward.copier.sources import Source
from volward.copier.survey import LOST_FOUND
from volward.copier.target import make_writable

# With --xattrs twice, the attributes that rsync's own --fake-super stores are data like any other.
_EQUAL = (
    "--archive",
    "--hard-links",
    "--acls",
    "--xattrs",
    "--xattrs",
    "--numeric-ids",
    "--delete",
    *RSYNC_FILTERS,
)
# With --inplace a half-copied file survives even SIGKILL, and resuming needs no room for a second.
_WRITE = ("--inplace", "--no-whole-file", "--info=progress2", "--no-human-readable")
_NANOSECONDS = "--modify-window=-1"
_COMPARE = ("--dry-run", "--out-format=differs: %i %n")
_BYTES_SENT = re.compile(rb" *(\d+) +\d+% ")
_NO_ROOM = re.compile(rb"(No space left on device|[Qq]uota exceeded) \(\d+\)$", re.MULTILINE)
_WILDCARD, _SPECIAL = re.compile(rb"[*?[]"), re.compile(rb"[*?[\\]")
_NO_FILE = ("--min-size=1", "--max-size=0")  # no regular file has such a size
_SOME_FILES_FAILED = (23, 24)  # rsync's exit codes
_TICK = 0.25


@dataclass(frozen=True)
class Rsync:
    source: Source
    target: str
    skip_lost_found: bool
    abilities: Abilities
    spared: str = ""  # a name in the top folder that is neither copied nor deleted
    tolerates_writer: bool = False  # files that vanish or change under rsync are no failure

    def copy(
        self, tick: Callable[[int], None], *, by_checksum: bool = False, skip: Sequence[bytes] = ()
    ) -> None:
        """Make the target equal to the source, and tell `tick` the bytes of files sent so far."""
        self._write(tick, *(["--checksum", "--whole-file"] if by_checksum else []), skip=skip)
        if os.geteuid() == 0 and not self.abilities.has_root_access:
            # As an ordinary user, rsync has set only the groups of this process.
            self._write(lambda _: None, "--super", skip=skip)

    def delete_extras(self) -> None:
        """Delete the target's files that the source lacks, and write no file.

        With --ignore-existing, rsync would delete through a link that stands in a folder's place.
        """
        self._write(lambda _: None, "--existing", *_NO_FILE)

    def copy_all_but_files(self) -> None:
        """Copy folders, links and special files, and delete the files that the source lacks."""
        self._write(lambda _: None, *_NO_FILE)

    def finish_files(self, tick: Callable[[int], None]) -> None:
        """Delete the files that the source lacks, and resume files whose copy was cut short."""
        self._write(tick, "--existing", "--append-verify")

    def difference(self, tick: Callable[[int], None], skip: Sequence[bytes]) -> str | None:
        """Return the first difference between source and target, comparing files by checksum.

        `tick` is told the bytes read. Times are compared to the second, since the target may be
        unable to store them more finely.
        """
        return self._compare(tick, "--checksum", skip=skip)

    def metadata_difference(self) -> str | None:
        """Return the first difference in metadata, with times to the second. Reads no contents."""
        return self._compare(lambda _: None)

    def looks_equal(self) -> bool:
        """Whether source and target are equal in everything but the files' contents."""
        return self._compare(lambda _: None, *self._times) is None

    def rehearse(self) -> None:
        """Raise unless rsync starts with the copy's options at both ends. No file is read."""
        for _ in self._run("--dry-run", "--exclude=*"):
            pass

    @property
    def _times(self) -> tuple[str, ...]:
        return (_NANOSECONDS,) if self.abilities.has_nanoseconds else ()

    def _write(
        self, tick: Callable[[int], None], *options: str, skip: Sequence[bytes] = ()
    ) -> None:
        sent = 0
        if not self.abilities.has_root_access:
            # Some builds of rsync cannot write in place to a read-only file, and none opens up a
            # read-only folder while it believes that it is root.
            make_writable(self.target)
            options = ("--no-super", *options)
        with closing(self._run(*_WRITE, *self._times, *options, skip=skip)) as run:
            for _, lines in run:
                for match in filter(None, map(_BYTES_SENT.match, lines)):
                    sent = int(match[1])
                tick(sent)

    def _compare(
        self, tick: Callable[[int], None], *options: str, skip: Sequence[bytes] = ()
    ) -> str | None:
        with closing(self._run(*_COMPARE, *options, skip=skip)) as run:
            for pid, lines in run:
                for line in lines:
                    if line.startswith(b"differs: "):
                        return line.removeprefix(b"differs: ").decode(errors="backslashreplace")
                tick(_bytes_read(pid))
        return None

    def _run(
        self, *options: str, skip: Sequence[bytes] = ()
    ) -> Generator[tuple[int, list[bytes]], None, None]:
        """Run rsync, and yield its process ID and its new output several times a second."""
        options += (f"--exclude=/{LOST_FOUND}/",) if self.skip_lost_found else ()
        options += (f"--exclude=/{self.spared}",) if self.spared else ()
        options += ("--from0", "--exclude-from=-") if skip else ()
        command = ["rsync", *_EQUAL, *options, *self.source.arguments, f"{self.target}/"]
        stderr_tail, rest = StderrTail(), b""
        pipe = subprocess.PIPE
        with (
            _patterns(skip) as patterns,
            child(
                command, cwd=self.source.folder, stdin=patterns, stdout=pipe, stderr=pipe
            ) as rsync,
        ):
            assert rsync.stdout
            assert rsync.stderr
            streams = [rsync.stdout, rsync.stderr]
            while streams:
                lines: list[bytes] = []
                for stream in select.select(streams, [], [], _TICK)[0]:
                    if not (chunk := os.read(stream.fileno(), 65536)):
                        streams.remove(stream)
                    elif stream is rsync.stdout:
                        *lines, rest = re.split(rb"[\r\n]", rest + chunk)
                    else:
                        stderr_tail.add(chunk)
                        if stderr_tail.match(_NO_ROOM):
                            raise NoRoomError(str(stderr_tail))
                self.source.check()
                yield rsync.pid, lines
            code = rsync.wait()
            if code and not (self.tolerates_writer and code in _SOME_FILES_FAILED):
                raise PassFailedError(f"rsync failed with code {code}: {stderr_tail}")


@contextmanager
def _patterns(names: Sequence[bytes]) -> Iterator[IO[bytes]]:
    """Make a file of patterns that match only these names, in memory: the image is read-only."""
    with open(os.memfd_create("patterns"), "w+b") as file:
        for name in names:
            # rsync takes a backslash for an escape only in a pattern that has a wildcard.
            exact = _SPECIAL.sub(rb"\\\g<0>", name) if _WILDCARD.search(name) else name
            file.write(b"/%b\0" % exact)
        file.seek(0)
        yield file


def _bytes_read(pid: int) -> int:
    """Return the bytes that a process has read, as a measure of a verification's progress.

    A dry run reports no progress, but rsync's first process reads one side's files in full.
    """
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/io").read_text().split()[1])
    return 0
