"""Volumes that vanish from Nomad."""

import pytest


@pytest.mark.parametrize("plugin", ["folders", "nfs"])
def test_a_deregistered_volume_comes_back_with_its_own_disk(site, plugin):
    fields = {"plugin_id": plugin, "capacity_min": "1GiB", "secrets": {"key": "k"}}
    for parameters in ({"v": "1"}, {"v": "2"}):
        site.csi(parameters=parameters, **fields)
        site.apply().expect(0)
    disk, before, calls = site.mark(), site.volume(), site.calls()
    site.deregister()
    assert site.apply().expect(0).of("db") == ("restore", "done")
    assert (site.disk(), site.has_data(), site.calls()) == (disk, True, calls)
    assert all(site.volume()[key] == before[key] for key in ("Name", "Context", "Capacity"))
    assert dict(site.calls("ValidateVolumeCapabilities")[-1].request.secrets) == {"key": "k"}


def test_a_deleted_disk_is_replaced_by_an_empty_one_with_one_alarm(site):
    site.csi()
    site.apply().expect(0)
    site.mark()
    site.cluster.cli("volume", "delete", f"-namespace={site.ns}", "db")
    result = site.apply().expect(3)
    assert result.of("db") == ("restore", "done")
    assert "empty" in result["db"]["reason"]
    assert not site.has_data()
    assert "started empty" in site.apply().expect(0).words("db")


@pytest.mark.parametrize("registered", [False, True])
def test_no_empty_disk_stands_in_under_never_or_for_a_registered_one(site, registered):
    plugin = site.cluster.plugins["folders"]
    if registered:
        site.csi(external_id=plugin.add_disk(site.name("old")).id)
    else:
        site.csi(volward={"recreate": "never"})
    site.apply().expect(0)
    plugin.erase(site.disk().id)
    site.deregister()
    assert site.apply().expect(3).of("db") == ("restore", "blocked")
    assert site.disks() == []


def test_a_job_that_comes_just_before_the_volume_is_back_is_woken_once(site, proxy):
    site.csi()
    site.apply().expect(0)
    site.deregister()

    def arrive(request):
        if request in proxy.volume_writes:
            site.submit(node="none")  # so that it never comes to hold the volume

    proxy.before = arrive
    for _ in range(2):
        site.apply().expect(0)
        assert [each.path for each in proxy.writes].count("job/app/evaluate") == 1
