"""`max_capacity`, and the warning where there is none."""

from support.files import GIB


def test_with_no_limit_a_slip_of_the_unit_is_blocked_until_the_printed_line_is_added(site):
    site.csi(capacity_min="20GiB")
    site.apply().expect(0)
    site.csi(capacity_min="20TiB")
    assert 'max_capacity = "20TiB"' in site.apply().expect(3).words("db")
    assert site.disk().size == 20 * GIB
    site.csi(capacity_min="20TiB", volward={"max_capacity": "20TiB"})
    site.apply().expect(0)
    assert site.disk().size == 20 * 1024 * GIB


def test_a_slip_of_the_unit_never_reaches_the_plugin(site):
    site.write("volward.hcl", 'volward { max_capacity = "2TiB" }\n')
    site.csi(capacity_min="10GiB")
    site.apply().expect(0)
    site.csi(capacity_min="20TiB")

    assert "20 TiB is more than max_capacity" in site.run("validate", site.folder).expect(0).out
    assert site.apply().expect(3)["db"]["cause"] == "max_capacity"
    assert "db.hcl:10" in site.run("diff", site.folder).out
    assert site.disk().size == 10 * GIB
