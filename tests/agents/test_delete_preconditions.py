"""What must hold before anything is destroyed, told by what is left of the storage."""

import json
import re
import sys
import threading
import time
from contextlib import suppress

import pytest

from sandbox.cluster import eventually
from support import command
from support.command import finish, git
from support.hanging import Hang
from support.proxy import DROP
from support.repository import Repository
from volward.model.ops import CALLS_PER_PLUGIN, LONGEST_CALL
from volward.source.folder import SETTLE_FOR

DELETE = {"on_remove": "delete", "grace": "0s"}
RETAIN = {"on_remove": "retain", "grace": "0s"}
UNREADABLE = {"key": "${nomad:storage/absent#key}"}
V1, V2 = {"v": "1"}, {"v": "2"}


@pytest.fixture(autouse=True)
def _kept(site):
    site.csi("kept")


def host_with_data(site):
    site.host(volward=DELETE)
    site.apply().expect(0)
    marker = site.host_folder() / "marker"
    marker.write_text("data")
    return marker


class TestTheFilesHaveSettled:
    def test_a_file_that_is_missing_for_a_moment_erases_nothing_in_the_loop(
        self, site, monkeypatch
    ):
        marker = host_with_data(site)
        # On a busy machine, one pass can outlast the usual pause between the reads.
        patient = (
            "from volward import cli; from volward.source import folder; folder.SETTLE_FOR = 15"
        )
        with monkeypatch.context() as patch:
            patch.setattr(command, "PROGRAM", [sys.executable, "-c", f"{patient}; cli.main()"])
            loop = site.loop("--prune", "--interval=100ms")
        loop.until(site.name("data"), "in_sync")
        file = site.folder / "data.hcl"
        away = file.rename(site.folder.parent / "away")
        assert "once more" in loop.until(site.name("data"), "waiting")["reason"]
        away.rename(site.folder / "moved.hcl")
        loop.until(site.name("data"), "in_sync")
        assert marker.exists()

        site.remove("moved")
        eventually(lambda: not marker.exists(), "the removal that lasts")

    def test_apply_reads_again_and_stops_at_a_file_that_is_back(self, site, proxy):
        marker = host_with_data(site)
        file = site.folder / "data.hcl"
        away = file.rename(site.folder.parent / "away")

        def bring_it_back(request):
            with suppress(FileNotFoundError):
                away.rename(file)

        proxy.before = bring_it_back
        result = site.apply("--prune").expect(1)
        assert (result[site.name("data")]["cause"], marker.exists()) == ("unsettled", True)

    def test_nothing_is_removed_while_git_is_at_work(self, site):
        Repository(site)
        site.host(volward=DELETE)
        git(site.folder, "add", ".")
        git(site.folder, "commit", "-qm", "Add")
        marker = host_with_data(site)
        site.remove("data")
        (lock := site.folder.parent / ".git" / "index.lock").touch()
        assert "index.lock" in site.apply("--prune").expect(1).words(site.name("data"))
        assert marker.exists()
        lock.unlink()
        site.apply("--prune").expect(0)
        assert not marker.exists()


class TestTheLoopOnAFolder:
    def test_a_pull_that_stopped_half_way_removes_nothing(self, site):
        repository = Repository(site)
        site.host(volward=DELETE)
        repository.push()
        marker = host_with_data(site)
        site.remove("data")
        loop = site.loop("--prune", "--interval=100ms")
        assert "not committed" in loop.until(site.name("data"), "blocked")["reason"]
        assert marker.exists()
        repository.commit()
        eventually(lambda: not marker.exists(), "the removal that is committed")

    def test_a_file_that_is_back_counts_before_the_next_poll(self, site):
        marker = host_with_data(site)
        site.submit("data", "host", count=0)
        file = site.folder / "data.hcl"
        away = file.rename(site.folder.parent / "away")
        loop = site.loop("--prune", "--interval=1h")
        loop.until(site.name("data"), "waiting")
        time.sleep(SETTLE_FOR)
        site.submit("data", "host", job="second", count=0)
        eventually(lambda: "second" in loop.until(site.name("data"), "waiting")["reason"], "a pass")
        away.rename(file)
        time.sleep(1)
        site.release("second")
        site.release()

        def is_held():
            return any("have changed" in row["reason"] for row in loop.status["volumes"])

        eventually(lambda: is_held() or not marker.exists(), "the pass after the release")
        assert marker.exists()


