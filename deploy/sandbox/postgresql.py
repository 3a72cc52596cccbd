"""PostgreSQL's programs from conda-forge, put where a cluster's tasks can run them."""

import shutil
from pathlib import Path

from sandbox import binary

VERSION = "18.6"
_UNNEEDED = shutil.ignore_patterns("include", "conda-meta", "terminfo", "man", "doc", "zoneinfo")


def fetch() -> Path:
    return binary.conda_prefix("postgresql", VERSION, movable=True)


def install(root: Path) -> Path:
    """Return the folder of the programs in a cluster's root. The cache may be in root's home."""
    prefix = root / "postgresql"
    if not prefix.exists():
        shutil.copytree(
            fetch(), prefix, symlinks=True, ignore=_UNNEEDED, copy_function=binary.link_or_copy
        )
    return prefix / "bin"


if __name__ == "__main__":
    fetch()
