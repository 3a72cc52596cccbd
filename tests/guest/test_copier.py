"""The image's copier between real mounts, by `docker run` and with no Nomad."""

import uuid

import pytest

from guest.harness import files, image
from support.files import MIB
from volward.model.progress import CANNOT_CARRY

pytestmark = pytest.mark.guest

_FORMAT = {"ext4": "mkfs.ext4 -q -b 4096", "xfs": "mkfs.xfs -q -K"}
_LABEL = "setfattr -n security.selinux -v system_u:object_r:container_file_t:s0"
BOTH_WAYS = pytest.mark.parametrize(("old", "new"), [("ext4", "xfs"), ("xfs", "ext4")])


class Mounts:
    """A source and a target in the guest."""

    def __init__(self, machine):
        self._machine = machine
        self._folder = f"/srv/mounts/{uuid.uuid4().hex[:8]}"

    def make(self, source, target):
        """Mount two empty file systems, each of them ext4, xfs or nfs."""
        for side, fs_type in (("source", source), ("target", target)):
            path = f"{self._folder}/{side}"
            if fs_type == "nfs":
                export, options = f"127.0.0.1:{path}.export", "rw,async,no_root_squash"
                self._machine.sh(f"""
                    mkdir -p {path} {path}.export
                    exportfs -o {options},no_subtree_check,fsid={uuid.uuid4()} {export}
                    mount -t nfs -o vers=4.2 {export} {path}
                """)
            else:
                self._machine.sh(f"""
                    mkdir -p {path}
                    truncate -s 320M {path}.disk
                    {_FORMAT[fs_type]} {path}.disk
                    mount -o loop {path}.disk {path}
                """)

    def remove(self):
        self._machine.sh(f"umount {self._folder}/source {self._folder}/target")

    def in_source(self, script):
        return self._machine.sh(f"cd {self._folder}/source\n{script}")

    def in_target(self, script):
        return self._machine.sh(f"cd {self._folder}/target\n{script}")

    def copier(self, command, docker_flags="", code=0):
        """Run `volward copier` as a copy job does, and return all that it wrote."""
        done = self._machine.run(
            f"docker run --rm --read-only --network=none --user=0 {docker_flags} "
            f"-v {self._folder}/source:/source:ro -v {self._folder}/target:/target "
            f"--entrypoint=volward {image.NAME} copier {command} --source /source --target /target"
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def mounts(guest):
    made = Mounts(guest.machine)
    yield made
    made.remove()


@BOTH_WAYS
def test_holes_stay_holes_and_reserved_space_stays_reserved(mounts, old, new):
    mounts.make(old, new)
    mounts.in_source("""
        echo first > sparse
        truncate -s 8G sparse
        echo last >> sparse
        fallocate -l 4M reserved
        head -c 4M /dev/zero > zeros
    """)

    mounts.copier("pull")

    lines = mounts.in_target("sync -f .; stat -c '%n %b' sparse reserved zeros").splitlines()
    taken = {name: int(blocks) * 512 // MIB for name, blocks in map(str.split, lines)}
    assert taken == {"sparse": 0, "reserved": 4, "zeros": 4}
    ends = "stat -c %s sparse; head -c 6 sparse; tail -c 5 sparse"
    assert mounts.in_target(ends) == mounts.in_source(ends)


@BOTH_WAYS
def test_a_copy_with_sys_admin_carries_acls_and_trusted_attributes(mounts, old, new):
    mounts.make(old, new)
    written = mounts.in_source(files.SAMPLE + files.POSIX_ACLS + files.TRUSTED + files.INVENTORY)
    mounts.copier("pull", "--cap-add=SYS_ADMIN")
    assert mounts.in_target(files.INVENTORY) == written


@pytest.mark.parametrize("side", [Mounts.in_source, Mounts.in_target], ids=["source", "target"])
def test_selinux_labels_on_one_side_do_not_fail_a_copy(mounts, side):
    mounts.make("ext4", "ext4")
    written = mounts.in_source(files.SAMPLE + files.INVENTORY)
    side(mounts, f"find . -exec {_LABEL} -h {{}} +")
    mounts.copier("pull")
    assert mounts.in_target(files.INVENTORY) == written


def test_an_nfs4_acl_blocks_a_copy_only_if_it_says_more_than_the_mode(mounts):
    mounts.make("nfs", "ext4")
    written = mounts.in_source(files.SAMPLE + files.INVENTORY)
    assert "OWNER@" in mounts.in_source("nfs4_getfacl private")
    mounts.copier("pull")
    assert mounts.in_target(files.INVENTORY) == written

    mounts.in_source("nfs4_setfacl -a A::72:r private")
    assert "private" in mounts.copier("pull", code=CANNOT_CARRY)


_MAPPER = """
import mmap, os, time
file = open("mapped", "r+b")
pages = mmap.mmap(file.fileno(), 0)
pages[0] = 1
open("../dirty", "w")
while not os.path.exists("../go"):
    time.sleep(0.2)
pages[1] = 2
open("../written", "w")
"""


@BOTH_WAYS
def test_a_write_through_mmap_after_the_first_pass_arrives(mounts, old, new):
    mounts.make(old, new)
    mounts.in_source(f"""
        truncate -s 64K mapped
        setsid python3 -c '{_MAPPER}' < /dev/null > /dev/null 2>&1 &
        until [ -e ../dirty ]; do sleep 1; done; sleep 3
    """)
    mounts.copier("pull --first-pass live")
    mounts.in_source("touch ../go; until [ -e ../written ]; do sleep 1; done")

    mounts.copier("pull")

    assert mounts.in_target("ls -A | grep -v lost; od -An -tu1 -N2 mapped").split() == [
        "mapped",
        "1",
        "2",
    ]