class TestTakingConsentBack:
    @pytest.fixture
    def disk(self, site):
        site.csi(volward=DELETE)
        site.apply().expect(0)
        return site.mark()

    @pytest.mark.parametrize(
        ("held_by", "flags"),
        [
            ({"secrets": UNREADABLE}, ()),
            ({"capacity_min": "lots"}, ()),
            ({}, ("--exclude=db.hcl",)),
        ],
        ids=["an unreadable secret", "an error", "an exclude"],
    )
    def test_it_is_recorded_whatever_holds_the_volume(self, site, disk, held_by, flags):
        site.csi(volward=RETAIN, **held_by)
        site.apply("--prune", *flags)
        site.remove("db")
        assert site.apply("--prune").expect(0).of("db") == ("retain", "done")
        assert (site.disk(), site.has_data()) == (disk, True)

    def test_a_longer_grace_is_recorded_while_the_volume_is_held(self, site, disk):
        site.csi(volward=DELETE | {"grace": "1h"}, secrets=UNREADABLE)
        site.apply("--prune").expect(2)
        site.remove("db")
        site.apply("--prune").expect(0)
        assert site.disk(*site.retired()) == disk

    @pytest.mark.parametrize("where", ["db.hcl", "volward.hcl"])
    def test_it_counts_from_a_commit_that_no_pass_saw(self, site, where):
        repository = Repository(site)
        site.csi(volward=DELETE if where == "db.hcl" else None)
        site.write("volward.hcl", 'volward { on_remove = "delete"\n grace = "0s" }')
        repository.push()
        loop = site.loop("--prune", "--interval=200ms", source=repository.url)
        loop.until("db", "in_sync")
        disk = site.mark()
        site.write(where, (site.folder / where).read_text().replace('"delete"', '"retain"'))
        repository.commit("Keep it")
        site.remove("db")
        last = repository.push("Remove its file")
        assert site.run("status", "--wait", last).code == 0
        assert (site.ids(), site.disk(), site.has_data()) == (["db", "kept"], disk, True)

    @pytest.mark.parametrize("how", ["volward.hcl with the removal", "a syntax error"])
    def test_it_counts_from_what_the_last_version_alone_does_not_say(self, site, how):
        repository = Repository(site)
        defaults = site.write("volward.hcl", 'volward { on_remove = "delete"\n grace = "0s" }')
        file = site.csi()
        repository.commit()
        site.apply().expect(0)
        disk = site.mark()
        if how == "a syntax error":
            file.write_text(file.read_text() + 'volward { on_remove = "retain"')
            repository.commit()
        else:
            defaults.write_text(defaults.read_text().replace("delete", "retain"))
        file.unlink()
        repository.commit()
        assert site.apply("--prune").expect(0).of("db") == ("retain", "done")
        assert site.disk() == disk

    def test_a_longer_grace_stops_a_delete_that_is_being_retried(self, site):
        for parameters in (V1, V2):
            site.csi(parameters=parameters, volward={"recreate": "discard", "grace": "1h"})
            site.apply().expect(0)
        site.skip(3600)
        site.fail("DeleteVolume", "UNAVAILABLE")
        site.apply().expect(2)
        site.heal()
        site.csi(parameters=V2, volward={"recreate": "discard", "grace": "720h"})
        site.apply().expect(1)
        site.skip(LONGEST_CALL)
        site.apply().expect(0)
        assert len(site.disks()) == 3

    def test_a_discarded_disk_is_kept_while_its_file_no_longer_consents(self, site):
        discard = {"recreate": "discard", "grace": "1h"}
        site.csi(parameters=V1, volward=discard)
        site.apply().expect(0)
        old = site.mark()
        site.csi(parameters=V2, volward=discard)
        site.apply().expect(0)
        site.csi(parameters=V2, secrets=UNREADABLE, volward=discard | {"recreate": "never"})
        site.apply().expect(2)
        site.remove("db")
        site.skip(7200)
        site.apply("--prune").expect(0)
        assert (old.folder / "marker").exists()

        site.csi(parameters=V2, volward=discard)
        site.apply().expect(0)
        assert (old.folder / "marker").exists(), "the rest of its grace is still to run"
        site.skip(3600)
        site.apply().expect(0)
        assert not old.folder.exists()


