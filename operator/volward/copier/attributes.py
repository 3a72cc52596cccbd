"""Which extended attributes are copied, which are left to the target, and which block a copy."""

from typing import Literal

from volward.copier.nfs4_acl import mirrors_mode

ACCESS_ACL, DEFAULT_ACL = b"system.posix_acl_access", b"system.posix_acl_default"
NFS4_ACLS = (b"system.nfs4_acl", b"system.nfs4_dacl", b"system.nfs4_sacl")
_ACL_OF_A_MODE = 4 + 3 * 8  # bytes: a version, and entries for the owner, the group and the rest

# Any other namespace but `system` is a file system's own, such as `ceph` or `btrfs`.
_NAMESPACES = (b"user.", b"trusted.", b"security.")
# These attributes describe where a file is stored, so the target sets its own.
_LOCAL_ATTRIBUTES = (
    # A node's security policy
    *(b"security.selinux", b"security.SMACK64", b"security.evm"),
    # XFS's second view of a POSIX ACL
    *(b"trusted.SGI_ACL_FILE", b"trusted.SGI_ACL_DEFAULT"),
    # Lustre's layout
    *(b"trusted.lov", b"trusted.lma", b"trusted.lmv", b"trusted.link", b"trusted.som"),
)

# The same choice as rsync filters; POSIX ACLs go by --acls. A name may hold a slash, so each
# pattern is anchored.
RSYNC_FILTERS = (
    *(f"--filter=-x /{name.decode()}" for name in _LOCAL_ATTRIBUTES),
    *(f"--filter=+x /{namespace.decode()}**" for namespace in _NAMESPACES),
    "--filter=-x **",
)


def is_node_local(name: bytes) -> bool:
    """Whether an attribute belongs to the node or the file system, and so is not copied."""
    return name in _LOCAL_ATTRIBUTES or not name.startswith((*_NAMESPACES, b"system."))


def fate(name: bytes, value: bytes, mode: int) -> Literal["carried", "left", "blocks"]:
    """Return whether a file's attribute is copied, is left to the target, or blocks the copy."""
    if is_node_local(name) or (name == ACCESS_ACL and len(value) <= _ACL_OF_A_MODE):
        return "left"
    if name in NFS4_ACLS:
        entries = value if name == NFS4_ACLS[0] else value[4:]  # dacl and sacl begin with flags
        return "left" if not entries or mirrors_mode(entries, mode) else "blocks"
    if name in (ACCESS_ACL, DEFAULT_ACL):
        return "carried" if value else "left"
    return "carried" if name.startswith(_NAMESPACES) else "blocks"


def family(name: bytes) -> bytes:
    """Return an attribute's family. A target that accepts one member accepts the whole family."""
    return name.partition(b".")[0] if name.startswith((b"user.", b"trusted.")) else name
