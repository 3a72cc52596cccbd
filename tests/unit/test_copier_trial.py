"""`volward copier try`, and the checks that `pull` shares with it."""

import errno
import os
import struct
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from sandbox.agent import NOBODY
from support.copier import BLOCK, Server, last, made, new_key, progress, pull, run_trial
from support.trees import awkward, listing
from volward.copier import attributes, inspection
from volward.copier.nfs4_acl import mirrors_mode
from volward.model.progress import CANNOT_CARRY, TOO_SMALL, Progress

pytestmark = pytest.mark.programs
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
RIGHTS = {"r": 1, "w": 2, "a": 4, "x": 0x20, "D": 0x40, "d": 0x10000, "C": 0x40000, "t": 0x80}
FLAGS = {"f": 1, "d": 2, "i": 8, "g": 0x40, "I": 0x80}


@pytest.fixture(autouse=True)
def no_flush(monkeypatch):
    """A real flush would wait for the writes of every other test."""
    monkeypatch.setattr("volward.copier.target.flushing", nullcontext)


@pytest.fixture
def source(tmp_path):
    return made(tmp_path / "source")


@pytest.fixture
def target(tmp_path):
    return made(tmp_path / "target")


def xdr(text):
    """An ACL as nfs4_getfacl prints it, in the form that the kernel gives."""
    encoded = struct.pack(">I", len(text.split()))
    for kind, flags, who, rights in (entry.split(":") for entry in text.split()):
        numbers = "ADU".index(kind), sum(map(FLAGS.get, flags)), sum(map(RIGHTS.get, rights))
        encoded += struct.pack(">4I", *numbers, len(who)) + who.encode() + bytes(-len(who) % 4)
    return encoded


def refusing(number):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    return refuse


def why(result):
    told = last(result, CANNOT_CARRY)
    assert (told.phase, told.why.isprintable(), len(told.why) < 500) == ("cannot_carry", True, True)
    return told.why


def set_attribute(path, key, value):
    try:
        os.setxattr(path, key, value)
    except OSError as error:
        pytest.skip(f"cannot set {key} here: {error.strerror}")


def test_a_trial_copies_nothing_and_leaves_the_target_as_it_was(source, target):
    (target / "earlier").touch()
    before = listing(target)
    assert (
        last(run_trial(awkward(source), target))
        == last(run_trial(None, target))
        == Progress("tried")
    )
    assert listing(target) == before


def test_a_trial_reaches_a_server_that_has_no_source_and_a_copy_fails(target, tmp_path):
    with Server(None, new_key(tmp_path)).running() as server:
        assert last(run_trial(server.url, target, "--key", server.key)) == Progress("tried")
        assert "without --source" in pull(server.url, target, "--key", server.key).expect(2).err


def test_a_trial_finds_that_the_data_does_not_fit(source, target):
    (source / "file").write_bytes(b"x" * 10 * BLOCK)
    result = run_trial(source, target, "--room", BLOCK)
    assert last(result, TOO_SMALL) == Progress("too_small", total=10 * BLOCK, room=BLOCK)


def test_a_trial_finds_that_rsync_is_missing(target, monkeypatch):
    monkeypatch.setenv("PATH", str(target))
    assert "rsync: it is not installed" in run_trial(None, target).expect(2).err


def test_files_that_vanish_under_a_trial_are_no_error(source, target, monkeypatch):
    def vanish(path, real=os.listxattr, **options):
        if os.path.isfile(path):
            os.unlink(path)
        return real(path, **options)

    monkeypatch.setattr(os, "listxattr", vanish)
    assert last(run_trial(awkward(source), target)) == Progress("tried")
    assert not (source / "sparse").exists()


