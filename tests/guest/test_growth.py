"""A real disk that fills up, under the shipped job and its policies."""

import pytest

from guest.harness.shipped_job import ShippedJob

pytestmark = pytest.mark.guest
# Half a MiB a second, until it has written more than the first disk holds.
WRITER = "for n in $(seq 130); do dd if=/dev/urandom of=$n bs=1M count=1 conv=fsync; sleep 2; done"


def test_a_writer_fills_a_disk_and_never_runs_out_of_space(site):
    rule = {"grow": {"above": "40%", "by": "100%", "rest": "1s"}, "max_capacity": "1GiB"}
    site.csi(capacity_min="128MiB", volward=rule)
    with ShippedJob(site) as operator:
        operator.push()
        site.start_app()
        first, size = site.app, site.df("size")

        site.in_volume(f"set -e; {WRITER}")

        (row,) = site.run("status", "--format=json").json["volumes"]
    assert size < 130 <= site.df("used") < site.df("size")
    assert (site.app.id, row["size"] in (256 << 20, 512 << 20)) == (first.id, True)
    causes = [each["cause"] for each in site.run("history", "db", "--format=json").json]
    assert set(causes[1:]) == {"full"}
