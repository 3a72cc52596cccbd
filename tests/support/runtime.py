"""A volward that the sandbox's clients can run, though they may not read this user's home."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import volward

_UNNEEDED = (
    "test",
    "site-packages",
    "config-*",
    "rattler",
    "mypy*",
    "grpc*",
    "hypothesis",
    "pip",
    "*.pth",
)


def install(root):
    """Gives the command."""
    home = root / "runtime"
    home.mkdir()
    settings = f"PYTHONPATH={home}/packages PYTHONHOME={home} LD_LIBRARY_PATH={home}/lib"
    python = f"exec env {settings} {home}/python"
    if os.geteuid() == 0:
        stdlib, skip = Path(sysconfig.get_path("stdlib")), shutil.ignore_patterns(*_UNNEEDED)
        shutil.copytree(stdlib, home / "lib" / stdlib.name, ignore=skip)
        shutil.copytree(sysconfig.get_path("purelib"), home / "packages", ignore=skip)
        shutil.copytree(
            Path(volward.__file__).parent, home / "packages" / "volward", dirs_exist_ok=True
        )
        shutil.copy(Path(sys.executable).resolve(), home / "python")
        for library in stdlib.parent.glob("libpython*.so*"):
            shutil.copy(library, home / "lib")
    else:
        python = f"exec {sys.executable}"
    command = home / "volward"
    command.write_text(f'#!/bin/sh\n{python} -m volward "$@"\n')
    command.chmod(0o755)
    return command
