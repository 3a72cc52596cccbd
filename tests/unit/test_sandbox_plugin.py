"""Each switch of the sandbox's plugin does what it says, asked straight over gRPC."""

import os
import stat
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import grpc
import pytest

from sandbox.cluster import eventually
from sandbox.habits import (
    CLONE,
    CREATE_DELETE,
    LIST_SNAPSHOTS,
    SNAPSHOT,
    UNACCEPTABLE,
    Habits,
)
from sandbox.plugin import Plugin, wire
from support import trees
from support.files import GIB


class Client:
    def __init__(self, plugin, channel):
        self.plugin, self._channel = plugin, channel

    def call(self, name, /, **fields):
        """The reply, or the name of the code that refused it."""
        services, messages = wire()
        ((service, method),) = [(s, m) for s in services for m in s.method if m.name == name]
        request = messages[method.input_type[1:]](**fields).SerializeToString()
        try:
            reply = self._channel.unary_unary(f"/csi.v1.{service.name}/{name}")(request)
        except grpc.RpcError as error:
            self.words = error.details()
            return error.code().name
        return messages[method.output_type[1:]].FromString(reply)

    def create(self, name, size=1, clone=None, restore=None, **parameters):
        fields = {"capacity_range": {"required_bytes": size * GIB}, "parameters": parameters}
        if clone:
            fields["source"] = {"volume": {"id": clone.volume_id}}
        if restore:
            fields["source"] = {"snapshot": {"id": restore.snapshot_id}}
        reply = self.call("CreateVolume", name=name, **fields)
        return getattr(reply, "volume", reply)

    def filled(self, name="a", size=1, **parameters):
        volume = self.create(name, size, **parameters)
        self.file(volume).write_text("data")
        return volume

    def snapshot(self, volume, name="s"):
        reply = self.call("CreateSnapshot", source_volume_id=volume.volume_id, name=name)
        return getattr(reply, "snapshot", reply)

    def listed(self, **fields):
        reply = self.call("ListSnapshots", **fields)
        return reply if isinstance(reply, str) else [each.snapshot for each in reply.entries]

    def discard(self, snapshot, **secrets):
        reply = self.call("DeleteSnapshot", snapshot_id=snapshot.snapshot_id, secrets=secrets)
        return reply if isinstance(reply, str) else "OK"

    def takes(self):
        return [each.takes for each in self.plugin.snapshots.values()]

    def answer(self, method, volume):
        reply = self.call(method, volume_id=volume.volume_id)
        return reply if isinstance(reply, str) else "OK"

    def disk(self, volume):
        return self.plugin.disks[volume.volume_id]

    def file(self, volume):
        return self.disk(volume).folder / "file"


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(base=None, **switches):
            base = base or Habits(abilities=(CREATE_DELETE, SNAPSHOT, LIST_SNAPSHOTS, CLONE))
            root = stack.enter_context(tempfile.TemporaryDirectory(prefix="vw", dir="/tmp"))
            plugin = Plugin("p", replace(base, **switches), Path(root))
            plugin.start()
            stack.callback(plugin.stop)
            channel = stack.enter_context(grpc.insecure_channel(f"unix:{plugin.socket}"))
            return Client(plugin, channel)

        yield start


def test_a_source_that_is_not_advertised_is_refused_or_ignored(start):
    strict = start(abilities=(CREATE_DELETE,))
    assert strict.create("b", clone=strict.filled()) == "INVALID_ARGUMENT"
    csi = start(abilities=(CREATE_DELETE,), ignores_source=True)
    source = csi.filled()
    assert not csi.file(csi.create("b", clone=source)).exists()
    assert not csi.file(csi.create("c", restore=csi.snapshot(source))).exists()


def test_a_copy_in_the_background_is_aborted_until_it_ends_and_has_the_first_data(start):
    csi = start(while_copying="aborts", copy_calls=2)
    source = csi.filled()
    assert [csi.create("b", clone=source) for _ in range(2)] == ["ABORTED"] * 2
    csi.file(source).write_text("newer")
    assert csi.file(csi.create("b", clone=source)).read_text() == "data"


