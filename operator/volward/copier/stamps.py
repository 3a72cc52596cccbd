"""Decides when a source file's inode and times prove that nothing has written to the file.

A write through mmap moves the times only if the page was clean. A flush cleans every page, so each
later write moves the ctime to the time of the flush or beyond. A file that was read after a flush,
and still has a ctime from well before the flush, therefore holds what was read.
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xxhash import xxh3_128_digest

from volward.copier import kernel

# "take" flushes first, so that its stamps can be noted. "compare" is for a source at rest.
Stamping = Literal["none", "compare", "take"]
# A ctime may count whole seconds, and is set as a write begins, before the data is there.
SETTLED_AFTER = 2 * 10**9
# tmpfs never cleans a page, and NFS, FUSE and overlays show times that are kept elsewhere.
_KEEPS_TRUE_TIMES = (kernel.EXT4, kernel.XFS)
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Stamper:
    """Stamps the files of one mounted file system. The default stamper stamps no file."""

    mount: bytes = b""  # a crash can keep a write and lose its times, so this names the boot too
    device: int = -1
    settled_before: int | None = None  # a later ctime proves nothing

    def stamp(self, of: os.stat_result) -> bytes:
        """Return a digest of the file's inode, size and times, or b"" if they prove nothing."""
        if of.st_dev != self.device:
            return b""
        is_recent = self.settled_before is not None and of.st_ctime_ns >= self.settled_before
        if is_recent:  # guard: recent-stamp-is-no-proof
            return b""
        facts = (self.mount, of.st_dev, of.st_ino, of.st_size, of.st_mtime_ns, of.st_ctime_ns)
        return xxh3_128_digest(b"%b %d %d %d %d %d" % facts)


def stamper(top: str, stamping: Stamping) -> Stamper:
    if stamping == "none":  # guard: seed-is-no-proof
        return Stamper()
    folder = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if kernel.file_system(folder) not in _KEEPS_TRUE_TIMES:  # guard: only-known-times-prove
            return Stamper()
        mount = b"%b %d" % (_BOOT_ID.read_bytes(), os.fstatvfs(folder).f_fsid)
        device = os.fstat(folder).st_dev
        if stamping == "compare":
            return Stamper(mount, device)
        settled_before = time.time_ns() - SETTLED_AFTER
        is_clean = kernel.flush_file_system(folder)  # guard: flush-before-stamps
        return Stamper(mount, device, settled_before) if is_clean else Stamper()
    except OSError:  # a sandbox may hide the boot's ID
        return Stamper()
    finally:
        os.close(folder)
