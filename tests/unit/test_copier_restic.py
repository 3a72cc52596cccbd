"""`volward copier restic`, with real restic and a real store."""

import json
import os
import shutil
import subprocess
import time
from itertools import count

import asyncssh
import msgspec
import pytest
from msgspec.structs import replace

from sandbox.cluster import eventually
from sandbox.stores import Store
from support import quick_repository
from support.command import finish, spawn
from support.copier import last, made, progress
from support.ssh import ssh_server
from support.trees import MIB, awkward, listing
from volward.model.backup import Backup, Repository, SetName
from volward.model.backup_order import BackUp, Restore, Signal, Tend
from volward.model.progress import REFUSED
from volward.model.volume import Key

VOLUME = Key("csi", "default", "db")
pytestmark = pytest.mark.programs


class Jobs:
    """Runs orders as the batch job does, on one volume and one repository."""

    def __init__(self, folder, store):
        self.folder, self.store, self._numbers = folder, store, count()
        self.source, self.credentials = made(folder / "source"), dict(store.credentials)
        self.repository = Repository(store.url, "storage/backup", "default")
        self.env = {}

    def start(self, order, volume=None, step="keep"):
        secrets, work = (made(self.folder / f"{each}{next(self._numbers)}") for each in "sw")
        (secrets / "order").write_bytes(msgspec.json.encode(order))
        (secrets / "credentials").write_text(json.dumps(self.credentials))
        self._signals = secrets / "signal"
        self.signal(step)
        flags = "--secrets", secrets, "--work", work, *(["--volume", volume] if volume else [])
        return spawn("copier", "restic", *flags, env=self.env)

    def signal(self, step):
        self._signals.write_bytes(msgspec.json.encode(Signal(step)))

    def tend(self, **how):
        return finish(self.start(Tend(self.repository, (SetName.of(VOLUME),), **how)))

    def order(self, name="first", reads="still", **how):
        backup = Backup(name=name, volume=VOLUME, repository=self.repository, time=time.time())
        return BackUp(self.repository, replace(backup, series="s"), reads, 60, **how)

    def back_up(self, *name, **how):
        return finish(self.start(self.order(*name, **how), self.source))

    def made(self, *name, **how):
        (backup,) = last(self.back_up(*name, **how)).backups
        return backup

    def restore(self, backup, target):
        return finish(self.start(Restore(self.repository, backup), target))

    def wrap_restic(self, script):
        """Have a shell script run in restic's place. It finds the real one as $restic."""
        wrapper = made(self.folder / "bin") / "restic"
        wrapper.write_text(f"#!/bin/sh\nrestic={shutil.which('restic')}\n{script}\n")
        wrapper.chmod(0o755)
        self.env["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"


@pytest.fixture
def jobs(tmp_path):
    with quick_repository.put_into(Store(tmp_path / "store")) as store:
        found = Jobs(tmp_path, store)
        (found.source / "data").write_text("monday")
        yield found


def cause(result):
    return last(result, REFUSED).why


def until(process, phase):
    assert any(progress(line)[0].phase == phase for line in process.stdout), process.stderr.read()


def test_owners_modes_links_holes_and_attributes_come_back(jobs, tmp_path):
    awkward(jobs.source)
    backup, target = jobs.made(), made(tmp_path / "target")

    jobs.restore(backup, target).expect(0)

    restored, original = listing(target), listing(jobs.source)
    assert abs(restored["."].pop("modified") - original["."].pop("modified")) < 10_000
    assert restored == original


def test_a_restore_goes_on_after_a_kill_and_overwrites_no_other_files(jobs, tmp_path):
    backup, target = jobs.made(), made(tmp_path / "target")
    (target / "data").write_text("of somebody else")
    assert "is not empty" in cause(jobs.restore(backup, target))
    assert (target / "data").read_text() == "of somebody else"

    (target / "data").rename(target / ".of-the-plugin")
    jobs.wrap_restic(
        f'[ $1 = restore ] && echo half > {target}/data && kill -9 $PPID\n$restic "$@"'
    )
    jobs.restore(backup, target).expect(-9)
    (jobs.folder / "bin" / "restic").unlink()
    (sync := jobs.folder / "bin" / "sync").write_text("#!/bin/sh\nkill -9 $PPID\n")
    sync.chmod(0o755)
    jobs.restore(backup, target).expect(-9)
    jobs.env = {}
    jobs.restore(backup, target).expect(0)
    assert [(each.name, each.read_text()) for each in sorted(target.iterdir())] == [
        (".of-the-plugin", "of somebody else"),
        ("data", "monday"),
    ]


def test_a_job_that_runs_twice_makes_one_backup(jobs):
    backup = jobs.made()
    assert (jobs.made(), last(jobs.tend()).backups) == (backup, (backup,))


@pytest.mark.parametrize(
    ("item", "words"),
    [("RESTIC_PASSWORD", "wrong password"), ("RESTIC_REST_PASSWORD", "401")],
)
def test_a_wrong_password_is_named_and_creates_nothing(jobs, item, words):
    keys = jobs.store.files("keys")
    jobs.credentials[item] = "another"
    assert words in cause(jobs.tend(may_create=True))
    assert jobs.store.files("keys") == keys


def test_a_repository_is_created_only_on_order_and_where_nothing_is(jobs):
    jobs.made()
    (jobs.store.folder / "backups" / "config").unlink()
    assert "already contains" in cause(jobs.tend(may_create=True))
    jobs.store.erase()
    assert "there is no repository" in cause(jobs.tend())
    assert last(jobs.tend(may_create=True)).backups == ()
    assert len(jobs.store.files("keys")) == 1


def test_an_unreachable_store_is_named_within_seconds(jobs):
    jobs.store.kill()
    assert "connection refused" in cause(jobs.tend(may_create=True))


def test_a_store_that_takes_no_more_data_fails_the_backup(jobs, tmp_path):
    (jobs.source / "large").write_bytes(os.urandom(4 * MIB))
    jobs.store.limit_files_to(MIB)
    assert "the store fails" in cause(jobs.back_up())
    assert (jobs.store.snapshots(), jobs.store.files("locks")) == ([], [])


def test_a_file_that_restic_cannot_read_fails_the_backup(jobs):
    (jobs.source / "data").chmod(0)
    if os.geteuid() == 0:
        drop = "-dac_override,-dac_read_search"
        jobs.wrap_restic(f'exec setpriv --bounding-set={drop} --inh-caps={drop} $restic "$@"')
    why = cause(jobs.back_up())
    assert ("could not read every file" in why, "data" in why) == (True, True)
    assert last(jobs.tend()).backups == ()


def test_a_volume_that_has_lost_all_its_files_is_not_backed_up(jobs):
    (jobs.source / "data").unlink()
    assert "has no files" in cause(jobs.back_up(had_files=True))


def test_what_restic_says_is_told_without_the_credentials(jobs):
    jobs.wrap_restic(
        '[ $1 = version ] && exec $restic "$@"\necho "no $RESTIC_PASSWORD" >&2; exit 1'
    )
    assert cause(jobs.tend()) == "restic failed: no [REDACTED]"


def test_an_old_restic_is_refused(jobs):
    jobs.wrap_restic("echo restic 0.14.0 compiled with go1.19")
    assert "needs 0.17.1" in cause(jobs.tend())


def test_a_last_pass_becomes_a_backup_only_once_its_hooks_have_succeeded(jobs):
    with jobs.start(jobs.order(reads="live"), jobs.source, "wait") as job:
        until(job, "ahead")
        (jobs.source / "data").write_text("tuesday")
        jobs.signal("go")
        until(job, "held")
        other = Jobs(made(jobs.folder / "other"), jobs.store)
        assert last(other.tend()).backups == ()
        jobs.signal("keep")
        assert job.wait(60) == 0
    (backup,) = last(jobs.tend(tidy=("s",))).backups
    assert [each["id"] for each in jobs.store.snapshots()] == [backup.snapshot_id]
    assert jobs.store.restic("dump", "latest", f"{jobs.source}/data") == "tuesday"


def test_a_live_lock_is_waited_for_and_that_of_a_dead_process_is_cleared(jobs):
    backup = jobs.made()
    env = os.environ | jobs.store.env
    command = ["restic", "--no-cache", "--quiet", "backup", "--stdin"]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE) as holder:
        lock = eventually(lambda: [f for f in jobs.store.files("locks") if not f.suffix], "a lock")
        order = Tend(jobs.repository, (), delete=(backup.snapshot_id,), tidy=("s",))
        with jobs.start(order) as job:
            until(job, "locked")
            until(job, "locked")
            assert (lock[0].exists(), len(jobs.store.snapshots())) == (True, 2)
            holder.kill()
            holder.wait()
            assert job.wait(60) == 0
    assert (jobs.store.files("locks"), jobs.store.snapshots()) == ([], [])


