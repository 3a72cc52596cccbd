"""Programs from conda-forge, cached. `NOMAD_BINARY` can name another `nomad`."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

VERSION = os.environ.get("NOMAD_VERSION", "1.11.3")
# conda-forge builds in a folder whose path has 255 characters, and an install patches that path.
# PostgreSQL has the length compiled in, and finds its files beside itself only if that holds.
_NO_PREFIX = "/nonexistent".ljust(255, "_")


def nomad() -> Path:
    if named := os.environ.get("NOMAD_BINARY"):
        found = shutil.which(named)
        if found is None:
            raise FileNotFoundError(f"NOMAD_BINARY names {named}, which cannot be run")
        return Path(found).resolve()
    return from_conda_forge("nomad", VERSION)


def place(target: Path) -> None:
    link_or_copy(nomad(), target)


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """A hard link is tried first, so that clusters side by side share a program's memory."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def from_conda_forge(program: str, version: str) -> Path:
    return conda_prefix(program, version) / "bin" / program


def conda_prefix(package: str, version: str, *, movable: bool = False) -> Path:
    """Return the cached folder that has a package of conda-forge, with all that it needs.

    The programs of a `movable` package do not know that folder, so they can run from a copy of it.
    """

    def fetch(prefix: Path) -> None:
        print(f"Fetching {package} {version} from conda-forge", file=sys.stderr)
        # In a process of its own, so that its threads do not outlive the download.
        arguments = f"{package}=={version}", prefix, _NO_PREFIX if movable else prefix
        subprocess.run([sys.executable, __file__, *arguments], check=True)

    return cached(f"{package}-{version}", fetch)


def cached(name: str, fetch: Callable[[Path], None]) -> Path:
    """Return the cache's folder of that name, which `fetch` fills the first time."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "volward"
    folder = cache / name
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            fetch(folder)
            (folder / "complete").touch()
    return folder


async def _install(package: str, prefix: str, patched_in: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, alternative_target_prefix=patched_in, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)  # rattler's worker threads can abort an interpreter that is shutting down
