"""A first pass beside a writer, and the last pass that goes on from its notes."""

import errno
import mmap
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.copier import BLOCK, ODD, Server, last, made, new_key, pull, spoil
from support.trees import LONG_AGO, MIB, awkward, listing
from volward.copier import blocks, first_pass, kernel, mirror, stamps
from volward.copier import pull as pulling
from volward.copier.inspection import NOTES
from volward.copier.reader import Reader
from volward.copier.survey import survey
from volward.model.progress import CANNOT_CARRY, TOO_SMALL, Progress

pytestmark = pytest.mark.programs
DATA = random.Random(0).randbytes(8 * blocks.SIZE)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """One pass at a time, no wait for stamps, and no flush of every other test's writes."""
    monkeypatch.setattr("volward.copier.target.flushing", nullcontext)
    monkeypatch.setattr(first_pass, "MOST_PASSES", 1)
    monkeypatch.setattr(stamps, "SETTLED_AFTER", 0)


@pytest.fixture(autouse=True)
def source_flush(request, monkeypatch):
    if "mmap" not in request.node.name:
        monkeypatch.setattr(kernel, "flush_file_system", lambda _: True)


@pytest.fixture
def source(tmp_path):
    return made(tmp_path / "source")


@pytest.fixture
def target(tmp_path):
    return made(tmp_path / f"target ?{ODD}")


@pytest.fixture
def proving(source):
    if not stamps.stamper(str(source), "compare").mount:
        pytest.skip("the temporary folder is on neither ext4 nor XFS")


@pytest.fixture
def traffic(monkeypatch):
    """The files that a local source was asked to read, and the bytes that it sent."""
    seen = SimpleNamespace(read=set(), sent=0)

    def windows(reader, wants, real=Reader.windows):
        found = real(reader, wants)
        seen.read |= {want.file.name.decode() for want in wants}
        seen.sent += sum(len(each.data) for each in found.each if each)
        return found

    def watch():
        monkeypatch.setattr(Reader, "windows", windows)
        return seen

    return watch


def ahead(source, target, *flags, kind="live"):
    if isinstance(source, Path):
        wait_a_tick(source.parent)
    told = last(pull(source, target, "--first-pass", kind, *flags))
    assert told.phase == "ahead"
    return told


def wait_a_tick(folder):
    """Lets the clock behind ctime pass the present, so that earlier writes are settled."""
    now = time.time_ns()
    with tempfile.TemporaryFile(dir=folder) as probe:
        while os.utime(probe.fileno()) or os.fstat(probe.fileno()).st_ctime_ns <= now:
            time.sleep(0.001)


def finish(source, target, *flags, origin=None):
    """The last pass, which must not need the full checksum, since that would hide any mistake."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(pulling, "_copy", lambda *_: pytest.fail("the notes were not enough"))
        told = last(pull(origin or source, target, *flags))
    assert listing(target) == listing(source)
    return told


def put(path, offset, data):
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o644), "r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def fallocate(path, *options):
    if subprocess.run(["fallocate", *map(str, options), path]).returncode:
        pytest.skip("this file system cannot reserve space or punch holes")


@contextmanager
def reached(source, over_tls):
    """Gives the source's address and the flags that go with it."""
    with Server(source, new_key(source.parent)).running() if over_tls else nullcontext() as server:
        yield (server.url, ("--key", server.key)) if server else (source, ())


@pytest.mark.parametrize("kind", ["live", "seed"])
def test_two_passes_give_what_one_gives(source, target, kind):
    found = survey(str(awkward(source)))
    told = ahead(source, target, kind=kind)
    assert (told.total, told.files) == (found.total, found.files)
    (source / "setuid").rename(source / "shared/without the folder's default ACL")
    found = survey(str(source))
    done = finish(source, target)
    assert done == Progress(
        "done", found.total, found.total, fingerprint=found.fingerprint, files=found.files
    )
    assert "copying" not in pull(source, target, "--verified", done.fingerprint).expect(0).out


def test_an_empty_source_can_be_copied_ahead(source, target):
    assert ahead(source, target).files == 0
    finish(source, target)