@pytest.mark.parametrize("command", [run_trial, pull])
@pytest.mark.parametrize(
    ("call", "stand_in", "lost"),
    [
        ("setxattr", refusing(errno.ENOTSUP), "the attribute 'user.note' of the top folder"),
        ("setxattr", refusing(errno.ENOSPC), "the attribute 'user.note'"),
        ("link", refusing(errno.EPERM), "the hard links of"),
        ("symlink", refusing(errno.ENOTSUP), "the file type (symbolic link) of"),
        ("chmod", lambda *_: None, "the mode 0775 of the top folder (it does not read back alike)"),
        ("utime", lambda *_, **__: None, "the time of modification"),
        ("mkdir", refusing(errno.EROFS), "may not write to the target's top folder"),
        pytest.param("lchown", refusing(errno.EPERM), "the owner 1000:2000", marks=as_root),
    ],
)
def test_what_the_target_lacks_is_named_before_any_write(
    source, target, monkeypatch, command, call, stand_in, lost
):
    set_attribute(awkward(source), "user.note", b"")
    with monkeypatch.context() as patched:
        patched.setattr(os, call, stand_in)
        assert lost in why(command(source, target))
    assert list(target.iterdir()) == []


def test_a_target_need_not_have_what_the_source_does_not_use(source, target, monkeypatch):
    (source / "file").touch()
    for call in ("setxattr", "link", "symlink", "mknod", "chown", "lchown"):
        monkeypatch.setattr(os, call, refusing(errno.EPERM))
    assert last(run_trial(source, target)) == Progress("tried")


@as_root
def test_an_unseen_source_needs_owners_and_no_attributes(target, monkeypatch):
    monkeypatch.setattr(os, "setxattr", refusing(errno.ENOTSUP))
    assert last(run_trial(None, target)) == Progress("tried")
    monkeypatch.setattr(os, "lchown", refusing(errno.EPERM))
    told = why(run_trial(None, target))
    assert "no_root_squash" in told
    assert "stop the job by hand" in told


@pytest.mark.parametrize("command", [run_trial, pull])
@pytest.mark.parametrize(
    ("key", "value", "lost"),
    [
        (b"system.nfs4_acl", xdr("A::1234:r"), "has an NFSv4 ACL"),
        (b"system.cifs_acl", b"\1", "has the attribute 'system.cifs_acl'"),
    ],
    ids=["nfs4", "cifs"],
)
def test_an_attribute_that_rsync_would_drop_blocks_the_copy(
    source, target, monkeypatch, command, key, value, lost
):
    (source / os.fsdecode(b"new\nline \x1b\xff" + b"long" * 60)).touch()
    monkeypatch.setattr(inspection, "_attribute_names", lambda path: [key] * os.path.isfile(path))
    monkeypatch.setattr(inspection, "_attribute", lambda *_: value)
    told = why(command(source, target))
    assert told.startswith(r"'new\nline \x1b\udcfflong")
    assert lost in told
    assert list(target.iterdir()) == []


@as_root
def test_trusted_attributes_arrive_and_are_verified_and_labels_stay(source, target, tmp_path):
    carried = {"trusted.note": b"1", "user.a/security.selinux": b"2", "user.b/c": b"3"}
    for name in ("labelled here", "labelled there"):
        (source / name).touch()
        (target / name).touch()
    for key, value in carried.items():
        set_attribute(source / "labelled here", key, value)
    set_attribute(source / "labelled here", "security.selinux", b"system_u:object_r:nfs_t:s0\0")
    set_attribute(target / "labelled there", "security.selinux", b"system_u:object_r:tmp_t:s0\0")
    label = os.getxattr(target / "labelled there", "security.selinux")
    with Server(source, new_key(tmp_path)).running() as server:
        flags = (server.url, target, "--key", server.key)
        assert last(run_trial(*flags)) == Progress("tried")
        first = last(pull(*flags))
        os.setxattr(target / "labelled here", "trusted.note", b"spoilt")
        assert "verifying" in pull(*flags, "--verified", first.fingerprint).expect(0).out
    assert {key: os.getxattr(target / "labelled here", key) for key in carried} == carried
    assert b"nfs_t" not in b"".join(listing(target)["labelled here"]["attributes"].values())
    assert os.getxattr(target / "labelled there", "security.selinux") == label


@as_root
def test_an_ordinary_user_is_told_what_it_cannot_read_and_whose_file_it_cannot_keep():
    # All is imported first, since that user may be unable to read this Python.
    program = "import os, sys\nimport volward.cli.copier, volward.copier.pull\n"
    program += f"os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})\n"
    program += "volward.cli.copier.copier()"
    with tempfile.TemporaryDirectory() as name:
        source, target = made(Path(name, "source")), made(Path(name, "target"))
        for path in (name, source, target):
            os.chown(path, NOBODY, NOBODY)
        (source / "root's").touch()
        made(source / "lost+found")
        for mode, cause in ((0o600, 'may not read "root\'s"'), (0o644, 'owner 0:0 of "root\'s"')):
            (source / "root's").chmod(mode)
            command = [
                sys.executable,
                "-c",
                program,
                "pull",
                "--source",
                source,
                "--target",
                target,
            ]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == CANNOT_CARRY, done.stderr
            assert cause in progress(done.stdout)[-1].why
            assert list(target.iterdir()) == []


@pytest.mark.parametrize(
    ("mode", "acl", "mirrors"),
    [
        (0o644, "A::OWNER@:rwatC A::GROUP@:rt A::EVERYONE@:rt", True),
        (0o755, "A::OWNER@:rwaDxtC A:g:GROUP@:rxt A::EVERYONE@:rxt", True),
        (0o000, "A::OWNER@:tC A::GROUP@:t A::EVERYONE@:t", True),
        (0o406, "D::OWNER@:wa A::OWNER@:rtC A::GROUP@:t D::GROUP@:rwa A::EVERYONE@:rwat", True),
        (0o640, "A::OWNER@:rwa D::OWNER@:x A:g:GROUP@:r D:g:GROUP@:waxC D::EVERYONE@:rwaxC", True),
        (0o600, "A:I:OWNER@:rwa", True),
        (0o644, "", True),
        (0o644, "A::OWNER@:rwa A::1234:r A::GROUP@:r A::EVERYONE@:r", False),
        (0o664, "A::OWNER@:rwa A::GROUP@:r A::EVERYONE@:r", False),
        (0o700, "A::OWNER@:rwax A:fdi:OWNER@:rwax", False),
        (0o600, "A::OWNER@:rwa U::EVERYONE@:r", False),
        (0o600, "D::GROUP@:w A::OWNER@:rwa", False),
        (0o620, "A::OWNER@:rwa A::GROUP@:a", False),
        (0o600, "D::EVERYONE@:d A::OWNER@:rwa", False),
        (0o600, "A::OWNER@:rwa A::EVERYONE@:C", False),
    ],
)
def test_an_nfs4_acl_is_told_from_a_mode(mode, acl, mirrors):
    assert mirrors_mode(xdr(acl), mode) == mirrors
    assert not mirrors_mode(xdr(acl)[:-1], mode)


@pytest.mark.parametrize(
    ("key", "value", "fate"),
    [
        (b"user.note", b"", "carried"),
        (b"trusted.overlay.opaque", b"y", "carried"),
        (b"trusted.gfid", b"1", "carried"),
        (b"security.capability", b"1", "carried"),
        (b"system.posix_acl_access", bytes(44), "carried"),
        (b"system.posix_acl_default", bytes(28), "carried"),
        (b"system.posix_acl_access", bytes(28), "left"),
        (b"security.selinux", b"label", "left"),
        (b"trusted.SGI_ACL_FILE", b"1", "left"),
        (b"ceph.dir.rbytes", b"1", "left"),
        (b"btrfs.compression", b"zstd", "left"),
        (b"system.nfs4_acl", xdr("A::OWNER@:rwa"), "left"),
        (b"system.nfs4_dacl", bytes(4) + xdr("A::OWNER@:rwa"), "left"),
        (b"system.nfs4_sacl", bytes(8), "left"),
        (b"system.nfs4_sacl", bytes(4) + xdr("U::EVERYONE@:r"), "blocks"),
        (b"system.nfs4_acl_xdr", b"1", "blocks"),
    ],
    ids=lambda each: each.decode() if isinstance(each, bytes) and b"." in each else "",
)
def test_each_attribute_is_carried_left_to_the_target_or_blocks(key, value, fate):
    assert attributes.fate(key, value, 0o100600) == fate
