"""`volward copier`, with real rsync and stunnel."""

import errno
import os
import random
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import psutil
import pytest

from sandbox.agent import NOBODY, free_ports
from sandbox.cluster import eventually
from support import tls
from support.command import finish, run, spawn
from support.copier import BLOCK, ODD, Server, last, made, new_key, phases, progress, pull, spoil
from support.trees import LONG_AGO, MIB, awkward, listing
from volward.copier import meter, sources, tunnel
from volward.copier.rsync import Rsync
from volward.copier.survey import survey
from volward.model.progress import TOO_SMALL, Progress

pytestmark = pytest.mark.programs


@pytest.fixture(autouse=True)
def flushes(monkeypatch):
    """The targets that were flushed. A real flush would wait for the writes of every other test."""
    flushed = []

    @contextmanager
    def flushing(folder):
        yield
        flushed.append(Path(folder))

    monkeypatch.setattr("volward.copier.target.flushing", flushing)
    return flushed


@pytest.fixture
def source(tmp_path):
    return made(tmp_path / f"source {ODD}")


@pytest.fixture
def target(tmp_path):
    return made(tmp_path / f"target {ODD}")


@pytest.fixture
def key(tmp_path):
    return new_key(tmp_path)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """One server of an awkward tree, for the tests that leave it running."""
    top = tmp_path_factory.mktemp("served")
    server = Server(awkward(top / ODD), new_key(top))
    with server.running():
        yield server


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """`wrap("rsync", script)` puts a script in the program's place. The real one is `$REAL`."""
    folder = made(tmp_path / "bin")

    def install(name, script):
        (folder / name).write_text(f"#!/bin/sh\nREAL={shutil.which(name)}\n{script}\n")
        (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    return install


@pytest.fixture
def after_each_copy(monkeypatch):
    def install(act):
        def copy(*arguments, real=Rsync.copy, **options):
            real(*arguments, **options)
            act()

        monkeypatch.setattr(Rsync, "copy", copy)

    return install


def test_a_copy_keeps_everything_and_leaves_the_source_alone(source, target, flushes):
    before = survey(str(awkward(source)))
    result = pull(source, target)
    assert listing(target) == listing(source)
    assert phases(result) == ["measuring", "copying", "verifying", "done"]
    assert (last(result).total, last(result).fingerprint) == (before.total, before.fingerprint)
    assert (result.err, flushes) == ("", [target])


def test_an_empty_volume_empties_the_target_but_for_its_lost_and_found(source, target):
    (made(target / "lost+found") / "#12").touch()
    (made(target / "stale/lost+found") / "file").touch()
    assert last(pull(source, target)).total == 0
    assert list(listing(target)) == [".", "lost+found"]
    assert listing(target)["."] == listing(source)["."]


def test_a_target_that_is_wrong_in_every_way_is_put_right(source, target):
    awkward(source), awkward(target)
    spoil(target / "blocks")
    spoil(target / "closed/read-only")
    (target / "empty").rmdir()
    (target / "empty").symlink_to(source)
    (target / "fifo").unlink()
    (made(target / "fifo") / "file").touch()
    (target / "sparse").write_bytes(b"longer" * MIB)
    (target / "lost+found/#13").touch()
    os.utime(target / "nothing", ns=(0, (source / "nothing").stat().st_mtime_ns + 1))
    pull(source, target).expect(0)
    assert listing(target) == listing(source)


def test_names_that_the_source_no_longer_joins_are_parted(source, target):
    for path in (source / "a", source / "b", target / "a"):
        path.write_text("same")
        os.utime(path, ns=(LONG_AGO, LONG_AGO))
    os.link(target / "a", target / "b")
    pull(source, target).expect(0)
    assert listing(target) == listing(source)


def test_a_file_that_was_cut_short_is_finished(source, target, wrap, tmp_path):
    data = random.Random(0).randbytes(MIB)
    (source / "large").write_bytes(data)
    (target / "large").write_bytes(data[:-1000])
    wrap("rsync", f'"$REAL" --log-file={tmp_path}/log --log-file-format="took %b of %n" "$@"')
    pull(source, target).expect(0)
    assert listing(target) == listing(source)
    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert 1000 <= sum(int(line[-3]) for line in lines if line[-2:] == ["of", "large"]) < 20_000


@pytest.mark.parametrize("with_first_pass", [False, True])
def test_an_ordinary_user_can_copy_and_repair_between_fresh_file_systems(with_first_pass):
    with tempfile.TemporaryDirectory() as name:
        source, target = made(Path(name, "source")), made(Path(name, "target"))
        awkward(source), awkward(target)
        spoil(target / "closed/read-only")
        for top in (source, target):
            (top / "device").unlink(missing_ok=True)
            (top / "lost+found/#12").unlink()
        become = ""
        if os.geteuid() == 0:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", name], check=True)
            become = f"os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})"
        for top in (source, target):
            (top / "lost+found").chmod(0)
        source.chmod(0o555)
        # All is imported first, since that user may be unable to read this Python.
        program = "import os, sys\nfrom volward.copier.first_pass import first_pass\n"
        program += f"from volward.copier.pull import pull\n{become}\n"
        program += "first_pass(*sys.argv[1:], None, None, 'seed')\n" * with_first_pass
        program += "pull(*sys.argv[1:], None, None, '')"
        done = subprocess.run(
            [sys.executable, "-c", program, source, target], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert "lost+found is left out" in done.stderr
        for top in (source, target):
            (top / "lost+found").chmod(0o700)
        assert listing(target) | {"lost+found": None} == listing(source) | {"lost+found": None}


def test_the_size_counts_hard_links_once_no_holes_and_whole_blocks(source):
    (source / "file").write_bytes(b"x" * MIB)
    os.link(source / "file", source / "again")
    with open(source / "holes", "wb") as file:
        file.truncate(1000 * MIB)
    (source / "small").write_bytes(b"x" * (BLOCK - 1))
    assert survey(str(source)).total == MIB + BLOCK


@pytest.mark.parametrize(
    ("flags", "free"),
    [(["--room", 7 * BLOCK], 9 * BLOCK), (["--room", 9 * BLOCK], 7 * BLOCK), ([], 7 * BLOCK)],
)
def test_data_that_cannot_fit_is_not_copied(source, target, monkeypatch, flags, free):
    monkeypatch.setattr("volward.copier.target.free", lambda _: free)
    (source / "file").write_bytes(b"x" * 10 * BLOCK)
    result = pull(source, target, *flags)
    assert last(result, TOO_SMALL) == Progress("too_small", total=10 * BLOCK, room=7 * BLOCK)
    assert list(target.iterdir()) == []


def test_what_is_copied_already_counts_as_room(source, target, monkeypatch):
    monkeypatch.setattr("volward.copier.target.free", lambda _: 4 * BLOCK)
    (source / "file").write_bytes(b"x" * 10 * BLOCK)
    (target / "file").write_bytes(b"x" * 6 * BLOCK)
    assert last(pull(source, target, "--room", 10 * BLOCK)).phase == "done"


def test_data_that_was_compressed_is_judged_by_what_it_takes_in_the_target(
    source, target, monkeypatch
):
    def compressed(*arguments):
        return msgspec.structs.replace(survey(*arguments), least=10)

    monkeypatch.setattr("volward.copier.inspection.survey", compressed)
    (source / "file").write_bytes(b"x" * 10 * BLOCK)
    result = pull(source, target, "--room", 5 * BLOCK)
    assert last(result, TOO_SMALL) == Progress("too_small", total=10 * BLOCK, room=5 * BLOCK)
    assert "verifying" in result.out


def test_a_disk_that_fills_up_is_too_small(source, target, wrap):
    (source / "file").write_bytes(b"x" * 10 * BLOCK)
    (target / "file").write_bytes(b"x" * 6 * BLOCK)
    wrap("rsync", "echo 'rsync: write failed on file: No space left on device (28)' >&2; exit 11")
    assert last(pull(source, target), TOO_SMALL) == Progress(
        "too_small", total=10 * BLOCK, room=6 * BLOCK
    )


@pytest.mark.parametrize(
    ("refusal", "code", "words"),
    [
        (errno.ENOSPC, TOO_SMALL, "No space left on device"),
        (errno.EDQUOT, TOO_SMALL, "quota exceeded"),
        (errno.EIO, 2, "Broken pipe"),
    ],
)
def test_a_full_disk_is_too_small_although_rsync_does_not_say_so(
    source, target, wrap, monkeypatch, refusal, code, words
):
    def refuse(_):
        raise OSError(refusal, os.strerror(refusal))

    (source / "file").write_bytes(b"x" * BLOCK)
    wrap("rsync", "echo 'rsync: [sender] write error: Broken pipe (32)' >&2; exit 10")
    monkeypatch.setattr(os, "fsync", refuse)
    assert words in pull(source, target).expect(code).err
    assert os.listdir(target) == []


@pytest.mark.parametrize(
    "write",
    [
        lambda top: spoil(top / "deep/er/still/file"),
        lambda top: (top / "blocks").chmod(0o600),
        lambda top: (top / "-n").rename(top / "-m"),
        lambda top: (top / "lost+found/#12").unlink(),
        lambda top: top.chmod(0o700),
    ],
    ids=["content", "mode", "name", "deletion", "top folder"],
)
def test_the_fingerprint_changes_with_a_write_and_not_with_a_read(source, write):
    before = survey(str(awkward(source))).fingerprint
    listing(source)
    assert survey(str(source)).fingerprint == before
    # The clock behind ctime ticks every few milliseconds.
    probe, newest = source.parent / "probe", max(p.lstat().st_ctime_ns for p in source.rglob("*"))
    while probe.touch() or probe.stat().st_ctime_ns <= newest:
        pass
    write(source)
    assert survey(str(source)).fingerprint != before


def test_the_fingerprint_holds_no_list_of_files(source):
    (source / "file").touch()
    for number in range(3000):
        os.link(source / "file", source / f"{number:0100}")
    tracemalloc.start()
    try:
        assert survey(str(source)).names == 3001
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


def test_a_fresh_copy_is_confirmed_at_once_and_any_other_is_made_again(source, target):
    first = last(pull(awkward(source), target))
    fresh = pull(source, target, "--verified", first.fingerprint)
    assert (phases(fresh), last(fresh)) == (["measuring", "done"], first)
    (target / "blocks").unlink()
    assert "verifying" in phases(pull(source, target, "--verified", first.fingerprint))
    spoil(source / "blocks")
    assert last(pull(source, target, "--verified", first.fingerprint)) != first
    assert listing(target) == listing(source)


def test_a_write_during_the_copy_is_in_the_target(source, target, after_each_copy):
    after_each_copy(lambda: (source / "late").exists() or (source / "late").touch())
    assert last(pull(source, target)).fingerprint == survey(str(source)).fingerprint
    assert listing(target) == listing(source)


def test_a_source_that_never_rests_is_a_failure(source, target, monkeypatch):
    monkeypatch.setattr(Rsync, "copy", lambda *_: (source / secrets.token_hex()).touch())
    monkeypatch.setattr(Rsync, "difference", lambda *_: None)
    assert "something writes to it" in pull(source, target).expect(2).err


def test_a_target_that_does_not_keep_the_bytes_is_a_failure(source, target, after_each_copy):
    (source / "file").write_text("data")
    after_each_copy(lambda: spoil(target / "file"))
    result = pull(source, target).expect(2)
    assert "still differs from the source: >fc........ file" in result.err
    assert '"phase":"done"' not in result.out


def test_a_failure_gives_rsyncs_last_words(source, target, wrap):
    wrap("rsync", 'exec "$REAL" --no-such-option')
    assert "--no-such-option: unknown option" in pull(source, target).expect(2).err


def test_sigterm_is_a_failure_that_leaves_no_child(source, target, wrap):
    (source / "large").write_bytes(b"x" * MIB)
    wrap("rsync", 'exec "$REAL" --bwlimit=1 "$@"')
    process = spawn("copier", "pull", "--source", source, "--target", target, env={})

    def children():
        return psutil.Process(process.pid).children(recursive=True)

    eventually(lambda: len(children()) == 3, "rsync's three processes")
    started = children()
    process.terminate()
    assert "stopped by SIGTERM" in finish(process).expect(2).err
    assert not any(each.is_running() for each in started)


def test_progress_comes_once_a_second_with_the_time_left(monkeypatch, capsys):
    clock = iter([0, 0.5, 1, 1.5, 2, 3])
    with monkeypatch.context() as patched:
        patched.setattr(meter.time, "monotonic", lambda: next(clock))
        shown = meter.Meter("copying", total=100, done=20)
        for done in (25, 30, 35, 40, 500):
            shown.reach(done)
    lines = progress(capsys.readouterr().out)
    assert [(each.done, each.left) for each in lines] == [
        (20, None),
        (30, None),
        (40, 6),
        (100, None),
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("{target}", "one folder"),
        ("{target}/..", "one holds the other"),
        ("{target}/inner", "one holds the other"),
        ("{target}/absent", "not a folder"),
        ("tls://127.0.0.1", "tls://HOST:PORT"),
        ("tls://127.0.0.1:1/path", "tls://HOST:PORT"),
        ("tls://127.0.0.1\nexec = x:1", "tls://HOST:PORT"),
        ("tls://a b:1", "not a host's name"),
    ],
)
def test_a_bad_source_is_refused_before_any_write(target, key, given, cause):
    made(target / "inner")
    assert cause in pull(given.format(target=target), target, "--key", key).expect(2).err
    assert list(listing(target)) == [".", "inner"]


def test_a_bad_key_is_not_shown(served, target, key):
    key.write_text("hunter2")
    result = pull(served.url, target, "--key", key).expect(2)
    assert result.err == "volward: the key file must hold 64 hex digits\n"
    assert "needs --key" in pull(served.url, target).expect(2).err


def test_a_copy_over_tls_keeps_everything(served, target):
    result = pull(served.url, target, "--key", served.key)
    assert listing(target) == listing(served.source)
    found = survey(str(served.source))
    assert (last(result).total, last(result).fingerprint) == (found.total, found.fingerprint)
    again = pull(served.url, target, "--key", served.key, "--verified", found.fingerprint)
    assert phases(again) == ["measuring", "done"]


def test_the_server_gives_a_fresh_fingerprint_each_time(served, target):
    with sources.opened(served.url, served.key, target) as source:
        before = source.survey(lambda _: None)
        os.utime(served.source / "blocks")
        assert before != source.survey(lambda _: None) == survey(str(served.source))


def test_the_server_has_one_port_takes_no_write_and_shows_no_key(served, target):
    before = listing(served.source)
    with sources.opened(served.url, served.key, target) as source:
        source.survey(lambda _: None)
        (target / "new").touch()
        shell, module = source.arguments
        command = ["rsync", shell, target / "new", module]
        pushed = subprocess.run(command, cwd=source.folder, capture_output=True, text=True)
        lines, ports = [], []
        for each in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                lines += each.cmdline()
        for each in served.children():
            with suppress(psutil.NoSuchProcess):
                ports += [c.laddr for c in each.net_connections("all") if c.status == "LISTEN"]
    assert "read only" in pushed.stderr
    assert listing(served.source) == before
    assert set(ports) == {("127.0.0.1", served.port)}
    assert served.key.read_text().strip() not in " ".join(lines)


@pytest.mark.long
def test_the_server_ends_by_itself_but_not_while_it_has_a_caller(target, key, tmp_path):
    server = Server(made(tmp_path / "offered"), key)
    program = "import sys; from volward.copier import serve; serve.LONGEST_IDLE = 4; "
    program += "serve.serve(sys.argv[1], '127.0.0.1', int(sys.argv[2]), sys.argv[3])"
    command = [sys.executable, "-c", program, server.source, str(server.port), key]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            with sources.opened(server.url, key, target) as source:
                source.survey(lambda _: None)
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(6)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_wrong_key_is_named_as_the_cause(served, target, key):
    result = pull(served.url, target, "--key", key).expect(2)
    assert "has another key" in result.err
    assert key.read_text().strip() not in result.err
    assert list(target.iterdir()) == []


def test_a_server_with_a_certificate_in_place_of_the_key_is_refused(target, key, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*tls.certificates(tmp_path).server)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        url = f"tls://127.0.0.1:{listener.getsockname()[1]}"
        process = spawn("copier", "pull", "--source", url, "--target", target, "--key", key, env={})
        with listener.accept()[0] as caller, pytest.raises(ssl.SSLError, match="NO_SHARED_CIPHER"):
            context.wrap_socket(caller, server_side=True)
        assert "has another key" in finish(process).expect(2).err


def test_an_ipv6_address_reaches_stunnel_without_brackets():
    assert "connect = ::1:7000\n" in tunnel.client("::1", 7000)
    assert "accept = ::1:7000\n" in tunnel.server("[::1]", 7000)


def test_a_late_server_is_waited_for_and_a_silent_one_is_not(source, target, key, monkeypatch):
    server, started = Server(source, key), []

    def start_late(*arguments, real=sources._Remote._dial):
        started.append(None)
        if len(started) == 2:
            stack.enter_context(server.running())
        real(*arguments)

    def fall_silent(*arguments, real=Rsync.copy):
        monkeypatch.setattr(sources, "LONGEST_SILENCE", 0)
        for each in server.children():
            each.send_signal(signal.SIGSTOP)
        started[:] = server.children()
        real(*arguments)

    monkeypatch.setattr(sources._Remote, "_dial", start_late)
    monkeypatch.setattr(Rsync, "copy", fall_silent)
    with ExitStack() as stack:
        assert "has been silent" in pull(server.url, target, "--key", key).expect(2).err
    assert server.process.returncode == 2
    assert not any(each.is_running() for each in started)
    assert list(server.secrets.iterdir()) == []


def test_a_server_that_never_listens_is_given_up(target, key, monkeypatch):
    monkeypatch.setattr(sources, "WAIT_FOR_SERVER", 0)
    url = f"tls://127.0.0.1:{free_ports(1)[0]}"
    assert "Connection refused" in pull(url, target, "--key", key).expect(2).err


def test_a_port_that_is_taken_is_a_failure(served, key):
    flags = ("--source", served.source, "--port", served.port, "--key", key)
    result = run("copier", "serve", *flags, "--listen", "127.0.0.1").expect(2)
    assert "already in use" in result.err
    assert result.out == ""
