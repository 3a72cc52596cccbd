"""The image of deploy/Dockerfile, built by buildah under chroot, with no container engine.

No image is pulled. Debian's Python stands in for the base, and conda-forge's restic for
restic's own image, each under that image's name.
"""

import io
import json
import os
import re
import shutil
import ssl
import sys
import tarfile
import tempfile
import tomllib
from functools import partial
from pathlib import Path

from guest.harness import cache, debian
from sandbox import stores

NAME = "volward:guest"
PROJECT = Path(__file__).parents[3]
_DOCKERFILE = PROJECT / "deploy" / "Dockerfile"
_BASE_PACKAGES = ("python3", "python3-venv", "python-is-python3", "ca-certificates")


def build():
    """Return a folder with the image as `whole.tar`, and with its top layer alone as `top.tar`."""
    libraries = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = (PROJECT / "constraints.txt").read_text()
    store = cache.part("layers", (_DOCKERFILE.read_text(), libraries, pins), _fill_store)
    sources = [(str(each), (PROJECT / each).read_bytes()) for each in _source_files()]
    return cache.part("image", (store.name, sources), partial(_export, store))


def lower_layers(folder):
    """Return the names of all layers but the top one. Each is named for its digest."""
    with tarfile.open(folder / "top.tar") as archive:
        return _layers(archive)[:-1]


def _source_files():
    code = (each for each in (PROJECT / "operator").rglob("*") if "__pycache__" not in each.parts)
    files = sorted(each.relative_to(PROJECT) for each in code if each.is_file())
    return [*map(Path, ("pyproject.toml", "constraints.txt", "README.md", "LICENSE")), *files]


def _fill_store(store):
    (store / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    _commit_base(store)
    _commit_restic(store)
    _build(store, "first-build")


def _commit_base(store):
    base = re.search(r"^FROM (\S+)", _DOCKERFILE.read_text(), re.MULTILINE)[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pip.conf").write_text(f"[global]\ncert = /etc/pip.crt\n{_pip_index()}")
        debian.bootstrap(
            folder / "base.tar",
            _BASE_PACKAGES,
            f"upload {folder}/pip.conf /etc/pip.conf",
            f"upload {os.path.realpath(ssl.get_default_verify_paths().cafile)} /etc/pip.crt",
        )
        container = _buildah(store, "from", "scratch").strip()
        _buildah(store, "add", container, folder / "base.tar", "/")
    _buildah(store, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    _buildah(store, "commit", "--rm", f"--signature-policy={store}/policy.json", container, base)


def _commit_restic(store):
    name = re.search(r"^FROM (restic/\S+)", _DOCKERFILE.read_text(), re.MULTILINE)[1]
    container = _buildah(store, "from", "scratch").strip()
    _buildah(store, "add", container, stores.fetch("restic"), "/usr/bin/restic")
    _buildah(store, "commit", "--rm", f"--signature-policy={store}/policy.json", container, name)


def _pip_index():
    """Return the line that gives the build this machine's package index, if it names one."""
    settings = cache.run(sys.executable, "-m", "pip", "config", "list")
    found = re.findall(r"\.index-url='(http.+)'", settings)
    return f"index-url = {found[0]}\n" if found else ""


def _build(store, tag):
    with tempfile.TemporaryDirectory() as context:
        for each in _source_files():
            (context / each).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(PROJECT / each, context / each)
        _buildah(
            store,
            "build",
            "--isolation=chroot",
            "--layers",
            "--pull-never",
            "--network=host",
            "--ulimit=nofile=4096:4096",
            "--ulimit=nproc=1024:1024",
            f"--signature-policy={store}/policy.json",
            f"--file={_DOCKERFILE}",
            f"--tag={tag}",
            context,
        )


def _export(store, folder):
    before = _images(store)
    _build(store, "latest-build")
    policy, target = f"--signature-policy={store}/policy.json", f"{folder}/whole.tar:{NAME}"
    _buildah(store, "push", policy, "latest-build", f"docker-archive:{target}")
    # The store has a full copy of the file system for each step, so only the first build's stay.
    while added := [each for each in _images(store) if each not in before]:
        _buildah(store, "rmi", added[0])
    _write_top(folder)


def _images(store):
    """Return the IDs of the images in the store, newest first."""
    images = json.loads(_buildah(store, "images", "--all", "--json"))
    return [each["id"] for each in sorted(images, key=lambda e: e["createdatraw"], reverse=True)]


def _write_top(folder):
    """An engine does not read a layer that it has, so an empty file can take that one's place."""
    with tarfile.open(folder / "whole.tar") as whole, tarfile.open(folder / "top.tar", "w") as top:
        lower = _layers(whole)[:-1]
        for member in filter(tarfile.TarInfo.isfile, whole.getmembers()):
            content = b"" if member.name in lower else whole.extractfile(member).read()
            member.size = len(content)
            top.addfile(member, io.BytesIO(content))


def _layers(archive):
    return json.load(archive.extractfile("manifest.json"))[0]["Layers"]


def _buildah(store, *arguments):
    storage = ("--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run")
    return cache.run(
        "buildah", *storage, *arguments, env=os.environ | {"BUILDAH_ISOLATION": "chroot"}
    )
