"""A tree with all that a careless copy loses, and a way to compare two trees."""

import errno
import hashlib
import os
import stat
import struct
from contextlib import suppress
from pathlib import Path

MIB = 2**20
LONG_AGO = 1_600_000_000_123_456_789  # nanoseconds


def awkward(folder):
    """Fills a folder with about 100 kB. Only root gets other owners and a device."""
    top = Path(folder)
    for name in ("deep/er/still", "empty", "shared", "closed", "lost+found"):
        (top / name).mkdir(parents=True, exist_ok=True)
    for name in (
        *("plain", "deep/er/still/file", "closed/read-only", "setuid", "lost+found/#12"),
        *("new\nline", os.fsdecode(b"latin-\xe9\xff"), "-n", " a b ", "*[a]?\\", ".hidden", "ü"),
    ):
        (top / name).write_bytes(os.fsencode(name) * 3)
    (top / "nothing").touch()
    (top / "blocks").write_bytes(hashlib.shake_128(b"blocks").digest(90_000))
    with open(top / "sparse", "wb") as file:
        file.seek(2 * MIB)
        file.write(b"between two holes")
        file.truncate(4 * MIB)
    os.link(top / "plain", top / "deep/plain-again")
    os.link(top / "plain", top / "shared/plain-once-more")
    links = {"relative": "deep/er", "absolute": "/nowhere/at/all", "deep/outward": "../../up"}
    for name, to in links.items():
        (top / name).symlink_to(to)
    os.mkfifo(top / "fifo")
    if os.geteuid() == 0:
        with suppress(PermissionError):  # root in a container may lack the capability
            os.mknod(top / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        for number, name in enumerate(("", "blocks", "deep", "setuid", "relative")):
            os.lchown(top / name, 1000 + number, 2000 + number)
    for name in ("", "plain", "deep"):
        _set(top / name, "user.note", b"\x00\xff" + name.encode())
    _set(top / "nothing", "user.rsync.%stat", b"100600 0,0 1:1")
    _set(top / "blocks", "system.posix_acl_access", _acl(1234))
    _set(top / "shared", "system.posix_acl_default", _acl(4321))
    modes = {"": 0o775, "setuid": 0o4755, "shared": 0o3777, "closed/read-only": 0o444}
    for name, mode in (modes | {"closed": 0o555, "lost+found": 0o755}).items():
        (top / name).chmod(mode)
    for number, path in enumerate(_paths(top)):
        os.utime(path, ns=(LONG_AGO, LONG_AGO + number * 1_000_000_007), follow_symlinks=False)
    return top


def listing(folder):
    """What a copy must keep, for each path. The top folder is `.`."""
    top, first_names, found = Path(folder), {}, {}
    for path in _paths(top):
        name, facts = str(path.relative_to(top)), path.lstat()
        found[name] = {
            "mode": stat.filemode(facts.st_mode),
            "owner": (facts.st_uid, facts.st_gid),
            "modified": facts.st_mtime_ns,
            "same as": first_names.setdefault(facts.st_ino, name),
            "attributes": {
                key: os.getxattr(path, key, follow_symlinks=False)
                for key in os.listxattr(path, follow_symlinks=False)
            },
        }
        if stat.S_ISREG(facts.st_mode):
            found[name]["content"] = hashlib.sha256(path.read_bytes()).hexdigest()
            found[name]["sparse"] = facts.st_blocks * 512 + MIB < facts.st_size
        elif stat.S_ISLNK(facts.st_mode):
            found[name]["link"] = os.readlink(path)
        elif stat.S_ISCHR(facts.st_mode) or stat.S_ISBLK(facts.st_mode):
            found[name]["device"] = facts.st_rdev
    return found


def _paths(path):
    yield path
    if path.is_dir() and not path.is_symlink():
        for each in sorted(path.iterdir()):
            yield from _paths(each)


def _set(path, attribute, value):
    try:
        os.setxattr(path, attribute, value)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise


def _acl(user):
    """In the kernel's form: the owner may write, and `user`, the group and the rest may read."""
    anyone = 2**32 - 1
    entries = ((1, 6, anyone), (2, 4, user), (4, 4, anyone), (16, 4, anyone), (32, 4, anyone))
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
