"""`window` on a cluster: a removal keeps to it, and the loop acts when it opens."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from sandbox.cluster import eventually
from support.files import HOUR, hcl

ONE, TWO = {"tier": "1"}, {"tier": "2"}


def daily(hours_ahead):
    hour = (datetime.now(UTC) + timedelta(hours=hours_ahead)).hour
    return {"cron": f"0 {hour} * * *", "duration": "2h"}


@pytest.mark.usefixtures("files_at_rest")
@pytest.mark.parametrize("place", ["file", "folder"])
def test_a_removal_keeps_to_the_window_that_its_file_or_its_folder_had(site, place):
    window = {"window": daily(6)}
    site.csi("kept")
    site.csi(
        file="shop/db.hcl", volward={"on_remove": "delete"} | (window if place == "file" else {})
    )
    defaults = site.write("shop/volward.hcl", hcl({"volward": window if place == "folder" else {}}))
    site.apply().expect(0)
    site.remove("shop/db")
    defaults.unlink()

    assert site.apply("--prune").expect(1)["db"]["cause"] == "window"
    assert site.ids() == ["db", "kept"]

    site.write("volward.hcl", hcl({"volward": {"window": {}}}))
    assert site.diff("--prune").of("db")[1] == ("waiting" if place == "file" else "ready")
    site.skip(6 * HOUR)
    site.apply("--prune").expect(0)
    assert len(site.retired()) == 1


@pytest.mark.long
def test_the_loop_acts_when_the_window_opens_with_no_push_and_no_poll(site):
    site.csi(parameters=ONE)
    site.apply().expect(0)
    opens = (time.time() + 10) // 60 * 60 + 60
    minute = datetime.fromtimestamp(opens, UTC).minute
    site.csi(parameters=TWO, volward={"window": {"cron": f"{minute} * * * *", "duration": "5m"}})
    began = []
    site.intercept("CreateVolume", lambda _: began.append(time.time()))

    loop = site.loop("--interval=1h")

    assert "its window opens at" in loop.until("db", "waiting")["reason"]
    eventually(lambda: began, "the window", pause=0.5)
    loop.until("db", "in_sync")
    assert (began[0] >= opens, site.disk().parameters) == (True, TWO)
