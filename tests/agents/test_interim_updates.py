"""A growth or a new secret never waits for a change that is held."""

import pytest

from support.files import GIB, MIB

V1, V2 = {"v": "1"}, {"v": "2"}


def test_a_growth_goes_ahead_of_a_recreate_that_the_limit_holds(site):
    site.csi(parameters=V1, capacity_min="1GiB")
    site.host(size="1MiB")
    site.apply().expect(0)
    disk, folder = site.mark(), site.host_folder()
    site.csi(parameters=V2, capacity_min="2GiB")
    elsewhere = {"attribute": "${attr.kernel.name}", "value": "linux"}
    site.host(size="2MiB", constraint=elsewhere, volward={"recreate": "discard"})
    result = site.apply("--max-destroy=1").expect(3)
    assert {each["cause"] for each in result.json["volumes"]} == {"max_destroy"}
    assert result["db"]["notes"] == ["done meanwhile: expand 1 GiB -> 2 GiB, cannot be undone"]
    assert (site.disk(), disk.size, site.retired()) == (disk, 2 * GIB, [])
    assert (site.host_folder(), site.hosts()[0]["CapacityBytes"]) == (folder, 2 * MIB)

    site.apply().expect(0)
    assert (site.disk().parameters, site.has_data()) == (V2, True)


@pytest.mark.parametrize("in_use", [False, True], ids=["free", "in use"])
def test_a_new_secret_goes_ahead_of_a_recreate_that_the_limit_holds(site, proxy, in_use):
    site.csi(parameters=V1, secrets={"key": "first-value"})
    site.apply().expect(0)
    if in_use:
        site.submit(count=0)
    site.csi(parameters=V2, secrets={"key": "second-value"})
    proxy.requests.clear()
    site.apply("--max-destroy=0").expect(3)
    (sent,) = [each.json["Volumes"][0] for each in proxy.volume_writes]
    assert (sent["Secrets"], sent["Parameters"]) == ({"key": "second-value"}, V1)


@pytest.mark.parametrize("known", [True, False], ids=["in the ledger", "made by hand"])
def test_a_growth_goes_ahead_of_a_rename_that_waits(site, known):
    site.csi(capacity_min="1GiB")
    site.apply().expect(0)
    if not known:
        site.lose_ledger()
    disk = site.mark()
    site.claim()
    site.remove("db")
    site.csi("pg", name=site.name("db"), capacity_min="2GiB", volward={"renamed_from": "db"})
    assert site.apply().expect(1).of("pg") == ("rename", "waiting")
    assert (site.ids(), disk.size) == (["db"], 2 * GIB)
    site.release()
    site.apply().expect(0)
    assert (site.ids(), site.disk("pg")) == (["pg"], disk)
