"""The ledger in Nomad's Variables."""

import pytest

from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.model.entry import Creating
from volward.model.errors import VolwardError
from volward.model.volume import Key, Volume
from volward.state.ledger import LedgerStore


def store(site):
    opened = LedgerStore(Variables(Nomad(site.env), "default", site.ns))
    opened.load()
    return opened


def entry(number, weight=100):
    volume = Volume(type="csi", id=f"v{number}", parameters={"p": "é" * (weight // 2)})
    return Creating(key=Key("csi", "default", volume.id), mode="create", applied=volume)


def keyed(entries):
    return {each.key: each for each in entries}


def test_ten_thousand_long_entries_fit(site):
    entries = keyed(entry(number, 2000) for number in range(10_000))
    store(site).save(entries)
    assert store(site).load().entries == entries
    site.lose_ledger()


def test_entries_that_outgrow_their_shard_move_and_never_come_back_stale(site):
    ledger = store(site)
    ledger.save(keyed(entry(number) for number in range(150)))
    grown = keyed(entry(number, 5000) for number in range(150))
    ledger.save(grown)
    assert store(site).load().entries == grown
    store(site).save(dict.fromkeys(grown))
    assert store(site).load().entries == {}


def test_a_volume_whose_definition_is_larger_than_a_variable_can_be_recreated(site):
    for letter in "xyz":
        site.csi(parameters={"p": letter * 70_000})
        site.apply().expect(0)
    assert len(site.retired()) == 2


def test_a_writer_that_is_behind_overwrites_nothing(site):
    first, second = store(site), store(site)
    first.save(keyed([entry(1)]))
    with pytest.raises(VolwardError, match="another writer"):
        second.save(keyed([entry(2)]))
    assert store(site).load().entries == keyed([entry(1)])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda items: items | {"format": "6"}, "from a newer volward"),
        (lambda items: {k: v.replace("{", '{"new":1,', 1) for k, v in items.items()}, "newer"),
        (lambda items: {"something": "else"}, "damaged"),
        (lambda items: items | {"format": "2.0"}, "damaged"),
        (lambda items: {key: value[:40] for key, value in items.items()}, "damaged"),
    ],
    ids=["newer", "unknown field", "foreign", "odd format", "cut off"],
)
@pytest.mark.parametrize("variable", ["ledger/0", "source"])
def test_a_damaged_or_newer_ledger_stops_every_write(site, proxy, variable, damage, cause):
    site.csi()
    site.apply().expect(0)
    path = f"volward/{site.ns}/{variable}"
    site.cluster.api("PUT", f"var/{path}", {"Items": damage(site.variables()[path]["Items"])})
    site.csi("more")
    proxy.requests.clear()
    message = site.apply("--prune").expect(2).err
    assert cause in message
    assert path in message
    assert proxy.writes == []


def test_a_lost_ledger_destroys_nothing(site):
    consent = {"recreate": "discard", "on_remove": "delete", "grace": "1h"}
    site.csi("gone", volward=consent)
    for version in "12":
        site.csi(parameters={"v": version}, volward=consent)
        site.apply().expect(0)
    before = site.disks()
    site.lose_ledger()
    site.remove("gone")
    site.csi(parameters={"v": "2"}, volward=consent | {"grace": "0s"})
    assert site.apply("--prune").expect(0).of("db") == ("none", "in_sync")
    site.lose_ledger()
    site.csi(parameters={"v": "3"}, volward=consent | {"grace": "0s"})
    site.apply("--prune").expect(3)
    assert site.disks() == before
