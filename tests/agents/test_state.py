"""`volward state export`, `import` and `forget`."""

import json
import subprocess

from support import command
from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.model.intent import Intent
from volward.state.ledger import LedgerStore

V1, V2 = {"v": "1"}, {"v": "2"}


def exported(site, **env):
    path = site.folder.parent / "state.json"
    path.write_text(site.run("state", "export", **env).expect(0).out)
    return path


def ids(site):
    return [each["key"][2] for each in site.run("state", "export").json["entries"]]


def results(site, path):
    entries = site.run("state", "import", path, "--format=json").expect(0).json["entries"]
    return {each["id"]: each["result"] for each in entries}


def recreated(site, **fields):
    """Gives the old disk, and the new one, which alone has the data."""
    site.csi(parameters=V1, **fields)
    site.apply().expect(0)
    old = site.disk()
    site.csi(parameters=V2, **fields)
    site.apply().expect(0)
    return old, site.mark()


def lose_everything(site):
    for each in site.ids():
        site.deregister(each)
    site.lose_ledger()


# Export and import


def test_an_import_brings_back_every_disk_and_sends_the_secrets_again(site):
    site.set_variable("storage/db", password="canary-2")
    secrets = {"literal": "canary-1", "reference": "${nomad:storage/db#password}"}
    site.csi("outlived")
    old, new = recreated(site, secrets=secrets, mount_options={"mount_flags": ["pass=canary-3"]})
    site.remove("outlived")
    before, key = site.ids(), site.variables()[f"volward/{site.ns}/key"]["Items"]["key"]
    path = exported(site, NOMAD_TOKEN=site.token("diff"))
    assert "canary" not in path.read_text()
    assert key not in path.read_text()
    lose_everything(site)

    assert set(results(site, path).values()) == {"added"}
    assert site.ids() == []
    earlier = len(site.calls("ValidateVolumeCapabilities"))
    site.apply().expect(0)
    assert (site.ids(), site.disk(), site.disk(*site.retired())) == (before, new, old)
    calls = site.calls("ValidateVolumeCapabilities")[earlier:]
    sent = {call.disk: dict(call.request.secrets) for call in calls}
    assert sent[old.name] == sent[new.name] == {"literal": "canary-1", "reference": "canary-2"}
    assert site.diff().expect(0).of("db") == ("none", "in_sync")
    assert site.variables()[f"volward/{site.ns}/ledger/0"]["Items"]["format"] == "5"
    site.run("retired", "purge", "db").expect(0)
    assert (old in site.disks(), site.has_data()) == (False, True)


def test_an_import_overwrites_nothing_and_says_what_it_left_out(site):
    for name in ("same", "before", "missing"):
        site.csi(name)
    site.csi(parameters=V1)
    site.apply().expect(0)
    path = exported(site)
    site.csi(parameters=V2)
    site.remove("before")
    site.csi("after", name=site.name("before"), volward={"renamed_from": "before"})
    site.apply().expect(0)
    whole = json.loads(site.run("state", "export").out)
    site.run("state", "forget", "missing").expect(0)

    expected = {"same": "present", "missing": "added", "db": "conflict", "before": "conflict"}
    assert results(site, path) == expected
    assert site.run("state", "export").json == whole
    told = site.run("state", "import", path).out
    assert f"left out {site.ns}/db: the ledger has disk {site.disk().id}" in told
    assert "0 added, 2 present, 2 left out" in told


def test_a_volume_that_another_name_has_taken_is_left_out(site):
    site.csi()
    site.apply().expect(0)
    path = exported(site)
    site.lose_ledger()
    site.apply(VOLWARD_NAME=f"{site.ns}-b").expect(0)
    assert (results(site, path), ids(site)) == ({"db": "conflict"}, [])


def test_an_export_is_read_from_standard_input(site):
    site.csi("größe")
    site.apply().expect(0)
    text = site.run("state", "export").out
    assert text.isascii()
    site.lose_ledger()
    process = command.spawn("state", "import", "-", env=site.env, stdin=subprocess.PIPE, text=False)
    process.communicate(text.encode("utf-16"))
    assert process.returncode == 0
    assert site.run("state", "export").out == text