@pytest.mark.parametrize(("how", "repeat"), [("blocks", "ABORTED"), ("waits", "DEADLINE_EXCEEDED")])
def test_a_copy_outlasts_the_deadline_and_ends_anyway(start, how, repeat):
    gate = threading.Event()
    csi = start(while_copying=how, copy_gate=gate, deadline=0.05)
    source = csi.filled()
    assert [csi.create("b", clone=source) for _ in range(2)] == ["DEADLINE_EXCEEDED", repeat]
    assert csi.call("DeleteVolume", volume_id=csi.plugin.named("b").id) == "ABORTED"
    gate.set()
    assert csi.file(csi.create("b", clone=source)).read_text() == "data"


def test_a_held_call_holds_up_no_other(start):
    gate = threading.Event()
    csi = start(copy_gate=gate)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(csi.create, "b", clone=csi.filled())
        eventually(lambda: csi.plugin.named("b"), "the copy to begin")
        assert (csi.create("c").capacity_bytes, held.done()) == (GIB, False)
        gate.set()
        assert csi.file(held.result()).exists()


def test_a_copy_takes_its_time(start):
    csi = start(while_copying="aborts", copy_seconds=3600)
    assert csi.create("b", clone=csi.filled()) == "ABORTED"


@pytest.mark.parametrize(("again", "left"), [(False, "newer"), (True, "data")])
def test_a_repeat_may_copy_again_over_newer_data(start, again, left):
    csi = start(copies_again=again)
    source = csi.filled()
    csi.file(csi.create("b", clone=source)).write_text("newer")
    assert csi.file(csi.create("b", clone=source)).read_text() == left


@pytest.mark.parametrize("code", ["INVALID_ARGUMENT", "INTERNAL", "ABORTED"])
def test_a_final_refusal_has_any_code(start, code):
    csi = start(refusal_code=code)
    assert [csi.create("a", tier=UNACCEPTABLE) for _ in range(3)] == [code] * 3
    assert csi.plugin.disks == {}


def test_a_parameter_that_only_a_restore_can_change(start):
    csi = start(clone_refuses=("key",))
    source = csi.filled(key="1")
    assert csi.create("b", clone=source, key="2") == "INVALID_ARGUMENT"
    restored = csi.create("b", restore=csi.snapshot(source), key="2")
    assert (csi.disk(restored).parameters, csi.file(restored).exists()) == ({"key": "2"}, True)


def test_a_parameter_that_a_copy_ignores(start):
    csi = start(clone_ignores=("pool",), restore_ignores=("tier",))
    source, edit = csi.filled(pool="1"), {"pool": "2", "tier": "2"}
    assert csi.disk(csi.create("b", clone=source, **edit)).parameters == {"pool": "1", "tier": "2"}
    restored = csi.create("c", restore=csi.snapshot(source), **edit)
    assert csi.disk(restored).parameters == {"pool": "2"}


def test_a_clone_reports_a_size_that_it_does_not_have(start):
    csi = start(clone_keeps_size=True)
    clone = csi.create("b", 2, clone=csi.filled())
    assert (clone.capacity_bytes, csi.disk(clone).size) == (2 * GIB, GIB)


def test_a_copy_smaller_than_its_source_is_refused(start):
    csi = start(smaller_code="INVALID_ARGUMENT")
    source = csi.filled(size=2)
    assert csi.create("b", clone=source) == "INVALID_ARGUMENT"
    assert csi.create("b", restore=csi.snapshot(source)) == "INVALID_ARGUMENT"


def test_a_name_that_is_cut_gives_the_source_as_its_own_clone(start):
    csi = start(name_limit=32)
    source = csi.filled("a" * 32)
    assert csi.create("a" * 32 + "-new", 2, clone=source).volume_id == source.volume_id
    assert csi.create("a" * 31 + "-new", clone=source).volume_id != source.volume_id


