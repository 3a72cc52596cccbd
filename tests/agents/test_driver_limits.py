"""What drivers ask of a snapshot, a growth or a restore beyond what CSI does."""

import pytest

from sandbox import jobs
from support import service
from support.files import GIB, csi_file
from support.snapshots import Database
from volward.manifest.loader import Loader
from volward.source import folder

pytestmark = pytest.mark.usefixtures("files_at_rest")

CEPH_KEYS = {"userKey": "k", "adminKey": "k"}


def sent_parameters(site):
    return [dict(call.request.parameters) for call in site.calls("CreateSnapshot")]


@pytest.mark.parametrize("preset", ["rbd", "cephfs"])
def test_ceph_is_told_its_cluster_without_being_asked(site, preset):
    db = Database(site, preset)
    db.declare(fields={"parameters": {"clusterID": "c1", "pool": "a"}, "secrets": CEPH_KEYS})
    db.start().take()
    assert (db.stored(), sent_parameters(site)) == (["good"], [{"clusterID": "c1"}])


def test_ebs_gets_the_parameters_of_the_snapshots_block_and_none_of_the_volumes(site):
    given = {"tagSpecification_1": "team=shop"}
    db = Database(site, "ebs").start(snapshots={"parameters": given})
    db.take()
    assert db.stored() == ["good"]
    assert all(each == given for each in sent_parameters(site))


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ('parameters = { a = "1" }\nparameters { b = 2 }', ""),
        ('parameters = "a"', "parameters is a block"),
        ('parametrs { a = "1" }', "did you mean parameters"),
    ],
)
def test_how_the_parameters_of_snapshots_may_be_written(tmp_path, block, error):
    file = tmp_path / "db.hcl"
    file.write_text(f"{csi_file()}\nvolward {{\nsnapshots {{\n{block}\n}}\n}}\n")
    loaded = Loader("default").load(folder.read([str(file)]))
    if error:
        assert error in loaded.problems[0].message
    else:
        assert loaded.specs[0].settings.snapshots.parameters == (("a", "1"), ("b", "2"))


def test_a_job_that_was_stopped_for_a_growth_that_is_always_refused_is_started_again(site):
    db = Database(site, grows_with_snapshots=False).start(**service.RESTARTS)
    db.take()
    app = service.Service(site).start()
    db.declare(fields={"capacity_min": "2GiB"}, **service.RESTARTS)
    # With so long a timeout, the test would not end if the job had to wait for it.
    failed = site.apply("--job-timeout=24h").expect(2)
    assert "a disk that has snapshots cannot grow" in failed.words("db")
    app.expect_back()
    assert (app.stops, site.ids()) == (1, ["db"])


def test_a_restore_that_comes_back_at_its_snapshots_size_is_grown(site):
    db = Database(site, restore_keeps_size=True).start()
    name = db.take()
    db.declare(fields={"capacity_min": "3GiB"})
    site.apply().expect(0)
    db.write("bad")
    db.declare(restore_from=name)
    site.apply().expect(0)
    assert (db.read(), site.disk().size, site.volume()["Capacity"]) == ("good", 3 * GIB, 3 * GIB)


@pytest.mark.parametrize("keeps_by", ["Sticky", "Migrate"])
def test_a_job_with_an_ephemeral_disk_to_lose_is_stopped_only_with_consent(site, keeps_by):
    site.csi(volward=service.RESTARTS)
    site.apply().expect(0)
    job = jobs.user("app", {"data": jobs.mount("db")})
    job["TaskGroups"][0]["EphemeralDisk"][keeps_by] = True
    site.cluster.submit(job, site.ns)
    site.running()
    flags = {"mount_flags": ["noatime"]}
    site.csi(mount_options=flags, volward=service.RESTARTS)
    assert "discard_ephemeral_disk = true" in site.apply().expect(3).words("db")
    assert service.stops(site) == 0
    site.csi(mount_options=flags, volward=service.RESTARTS | {"discard_ephemeral_disk": True})
    site.apply().expect(0)
    assert service.stops(site) == 1
