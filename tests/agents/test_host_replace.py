"""Edits that a host volume cannot take as an update: a takeover, and a recreate after a probe."""

from pathlib import Path

from support import stories
from support.command import finish
from support.model import ELSEWHERE
from support.proxy import DROP

DISCARD, IN_PLACE = {"recreate": "discard"}, {"copy": "in-place"}


# What the plan says of the data


# A takeover


# A crash after each write, and whatever the files say next


# On real agents


def rack(name):
    return {"attribute": "${meta.rack}", "value": name}


def has_marker(site):
    return (site.host_folder() / "marker").exists()


def test_another_plugin_takes_the_folder_over_and_one_with_another_path_gives_it_back(site, proxy):
    name, keep = site.name("data"), IN_PLACE | DISCARD
    stories.settled_host(site, plugin_id="mkdir")
    (before,) = site.hosts()
    site.host(size="2GiB", parameters=ELSEWHERE, volward=keep)
    proxy.requests.clear()
    for _ in range(2):
        result = site.apply().expect(3)
        assert f"the data is in {before['HostPath']}" in result.words(name)
        assert (site.hosts()[0]["PluginID"], has_marker(site)) == ("mkdir", True)
    assert [each.json["Volume"]["PluginID"] for each in proxy.volume_writes].count("sized") == 1

    site.host(size="2GiB", volward=keep)
    result = site.apply().expect(0)
    assert (result.of(name), result[name]["data"]) == (("update", "done"), "kept")
    (after,) = site.hosts()
    assert (after["ID"], after["PluginID"], has_marker(site)) == (before["ID"], "sized", True)
    assert after["CapacityBytes"] == 2 << 30


def test_an_edit_that_fits_no_node_retires_nothing_and_one_that_fits_moves_it(site, proxy):
    name = site.name("data")
    stories.settled_host(site, constraint=rack("r1"))
    old = site.host_folder()
    site.host(constraint=rack("r9"), volward=DISCARD)
    assert "no ready node meets the constraints" in site.apply().expect(1)[name]["reason"]
    proxy.requests.clear()
    assert site.apply().expect(1)[name]["cause"] == "no_node"
    assert (proxy.writes, len(site.hosts()), has_marker(site)) == ([], 1, True)

    site.host(constraint=rack("r3"), volward=DISCARD)
    result = site.apply().expect(0)
    assert (result.of(name), result[name]["data"]) == (("recreate", "done"), "retired")
    assert [each["NodeID"] for each in site.hosts("data")] == [site.cluster.node_id("n3")]
    assert (has_marker(site), (old / "marker").exists()) == (False, True)


def test_a_probe_that_a_killed_pass_left_is_no_users_volume_and_goes_with_a_revert(site, proxy):
    def audit(*paths):
        return site.run("audit", *paths, "--format=json", NOMAD_TOKEN=site.reader()).json

    stories.settled_host(site, constraint=rack("r1"))
    site.host(constraint={"attribute": "${meta.rack}", "operator": "regexp", "value": "r[12]"})
    process = site.spawn("apply", site.folder, "--copy-image=volward:sandbox")
    proxy.after = lambda r: process.kill() or DROP if r.is_write and len(site.hosts()) > 1 else None
    finish(process)
    proxy.after = lambda request: None
    site.free_write_lock()
    (probe,) = [each for each in site.hosts() if each["Name"] != site.name("data")]

    exported = site.folder.parent / "exported"
    site.run("export", exported, NOMAD_TOKEN=site.reader()).expect(0)
    assert len(list(exported.rglob("*.hcl"))) == 1
    assert audit(site.folder)["findings"] == []
    site.remove("data")
    assert [probe["ID"] in each["advice"] for each in audit(site.folder)["findings"]] == [True]

    site.host(constraint=rack("r1"))
    site.apply().expect(0)
    assert (len(site.hosts()), has_marker(site)) == (1, True)
    assert not Path(probe["HostPath"]).exists()
