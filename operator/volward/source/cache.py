"""The bare clone of a remote. It is disposable: a damaged cache is cloned again."""

import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from volward.source import git
from volward.source.git import GitError, Repository

_ABANDONED_AFTER = 10 * git.TIMEOUT
SLACK = 64 << 20  # what the cache may have beyond twice its size when it was new


class Cache:
    def __init__(
        self, folder: Path, supply: Callable[[Collection[str]], None] = lambda blobs: None
    ) -> None:
        self.repo = Repository(folder, bare=True, supply=supply)

    def create_if_missing(self) -> None:
        if not self.repo.folder.exists():
            with self._explained():
                self.repo.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self.repo.run("init", "--quiet", "--bare")

    def has_empty_packs(self) -> bool:
        """Whether a pack's index is empty, as after a power cut.

        git would fetch around such a pack, and complain of it for ever.
        """
        with self._explained():
            return any(
                not each.stat().st_size for each in self.repo.folder.glob("objects/pack/*.idx")
            )

    def is_oversized(self) -> bool:
        """Whether the cache has grown to over twice its first size, plus SLACK.

        git never drops an object from a partial clone, so only a new cache is smaller.
        """
        counts = dict(
            line.split(": ") for line in self.repo.run("count-objects", "-v").splitlines()
        )
        size = sum(int(counts.get(name, 0)) << 10 for name in ("size", "size-pack", "size-garbage"))
        when_new = self.repo.ask("config", "--int", "volward.size")
        if when_new is None:
            self.repo.run("config", "volward.size", str(size))
        return when_new is not None and size > 2 * int(when_new) + SLACK

    @contextmanager
    def draft(self) -> Iterator[Repository]:
        """Yield an empty repository beside the cache, deleted unless `replace_with` takes it."""
        folder = self.repo.folder
        for other in folder.parent.glob(f"{folder.name}.*"):
            with suppress(OSError):
                if time.time() - other.stat().st_mtime > _ABANDONED_AFTER:
                    shutil.rmtree(other)
        with self._explained():
            folder.parent.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(prefix=f"{folder.name}.", dir=folder.parent))
        try:
            draft = Repository(scratch / "new", bare=True)
            with self._explained():
                draft.folder.mkdir(mode=0o700)
            draft.run("init", "--quiet", "--bare")
            yield draft
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def set_object_format(self, draft: Repository, object_format: str) -> None:
        """Give an empty draft this hash format: git fetches only between equal formats."""
        if object_format and draft.run("rev-parse", "--show-object-format") != object_format:
            with self._explained():
                shutil.rmtree(draft.folder)
                draft.folder.mkdir(mode=0o700)
            draft.run("init", "--quiet", "--bare", f"--object-format={object_format}")

    def replace_with(self, draft: Repository) -> None:
        with self._explained():
            with suppress(FileNotFoundError):
                self.repo.folder.rename(draft.folder.with_name("old"))
            draft.folder.rename(self.repo.folder)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"cannot make {self.repo.folder}: {error.strerror}; set --cache-dir"
            raise GitError(cause) from None
