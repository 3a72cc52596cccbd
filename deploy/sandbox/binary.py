"""The `nomad` binary: the one that `NOMAD_BINARY` names, or conda-forge's, cached."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

VERSION = os.environ.get("NOMAD_VERSION", "1.11.3")


def nomad() -> Path:
    if named := os.environ.get("NOMAD_BINARY"):
        found = shutil.which(named)
        if found is None:
            raise FileNotFoundError(f"NOMAD_BINARY names {named}, which cannot be run")
        return Path(found).resolve()
    return from_conda_forge("nomad", VERSION)


def place(target: Path) -> None:
    """By a hard link if possible, so that clusters side by side share the binary's memory."""
    source = nomad()
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def from_conda_forge(program: str, version: str) -> Path:
    def fetch(prefix: Path) -> None:
        print(f"Fetching {program} {version} from conda-forge", file=sys.stderr)
        # In a process of its own, so that its threads do not outlive the download.
        subprocess.run([sys.executable, __file__, f"{program}=={version}", prefix], check=True)

    return cached(f"{program}-{version}", fetch) / "bin" / program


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


async def _install(package: str, prefix: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)  # rattler's worker threads can abort an interpreter that is shutting down
