"""A removed host volume whose settings write `grace` out: retired, brought back and deleted."""

from pathlib import Path

import pytest

from support import stories

pytestmark = pytest.mark.usefixtures("files_at_rest")

HOUR = 3600.0
WRITTEN = {"on_remove": "delete", "grace": "1h"}


# On real agents


@pytest.mark.long
@pytest.mark.parametrize("plugin", ["sized", "by-name"])
def test_a_removed_volume_is_out_of_reach_comes_back_and_is_deleted_in_the_end(site, plugin):
    fields = {"plugin_id": plugin, "node_id": site.cluster.node_id("n2"), "volward": WRITTEN}
    stories.begin(site)
    stories.settled_host(site, **fields)
    folder, name = site.host_folder(), site.name("data")
    site.remove("data")
    assert site.apply("--prune").expect(0)[name]["data"] == "retired"
    (row,) = site.run("retired", "list", "--format=json").json["retired"]
    assert (row["former_id"], row["host_path"], site.hosts("data")) == (name, str(folder), [])
    assert f"{site.ns}/" not in site.run("audit", site.folder).out

    site.submit("data", "host")
    site.await_hosts()
    assert site.get("job/app/allocations") == []
    site.host(size="1GiB", **fields)
    site.apply("--prune").expect(0)
    site.running()
    assert (site.host_folder(), (folder / "marker").exists()) == (folder, True)
    site.release()

    site.env["NOMAD_TOKEN"] = site.token("apply")  # which can do all but wake a job
    site.remove("data")
    site.apply("--prune").expect(0)
    site.skip(HOUR + 1)
    site.apply().expect(0)
    assert (site.hosts(), list(folder.parent.glob(f"*{site.ns}*"))) == ([], [])
    assert not folder.exists()
    site.host(size="1GiB", **fields)
    site.apply().expect(0)
    assert not (site.host_folder() / "marker").exists()


@pytest.mark.long
def test_a_per_alloc_job_that_nomad_does_not_count_gets_its_volume_back(site, proxy):
    stories.begin(site)
    site.host(volward=WRITTEN | {"per_alloc": {"count": 1}}, plugin_id="mkdir")
    site.apply().expect(0)
    (before,) = site.hosts()
    site.remove("data")
    todo = [lambda: site.claim("data", "host", PerAlloc=True)]
    proxy.before = lambda r: todo.pop()() and None if todo and "host/register" in r.path else None
    assert site.apply("--prune").expect(1)[before["Name"]]["cause"] == "in_use"
    (after,) = site.hosts()
    assert not todo
    assert [after[key] for key in ("Name", "HostPath", "RequestedCapabilities")] == [
        before[key] for key in ("Name", "HostPath", "RequestedCapabilities")
    ]
    assert Path(after["HostPath"]).exists()


def test_a_retired_volume_whose_plugin_tells_no_size_is_shown_with_none(site):
    stories.begin(site)
    site.host(volward=WRITTEN, plugin_id="mkdir")
    site.apply().expect(0)
    site.remove("data")
    site.apply("--prune").expect(0)
    (row,) = site.run("retired", "list", "--format=json").json["retired"]
    shown = site.run("show", site.name("data"), site.folder).out
    assert row["id"] in shown
    assert "0 B" not in shown
