"""Nomad drops a claim that is made while it expands the volume, so a second writer can join."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from sandbox.cluster import eventually
from support.files import GIB
from support.model import Model, spec


def grow_while_a_job_comes(site, driver, preset):
    gate = threading.Event()
    plugin = driver(preset, growth_gate=gate)
    site.csi(plugin_id=plugin, capacity_min="1GiB")
    site.apply().expect(0)
    site.csi(plugin_id=plugin, capacity_min="2GiB")
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(site.apply)
        try:
            eventually(lambda: site.calls("ControllerExpandVolume"), "the growth to begin")
            site.submit()
            eventually(lambda: site.volume()["WriteAllocs"], "the job's claim")
            site.skip(1)  # a real plugin takes at least that
        finally:
            gate.set()
        return applying.result()


def test_a_job_that_comes_during_the_growth_of_a_free_volume_keeps_its_claim(site, driver):
    grow_while_a_job_comes(site, driver, "folders").expect(0)
    (allocation,) = site.running()
    assert list(site.volume()["WriteAllocs"]) == [allocation["ID"]]
    assert (site.volume()["Capacity"], site.ids()) == (2 * GIB, ["db"])


def test_a_claim_that_is_lost_fails_the_volume_until_the_allocation_is_replaced(site, driver):
    """Linode's driver refuses a size that the disk has, so its disks grow under their own ID."""
    failed = grow_while_a_job_comes(site, driver, "linode").expect(2)
    (allocation,) = site.running()
    assert (failed["db"]["state"], failed["db"]["cause"]) == ("failed", "claim_lost")
    assert allocation["ID"] in site.diff().expect(2)["db"]["reason"]
    site.cluster.api("PUT", f"allocation/{allocation['ID']}/stop", namespace=site.ns)
    eventually(lambda: site.volume()["WriteAllocs"], "the new allocation's claim")
    eventually(lambda: site.diff().code == 0, "the old allocation to end")


def test_a_plugin_that_refuses_the_second_id_still_grows_the_disk(site):
    site.csi(capacity_min="1GiB")
    site.apply().expect(0)
    site.fail("ValidateVolumeCapabilities", "UNIMPLEMENTED")
    site.csi(capacity_min="2GiB")
    site.apply().expect(0)
    assert (site.disk().size, site.ids()) == (2 * GIB, ["db"])


@pytest.mark.parametrize("then", ["goes_on", "revert", "remove"])
def test_a_growth_that_is_cut_off_leaves_no_second_id_and_no_wrong_size(then):
    for writes in count():
        model = Model()
        model.settle(spec("kept"), spec(capacity_min=1))
        model.declare(spec(capacity_min=5))
        if model.apply(crash_after=writes):
            break
        if then == "revert":
            model.declare(spec(capacity_min=1))
        elif then == "remove":
            model.remove("db")
        model.settle()
        assert sorted(model.volumes) == ["db", "kept"]
        assert then == "remove" or model.live("db").capacity == model.disk("db").size
    assert writes > 3
