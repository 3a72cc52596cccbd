"""From host to CSI and back, by `renamed_from`."""

import pytest

from support import trees


@pytest.mark.long
def test_a_volume_goes_from_host_to_csi_and_back_with_its_files(site, copies):
    name = site.name("data")
    node = site.cluster.node_id("n1")
    site.host(size="1GiB", node_id=node)
    site.apply().expect(0)
    first = site.host_folder()
    (first / "rows").write_text("on the node")
    site.csi("db", file="data.hcl", capacity_min="1GiB", volward={"renamed_from": name})
    planned = site.diff("--prune").expect(1)
    assert (planned.of("db"), planned["db"]["data"]) == (("recreate", "ready"), "copied")
    done = site.apply("--prune", "--plan-id", planned.json["plan_id"]).expect(0)
    assert (done.of("db"), site.hosts("data")) == (("recreate", "done"), [])
    assert trees.listing(site.disk().folder)["rows"] == trees.listing(first)["rows"]

    (site.disk().folder / "rows").write_text("on the disk")
    site.host(size="1GiB", node_id=node)
    assert 'renamed_from = "db"' in site.apply().expect(3).words(name)
    site.host(size="1GiB", node_id=node, volward={"renamed_from": "db"})
    site.apply().expect(0)
    site.claim("data", "host")
    assert (site.host_folder() / "rows").read_text() == "on the disk"
    assert (first / "rows").read_text() == "on the node"
    assert (site.ids(), len(site.retired()), copies.left()) == (site.retired(), 1, [])


def test_a_restore_after_a_move_says_that_the_other_volume_stays(site, copies):
    site.csi(capacity_min="1GiB")
    site.apply().expect(0)
    old = site.mark()
    site.host(file="db.hcl", size="1GiB", volward={"renamed_from": "db"})
    site.apply().expect(0)
    site.csi(capacity_min="1GiB")
    told = site.run("retired", "restore", "db", site.folder, "--format=json").expect(0).words("db")
    assert f"host volume {site.name('data')}, to which it was moved, stays" in told
    assert (site.disk(), len(site.hosts("data"))) == (old, 1)
