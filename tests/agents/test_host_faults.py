"""The host changes that take several calls, killed after each write and with each reply lost."""

import pytest

from agents import test_crash_faults
from sandbox.docker import IMAGE
from support.stories import settled_host
from support.trial import EVERY_TRIAL

IN_PLACE = {"copy": "in-place"}
KEPT_A_WHILE = {"on_remove": "delete", "grace": "1h"}


def rack(name):
    return {"attribute": "${meta.rack}", "value": name}


def host_takeover(site):
    settled_host(site, plugin_id="mkdir")
    site.host(size="1GiB", volward=IN_PLACE)


def host_takeover_undone(site):
    settled_host(site, plugin_id="mkdir")
    site.host(size="1GiB", parameters={"place": "elsewhere"}, volward=IN_PLACE)


def host_discard_elsewhere(site):
    settled_host(site, constraint=rack("r1"))
    site.host(constraint=rack("r2"), volward={"recreate": "discard"})


def host_folder_on_each_node(site):
    (folder := site.cluster.root / site.name("path")).mkdir()
    site.host(host_path=str(folder), constraint=rack("r2"), volward={"per_node": True})


def host_retire(site):
    settled_host(site, volward=KEPT_A_WHILE)
    site.remove("data")


def host_come_back(site):
    host_retire(site)
    site.apply("--prune").expect(0)
    site.host(size="1GiB", volward=KEPT_A_WHILE)


def host_grace_ends(site):
    host_retire(site)
    site.skip(-7200)
    site.apply("--prune").expect(0)
    site.skip(7200)


def host_move(site):
    site.env["VOLWARD_COPY_IMAGE"] = IMAGE
    settled_host(site, node_id=site.cluster.node_id("n1"))
    site.host(size="1GiB", node_id=site.cluster.node_id("n2"))


def host_move_on_its_node(site):
    site.env["VOLWARD_COPY_IMAGE"] = IMAGE
    settled_host(site, plugin_id="mkdir")
    site.host(size="1GiB")


def host_discard_and_retire(site):
    settled_host(site, constraint=rack("r1"))
    site.host(constraint=rack("r2"), volward={"recreate": "discard", "grace": "1h"})


STORIES = [host_takeover, host_retire]
if EVERY_TRIAL:
    STORIES += [host_takeover_undone, host_discard_elsewhere, host_folder_on_each_node]
    STORIES += [host_come_back, host_grace_ends, host_discard_and_retire]
    STORIES += [host_move, host_move_on_its_node]


@pytest.mark.parametrize("story", list(map(test_crash_faults.case, STORIES)))
def test_a_disturbed_apply_ends_as_an_undisturbed_one(
    cluster, new_site, forks, record_property, story
):
    trials = test_crash_faults.test_a_disturbed_apply_ends_as_an_undisturbed_one
    trials(cluster, new_site, forks, record_property, story)