def test_a_store_that_is_append_only_takes_backups_and_names_its_refusal_to_delete(jobs):
    with Store(jobs.store.folder, "rest", "--append-only") as store:
        guarded = Jobs(made(jobs.folder / "guarded"), store)
        backup = guarded.made()
        assert "append-only" in cause(guarded.tend(delete=(backup.snapshot_id,)))
        assert last(guarded.tend(tidy=("s",))).backups == (backup,)


def test_sftp_takes_its_key_and_known_hosts_from_the_credentials(jobs):
    key = asyncssh.generate_private_key("ssh-ed25519")
    with ssh_server(jobs.folder, key.export_public_key().decode()) as (port, known_hosts):
        url = f"sftp://backup@127.0.0.1:{port}/{jobs.store.folder}/backups"
        jobs.repository = jobs.repository._replace(url=url)
        jobs.credentials["SSH_KEY"] = key.export_private_key().decode()
        assert "Host key verification failed" in cause(jobs.tend(may_create=True))
        jobs.credentials["SSH_KNOWN_HOSTS"] = known_hosts.read_text()
        assert jobs.made().snapshot_id in [each["id"] for each in jobs.store.snapshots()]


@pytest.mark.parametrize("kind", ["rest", "s3"])
def test_two_jobs_that_create_one_repository_at_once_leave_it_whole(tmp_path, kind):
    with Store(tmp_path / "store", kind) as store:
        jobs = Jobs(tmp_path, store)
        rivals = [jobs.start(Tend(jobs.repository, (), may_create=True)) for _ in range(2)]
        assert [last(finish(each)).phase for each in rivals] == ["done", "done"]
        assert (len(store.files("keys")), jobs.made().name) == (1, "first")


def test_a_file_that_was_written_around_a_pass_is_read_again_although_it_looks_the_same(jobs):
    jobs.wrap_restic(f'[ $1 = backup ] && echo tuesday > {jobs.source}/data\nexec $restic "$@"')
    jobs.made("first", reads="live", allow_changes=True)
    jobs.env = {}
    second = jobs.made("second", reads="live")
    (found,) = [each for each in jobs.store.snapshots() if each["id"] == second.snapshot_id]
    assert (found["summary"]["files_new"], found["summary"]["files_unmodified"]) == (1, 0)
