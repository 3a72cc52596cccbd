"""`audit` finds what is amiss, says what to do, and writes nothing."""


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
