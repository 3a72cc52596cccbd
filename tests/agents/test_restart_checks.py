"""A job is stopped only if it could start afterwards."""

import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from support.service import RESTARTS, stops
from volward.cluster import nodes
from volward.cluster.client import Nomad
from volward.cluster.usage import UsageReader
from volward.plan.rules.scheduler import can_run_on

SHARED = {"access_mode": "multi-node-multi-writer", "attachment_mode": "file-system"}
NAME = "${node.unique.name}"


@pytest.fixture(autouse=True)
def _needs_tags(cluster):
    if cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")


def test_a_job_is_not_stopped_for_an_edit_that_it_could_not_mount(site):
    site.csi(mount_options={"fs_type": "ext4"}, volward=RESTARTS)
    site.apply().expect(0)
    disk = site.mark()
    site.claim(MountOptions={"FSType": "ext4"})

    site.csi(mount_options={"fs_type": "ext4"}, capability=SHARED, volward=RESTARTS)
    assert "mounts db as single-node-writer" in site.apply().expect(3).words("db")

    site.csi(mount_options={"fs_type": "xfs"}, volward=RESTARTS)
    assert "mounts it as ext4" in site.apply("--copy-image=any").expect(3).words("db")
    assert (stops(site), site.disk(), bool(disk.mounts)) == (0, disk, True)


def test_a_job_is_not_stopped_for_a_move_to_a_node_where_it_could_not_run(site, copies):
    first, second, third = map(site.cluster.node_id, ("n1", "n2", "n3"))

    def declare(**homes):
        for stem, node in homes.items():
            site.host(stem, node_id=node, volward=RESTARTS)

    declare(data=first, log=first)
    site.apply().expect(0)
    job = jobs.user("app", {stem: jobs.mount(site.name(stem), "host") for stem in ("data", "log")})
    job["TaskGroups"][0]["Tasks"][0]["Constraints"] = [_constraint(NAME, "!=", "n3")]
    site.cluster.submit(job, site.ns)
    site.running()

    declare(data=second)
    refused = site.apply().expect(3).words(site.name("data"))
    assert f"{site.name('log')}, which stays on node n1" in refused

    declare(data=third, log=third)
    assert "does not meet the job's constraint" in site.apply().expect(3).words(site.name("data"))
    assert stops(site) == 0

    declare(data=second, log=second)
    assert {each["state"] for each in site.diff().expect(1).json["volumes"]} == {"ready"}


def _constraint(attribute, operator, value=""):
    return {"LTarget": attribute, "Operand": operator, "RTarget": value}


def test_volward_rules_out_the_very_nodes_that_nomads_scheduler_does(site):
    site.host(volward={"per_node": True})
    site.apply().expect(0)
    site.await_hosts()
    constraints = [
        *((NAME, operator, "n2") for operator in ("=", "is", "!=", "set_contains")),
        (NAME, "set_contains_any", "n1, n3"),
        (NAME, "regexp", "^n1|3$"),
        ("${attr.kernel.name}", "=", "linux"),
        ("${attr.cpu.numcores}", "<", "0"),
        ("${attr.cpu.totalcompute}", ">", "3"),
        ("${node.class}", "is_set"),
        *(("${meta.absent}", operator) for operator in ("is_set", "is_not_set")),
        *(("${meta.absent}", operator, "1") for operator in ("=", "!=", "<")),
    ]
    variants = [{"Constraints": [_constraint(*each)]} for each in constraints]
    variants += [{"Datacenters": ["d*1"]}, {"Datacenters": ["dc"]}, {"NodePool": "all"}]
    mounts = {"data": jobs.mount(site.name("data"), "host")}
    for number, variant in enumerate(variants):
        job = jobs.user(f"j{number}", mounts) | variant | {"Type": "system"}
        del job["TaskGroups"][0]["Update"]
        site.cluster.submit(job, site.ns)
    eventually(lambda: all(e["Status"] != "pending" for e in site.get("evaluations")), "placement")

    with Nomad(site.env) as nomad:
        read, every = UsageReader(nomad).read(site.ns).jobs, nodes.NodeReader(nomad).read().values()
    for number, variant in enumerate(variants):
        job, placed = read[f"j{number}"], site.get(f"job/j{number}/allocations")
        foretold = {node.id for node in every if can_run_on(job, job.groups[0], node)}
        assert foretold == {each["NodeID"] for each in placed}, variant
