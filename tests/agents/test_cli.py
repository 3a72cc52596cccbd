"""The command line during an `apply`: progress, Ctrl-C and `--plan-id`."""

import signal
import time

from sandbox.cluster import eventually
from support.command import finish, on_terminal


def test_a_long_apply_shows_progress(site):
    for number in range(16):
        site.csi(f"v{number}")
    site.intercept("CreateVolume", lambda call: time.sleep(1.5))
    seen = on_terminal("apply", site.folder, env=site.env)
    assert "Applying" in seen
    assert "16 created" in seen


def test_ctrl_c_ends_quietly_and_frees_the_lock(site):
    site.csi()
    site.intercept("CreateVolume", lambda call: time.sleep(3))
    # A shell's background job ignores SIGINT, and its children would too.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = site.spawn("apply", site.folder, "--log-level=error")
    signal.signal(signal.SIGINT, inherited)
    eventually(site.calls, "the create")
    process.send_signal(signal.SIGINT)
    result = finish(process)
    assert (result.code, result.out, result.err) == (130, "", "")
    eventually(site.volume, "the create to land")
    site.csi("other", plugin_id="nfs")
    site.apply("--lock-wait=0").expect(0)
    assert (site.ids(), len(site.disks())) == (["db", "other"], 2)


def test_plan_id_holds_apply_to_the_reviewed_plan(site, proxy):
    site.csi(capacity_min="1GiB", secrets={"key": "a"})
    reviewed = site.diff(NOMAD_TOKEN=site.token("diff")).json["plan_id"]
    site.csi(capacity_min="2GiB", secrets={"key": "a"})
    assert "Review it again" in site.apply("--plan-id", reviewed).expect(2).err
    assert proxy.writes == []
    site.csi(capacity_min="1GiB", secrets={"key": "b"})
    assert site.apply("--plan-id", reviewed).expect(0).json["plan_id"] == reviewed