def test_a_first_pass_makes_the_checks_of_a_trial(source, target, monkeypatch):
    (source / "file").write_bytes(DATA)
    (source / "link").symlink_to("file")
    result = pull(source, target, "--first-pass", "live", "--room", BLOCK)
    assert last(result, TOO_SMALL) == Progress("too_small", total=len(DATA), room=BLOCK)
    monkeypatch.setattr(os, "symlink", lambda _, path: os.mkdir(path))
    assert "symbolic link" in last(pull(source, target, "--first-pass", "seed"), CANNOT_CARRY).why
    assert list(target.iterdir()) == []


@pytest.mark.parametrize(
    ("kind", "new_boot", "read"),
    [("live", False, {"hot"}), ("live", True, {"hot", "cold"}), ("seed", False, {"hot", "cold"})],
)
def test_the_last_pass_reads_only_unproven_files_and_sends_only_changed_blocks(
    source, target, proving, traffic, monkeypatch, tmp_path, kind, new_boot, read
):
    for name in ("hot", "cold"):
        (source / name).write_bytes(DATA)
    os.link(source / "cold", made(source / "folder") / "cold")
    ahead(source, target, kind=kind)
    put(source / "hot", 3 * blocks.SIZE + 1, b"changed")
    if new_boot:
        monkeypatch.setattr(stamps, "_BOOT_ID", new_key(tmp_path))
    monkeypatch.setattr(mirror.TargetFile, "digests", lambda *_: pytest.fail("read the target"))
    seen = traffic()
    finish(source, target)
    assert ({Path(name).name for name in seen.read}, seen.sent) == (read, blocks.SIZE)


@pytest.mark.parametrize("on_tmpfs", [False, True])
def test_a_write_through_mmap_to_a_dirty_page_arrives(source, target, on_tmpfs):
    with ExitStack() as stack:
        if on_tmpfs:
            source = made(
                Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")), "s")
            )
        file = stack.enter_context(open(source / "mapped", "w+b", buffering=0))
        file.write(DATA)
        memory = stack.enter_context(mmap.mmap(file.fileno(), 0))
        memory[:5] = b"first"
        ahead(source, target)
        assert (target / "mapped").read_bytes()[:5] == b"first"
        memory[:5] = b"later"  # unless the page was flushed, this moves neither mtime nor ctime
        finish(source, target)


def test_a_rewrite_within_one_clock_tick_arrives(source, target, proving, monkeypatch):
    """The source's clock stands still here, as a coarse one does between two ticks."""
    (source / "file").write_bytes(DATA)
    frozen = (source / "file").stat()
    monkeypatch.setattr(stamps, "SETTLED_AFTER", 3600 * 10**9)
    real = stamps.Stamper.stamp
    monkeypatch.setattr(stamps.Stamper, "stamp", lambda stamper, _: real(stamper, frozen))
    ahead(source, target)
    spoil(source / "file")
    finish(source, target)


def replace_alike(top):
    (top / "new").write_bytes(DATA[::-1])
    os.utime(top / "new", ns=(LONG_AGO, LONG_AGO))
    (top / "new").rename(top / "file")


def swap_folders(top):
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        (top / old).rename(top / new)


def part_names(top):
    (top / "twin").unlink()
    (top / "twin").write_bytes(DATA[::-1])