def test_a_fixed_folder_has_two_ids_and_either_erases_it(start):
    csi = start(ids="share")
    assert csi.create("own").volume_id == "nfs.invalid#export#own##"
    old = csi.filled(subDir="db")
    new = csi.create("b", clone=old, subDir="db")
    assert (old.volume_id, new.volume_id) == tuple(f"nfs.invalid#export#db#{n}#" for n in "ab")
    assert (new.context["subDir"], csi.file(new).exists()) == ("db", True)
    csi.answer("DeleteVolume", old)
    assert not csi.file(new).exists()


def test_a_failed_clone_leaves_an_empty_disk(start):
    csi = start(leaves_failed_copy=True)
    assert csi.create("b", clone=csi.filled(), tier=UNACCEPTABLE) == "INVALID_ARGUMENT"
    assert list(csi.plugin.named("b").folder.iterdir()) == []


@pytest.mark.parametrize(
    ("habit", "there", "gone"),
    [
        ("truth", "OK", "NOT_FOUND"),
        ("always_found", "OK", "OK"),
        ("never_found", "NOT_FOUND", "NOT_FOUND"),
        ("gone_is_internal", "OK", "INTERNAL"),
    ],
)
def test_the_answer_to_a_register(start, habit, there, gone):
    csi = start(on_register=habit)
    volume = csi.create("a")
    assert csi.answer("ValidateVolumeCapabilities", volume) == there
    csi.answer("DeleteVolume", volume)
    assert csi.answer("ValidateVolumeCapabilities", volume) == gone
    assert gone != "INTERNAL" or csi.words == "volume not found"


def test_an_origin_is_pinned_and_the_attempt_to_delete_it_makes_it_unmountable(start):
    csi = start(pins_origin=True)
    source = csi.filled()
    clone = csi.create("b", clone=source)
    assert csi.answer("NodePublishVolume", source) == "OK"
    assert csi.answer("DeleteVolume", source) == "FAILED_PRECONDITION"
    assert csi.answer("NodePublishVolume", source) == "INTERNAL"
    assert [csi.answer("DeleteVolume", each) for each in (clone, source)] == ["OK", "OK"]


@pytest.mark.parametrize(
    ("habit", "answer", "left"),
    [("outlive", "OK", 1), ("die", "OK", 0), ("refuse", "FAILED_PRECONDITION", 1)],
)
def test_deleting_a_disk_that_has_a_snapshot(start, habit, answer, left):
    csi = start(snapshots_on_delete=habit)
    source = csi.filled()
    snapshot = csi.snapshot(source)
    assert csi.answer("DeleteVolume", source) == answer
    assert len(csi.call("ListSnapshots").entries) == left
    csi.call("DeleteSnapshot", snapshot_id=snapshot.snapshot_id)
    assert (csi.answer("DeleteVolume", source), csi.plugin.disks) == ("OK", {})


def test_a_snapshot_is_not_ready_for_some_calls_and_a_repeat_gives_the_same(start):
    csi = start(snapshot_calls=3)
    source = csi.filled()
    replies = [csi.snapshot(source), *csi.listed()]
    csi.file(source).write_text("newer")
    replies.append(csi.snapshot(source))
    assert csi.create("b", restore=replies[0]) == "FAILED_PRECONDITION"
    replies += [csi.snapshot(source), *csi.listed()]
    assert [each.ready_to_use for each in replies] == [False, False, False, True, True]
    assert (len({each.snapshot_id for each in replies}), csi.takes()) == (1, [1])
    assert csi.file(csi.create("b", restore=replies[0])).read_text() == "data"


def test_a_snapshot_is_not_ready_until_its_gate_is_set(start):
    gate = threading.Event()
    csi = start(snapshot_gate=gate)
    snapshot = csi.snapshot(csi.filled())
    assert [each.ready_to_use for each in (snapshot, *csi.listed())] == [False, False]
    assert csi.create("b", restore=snapshot) == "FAILED_PRECONDITION"
    gate.set()
    assert csi.file(csi.create("b", restore=snapshot)).exists()
    assert [each.ready_to_use for each in csi.listed()] == [True]


