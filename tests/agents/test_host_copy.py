"""Moving a host volume with a job that real Nomad schedules, judged by the folders."""

import os
from pathlib import Path

import pytest

from sandbox.cluster import eventually
from sandbox.mounts import hand_over
from support import trees
from support.files import MIB
from support.site import POLICIES

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]


def on(site, node, **fields):
    site.host(**{"plugin_id": "mkdir", "node_id": site.cluster.node_id(node)} | fields)


def start(site, **fields):
    """Gives the folder of a volume on n1 that has some rows."""
    on(site, "n1", **fields)
    site.apply().expect(0)
    (site.host_folder() / "rows").write_text("1")
    return site.host_folder()


def rack(operator, name):
    return {"attribute": "${meta.rack}", "operator": operator, "value": name}


def test_it_moves_to_another_node_with_every_file_and_back_by_retired_restore(site, copies):
    rules = [site.policy((POLICIES / f"{each}.hcl").read_text()) for each in ("apply", "copy")]
    token = site.cluster.api("PUT", "acl/token", {"Type": "client", "Policies": rules})
    site.env["NOMAD_TOKEN"] = token["SecretID"]
    old, name = start(site), site.name("data")
    hand_over(trees.awkward(old))
    before = trees.listing(old)
    on(site, "n2")
    planned = site.diff().expect(1)
    assert (planned[name]["data"], planned[name]["means"]) == ("copied", "job")
    done = site.apply("--plan-id", planned.json["plan_id"]).expect(0)
    new = site.host_folder()
    assert (done.of(name), len(site.hosts()), copies.left()) == (("recreate", "done"), 2, [])
    assert new != old
    assert trees.listing(new) == before
    assert trees.listing(old) == before
    assert f"{site.ns}/" not in site.run("audit", site.folder).out
    site.submit("data", "host")
    assert site.running()[0]["NodeName"] == "n2"
    site.release()

    on(site, "n1", volward={"paused": True})
    site.run("retired", "restore", name, site.folder).expect(0)
    on(site, "n1")
    site.apply().expect(0)
    site.submit("data", "host")
    assert (site.running()[0]["NodeName"], site.host_folder()) == ("n1", old)
    (new / "closed").chmod(0o755)  # the sandbox's clients are not root
    site.run("retired", "purge", name).expect(0)
    assert (new.exists(), trees.listing(old), len(site.hosts())) == (False, before, 1)


def test_it_gets_smaller_on_its_own_node_if_the_data_fits(site, copies):
    old, name = start(site, plugin_id="sized", size="1GiB"), site.name("data")
    (old / "rows").write_bytes(rows := os.urandom(3 * MIB))
    on(site, "n1", plugin_id="sized", size="2MiB", volward={"copy": "job"})
    assert "holds 2 MiB" in site.apply().expect(3).words(name)
    assert (len(site.hosts()), site.host_folder()) == (1, old)
    on(site, "n1", plugin_id="sized", size="8MiB", volward={"copy": "job"})
    site.apply().expect(0)
    site.claim("data", "host")
    site.run("retired", "purge", name).expect(0)
    (only,) = site.hosts()
    assert (only["CapacityBytes"], old.exists()) == (8 * MIB, False)
    assert Path(only["HostPath"], "rows").read_bytes() == rows


def test_a_job_that_comes_and_goes_as_the_old_one_is_retired_loses_no_write(site, copies, proxy):
    old = start(site)
    on(site, "n2")

    def visit(request):
        if b"volward-retired-" in request.body and "host/register" in request.path and not visits:
            visits.append(site.claim("data", "host"))
            (old / "rows").write_text("2")
            site.release()

    visits, proxy.before = [], visit
    site.apply().expect(0)
    assert (len(visits), site.host_folder() != old) == (1, True)
    assert (site.host_folder() / "rows").read_text() == "2"


def test_a_job_that_arrives_in_mid_copy_runs_on_the_old_volume(site, copies):
    old = start(site)
    on(site, "n1", plugin_id="sized")
    copies.hold_at = "after"
    loop = site.loop()
    copies.held()
    site.claim("data", "host")
    (old / "rows").write_text("2")
    eventually(lambda: len(site.hosts()) == 1 and not copies.left(), "the cleanup")
    assert site.host_folder() == old
    copies.let_go()
    site.release()
    loop.until(site.name("data"), "in_sync", "done")
    assert (site.hosts("data")[0]["PluginID"], len(site.hosts())) == ("sized", 2)
    assert (site.host_folder() / "rows").read_text() == "2"


def test_a_plugin_that_gives_no_folder_of_its_own_costs_no_data(site, copies):
    old, name = start(site), site.name("data")
    on(site, "n1", plugin_id="by-name")
    assert "another folder when its name changes" in site.apply().expect(3).words(name)
    assert list(old.parent.glob(f"*{site.ns}*")) == []
    on(site, "n1", plugin_id="sized", parameters={"folder": str(old)})
    assert site.apply().expect(3)[name]["cause"] == "shared_disk"
    assert (len(site.hosts()), site.host_folder(), copies.pulls) == (1, old, [])
    assert (old / "rows").read_text() == "1"


def test_a_node_is_emptied_of_a_sets_members_by_one_edit(site, copies):
    settings = {"per_alloc": {"count": 3}, "copy": "job"}
    site.host(plugin_id="mkdir", volward=settings)
    site.apply().expect(0)
    for each in site.hosts():
        Path(each["HostPath"], "name").write_text(each["Name"])
    site.host(plugin_id="mkdir", volward=settings, constraint=rack("!=", "r1"))
    site.apply().expect(0)
    members = {each["Name"]: each for each in site.hosts() if each["RequestedCapabilities"]}
    assert [Path(v["HostPath"], "name").read_text() for v in members.values()] == list(members)
    assert (len(members), len(site.hosts()), len(copies.pulls)) == (3, 4, 1)
    site.submit("data", "host", count=3, PerAlloc=True)
    assert {each["NodeName"] for each in site.running(count=3)} == {"n2", "n3"}


def test_clone_from_fills_a_new_host_volume(site, copies):
    old = start(site)
    site.host("copy", plugin_id="mkdir", volward={"clone_from": site.name("data")})
    site.apply().expect(0)
    assert (site.host_folder(), len(site.hosts()), copies.left()) == (old, 2, [])
    assert trees.listing(site.host_folder("copy")) == trees.listing(old)
