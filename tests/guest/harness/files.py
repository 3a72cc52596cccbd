"""Scripts that fill a folder in the guest, and that describe one without rsync's help."""

# A file of each kind that a copy has to carry.
SAMPLE = """
    mkdir -p tables/empty
    head -c 300000 /dev/urandom > tables/rows
    ln tables/rows same-rows
    ln -s tables/rows link
    echo secret > private
    chown 70:71 . private tables
    chmod 600 private
    chmod 2750 tables
    chmod 751 .
    setfattr -n user.origin -v sample tables/rows
"""
POSIX_ACLS = "setfacl -m u:72:r tables/rows; setfacl -d -m g:73:rx tables\n"
TRUSTED = "setfattr -n trusted.mark -v kept private\n"

# XFS also shows an ACL as trusted.SGI_ACL_*, and NFS shows each mode as system.nfs4_acl.
INVENTORY = r"""
    names() { find . -path ./lost+found -prune -o "$@"; }
    names -printf '%p %y %m %U:%G %Ts %l\n' | sort
    names -type f -printf '%p has %s bytes and %n names\n' | sort
    names -type f -print0 | sort -z | xargs -0r md5sum
    names -print0 | sort -z | xargs -0 getfattr -h -d -m '^(user|system.posix|trusted.[a-z])'
"""
