"""Recognises files that are no text: Git LFS or git-annex pointers, and encrypted files."""

_IN_LFS = "a Git LFS pointer in place of the file. The loop reads no LFS, so keep it in git itself"
_OPENINGS = {
    b"version https://git-lfs.github.com/spec/": _IN_LFS,
    b"version https://hawser.github.com/spec/": _IN_LFS,
    b"/annex/objects/": "a git-annex pointer in place of the file. Keep it in git itself",
    b"\0GITCRYPT\0": "encrypted by git-crypt",
    b"U2FsdGVkX1": "encrypted by transcrypt or openssl",
    b"$ANSIBLE_VAULT;": "encrypted by Ansible Vault",
    b"age-encryption.org/": "encrypted by age",
    b"-----BEGIN AGE ENCRYPTED FILE": "encrypted by age",
    b"-----BEGIN PGP MESSAGE": "encrypted by PGP",
}
_ANY = tuple(_OPENINGS)


def cause(data: bytes) -> str:
    """Return why this file's real content cannot be read, or "" if it can."""
    if not data.startswith(_ANY):
        return ""
    found = next(why for opening, why in _OPENINGS.items() if data.startswith(opening))
    advice = ". Keep it in plain text, with its secrets as ${nomad:PATH#ITEM}"
    return found + advice * found.startswith("encrypted")


def suggests_a_volume(path: str) -> bool:
    """Whether a pointer or encrypted file is probably a volume file, going by its name.

    JSON files and jobs do not count: repositories keep many of them in LFS or encrypted.
    """
    return path.endswith((".volume", ".hcl")) and not path.endswith(".nomad.hcl")
