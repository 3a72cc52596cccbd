"""`volward run` on a folder."""

import time
from itertools import pairwise

from sandbox.cluster import eventually
from sandbox.plugin import RefusedError
from support.files import GIB


def test_it_follows_the_folder_logs_json_and_stops_on_sigterm(site):
    site.csi(capacity_min="1GiB")
    loop = site.loop("--interval=200ms")
    loop.until("db", "in_sync")
    site.csi(capacity_min="2GiB")
    eventually(lambda: site.disk().size == 2 * GIB, "the growth")
    loop.until("db", "in_sync")
    assert (loop.get("/healthz").status_code, loop.get("/readyz").status_code) == (200, 200)
    assert loop.stop() == 0
    assert [each["action"] for each in loop.events("volume.done")] == ["create", "expand"]
    assert not any(each.get("Lock") for each in site.variables().values())


def test_an_idle_loop_writes_nothing_and_reads_no_single_volume(site, proxy):
    site.csi(secrets={"key": "k"})
    site.apply().expect(0)
    loop = site.loop("--interval=100ms")
    loop.until("db", "in_sync")
    eventually(lambda: site.run("status").code == 0, "the status")
    proxy.requests.clear()
    passes = 'volward_passes_total{result="in_sync"}'
    before = loop.metric(passes)
    eventually(lambda: loop.metric(passes) > before + 10, "ten passes")
    assert [each for each in proxy.writes if each.lock != "renew"] == []
    assert "volume/csi/db" not in {each.path for each in proxy.requests}


def test_each_volume_backs_off_by_itself_and_heals_with_no_edit(site):
    tried = []

    def refuse(call):
        if call.disk == site.name("bad"):
            tried.append(time.monotonic())
            raise RefusedError("INVALID_ARGUMENT", "not today")

    site.intercept("CreateVolume", refuse)
    site.csi("bad")
    loop = site.loop("--interval=50ms")
    eventually(lambda: len(tried) >= 3, "three attempts")
    site.csi("good")
    loop.until("good", "in_sync")
    assert all(later - earlier >= 2**n for n, (earlier, later) in enumerate(pairwise(tried)))
    site.heal()
    loop.until("bad", "in_sync")


def test_drift_and_a_release_are_acted_on_whatever_the_interval(site):
    site.csi(parameters={"v": "1"})
    site.apply().expect(0)
    disk = site.mark()
    site.claim()
    site.csi(parameters={"v": "2"})
    site.csi("other")
    loop = site.loop("--interval=1h")
    loop.until("db", "waiting")
    loop.until("other", "in_sync")
    assert loop.metric("volward_oldest_wait_seconds") > 0
    assert loop.metric('volward_volumes{state="waiting"}') == 1
    site.deregister("other")
    eventually(lambda: site.volume("other"), "the repair")
    site.cluster.api("DELETE", "job/app", namespace=site.ns)
    loop.until("db", "in_sync")
    assert (site.disk() != disk, site.has_data()) == (True, True)


def test_sigterm_in_the_middle_of_a_recreate_lets_it_end(site):
    site.csi(parameters={"v": "1"})
    site.apply().expect(0)
    site.mark()
    site.csi(parameters={"v": "2"})
    site.intercept("ValidateVolumeCapabilities", lambda call: time.sleep(1.5))
    loop = site.loop()
    eventually(lambda: site.calls("ValidateVolumeCapabilities"), "the second ID")
    assert loop.stop() == 0
    assert (site.disk().parameters, site.has_data()) == ({"v": "2"}, True)


def test_apply_works_beside_the_loop_and_a_dry_run_only_observes(site, proxy):
    site.csi()
    observer = site.loop("--dry-run", "--interval=1h", NOMAD_TOKEN=site.token("diff"))
    observer.until("db", "ready")
    assert proxy.writes == []
    site.loop("--interval=1h").until("db", "in_sync")
    observer.until("db", "in_sync")
    site.csi("more")
    assert site.apply().expect(0).of("more") == ("create", "done")


def test_a_lost_disk_counts_once_and_only_when_it_is_replaced(site):
    site.csi(volward={"recreate": "discard"})
    site.apply().expect(0)
    site.cluster.api("DELETE", "volume/csi/db/delete", namespace=site.ns)
    loop = site.loop("--interval=100ms")
    eventually(lambda: loop.metric("volward_disks_lost_total"), "the alarm")
    eventually(lambda: loop.metric("volward_pass_duration_seconds_count") > 3, "more passes")
    assert loop.metric("volward_disks_lost_total") == 1
    loop.stop()
    site.cluster.api("DELETE", "volume/csi/db/delete", namespace=site.ns)
    observer = site.loop("--dry-run", "--interval=100ms")
    observer.until("db", "ready")
    assert observer.metric("volward_disks_lost_total") == 0


def test_it_outlives_a_passing_403(site, proxy):
    site.csi()
    loop = site.loop("--interval=100ms")
    loop.until("db", "in_sync")
    proxy.before = lambda request: (403, b"Permission denied")
    eventually(lambda: loop.get("/readyz").status_code == 503, "the failure to show")
    site.csi("more")
    proxy.before = lambda request: None
    loop.until("more", "in_sync")
    assert loop.stop() == 0


def test_it_outlives_a_dead_plugin_and_a_restart_of_nomad(own_cluster, new_site):
    site = new_site(cluster := own_cluster(clients=1))
    site.csi()
    loop = site.loop("--interval=500ms")
    loop.until("db", "in_sync")
    healthy = 'volward_plugin_healthy{plugin="folders"}'
    assert loop.metric(healthy) == 1

    job = cluster.get("job/plugin-folders")
    cluster.api("DELETE", "job/plugin-folders")
    eventually(lambda: loop.metric(healthy) == 0, "the plugin to count as dead")
    assert "dead_plugin" in site.run("audit", site.folder).expect(1).out
    site.csi("more")
    loop.until("more", "waiting")
    cluster.submit(job | {"Stop": False})
    loop.until("more", "in_sync")

    cluster.servers[0].kill()
    eventually(lambda: loop.get("/readyz").status_code == 503, "the outage to show")
    assert loop.get("/healthz").ok
    site.csi("after")
    cluster.servers[0].start()
    loop.until("after", "in_sync")
    assert (len(site.disks()), loop.stop()) == (3, 0)


def test_status_vouches_only_for_what_a_living_leader_has_looked_at(site):
    def told():
        return site.run("status", "--format=json", NOMAD_TOKEN=token)

    token = site.token("diff")
    site.csi("kept")
    site.csi()
    loop = site.loop("--interval=200ms")
    loop.until("db", "in_sync")
    site.remove("db")
    eventually(
        lambda: [row["state"] for row in told().json["volumes"]] == ["paused", "in_sync"], "db"
    )
    assert told().expect(0).json["leader"]
    loop.process.kill()
    eventually(lambda: told().code == 2, "the lock to run out")
    assert told().json["leader"] == ""
    waited = site.run("status", "--format=json", f"--wait={'a' * 40}", "--timeout=0s")
    assert waited.expect(1).json["leader"] == ""
