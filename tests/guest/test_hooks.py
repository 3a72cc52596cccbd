"""Hooks in a real container. The guest's plugins take no snapshots, so the test holds the pause."""

import threading
from contextlib import closing

import pytest
from tenacity import Retrying, stop_after_attempt, wait_fixed

from guest.harness.site import SHIPPED_POLICIES
from support.site import POLICIES
from volward.apply.hooks import HookError, Pause, run_after
from volward.cluster import hooks
from volward.cluster.client import Nomad
from volward.cluster.usage import UsageReader
from volward.model.take import Hooks
from volward.model.volume import Key

TIMEOUT = 240
ACTIONS = {
    "lock": "touch /data/held; echo ready; cat > /dev/null; rm /data/held",
    "note": "touch /data/noted",
    "fail": "echo no room; sleep 1; exit 7",
}

pytestmark = pytest.mark.guest


def test_a_container_holds_its_lock_until_the_pause_ends_and_its_exit_code_counts(site):
    site.csi()
    site.settle().expect(0)
    site.start_app(actions=ACTIONS)
    site.in_volume("chmod 777 .")  # the image's user is not root
    token = site.token(*(each.read_text() for each in (*SHIPPED_POLICIES, POLICIES / "hooks.hcl")))

    with Nomad(site.env | {"NOMAD_TOKEN": token}) as nomad:

        def targets(before, after):
            own = [(Key("csi", site.ns, "db"), Hooks(before, after))]
            return hooks.targets(nomad, UsageReader(nomad), own)

        # On so slow a machine, Docker's driver often reports an exit before the start.
        for attempt in Retrying(stop=stop_after_attempt(4), wait=wait_fixed(5), reraise=True):
            with attempt, closing(Pause(nomad, TIMEOUT, threading.Event())) as pause:
                found = targets("lock", "note")
                pause.begin(found.before)
                assert "held" in site.in_volume("ls")
                pause.expect_held_throughout()
                pause.end()
                run_after(nomad, found.after, TIMEOUT)
        site.cluster.wait(lambda: "held" not in site.in_volume("ls"), "the end of the lock")
        assert "noted" in site.in_volume("ls")

        for attempt in Retrying(stop=stop_after_attempt(4), reraise=True):
            failing = targets("", "fail").after
            with attempt, pytest.raises(HookError, match="exited with 7; it printed: no room"):
                run_after(nomad, failing, TIMEOUT)
