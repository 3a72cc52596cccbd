"""The guest's kernel and disk: Debian with Docker, podman, Nomad and an NFS server."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from guest.harness import cache, debian, image, machine
from sandbox import binary

INSIDE = Path(__file__).parents[1] / "inside"
PODMAN = "podman --cgroup-manager=cgroupfs --events-backend=none"  # the guest has no systemd
_PACKAGES = (
    *("linux-image-cloud-amd64", "udev", "kmod", "mount", "procps", "tini", "openssh-server"),
    *("docker.io", "podman", "iptables", "iproute2", "netbase", "curl", "git"),
    *("e2fsprogs", "xfsprogs", "nfs-kernel-server", "nfs4-acl-tools"),
    *("acl", "attr", "libcap2-bin", "python3-grpcio", "python3-protobuf"),
)
_TOOLS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "mmdebstrap": "mmdebstrap",
    "buildah": "buildah",
    "mke2fs": "e2fsprogs",
    "ssh": "openssh-client",
}


def build():
    """Return the folder to boot from, and an archive with the top layer of today's image."""
    _require_tools()
    nomad = binary.nomad()
    inputs = _PACKAGES, (INSIDE / "init").read_text(), str(nomad), nomad.stat().st_size
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(cache.part, "system", inputs, partial(_install, nomad))
        archives, system = image.build(), installing.result()
    inputs = system.name, image.lower_layers(archives)
    return cache.part("engines", inputs, partial(_load, system, archives)), archives / "top.tar"


def _require_tools():
    if missing := [package for tool, package in _TOOLS.items() if not shutil.which(tool)]:
        raise SystemExit(f"First: apt-get install --no-install-recommends {' '.join(missing)}")
    if os.geteuid():
        raise SystemExit("Only root can build the guest, since its files have many owners.")


def _install(nomad, folder):
    root = folder / "root"
    debian.bootstrap(root, _PACKAGES, 'chroot "$1" passwd --delete root')
    shutil.copy(INSIDE / "init", root / "init")
    shutil.copy(nomad, root / "usr/local/bin/nomad")
    (root / "etc/hosts").write_text("127.0.0.1 localhost guest\n")
    (root / "etc/resolv.conf").write_text("")
    for name, pattern in (("kernel", "vmlinuz-*"), ("initrd", "initrd.img-*")):
        (found,) = (root / "boot").glob(pattern)
        shutil.move(found, folder / name)
    cache.run(
        "mke2fs", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root, folder / "disk", "12G"
    )
    shutil.rmtree(root)


def _load(system, archives, folder):
    """Give both engines the whole image, which takes minutes. A run then loads its top layer."""
    cache.run("cp", "--sparse=always", *(system / n for n in ("kernel", "initrd", "disk")), folder)
    with machine.booted(folder, second_disk=archives / "whole.tar", keeps_writes=True) as guest:
        guest.start_docker()
        guest.sh(f"""
            docker load </dev/vdb & loading=$!
            {PODMAN} pull --quiet docker-archive:/dev/vdb
            wait $loading
            docker=$(cat /run/docker.pid)
            kill $docker
            while [ -e /proc/$docker ]; do sleep 1; done
            sync
        """)
