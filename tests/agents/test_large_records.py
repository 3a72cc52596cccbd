"""Records that are larger than a Variable: they are stored, and hold up no volume and no job."""

import msgspec
import pytest

from sandbox import jobs
from support.proxy import Proxy
from support.service import RESTARTS, Service, is_stopped, stops
from volward.cluster.client import Nomad
from volward.cluster.variables import MAX_BYTES, Variables
from volward.model.entry import Creating, Entry, Managed
from volward.model.errors import VolwardError
from volward.model.volume import Key, Volume
from volward.state import migration
from volward.state.ledger import LedgerStore

KEY = Key("csi", "default", "db")


def store(site, name=None, **env):
    opened = LedgerStore(Variables(Nomad(site.env | env), "default", name or site.ns))
    opened.load()
    return opened


def large(letter, key=KEY):
    """Its two definitions take two parts, or more for a letter of several bytes."""
    volume = Volume(type="csi", id=key.id, name="disk", parameters={"p": letter * 40_000})
    return {key: Managed(key=key, mode="create", applied=volume, disk=volume)}


def parts(site):
    return [path for path in site.variables() if "/part/" in path]


def is_shard(request):
    return request.path.endswith("/ledger/0")


def refuse_the_shard(request):
    return (403, b"Permission denied") if request.is_write and is_shard(request) else None


def needs_tags(site):
    if site.cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")


def test_a_large_record_is_read_back_whole_and_its_parts_are_used_again(site):
    ledger = store(site)
    for letter in "abcdef":
        ledger.save(large(letter))
    assert len(parts(site)) == 4
    ledger.save(large("€"))
    site.env["NOMAD_TOKEN"] = site.token("diff")
    assert store(site).current.entries == large("€")
    assert store(site, "another").foreign_disk_names()["", "disk"] == KEY


def test_a_large_record_is_not_written_or_read_again_for_its_neighbours_sake(site, proxy):
    writer, reader = store(site), store(site)
    writer.save(large("a"))
    reader.load()
    proxy.requests.clear()
    small = KEY._replace(id="small")
    writer.save({small: Creating(key=small, mode="create", applied=Volume(type="csi", id="small"))})
    assert reader.load().entries.keys() == {KEY, small}
    assert [each.path for each in proxy.requests if "/part/" in each.path] == []


def test_a_writer_that_is_killed_before_the_shard_leaves_the_old_record(site, proxy):
    store(site).save(large("a"))
    proxy.before = refuse_the_shard
    with pytest.raises(VolwardError):
        store(site).save(large("b"))
    assert store(site).current.entries == large("a")


def test_another_writers_parts_are_not_taken_before_it_has_written_its_shard(site, proxy):
    store(site).save(large("a"))
    with Proxy(site.cluster.address) as other:
        other.before = refuse_the_shard
        late = store(site, NOMAD_ADDR=other.address)

        def interleave(request):
            if request.is_write and is_shard(request):
                with pytest.raises(VolwardError):
                    late.save(large("c"))

        proxy.before = interleave
        store(site).save(large("b"))
    assert store(site).current.entries == large("b")


def test_a_reader_whose_parts_are_used_again_meanwhile_gets_the_newer_record(site, proxy):
    writer, letters = store(site, NOMAD_ADDR=site.cluster.address), iter("bc")
    writer.save(large("a"))

    def overtake(request):
        for letter in letters if "/part/" in request.path else ():
            writer.save(large(letter))

    proxy.before = overtake
    assert store(site).current.entries == large("c")


def test_a_missing_part_is_damage_and_stops_no_other_ledger(site):
    store(site).save(large("a"))
    site.cluster.api("DELETE", f"var/{parts(site)[0]}")
    with pytest.raises(VolwardError, match="ledger/0/part/ is missing"):
        store(site)
    assert KEY in store(site, "another").owners()


def test_a_full_shard_of_an_older_format_is_written_again_although_its_records_grow(
    site, monkeypatch
):
    keys = [KEY._replace(id=f"v{number:02}") for number in range(64)]
    entries = (
        Creating(key=k, mode="create", applied=Volume(type="csi", id=k.id), note="x" * 890)
        for k in keys
    )
    items = {f"csi {e.key}": msgspec.json.encode(e).decode() for e in entries}
    assert len("".join(map("".join, items.items()))) > MAX_BYTES - 2000
    site.cluster.api("PUT", f"var/volward/{site.ns}/ledger/0", {"Items": items | {"format": "1"}})
    monkeypatch.setitem(migration._UPGRADES, Entry, lambda old: old | {"path": "y" * 100})
    store(site).save({keys[0]: None})
    assert {key: each.path for key, each in store(site).current.entries.items()} == dict.fromkeys(
        keys[1:], "y" * 100
    )


def test_a_volume_whose_plugin_echoes_its_parameters_is_recreated_under_its_job(site, driver):
    needs_tags(site)

    def declare(letter):
        site.csi(
            plugin_id=driver(ids="share"), parameters={"p": letter * 11 * 1024}, volward=RESTARTS
        )

    declare("a")
    site.apply().expect(0)
    assert site.volume()["Context"]["p"] == "a" * 11 * 1024
    site.mark()
    app = Service(site).start()
    declare("b")
    site.csi("other")
    done = site.apply(NOMAD_TOKEN=site.token("apply", "restart")).expect(0)
    assert (done.of("db"), done.of("other")) == (("recreate", "done"), ("create", "done"))
    assert (site.disk().parameters["p"][0], site.has_data(), app.stops) == ("b", True, 1)
    app.expect_back()

    exported = site.folder.parent / "state.json"
    exported.write_text(site.run("state", "export").expect(0).out)
    site.lose_ledger()
    site.run("state", "import", exported).expect(0)
    site.apply().expect(0)
    site.diff(NOMAD_TOKEN=site.token("diff")).expect(0)
    assert len(site.run("retired", "list", "--format=json").json["retired"]) == 1


@pytest.mark.long
def test_a_job_with_110_volumes_that_the_plugin_refuses_at_length_is_started_again(site):
    needs_tags(site)
    names = [f"the-volume-with-the-number-{number}" for number in range(110)]

    def declare(tier):
        for name in names:
            site.csi(name, parameters={"tier": tier}, volward=RESTARTS)

    declare("1")
    site.apply().expect(0)
    site.cluster.submit(jobs.user("app", {name: jobs.mount(name) for name in names}), site.ns)
    site.running()
    declare("2")
    site.fail("CreateVolume", "INVALID_ARGUMENT", detail="ü" * 2000)
    site.apply("--max-destroy=1000").expect(3)
    assert (stops(site), is_stopped(site)) == (1, False)
    site.running()
    (restart,) = store(site).current.restarts.values()
    assert restart.stop is None
    site.apply("--max-destroy=1000").expect(3)
    assert (stops(site), len(site.disks())) == (1, 110)