CHANGES = {
    "same size and mtime": lambda top: spoil(top / "file"),
    "replaced": replace_alike,
    "renamed": lambda top: (top / "file").rename(top / "a/file"),
    "folders swapped": swap_folders,
    "linked": lambda top: (top / "file").unlink() or os.link(top / "a/file", top / "file"),
    "parted": part_names,
    "truncated": lambda top: os.truncate(top / "file", blocks.SIZE + 1),
    "grown": lambda top: put(top / "file", len(DATA), b"more"),
    "made sparse": lambda top: put(top / "file", 9 * MIB, b"far"),
    "hole punched": lambda top: fallocate(top / "file", "-p", "-o", BLOCK, "-l", 5 * BLOCK),
    "small and only reserved": lambda top: fallocate(top / "new", "--length", 2 * BLOCK),
    "vanished": lambda top: shutil.rmtree(top / "a"),
    "now a link": lambda top: shutil.rmtree(top / "a") or (top / "a").symlink_to("b"),
    "now a folder": lambda top: (top / "file").unlink() or (made(top / "file") / "in").touch(),
    "mode": lambda top: (top / "file").chmod(0o4750),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_the_passes_arrives(source, target, change):
    for number, name in enumerate(("file", "a/file", "b/file", "first")):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(bytes([number]) + DATA[1:])
        os.utime(source / name, ns=(LONG_AGO, LONG_AGO))
    os.link(source / "first", source / "twin")
    ahead(source, target)
    CHANGES[change](source)
    finish(source, target)


def test_data_that_comes_back_after_a_hole_or_a_cut_arrives(source, target):
    for name in ("punched", "cut"):
        for offset in (0, blocks.WINDOW):
            put(source / name, offset, DATA)
    ahead(source, target)
    fallocate(source / "punched", "--punch-hole", "--length", blocks.WINDOW)
    os.truncate(source / "cut", len(DATA))
    ahead(source, target)
    put(source / "punched", 0, DATA)
    put(source / "cut", blocks.WINDOW, DATA)
    finish(source, target)


def test_reserved_space_that_the_source_gave_up_is_given_up(source, target):
    for name in ("behind", "inside"):
        (source / name).write_bytes(DATA)
    fallocate(source / "behind", "--keep-size", "--length", 3 * MIB)
    fallocate(source / "inside", "--length", 3 * MIB)
    ahead(source, target)
    assert survey(str(target)).total >= 6 * MIB
    os.truncate(source / "behind", len(DATA))
    fallocate(source / "inside", "--punch-hole", "--offset", MIB, "--length", 2 * MIB)
    finish(source, target)
    assert survey(str(target)).total == survey(str(source)).total == MIB + len(DATA)


def test_a_folder_that_is_swapped_while_it_is_read_gets_no_proof(
    source, target, proving, monkeypatch
):
    def windows(reader, wants, real=Reader.windows):
        swap_folders(source)
        try:
            return real(reader, wants)
        finally:
            swap_folders(source)

    (made(source / "a") / "file").write_bytes(DATA)
    (made(source / "b") / "file").write_bytes(DATA[::-1])
    with monkeypatch.context() as patched:
        patched.setattr(Reader, "windows", windows)
        ahead(source, target)
    finish(source, target)


def test_a_write_to_the_target_behind_the_notes_is_put_right(source, target):
    (source / "file").write_bytes(DATA)
    ahead(source, target)
    wait_a_tick(target.parent)
    spoil(target / "file")
    finish(source, target)


def test_a_target_that_does_not_keep_a_block_is_a_failure(source, target, monkeypatch):
    (source / "file").write_bytes(DATA)
    ahead(source, target)
    put(source / "file", blocks.SIZE, b"changed")
    monkeypatch.setattr(os, "pwrite", lambda _, data, __: len(data))
    assert "did not keep what was written to 'file'" in pull(source, target).expect(2).err


def test_damaged_notes_are_not_believed(source, target, proving):
    (source / "file").write_bytes(DATA)
    ahead(source, target)
    spoil(source / "file")
    (notes,) = (target / NOTES).iterdir()
    database = sqlite3.connect(notes)
    stamp = stamps.stamper(str(source), "compare").stamp((source / "file").stat())
    assert database.execute("UPDATE files SET stamp = ?", [stamp]).rowcount == 1
    database.commit()
    database.close()
    pull(source, target).expect(0)
    assert listing(target) == listing(source)


@pytest.mark.parametrize("flags", [["--first-pass", "seed"], []], ids=["first", "last"])
def test_a_kill_in_mid_pass_leaves_no_false_notes(source, target, traffic, monkeypatch, flags):
    """The target's times tell nothing here, as after a crash that kept a write and lost them."""
    program = f"""
import os, volward.cli
from volward.copier import mirror
mirror._state = lambda _: b""
mirror.Mirror._finish = lambda *_: os.kill(os.getpid(), {signal.SIGKILL.value})
volward.cli.main()"""
    monkeypatch.setattr(mirror, "_state", lambda _: b"")
    (source / "file").write_bytes(DATA)
    ahead(source, target)
    put(source / "file", 0, b"for a while")
    command = [sys.executable, "-c", program, "copier", "pull", "--source", source]
    killed = subprocess.run([*command, "--target", target, *flags], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert (target / "file").read_bytes().startswith(b"for a while")
    (source / "file").write_bytes(DATA)
    seen = traffic()
    ahead(source, target)
    assert seen.sent == blocks.SIZE
    finish(source, target)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_source_may_have_the_name_of_the_notes(source, target, from_the_start):
    if not from_the_start:
        ahead(source, target)
    (made(source / NOTES) / "in-use").write_bytes(DATA)
    if from_the_start:
        ahead(source, target)
        finish(source, target)
    pull(source, target).expect(0)
    assert listing(target) == listing(source)


def test_notes_without_room_are_left_out(source, target, monkeypatch):
    def connect(*arguments, real=sqlite3.connect, **options):
        database = real(*arguments, **options)
        database.execute("PRAGMA max_page_count = 5")
        return database

    for number in range(100):
        (source / f"{number:0200}").write_text(str(number))
    monkeypatch.setattr(sqlite3, "connect", connect)
    ahead(source, target)
    assert sorted(os.listdir(target)) == sorted(os.listdir(source))
    pull(source, target).expect(0)
    assert listing(target) == listing(source)


@pytest.mark.parametrize("fits", [True, False])
def test_notes_give_their_room_to_data(source, target, monkeypatch, fits):
    def pwrite(*arguments, real=os.pwrite):
        if not fits or (target / NOTES).exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    (source / "file").write_bytes(DATA)
    monkeypatch.setattr(os, "pwrite", pwrite)
    result = pull(source, target, "--first-pass", "live").expect(0 if fits else TOO_SMALL)
    assert ((target / "file").read_bytes() == DATA) == fits, result


@pytest.mark.parametrize(
    ("kind", "seconds", "passes", "left"),
    [
        ("live", [100, 20, 10, 9, 1], 4, 9),
        ("live", [100, 0.1, 0.01], 2, 1),
        ("live", [2**-n * 1024 for n in range(9)], 8, 8),
        ("seed", [100, 20], 1, 30),
    ],
)
def test_passes_repeat_while_they_get_shorter_and_tell_the_time_left(
    source, target, monkeypatch, kind, seconds, passes, left
):
    times = [first_pass._Times(each, reading=30, rsync=0) for each in seconds]
    monkeypatch.setattr(first_pass, "MOST_PASSES", 8)
    monkeypatch.setattr(first_pass, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(first_pass, "_pass", lambda *_: times.pop(0))
    assert ahead(source, target, kind=kind).left == left
    assert len(seconds) - len(times) == passes


def write_at_random(top, chance):
    """One write to a few names, in three windows of a file. Many of them cannot be done."""
    path, other = (top / chance.choice(["a", "b", "c", "d", "a/x", "b/x", "b/y"]) for _ in "12")
    offset = chance.randrange(3) * blocks.WINDOW + chance.choice([0, 1, BLOCK, 3 * blocks.SIZE])
    writes = [
        *[lambda: put(path, offset, DATA[: chance.choice([1, BLOCK, len(DATA)])])] * 3,
        lambda: put(path, 0, chance.randbytes(9)),
        lambda: put(path, offset, bytes(2 * blocks.SIZE)),
        lambda: os.truncate(path, offset),
        lambda: os.utime(path, ns=(LONG_AGO, LONG_AGO)),
        lambda: path.rename(other),
        lambda: os.link(path, other),
        path.unlink,
        path.mkdir,
        lambda: shutil.rmtree(path),
    ]
    with suppress(OSError):
        chance.choice(writes)()


@pytest.mark.parametrize(("seed", "over_tls"), [(0, False), (1, False), (2, False), (3, True)])
def test_any_history_of_writes_between_passes_ends_equal(source, target, seed, over_tls):
    chance = random.Random(seed)
    with reached(source, over_tls) as (origin, flags):
        for kind in ("live", "seed", "live", None):
            for _ in range(25):
                write_at_random(source, chance)
            if kind:
                ahead(origin, target, *flags, kind=kind)
        finish(source, target, *flags, origin=origin)


@pytest.mark.parametrize("over_tls", [False, True])
def test_a_writer_cannot_fail_a_first_pass(source, target, monkeypatch, over_tls):
    def write():
        while not stop.wait(0.0005):
            write_at_random(source, chance)

    chance, stop = random.Random(4), threading.Event()
    monkeypatch.setattr(first_pass, "MOST_PASSES", 3)
    monkeypatch.setattr(first_pass, "SHORT_ENOUGH", 0)
    monkeypatch.setattr(stamps, "SETTLED_AFTER", 2 * 10**9)
    with reached(source, over_tls) as (origin, flags):
        writer = threading.Thread(target=write)
        writer.start()
        try:
            ahead(origin, target, *flags)
        finally:
            stop.set()
            writer.join()
        finish(source, target, *flags, origin=origin)
