"""Divides the work of a pass: `Mirror` copies the sparse files, and rsync everything else."""

from collections.abc import Sequence

from volward.copier import sources, target
from volward.copier.errors import quoted
from volward.copier.mirror import Mirror, Tick
from volward.copier.notes import Notes
from volward.copier.reader import File, Listing
from volward.copier.rsync import Rsync
from volward.copier.survey import Survey

# What an exclude rule and an extra run cost rsync for each name in the source, in bytes read.
_PER_RULE, _PER_RUN = 32, 32 * 1024


def skipped_by_rsync_checksum(files: Sequence[File], names: int) -> list[File]:
    """Return the files whose holes are so large that excluding them from rsync's checksum pays.

    Excluding costs a rule for each file, which rsync tries on every name, and one more run.
    """
    holes = {each.name: each.size - each.layout.data for each in files}
    chosen = [each for each in files if holes[each.name] > max(each.layout.data, names * _PER_RULE)]
    return chosen if sum(holes[each.name] for each in chosen) > names * _PER_RUN else []


class Transfer:
    def __init__(self, rsync: Rsync, found: Survey) -> None:
        self._rsync, self._found = rsync, found
        sparse = Listing(only_sparse=True)
        self._files = list(sources.files(rsync.source, sparse)) if found.sparse else []
        self._unread = skipped_by_rsync_checksum(self._files, found.names)

    def resume(self, tick: Tick) -> None:
        """Delete the files that the source lacks, and resume files whose copy was cut short."""
        if self._files:
            self._rsync.delete_extras()  # their room may be needed
        done = self._copy_sparse(tick, by_checksum=False)
        self._rsync.finish_files(self._scaled(tick, done, self._files))

    def copy(self, tick: Tick) -> None:
        """Copy the files whose length or time differs, and correct any other metadata."""
        done = self._copy_sparse(tick, by_checksum=False)
        self._rsync.copy(self._scaled(tick, done, self._files))

    def repair(self, tick: Tick) -> None:
        """Copy the files whose checksum differs."""
        done = self._copy_sparse(tick, by_checksum=True)
        unread = [each.name for each in self._unread]
        self._rsync.copy(self._scaled(tick, done, self._files), by_checksum=True, skip=unread)
        if unread:
            self._rsync.copy(lambda _: None)

    def difference(self, tick: Tick) -> str | None:
        """Return the first difference between source and target, comparing files by checksum."""
        if self._unread and (outward := self._rsync.metadata_difference()):
            return outward
        mirror = self._mirror(tick)
        for file in (each for each in self._unread if not each.same_as):
            if not mirror.is_equal(file):  # guard: sparse-files-are-verified
                return f"the content of {quoted(file.name)}"
        unread = [each.name for each in self._unread]
        return self._rsync.difference(self._scaled(tick, mirror.done, self._unread), unread)

    def _copy_sparse(self, tick: Tick, *, by_checksum: bool) -> int:
        if self._files and not self._rsync.abilities.has_root_access:
            target.make_writable(self._rsync.target)
        mirror = self._mirror(tick)
        mirror.copy(self._files, trusts_times=not by_checksum)
        mirror.must_be_complete()
        return mirror.done

    def _mirror(self, tick: Tick) -> Mirror:
        rsync = self._rsync
        return Mirror(rsync.source, rsync.target, rsync.abilities, Notes(), tick)

    def _scaled(self, tick: Tick, done: int, apart: Sequence[File]) -> Tick:
        """Return a tick that converts rsync's count of bytes to the meter's.

        rsync counts the lengths of all files except `apart`. The meter counts their disk space.
        """
        once = [each for each in apart if not each.same_as]
        taken = self._found.total - sum(each.layout.taken for each in once)
        scale = taken / max(1, self._found.length - sum(each.size for each in once))
        return lambda count: tick(done + round(count * scale))
