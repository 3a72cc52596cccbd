"""System calls that Python lacks, for whole file systems and their cache."""

import ctypes

EXT4, XFS = 0xEF53, 0x58465342
_BEGIN_WRITING = 2
libc = ctypes.CDLL(None, use_errno=True)


def file_system(file: int) -> int | None:
    """Return the magic number of the file system that holds an open file."""
    facts = (ctypes.c_long * 32)()  # a `struct statfs`, which begins with the type
    return None if libc.fstatfs(file, facts) else int(facts[0])


def flush_file_system(file: int) -> bool:
    """Flush the file system that holds an open file, and return whether the flush succeeded."""
    return not libc.syncfs(file)


def begin_flush(file: int, start: int, end: int) -> None:
    """Start writing a range to the disk, so that a later flush has less to do."""
    libc.sync_file_range(file, ctypes.c_int64(start), ctypes.c_int64(end - start), _BEGIN_WRITING)
