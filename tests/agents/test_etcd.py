"""Real etcd keeps its quorum and every write while a node is emptied."""

import pytest

from sandbox.etcd import Etcd
from support.service import expect_no_trace, most_down_at_once

pytestmark = pytest.mark.long


def test_a_member_leaves_its_node_under_a_writing_client(site, copies):
    settings = {"per_alloc": {"count": 3}, "restart_jobs": ["etcd"]}
    site.host("db", plugin_id="mkdir", volward=settings)
    site.apply().expect(0)
    site.await_hosts()
    etcd = Etcd(site.cluster, site.name("db"), "host", site.ns)
    etcd.start()
    with etcd.writer:
        etcd.writer.await_commits()
        site.write("volward.hcl", 'volward { avoid_nodes = ["n1"] }')
        assert "it will share node" in site.diff().expect(1).out

        site.apply().expect(0)

        etcd.writer.await_commits()
    assert (len(etcd.nodes()), set(etcd.nodes())) == (3, {"n2", "n3"})
    assert (etcd.lost_commits(), most_down_at_once(site, "etcd")) == (set(), 1)
    assert all(any(site.host_folder(f"db[{n}]").glob("etcd/member/wal/*.wal")) for n in range(3))
    expect_no_trace(site, "etcd")
