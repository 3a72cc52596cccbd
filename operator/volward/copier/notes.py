"""What one pass records about the target's files for the next pass, kept in the target itself.

The notes are an SQLite file. Between passes the file is sealed: its name is the digest of its
content. A pass breaks the seal before it writes to the target, and seals the notes again only once
all its writes are on the disk. So notes that were damaged, or left by a killed pass, have no seal
and are thrown away.
"""

import os
import shutil
import sqlite3
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128

from volward.copier import blocks

_FORMAT = 1
_IN_USE = "in-use"
# The seal stands in for a journal and for locks, which not every volume has.
_SETUP = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -32768;
CREATE TABLE IF NOT EXISTS files (name PRIMARY KEY, copy, stamp, pass) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS windows (name, start, digests, PRIMARY KEY (name, start));
"""


class Note(NamedTuple):
    copy: bytes  # the target file's size and times, as the pass left them
    stamp: bytes  # the source file's stamp when it was read, if that proves anything


class Notes:
    """The notes' database. It is empty and ignores writes before `take`, and after any failure."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._database: sqlite3.Connection | None = None
        self._is_for_writing = False
        self._pass = 0

    def __bool__(self) -> bool:
        return self._database is not None

    def take(self, *, for_writing: bool) -> None:
        """Break the seal and open the notes. If none are sealed, `for_writing` starts new notes."""
        assert self._folder
        self._is_for_writing = for_writing
        path = self._folder / _IN_USE
        try:
            if sealed := _sealed(self._folder):
                _rename(sealed, path)  # guard: seal-is-broken-first
            else:
                self.drop()
                if not for_writing:
                    return
                self._folder.mkdir(0o700)
            self._database = sqlite3.connect(f"{path.as_uri()}?nolock=1", uri=True)
            self._database.executescript(_SETUP)
        except (OSError, sqlite3.Error):
            self.drop()
        if for_writing:
            self._pass = 1 + sum(self._run("SELECT coalesce(max(pass), 0) FROM files") or ())

    def file(self, name: bytes) -> Note | None:
        row = self._run("SELECT copy, stamp FROM files WHERE name = ?", name)
        return Note(*row) if row else None

    def keep_file(self, name: bytes, note: Note) -> None:
        self._change("REPLACE INTO files VALUES (?, ?, ?, ?)", name, *note, self._pass)

    def forget_file(self, name: bytes) -> None:
        self._change("DELETE FROM files WHERE name = ?", name)

    def window(self, name: bytes, start: int) -> bytes | None:
        row = self._run("SELECT digests FROM windows WHERE name = ? AND start = ?", name, start)
        return row[0] if row else None

    def keep_window(self, name: bytes, start: int, digests: bytes) -> None:
        self._change("REPLACE INTO windows VALUES (?, ?, ?)", name, start, digests)

    def forget_windows(self, name: bytes, start: int, end: int) -> None:
        self._change(
            "DELETE FROM windows WHERE name = ? AND start >= ? AND start < ?", name, start, end
        )

    def end_pass(self) -> None:
        """Forget the files that this pass neither copied nor confirmed."""
        self._change("DELETE FROM files WHERE pass != ?", self._pass)
        self._change("DELETE FROM windows WHERE name NOT IN (SELECT name FROM files)")
        self._change("COMMIT")
        self._pass += 1

    def seal(self) -> None:
        """Seal the notes for a later pass. The files that they describe must be on the disk."""
        if self._database and self._folder:
            self._database.close()
            try:
                _rename(self._folder / _IN_USE, self._folder / _seal_of(self._folder / _IN_USE))
            except OSError:
                self.drop()

    def drop(self) -> None:
        """Delete the notes, or whatever else has their folder's name."""
        if self._database:
            self._database.close()
        self._database = None
        if self._folder and os.path.lexists(self._folder):
            with suppress(OSError):  # rsync deletes what is left, or tells why it cannot
                (shutil.rmtree if _is_folder(self._folder) else os.unlink)(self._folder)

    def _change(self, statement: str, *values: object) -> None:
        if self._is_for_writing:
            self._run(statement, *values)

    def _run(self, statement: str, *values: object) -> Any:
        try:
            return self._database.execute(statement, values).fetchone() if self._database else None
        except sqlite3.Error:  # mostly a full target, whose room is better spent on data
            self.drop()
            return None


def _sealed(folder: Path) -> Path | None:
    for path in folder.iterdir() if _is_folder(folder) else ():
        is_file = path.is_file() and not path.is_symlink()
        if is_file and path.name == _seal_of(path):  # guard: only-sealed-notes-count
            return path
    return None


def _seal_of(path: Path) -> str:
    grid = b"%d %d %d" % (_FORMAT, blocks.WINDOW, blocks.SIZE)
    with path.open("rb") as file:
        return file_digest(file, lambda: xxh3_128(grid)).hexdigest()


def _rename(old: Path, new: Path) -> None:
    """Rename a file, and return only once the new name would survive a crash of the node."""
    old.rename(new)
    folder = os.open(new.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