@pytest.mark.parametrize(("again", "held", "takes"), [(False, "data", 1), (True, "newer", 2)])
def test_a_repeat_may_take_a_snapshot_again_over_the_first(start, again, held, takes):
    csi = start(snapshots_again=again)
    source = csi.filled()
    first = csi.snapshot(source)
    csi.file(source).write_text("newer")
    assert (csi.snapshot(source).snapshot_id, csi.takes()) == (first.snapshot_id, [takes])
    assert csi.file(csi.create("b", restore=first)).read_text() == held


def test_the_name_of_a_snapshot_is_taken_until_it_is_deleted(start):
    csi = start()
    first, other = csi.snapshot(csi.filled()), csi.create("b")
    assert csi.snapshot(other) == "ALREADY_EXISTS"
    csi.discard(first)
    assert csi.snapshot(other).source_volume_id == other.volume_id


def test_a_plugin_that_takes_snapshots_and_cannot_list_them(start):
    csi = start(abilities=(CREATE_DELETE, SNAPSHOT))
    assert (csi.snapshot(csi.filled()).ready_to_use, csi.listed()) == (True, "UNIMPLEMENTED")


def test_snapshots_are_listed_in_pages(start):
    csi = start()
    source = csi.disk(csi.create("a"))
    made = [csi.plugin.add_snapshot(f"s{number}", source, empty=True).id for number in range(2000)]
    pages = [csi.call("ListSnapshots", max_entries=500)]
    while token := pages[-1].next_token:
        pages.append(csi.call("ListSnapshots", max_entries=500, starting_token=token))
    assert [len(page.entries) for page in pages] == [500] * 4
    assert [each.snapshot.snapshot_id for page in pages for each in page.entries] == made
    assert [each.snapshot_id for each in csi.listed()] == made
    assert [csi.listed(starting_token=token) for token in ("x", "2001")] == ["ABORTED"] * 2


def test_deleting_and_listing_snapshots_need_a_secret(start):
    csi = start(snapshot_secret="key")
    snapshot = csi.snapshot(csi.filled())
    assert [csi.discard(snapshot, other="1"), csi.listed()] == ["INVALID_ARGUMENT"] * 2
    assert csi.listed(secrets={"key": "1"}) == [snapshot]
    assert (csi.discard(snapshot, key="1"), csi.plugin.snapshots) == ("OK", {})


def test_every_snapshot_fails(start):
    csi = start(snapshot_refusal="INTERNAL")
    source = csi.filled()
    assert ([csi.snapshot(source) for _ in range(2)], csi.listed()) == (["INTERNAL"] * 2, [])


def test_a_failed_snapshot_stays_empty_and_a_repeat_calls_it_done(start):
    csi = start(snapshot_refusal="INTERNAL", leaves_failed_snapshot=True)
    source = csi.filled()
    assert csi.snapshot(source) == "INTERNAL"
    snapshot = csi.snapshot(source)
    assert (snapshot.ready_to_use, csi.takes()) == (True, [0])
    assert not csi.file(csi.create("b", restore=snapshot)).exists()


@pytest.mark.parametrize(("pins", "answer"), [(False, "OK"), (True, "FAILED_PRECONDITION")])
def test_a_restored_disk_may_pin_its_snapshot(start, pins, answer):
    csi = start(pins_snapshot=pins)
    source = csi.filled()
    used, unused = csi.snapshot(source), csi.snapshot(source, "unused")
    restored = csi.create("b", restore=used)
    assert (csi.discard(used), csi.discard(unused)) == (answer, "OK")
    csi.answer("DeleteVolume", restored)
    assert (csi.discard(used), csi.plugin.snapshots) == ("OK", {})


