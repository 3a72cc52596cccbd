"""How full each disk is, in every view, and a disk that grows by itself."""

import re
import shutil
import threading

import pytest

from sandbox.cluster import eventually
from support import node_stats
from support.files import GIB
from support.receiver import Receiver

GROWS = {"grow": {"above": "80%", "by": "50%"}, "max_capacity": "20GiB"}
FIGURES = "used_bytes", "available_bytes", "inodes_used_percent", "measured_at"


def words(reply):
    return " ".join(re.sub("<style.*</style>|<[^>]*>", " ", reply.text, flags=re.S).split())


def row(status, volume="db"):
    return next((each for each in status["volumes"] if each["id"] == volume), {})


def mounted(site, proxy, percent, **settings):
    site.csi(capacity_min="10GiB", volward=settings or None)
    site.apply().expect(0)
    site.claim()
    node_stats.tell(site, proxy, {"db": percent})


@pytest.mark.long
def test_a_folder_shows_the_free_space_that_a_real_client_reports(site):
    site.host(plugin_id="mkdir")
    site.apply().expect(0)
    show = "show", site.name("data"), site.folder
    reader = {"NOMAD_TOKEN": site.token("diff")}
    (shown,) = site.run(*show, "--format=json", **reader).expect(0).json["volumes"]
    free = shutil.disk_usage(site.host_folder()).free
    assert (shown["used_bytes"], shown["available_bytes"]) == (None, pytest.approx(free, rel=0.2))
    assert "free on a shared file system" in site.run(*show).out


def test_every_view_has_the_same_figures_and_unknown_is_never_zero(site, proxy):
    site.csi("idle")
    mounted(site, proxy, 95)
    leader = site.loop()
    measured = eventually(lambda: (r := row(leader.status)).get("measured_at") and r, "a reading")
    standby, reader = site.loop(), {"NOMAD_TOKEN": site.token("diff")}
    assert (measured["used_bytes"], measured["available_bytes"]) == (9.5 * GIB, GIB / 2)

    eventually(lambda: row(standby.status) == row(leader.status), "the standby")
    told = site.run("status", "--format=json", **reader).expect(0).json
    assert (row(told), [row(told, "idle")[each] for each in FIGURES]) == (measured, [None] * 4)
    line = 'capacity_min = "13GiB"'
    for text in (site.run("status").out, site.run("show", "db", site.folder).out):
        assert ("9.5 GiB, 95%" in text, text.count(line)) == (True, 1)
    for loop in (leader, standby):
        assert re.search("Needs a person nearly full .*95% .*13GiB", words(loop.get("/")))
        assert "<meter" in loop.get("/volume?id=db").text
    assert re.search("/db .*/idle", words(leader.get("/?sort=used")))
    labels = f'{{namespace="{site.ns}",node="",type="csi",volume="%s"}}'
    assert [leader.metric("volward_volume_used_percent" + labels % v) for v in ("db", "idle")] == [
        95,
        None,
    ]


def test_a_node_that_hangs_delays_no_change(site, proxy):
    mounted(site, proxy, 10, **GROWS)
    asked, over = threading.Event(), threading.Event()
    proxy.before = lambda r: (
        (asked.set() or over.wait()) and None if r.path == "client/stats" else None
    )
    try:
        loop = site.loop("--interval=200ms")
        assert asked.wait(30)
        site.csi("new")
        loop.until("new", "in_sync")
        assert row(loop.status)["measured_at"] is None
        site.diff().expect(0)
    finally:
        over.set()


def test_diff_names_a_growth_and_apply_makes_it_without_a_commit(site, proxy):
    mounted(site, proxy, 85, **GROWS)
    foretold = site.diff().expect(1)
    assert (foretold["db"]["action"], foretold["db"]["cause"]) == ("expand", "full")

    site.apply("--plan-id", foretold.json["plan_id"]).expect(0)

    assert site.disk().size == 15 * GIB
    assert "rests" in site.apply().expect(0).words("db")
    (event,) = site.run("history", "db", "--format=json").json[1:]
    assert (event["action"], event["cause"], event["author"]) == ("expand", "full", "")
    assert "85% full: 10 GiB -> 15 GiB" in site.run("history", "db").out


def test_the_loop_grows_a_disk_and_tells_of_it(site, proxy):
    mounted(site, proxy, 85, **GROWS)
    with Receiver() as chat:
        site.loop(VOLWARD_NOTIFY=chat.apprise)
        eventually(lambda: "85% full" in str(chat.requests), "a message")
    assert site.disk().size == 15 * GIB
