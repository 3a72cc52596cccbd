"""Which extended attributes a copy carries, which it leaves to the target, and which block it."""

from typing import Literal

from volward.copier.nfs4_acl import mirrors_mode

ACCESS_ACL, DEFAULT_ACL = b"system.posix_acl_access", b"system.posix_acl_default"
NFS4_ACLS = (b"system.nfs4_acl", b"system.nfs4_dacl", b"system.nfs4_sacl")
_ACL_OF_A_MODE = 4 + 3 * 8  # bytes: a version, and entries for the owner, the group and the rest

# Any other namespace but `system` is a file system's own, such as `ceph` or `btrfs`.
_NAMESPACES = (b"user.", b"trusted.", b"security.")
# These describe where a file lies, and the target gives each file its own.
_OF_THE_PLACE = (
    # A node's security policy
    *(b"security.selinux", b"security.SMACK64", b"security.evm"),
    # XFS's second view of a POSIX ACL
    *(b"trusted.SGI_ACL_FILE", b"trusted.SGI_ACL_DEFAULT"),
    # Lustre's layout
    *(b"trusted.lov", b"trusted.lma", b"trusted.lmv", b"trusted.link", b"trusted.som"),
)

# The same choice in rsync's words; POSIX ACLs go by --acls. A name may hold a slash, so each
# pattern is anchored.
RSYNC_FILTERS = (
    *(f"--filter=-x /{name.decode()}" for name in _OF_THE_PLACE),
    *(f"--filter=+x /{namespace.decode()}**" for namespace in _NAMESPACES),
    "--filter=-x **",
)


def is_of_the_place(name: bytes) -> bool:
    return name in _OF_THE_PLACE or not name.startswith((*_NAMESPACES, b"system."))


def fate(name: bytes, value: bytes, mode: int) -> Literal["carried", "left", "blocks"]:
    """What becomes of an attribute of a file with that mode."""
    if is_of_the_place(name) or (name == ACCESS_ACL and len(value) <= _ACL_OF_A_MODE):
        return "left"
    if name in NFS4_ACLS:
        entries = value if name == NFS4_ACLS[0] else value[4:]  # the others begin with flags
        return "left" if not entries or mirrors_mode(entries, mode) else "blocks"
    if name in (ACCESS_ACL, DEFAULT_ACL):
        return "carried" if value else "left"
    return "carried" if name.startswith(_NAMESPACES) else "blocks"


def family(name: bytes) -> bytes:
    """A target that takes one attribute of a family takes the others."""
    return name.partition(b".")[0] if name.startswith((b"user.", b"trusted.")) else name