def test_a_delete_that_keeps_the_data(start):
    csi = start(keeps_deleted=True)
    volume = csi.filled()
    assert (csi.answer("DeleteVolume", volume), csi.file(volume).exists()) == ("OK", True)


def test_without_sizes_a_snapshot_has_that_of_its_archive(start):
    csi = start(has_sizes=False)
    volume = csi.filled()
    assert volume.capacity_bytes == 0 < csi.snapshot(volume).size_bytes < GIB


@pytest.mark.parametrize(
    ("habit", "counts"), [("none", [0, 0]), ("always", [1, 1]), ("first_reply", [1, 0])]
)
def test_a_repeated_create_may_lack_the_topology(start, habit, counts):
    csi = start(topology=habit)
    assert [len(csi.create("a").topologies) for _ in range(2)] == counts


def test_habits_for_a_prefix_hold_for_its_disks_alone_and_outlast_them(start):
    csi = start()
    csi.plugin.habits_by_prefix["mine"] = Habits(on_register="always_found")
    volumes = csi.create("mine-a"), csi.create("other")
    for volume in volumes:
        csi.answer("DeleteVolume", volume)
    answers = [csi.answer("ValidateVolumeCapabilities", volume) for volume in volumes]
    assert answers == ["OK", "NOT_FOUND"]


def test_a_snapshot_has_the_habits_and_the_calls_of_its_source_and_outlasts_it(start):
    csi = start()
    csi.plugin.habits_by_prefix["mine"] = Habits(snapshot_calls=1, snapshot_secret="key")
    source = csi.create("mine-a")
    mine, other = csi.snapshot(source), csi.snapshot(csi.create("other"), "mine-s")
    assert (mine.ready_to_use, other.ready_to_use) == (False, True)
    csi.answer("DeleteVolume", source)
    answers = [csi.discard(other), csi.discard(mine, key="1"), csi.discard(mine)]
    assert answers == ["OK", "OK", "INVALID_ARGUMENT"]
    disks = [call.disk for call in csi.plugin.calls if call.method.endswith("Snapshot")]
    assert disks == ["mine-a", "other", "other", "mine-a", "mine-a"]


def fill_awkwardly(folder):
    os.mknod(folder / "leftover.sock", stat.S_IFSOCK | 0o777)
    trees.awkward(folder)


def leave_empty(folder):
    if os.geteuid() == 0:
        os.chown(folder, 70, 71)
    folder.chmod(0o2750)
    os.utime(folder, ns=(trees.LONG_AGO, trees.LONG_AGO))


@pytest.mark.parametrize("prepare", [fill_awkwardly, leave_empty])
def test_a_snapshot_a_restore_and_a_clone_keep_all_that_a_disk_would(start, prepare):
    csi = start(snapshots_again=True)
    source = csi.create("a")
    prepare(csi.disk(source).folder)
    before = trees.listing(csi.disk(source).folder)
    csi.snapshot(source)
    snapshot = csi.snapshot(source)  # over the first
    copies = csi.create("b", restore=snapshot), csi.create("c", clone=source)
    for each in (*csi.plugin.snapshots.values(), *map(csi.disk, copies)):
        assert trees.listing(each.folder) == before

    assert [csi.answer("DeleteVolume", each) for each in (source, *copies)] == ["OK"] * 3
    assert csi.discard(snapshot) == "OK"
    assert list(csi.plugin.folder.iterdir()) == []


def test_a_clone_that_is_copied_again_keeps_all_too(start):
    csi = start(copies_again=True)
    source = csi.create("a")
    fill_awkwardly(csi.disk(source).folder)
    _, again = (csi.create("b", clone=source) for _ in range(2))
    assert trees.listing(csi.disk(again).folder) == trees.listing(csi.disk(source).folder)


def test_a_copy_that_fails_is_refused_with_its_cause(start):
    csi = start(copies_again=True)
    source, target = csi.filled("a"), csi.create("b")
    csi.file(target).mkdir()
    assert csi.create("b", clone=source) == "INTERNAL"
    assert str(csi.file(target)) in csi.words
