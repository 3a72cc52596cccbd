"""`audit` finds what is amiss, says what to do, and writes nothing."""

import re
from itertools import count

from agents.test_ledger import store
from agents.test_state_snapshots import older_token
from support.snapshots import Database


def findings(site, code=1, more_rights=""):
    """Only this site's: the cluster is shared with other tests."""
    result = site.run("audit", site.folder, "--format=json", NOMAD_TOKEN=site.reader(more_rights))
    found = result.expect(code).json["findings"]
    assert all(each["advice"] for each in found)
    return {(each["kind"], each["subject"].replace(f"{site.ns}/", "")) for each in found}


def by_hand(site, verb, write, *arguments, **fields):
    file = write(*arguments, file="draft.txt", **fields)
    site.cluster.cli("volume", verb, *["-detach"] * (write == site.host), file)


def test_a_healthy_cluster_has_no_finding(site):
    site.csi()
    site.csi("nfs", plugin_id="nfs")
    for name in ("a", "b"):
        site.csi(name, plugin_id="shares", external_id="dummy", context={"share": name})
    site.host(volward={"per_node": True})
    site.apply().expect(0)
    site.claim()
    assert findings(site, 0) == set()
    for file in site.folder.iterdir():
        file.unlink()
    ledger = f'path "volward/{site.ns}/*" {{ capabilities = ["read", "list"] }}'
    assert findings(site, 0, f'namespace "default" {{ variables {{ {ledger} }} }}') == set()


def test_with_no_files_it_finds_shared_disks_twins_and_lost_backing(site, proxy):
    by_hand(site, "create", site.csi, "a")
    by_hand(site, "create", site.csi, "b", name=site.name("a"))
    by_hand(site, "create", site.csi, "gone")
    site.cluster.plugins["folders"].erase(site.disk("gone").id)
    for _ in range(2):
        by_hand(site, "create", site.host)
    assert findings(site) == {
        ("shared_disk", "a, b"),
        ("lost_backing", "gone"),
        ("twin_name", site.name("data")),
    }
    assert proxy.writes == []


def test_with_files_it_lists_what_they_lack_and_a_plugin_that_is_gone(site):
    by_hand(site, "create", site.csi, "stray")
    site.csi()
    site.csi("waits", plugin_id="absent")
    site.apply().expect(1)
    assert findings(site) == {("undeclared", "stray"), ("dead_plugin", "absent")}


def test_a_sticky_claim_goes_stale_and_then_dangles(site):
    site.host()
    site.apply().expect(0)
    site.claim("data", "host", Sticky=True)
    site.release()
    assert findings(site) == {("stale_claim", site.name("data"))}
    site.cluster.api("DELETE", f"volume/host/{site.hosts()[0]['ID']}", namespace=site.ns)
    assert findings(site) == {("dangling_claim", site.name("data"))}


# Snapshots


def with_records(site):
    ledger = f'path "volward/{site.ns}/*" {{ capabilities = ["read", "list"] }}'
    return f'namespace "default" {{ variables {{ {ledger} }} }}'


def lose(site, snapshot_name):
    (lost,) = [each for each in site.snapshots() if each.name == snapshot_name]
    for plugin in site.cluster.plugins.values():
        plugin.snapshots.pop(lost.id, None)


def test_a_snapshot_that_the_plugin_no_longer_lists_is_found_with_few_lists(site, proxy):
    db, unlisting = Database(site), Database(site, "csi-nfs")
    db.declare("other")
    unlisting.declare("nfs")
    names = [db.start().take(), db.take(), db.take("other"), db.take("nfs")]
    proxy.requests.clear()
    assert findings(site, 0, with_records(site)) == set()
    assert [each.path for each in proxy.requests].count("volumes/snapshot") == 1

    lose(site, names[1])
    lose(site, names[3])
    assert findings(site, 1, with_records(site)) == {("lost_snapshot", "db")}
    assert proxy.writes == []
    site.run("audit", site.folder, NOMAD_TOKEN=older_token(site)).expect(0)
    told = site.run("audit", site.folder, NOMAD_TOKEN=site.reader(with_records(site))).out
    assert f"volward snapshot delete --name {site.ns} " in told
    site.run(*re.search("volward (snapshot delete .*)", told)[1].split(), site.folder).expect(0)
    assert findings(site, 0, with_records(site)) == set()


def test_the_list_carries_the_secrets_and_one_that_fails_is_no_evidence(site):
    site.set_variable("storage/a", key="hunter2")
    db = Database(site, snapshot_secret="userKey")
    db.declare(fields={"secrets": {"userKey": "${nomad:storage/a#key}"}})
    lose(site, db.start().take())
    site.remove("db")  # the ledger has the reference too
    secret = 'variables { path "storage/a" { capabilities = ["read"] } }'
    blind = site.reader(with_records(site))
    rules = f'namespace "{site.ns}" {{\npolicy = "read"\n{secret}\n}}\n{with_records(site)}\n'
    seeing = site.token(rules + 'node { policy = "read" }\nplugin { policy = "read" }')

    assert "gave no list" in site.run("audit", site.folder, NOMAD_TOKEN=blind).expect(0).out
    found = site.run("audit", site.folder, NOMAD_TOKEN=seeing).expect(1)
    assert "lost_snapshot" in found.out
    db.fail("ListSnapshots", "INVALID_ARGUMENT", detail="bad key hunter2")
    refused = site.run("audit", site.folder, NOMAD_TOKEN=seeing).expect(0)
    assert "hunter2" not in f"{found}{refused}"


def test_a_snapshot_that_one_list_skips_or_that_is_deleted_meanwhile_is_not_lost(site, proxy):
    db = Database(site).start()
    db.take()
    pruned, lists = db.take(), count()

    def skip_and_prune(request):
        if request.path != "volumes/snapshot" or next(lists):
            return None
        records = store(site)
        deleting = records.load_snapshots().named[pruned].being_deleted()
        records.save_snapshots({pruned: deleting})
        lose(site, pruned)
        return 200, b'{"Snapshots": []}'

    proxy.before = skip_and_prune
    assert findings(site, 0, with_records(site)) == set()
    assert next(lists) == 2


def test_snapshots_that_fail_or_have_outlived_their_file_are_found(site, files_at_rest):
    db = Database(site)
    db.declare("log", per_alloc={"count": 1})
    db.declare("gone")
    db.start().take("gone")
    db.take("log")
    db.fail("CreateSnapshot")
    db.command("create", "db", site.folder).expect(2)
    site.remove("gone")
    assert findings(site, 1, with_records(site)) == {
        ("failing_snapshot", "db"),
        ("undeclared", "gone"),
        ("undeclared_snapshots", "gone"),
    }
    site.apply("--prune").expect(0)
    site.remove("db")
    site.remove("log")
    assert findings(site, 1, with_records(site)) == {("undeclared_snapshots", "gone")}