class TestTheNewestPlanRules:
    @pytest.mark.long
    def test_a_revert_drops_the_deletes_that_were_queued(self, site, proxy):
        repository, names = Repository(site), [f"db{number:02}" for number in range(30)]
        for name in names:
            site.csi(name, volward=DELETE)
        repository.push()
        loop = site.loop("--prune", "--max-destroy=30", "--interval=200ms", source=repository.url)
        eventually(lambda: len(site.ids()) == 31 and loop.status["settled"], "the volumes")
        disks = {name: site.mark(name) for name in names}
        sent, answered = [], threading.Event()

        def hold_deletes(request):
            if request.deletes_csi_disk:
                sent.append(re.search(r"db\d\d", request.path)[0])
                answered.wait(100)

        proxy.before = hold_deletes
        for name in names:
            site.remove(name)
        repository.push("Remove them")
        eventually(lambda: len(sent) == CALLS_PER_PLUGIN, "the first deletes")
        git(site.folder, "revert", "--no-edit", "HEAD")
        repository.send("HEAD")
        reverted = git(site.folder, "rev-parse", "HEAD")
        eventually(lambda: loop.status["revision"] == reverted, "the plan of the revert")
        assert all("may still land" in loop.until(name, "waiting")["reason"] for name in sent)
        answered.set()
        eventually(lambda: site.ids() == [*names, "kept"], "every volume")
        spared = set(names) - set(sent)
        assert len(spared) == 30 - CALLS_PER_PLUGIN
        assert all(site.disk(name) == disks[name] and site.has_data(name) for name in spared)

    @pytest.mark.parametrize("kind", ["csi", "host"])
    def test_a_revert_that_comes_during_the_delete_waits_and_then_tells_of_the_loss(
        self, site, proxy, kind
    ):
        file = site.csi(volward=DELETE) if kind == "csi" else site.host(volward=DELETE)
        name, text = "db" if kind == "csi" else site.name("data"), file.read_text()
        loop = site.loop("--prune", "--interval=100ms")
        loop.until(name, "in_sync")
        sent, answered = threading.Event(), threading.Event()

        def hold_the_delete(request):
            if request.method == "DELETE" and (kind == "host" or request.deletes_csi_disk):
                sent.set()
                answered.wait(100)

        proxy.before = hold_the_delete
        file.unlink()
        assert sent.wait(60)
        site.write(file.name, text)
        eventually(lambda: site.diff()[name]["cause"] == "in_progress", "the wait")
        eventually(lambda: site.cluster.get(f"var/volward/{site.ns}/calls"), "the lock to be free")
        answered.set()
        eventually(lambda: loop.metric("volward_disks_lost_total"), "the alarm")
        assert "started empty" in site.diff().words(name)

    @pytest.fixture
    def doomed(self, site, proxy):
        """A removed disk whose delete got no answer, and has not landed."""
        site.csi(volward=DELETE)
        site.apply().expect(0)
        disk = site.mark()
        site.remove("db")
        proxy.before = lambda request: DROP if request.deletes_csi_disk else None
        site.apply("--prune").expect(2)
        assert any(each.deletes_csi_disk for each in proxy.writes)
        proxy.before = lambda request: None
        return disk

    @pytest.mark.parametrize("volume_id", ["db", "pg"], ids=["declared again", "renamed"])
    def test_a_disk_is_not_handed_out_while_its_delete_may_land(self, site, doomed, volume_id):
        former = {"renamed_from": "db"} if volume_id == "pg" else {}
        site.csi(volume_id, name=site.name("other"), volward=DELETE | former | {"ignore": "name"})
        assert site.apply("--prune").expect(1)[volume_id]["cause"] == "in_progress"
        assert site.ids() == ["kept", *site.retired()]
        site.skip(LONGEST_CALL)
        site.apply("--prune").expect(0)
        assert (site.disk(volume_id), site.has_data(volume_id)) == (doomed, True)

    def test_nor_is_it_restored_by_hand(self, site, doomed):
        site.csi(volward=DELETE)
        assert "may still land" in site.run("retired", "restore", "db", site.folder).expect(1).out
        site.skip(LONGEST_CALL)
        site.run("retired", "restore", "db", site.folder).expect(0)
        assert site.disk() == doomed

    def test_a_disk_whose_delete_was_refused_comes_back_at_once(self, site):
        site.csi(volward=DELETE)
        site.apply().expect(0)
        disk = site.mark()
        site.remove("db")
        site.fail("DeleteVolume", "PERMISSION_DENIED")
        site.apply("--prune").expect(2)
        site.csi(volward=DELETE)
        site.apply("--prune").expect(0)
        assert site.disk() == disk


