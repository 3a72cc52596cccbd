"""rsync, stunnel and ssh: the installed ones, or the distribution's packages unpacked without root.

conda-forge is no source for these. It has no stunnel, and its rsync cannot copy ACLs.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sandbox import binary

PACKAGES = {
    "rsync": "rsync",
    "stunnel": "stunnel4",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
}
FOR_COPIES = ("rsync", "stunnel")
# The C library has to stay the machine's own, since it must match the machine's loader.
_NEEDED_LIBRARY = re.compile(r"^Inst (lib(?!c6\b)\S+)", re.MULTILINE)


class MissingProgramError(Exception):
    pass


@contextmanager
def on_path(programs: Iterable[str] = PACKAGES) -> Iterator[Path]:
    """Put the programs that are not installed on PATH, and give the folder that has them."""
    trees = fetch(programs)
    # The cache may be in root's home, where a process that runs as `nobody` cannot reach it.
    with tempfile.TemporaryDirectory(prefix="vw", dir="/tmp") as name:
        folder, before = Path(name), os.environ.get("PATH", os.defpath)
        for tree in set(trees.values()):
            shutil.copytree(tree, folder / tree.name, symlinks=True)
        for program, tree in trees.items():
            _write_launcher(folder / program, folder / tree.name)
        for path in (folder, *folder.rglob("*")):
            if not path.is_symlink():
                path.chmod(0o755)
        os.environ["PATH"] = f"{before}{os.pathsep}{folder}"
        try:
            yield folder
        finally:
            os.environ["PATH"] = before


def fetch(programs: Iterable[str] = PACKAGES) -> dict[str, Path]:
    """Return the cached tree of each program that is not installed."""
    missing = [program for program in programs if not shutil.which(program)]
    try:
        return {
            program: binary.cached(f"deb-{PACKAGES[program]}", partial(_unpack, PACKAGES[program]))
            for program in missing
        }
    except MissingProgramError as error:
        raise MissingProgramError(
            f"Install {', '.join(missing)} with your package manager. "
            f"Fetching failed, since {error}"
        ) from None


def _write_launcher(launcher: Path, tree: Path) -> None:
    libraries = os.pathsep.join(sorted({str(each.parent) for each in tree.rglob("lib*.so*")}))
    setting = f"LD_LIBRARY_PATH={shlex.quote(libraries)} " if libraries else ""
    program = shlex.quote(str(tree / "usr/bin" / launcher.name))
    launcher.write_text(f'#!/bin/sh\n{setting}exec {program} "$@"\n')


def _unpack(package: str, tree: Path) -> None:
    """Unpack a package into `tree`, with the libraries that it needs and this machine lacks."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise MissingProgramError("this machine has no apt")
    print(f"Fetching {package} with apt", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="vw", dir="/tmp") as name:
        folder = Path(name)
        apt = _private_apt(folder)
        _run(folder, *apt, "update", "--error-on=any")
        plan = _run(folder, *apt, "install", "--simulate", "--no-install-recommends", package)
        _run(folder, *apt, "download", package, *_NEEDED_LIBRARY.findall(plan))
        for archive in folder.glob("*.deb"):
            _run(folder, "dpkg-deb", "--extract", str(archive), str(tree))


def _private_apt(folder: Path) -> list[str]:
    """Return an apt-get that keeps its lists in `folder`. The machine's may be empty or stale."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "apt.conf").write_text(f"""
        Dir::State::Lists "{folder}/lists";
        Dir::Cache "{folder}";
        #clear APT::Update;
    """)  # the hooks of an update would refresh or empty the machine's own caches
    return ["apt-get", "--quiet", f"--config-file={folder}/apt.conf"]


def _run(folder: Path, *command: str) -> str:
    env = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise MissingProgramError(f"{command[0]} said:\n{done.stderr.strip()}")
    return done.stdout


if __name__ == "__main__":
    try:
        fetch()
    except MissingProgramError as error:
        raise SystemExit(str(error)) from None