def test_import_and_forget_wait_for_the_write_lock(site):
    site.csi()
    site.csi("other")
    site.apply().expect(0)
    path = exported(site)
    site.run("state", "forget", "other").expect(0)
    lock = f"var/volward/{site.ns}/locks/write"
    if site.cluster.get(lock).get("Items"):
        site.cluster.api("PUT", lock, {"Items": {"holder": "another"}})  # before Nomad 1.7
    else:
        site.cluster.api("PUT", lock, {"Lock": {"TTL": "60s"}}, **{"lock-acquire": ""})
    for arguments in (("import", path), ("forget", "db")):
        assert "write lock" in site.run("state", *arguments, "--lock-wait=0").expect(2).err
    assert ids(site) == ["db"]


# Retired disks


def test_a_retired_disk_that_was_taken_away_by_hand_troubles_no_apply(site, proxy):
    old, _ = recreated(site)
    site.deregister(*site.retired())
    site.apply().expect(0)
    assert site.retired() == []

    path = exported(site)
    site.lose_ledger()
    site.cluster.plugins["folders"].erase(old.id)
    results(site, path)
    assert f"the plugin has no {old.id}" in site.apply().expect(0).out
    proxy.requests.clear()
    site.apply().expect(0)
    assert (site.retired(), proxy.writes) == ([], [])


# Forget


def test_forget_lets_an_exported_volume_become_a_created_one(site):
    site.cluster.cli("volume", "create", site.csi(file="draft.txt", parameters=V1))
    disk, way_out = site.mark(), f"volward state forget --name {site.ns} {site.ns}/db"
    site.run("export", site.folder, NOMAD_TOKEN=site.reader())
    file = site.folder / site.ns / "db.hcl"
    assert "state forget" in file.read_text()
    file.write_text(file.read_text().replace("paused = true", ""))
    assert site.apply().expect(0)["db"]["mode"] == "register"
    file.write_text(file.read_text().replace('= "register"', '= "create"'))
    assert way_out in site.apply().expect(0).words("db")

    calls = site.calls()
    assert disk.id in site.run(*way_out.split()[1:]).expect(0).out
    assert site.apply().expect(0)["db"]["mode"] == "create"
    assert (site.disk(), site.calls()) == (disk, calls)
    file.write_text(file.read_text().replace('v = "1"', 'v = "2"'))
    site.apply().expect(0)
    assert (site.disk() != disk, site.has_data()) == (True, True)


def test_forget_takes_sets_and_host_volumes_and_asks_when_in_doubt(site, new_site):
    other, data = new_site(site.cluster), site.name("data")
    site.csi("log", volward={"per_alloc": {"count": 3}})
    site.host(volward={"per_node": True})
    site.csi(data, file="namesake.hcl")
    site.csi()
    site.csi(file="other.hcl", namespace=other.ns, name=other.name("db"))
    site.apply().expect(0)
    before = site.ids(), site.hosts(), site.calls()

    def forget(*arguments):
        done = site.run("state", "forget", *arguments, "--format=json").expect(0)
        return [(each["namespace"], each["id"]) for each in done.json["forgotten"]]

    for name in ("db", data):
        assert "could be any of" in site.run("state", "forget", name).expect(2).err
    assert "has no volume nothing" in site.run("state", "forget", "nothing").expect(2).err
    assert forget(f"{other.ns}/db") == [(other.ns, "db")]
    assert forget("log[1]") == [(site.ns, "log[1]")]
    assert forget("log") == [(site.ns, "log[0]"), (site.ns, "log[2]")]
    assert forget(data, "--node", site.cluster.node_id("n2")[:8]) == [(site.ns, data)]
    assert forget(data, "--type=host") == [(site.ns, data)] * 2
    assert ids(site) == ["db", data]
    site.apply().expect(0)
    assert ((site.ids(), site.hosts(), site.calls()), len(ids(site))) == (before, 9)


def test_forget_leaves_no_step_half_done(site, monkeypatch):
    recreated(site)
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    with Nomad() as nomad:
        store = LedgerStore(Variables(nomad, "default", site.ns))
        db, retired = sorted(store.load().entries.values(), key=lambda entry: entry.key)
        swapping = db.swap_begun(Intent("recreate", db.disk, db.applied))
        store.save({db.key: swapping, retired.key: retired.doomed()})
    for name, step in (("db", "recreate"), (retired.key.id, "delete")):
        assert f"in the middle of a {step}" in site.run("state", "forget", name).expect(2).err
    path = exported(site)
    assert len(ids(site)) == 2
    lose_everything(site)
    results(site, path)
    site.run("state", "forget", "db").expect(0)  # the way out that a blocked import names