class TestLostMemoryIsNoConsent:
    @pytest.fixture
    def source(self, site):
        site.csi(volward=DELETE)
        site.apply().expect(0)
        site.mark()
        site.remove("db")
        return f"var/volward/{site.ns}/source"

    def test_without_the_last_commit_nothing_is_removed_until_new_source(self, site, source):
        site.cluster.api("DELETE", source)
        site.csi("more")
        for _ in range(2):
            result = site.apply("--prune").expect(3)
            assert result["db"]["cause"] == "untrusted_source"
            assert "--new-source" in result.words("db")
        assert (site.ids(), site.has_data()) == (["db", "kept", "more"], True)
        site.apply("--prune", "--new-source").expect(0)
        assert site.ids() == ["kept", "more"]

    def test_a_damaged_record_of_it_is_replaced_by_new_source(self, site, source):
        site.cluster.api("PUT", source, {"Items": {"format": "1", "source": "{"}})
        advice = site.apply("--prune").expect(2).err
        assert ("--new-source" in advice, "purge" in advice) == (True, False)
        site.apply("--new-source").expect(0)
        assert json.loads(site.cluster.get(source)["Items"]["source"])["namespace"] == "default"

    @pytest.mark.parametrize("variable", ["source", "ledger/0"])
    def test_a_ledger_that_vanishes_under_a_pass_stops_it(self, site, variable):
        site.csi(parameters=V1)
        site.apply().expect(0)
        site.csi(parameters=V2)
        path = f"var/volward/{site.ns}/{variable}"
        with Hang(site, "ValidateVolumeCapabilities") as second_id:
            process = site.spawn("apply", site.folder)
            second_id.reached()
            site.cluster.api("DELETE", path)
        assert "vanished" in finish(process).expect(2).err
        assert (site.cluster.get(path), site.volume()["Parameters"]) == (None, V1)


def test_a_restored_disk_keeps_its_first_name_from_other_volumes(site):
    """The plugin knows pg's old disk by db's name, and would hand it to whoever asks for that."""
    site.csi(parameters=V1)
    site.apply().expect(0)
    first = site.mark()
    site.remove("db")
    for parameters in (V1, V2):
        site.csi("pg", parameters=parameters, volward={"renamed_from": "db"})
        site.apply().expect(0)
    (retired,) = site.retired()
    site.csi("pg", parameters=V1)
    site.run("retired", "restore", retired, site.folder).expect(0)
    assert site.disk("pg") == first

    site.csi(parameters=V1)
    assert site.apply().expect(3)["db"]["cause"] == "name_taken"
    assert site.volume() is None


def test_the_loop_deletes_a_disk_when_its_grace_ends_with_no_poll_or_push(site):
    site.csi(volward=DELETE | {"grace": "8s"})
    site.apply().expect(0)
    disk = site.mark()
    site.remove("db")
    site.apply("--prune").expect(0)
    site.loop("--interval=1h")
    eventually(lambda: not disk.folder.exists(), "the end of the grace")
