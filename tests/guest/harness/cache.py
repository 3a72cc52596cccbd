"""The parts of the guest that are kept between runs, in ~/.cache/volward/guest."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "volward" / "guest"


def part(name, inputs, build):
    """Return the folder that `build` filled for these inputs. It replaces that of other inputs."""
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    folder = ROOT / name / key
    ROOT.mkdir(parents=True, exist_ok=True)
    with open(ROOT / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder.parent, ignore_errors=True)
            folder.mkdir(parents=True)
            print(f"Building the guest's {name}", file=sys.stderr)
            began = time.monotonic()
            build(folder)
            print(f"Built the guest's {name} in {time.monotonic() - began:.0f} s", file=sys.stderr)
            (folder / "complete").touch()
    return folder


def run(*command, **options):
    """Run a step of a build, and show its output only if it fails."""
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout
