"""Holes, written zeros and reserved space in a copy."""

import errno
import os
import random
import subprocess
from contextlib import nullcontext

import pytest

from support.copier import BLOCK, Server, last, made, new_key, pull, run_trial
from support.trees import LONG_AGO, MIB, listing
from volward.copier import blocks, extents, mirror
from volward.copier.errors import PassFailedError
from volward.copier.layout import Layout
from volward.copier.reader import File, Reader, Want
from volward.copier.transfer import skipped_by_rsync_checksum
from volward.model.errors import VolwardError
from volward.model.progress import TOO_SMALL, Progress

pytestmark = pytest.mark.programs
TIB = 2**40  # reading this much would take many minutes
DATA = random.Random(0).randbytes(8 * BLOCK)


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


def write(path, size, pieces):
    """`pieces` has the bytes for each offset. A file that is there keeps its other bytes."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o644), "r+b") as file:
        for offset, data in pieces.items():
            file.seek(offset)
            file.write(data)
        file.truncate(size)
    os.utime(path, ns=(LONG_AGO, LONG_AGO))
    return path


def reserve(path, *options):
    if subprocess.run(["fallocate", *map(str, options), path]).returncode:
        pytest.skip("this file system cannot reserve space")


def read(path, offset, count):
    with open(path, "rb") as file:
        return os.pread(file.fileno(), count, offset)


def taken(path):
    """In MiB, which hides the blocks of a file system's own bookkeeping."""
    return round(path.stat().st_blocks * 512 / MIB)


@pytest.mark.parametrize("over_tls", [False, True])
def test_holes_are_not_read_and_each_file_takes_the_room_that_it_took(
    source, target, tmp_path, over_tls
):
    huge = write(made(source / "deep") / "a [huge]\\ *\nfile", TIB, {0: DATA, TIB // 2: DATA})
    os.link(huge, source / "again\\")
    huge.chmod(0o440)
    write(source / "zeros", 2 * MIB, {0: bytes(2 * MIB)})
    write(source / "zeros and holes", 9 * MIB, {MIB: bytes(5 * MIB)})
    reserve(write(source / "reserved", 0, {}), "--length", 3 * MIB)
    reserve(write(source / "half", 8 * MIB, {0: DATA}), "--offset", 4 * MIB, "--length", 2 * MIB)
    reserve(write(source / "behind its end", 0, {}), "--keep-size", "--length", MIB)
    with Server(source, new_key(tmp_path)).running() if over_tls else nullcontext() as server:
        flags = (server.url, target, "--key", server.key) if server else (source, target)
        assert round(last(pull(*flags)).total / MIB) == 2 + 5 + 3 + 2 + 1
    for path in filter(os.path.isfile, source.rglob("*")):
        copy = target / path.relative_to(source)
        assert taken(copy) == taken(path), path
        for fact in ("st_size", "st_mode", "st_mtime_ns", "st_nlink"):
            assert getattr(copy.stat(), fact) == getattr(path.stat(), fact), path
    assert read(target / "again\\", TIB // 2 - 1, len(DATA) + 2) == b"\0" + DATA + b"\0"


def test_reserved_space_must_fit(source, target):
    reserve(write(source / "log", 64 * MIB, {}), "--length", 2 * MIB)
    result = run_trial(source, target, "--room", MIB)
    assert last(result, TOO_SMALL) == Progress("too_small", total=2 * MIB, room=MIB)


def test_a_target_that_fills_up_under_a_sparse_file_is_too_small(source, target, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(source / "image", TIB, {0: DATA})
    monkeypatch.setattr(os, "pwrite", full)
    assert last(pull(source, target), TOO_SMALL).total == len(DATA)


def test_a_sparse_file_that_was_cut_short_is_finished(source, target, monkeypatch):
    sent, stops = [], [VolwardError("stopped")]

    def windows(reader, wants, real=Reader.windows):
        if len(sent) == 3 and stops:
            raise stops.pop()
        found = real(reader, wants)
        sent.extend(each.data for each in found.each if each.data)
        return found

    write(source / "image", 8 * MIB, {0: DATA, 4 * MIB: DATA})
    monkeypatch.setattr(blocks, "WINDOW", blocks.SIZE)
    monkeypatch.setattr(mirror, "_WINDOWS_AT_ONCE", 1)
    monkeypatch.setattr(Reader, "windows", windows)
    pull(source, target).expect(2)
    pull(source, target).expect(0)
    assert b"".join(sent) == DATA * 2
    assert listing(target) == listing(source)


@pytest.mark.parametrize(
    ("name", "offset", "can_punch"),
    [("a*", 1, True), ("a*", 5 * MIB, True), ("a*", 5 * MIB, False), ("ab", 1, True)],
    ids=["in the data", "in a hole", "in a hole that cannot be punched", "in a file named alike"],
)
def test_a_spoilt_byte_is_found_and_put_right(source, target, monkeypatch, name, offset, can_punch):
    for top in (source, target):
        write(top / "a*", 8 * MIB, {0: DATA})
        write(top / "ab", len(DATA), {0: DATA})
    write(target / name, (source / name).stat().st_size, {offset: b"spoilt"})
    if not can_punch:
        monkeypatch.setattr(extents, "punch", lambda *_: False)
    pull(source, target).expect(0)
    assert (target / name).read_bytes() == (source / name).read_bytes()


def test_what_is_in_the_way_of_a_sparse_file_is_replaced(source, target, tmp_path):
    outside = made(tmp_path / "outside")
    for path in (made(source / "folder") / "image", source / "link", source / "tree"):
        write(path, 2 * MIB, {0: DATA})
    (target / "folder").symlink_to(outside)
    (target / "link").symlink_to(outside / "file")
    made(target / "tree/inner")
    write(target / "stale", 1, {})
    pull(source, target).expect(0)
    assert listing(target) == listing(source)
    assert list(outside.iterdir()) == []


def test_holes_that_the_source_does_not_tell_of_are_found_by_their_zeros(
    source, target, monkeypatch
):
    write(source / "image", 6 * MIB + 1, {BLOCK: DATA, 6 * MIB: b"!"})
    monkeypatch.setattr(extents, "data", lambda _, start, end: [(start, end)][: start < end])
    pull(source, target).expect(0)
    assert listing(target) == listing(source)
    assert taken(target / "image") == 0


def test_a_sparse_file_that_vanishes_during_the_copy_is_no_failure(source, target, monkeypatch):
    def vanish(*arguments, real=mirror.TargetFile):
        (source / "image").unlink(missing_ok=True)
        return real(*arguments)

    write(source / "image", TIB, {0: DATA})
    monkeypatch.setattr(mirror, "TargetFile", vanish)
    pull(source, target).expect(0)
    assert list(target.iterdir()) == []


@pytest.mark.parametrize("name", [b"../outside", b"/outside", b"up/outside", b"link"])
def test_a_window_is_only_of_a_file_inside_the_source(source, tmp_path, name):
    (source / "up").symlink_to(tmp_path)
    (source / "link").symlink_to(write(tmp_path / "outside", 1, {}))
    wants = [Want(File(name, 1, 0, Layout(1, 1)), 0, b"")]
    if name.startswith((b"..", b"/")):
        with pytest.raises(PassFailedError):
            Reader(str(source)).windows(wants)
    else:
        assert Reader(str(source)).windows(wants).each == [None]


@pytest.mark.parametrize(
    ("size", "data", "names", "is_kept_from_rsync"),
    [
        (TIB, BLOCK, 10**6, True),
        (8 * MIB, BLOCK, 10, True),
        (8 * MIB, BLOCK, 10**4, False),
        (TIB, TIB - MIB, 10, False),
    ],
)
def test_rsync_reads_holes_only_where_that_is_quicker(size, data, names, is_kept_from_rsync):
    files = [File(b"image", size, 0, Layout(data, data, is_sparse=True))]
    assert (skipped_by_rsync_checksum(files, names) == files) == is_kept_from_rsync
