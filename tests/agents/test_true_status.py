"""The page, `status` and `show` in times of trouble: none of them says "in sync" on a guess."""

import re
import secrets
import threading

import pytest

from agents.test_usage import row, words
from sandbox.cluster import eventually
from support.proxy import DROP
from support.repository import Repository
from support.service import RESTARTS, Service


def is_doubted(loop):
    pages = words(loop.get("/")), words(loop.get("/volume?id=db"))
    is_told = all("cannot tell whether" in page and "unknown" in page for page in pages)
    return is_told and not any(
        re.search("No volumes|Nothing needs|[0-9] in sync", p) for p in pages
    )


@pytest.mark.long
@pytest.mark.parametrize("trouble", ["is down", "hangs"])
def test_while_nomad_is_away_each_copy_shows_what_it_knew_and_when(site, proxy, trouble):
    site.csi()
    leader = site.loop("--interval=200ms")
    leader.until("db", "in_sync")
    standby, over = site.loop(), threading.Event()
    standby.until("db", "in_sync")
    began = site.now()
    proxy.before = lambda _: (trouble == "hangs" and over.wait() and None) or DROP
    try:
        for loop in (standby, leader):
            eventually(lambda loop=loop: is_doubted(loop), "the doubt")
            assert "The history could not be read" in words(loop.get("/volume?id=db"))
            assert loop.status["as_of"] == pytest.approx(began, abs=5)
    finally:
        over.set()


def test_with_the_remote_gone_nothing_is_called_in_sync(site):
    repo = Repository(site)
    site.csi()
    repo.push()
    loop = site.loop("--path=volumes", "--interval=200ms", source=repo.url)
    loop.until("db", "in_sync")
    repo.bare.rename(repo.bare.with_name("gone"))
    eventually(lambda: is_doubted(loop), "the doubt")
    assert re.search(r"As of .*\n(.|\n)*^unknown +csi", site.run("status").expect(2).out, re.M)


@pytest.mark.parametrize("broken", ["shop/db.hcl", "volward.hcl"])
def test_a_typo_fails_its_volume_and_hides_none(site, broken):
    site.csi(file="shop/db.hcl", capacity_min="3GiB")
    leader = site.loop("--interval=200ms")
    leader.until("db", "in_sync")
    site.write(broken, "volward {")
    failed = leader.until("db", "failed")
    assert (failed["size"], f"{broken}:1" in failed["reason"]) == (3 << 30, True)
    assert site.loop().until("db", "failed") == failed
    assert f"failed {site.ns}/db" in words(leader.get("/volume?id=db"))
    assert (
        site.run("show", "db", site.folder, "--format=json").json["volumes"][0]["state"] == "failed"
    )


def test_a_wait_that_cannot_end_by_itself_needs_a_person(site):
    site.csi(parameters={"pool": "hdd"})
    site.apply().expect(0)
    site.claim()
    site.csi(parameters={"pool": "ssd"})
    site.csi("typo", plugin_id="foldres")
    leader = site.loop()
    leader.until("db", "waiting")
    standby = site.loop()
    standby.until("db", "waiting")
    for loop in (leader, standby):
        attention = words(loop.get("/")).partition("Needs a person")[2].partition("Capacity")[0]
        assert re.search("Plugin foldres is down.*restart_jobs = .*app.*/typo", attention)
        assert "parameters.pool ssd hdd" in words(loop.get("/volume?id=db"))


def test_a_standby_has_every_volume_although_the_trouble_overflows_the_status(site):
    site.csi()
    for number in range(250):
        site.csi(f"v{number}-{secrets.token_hex(40)}", file=f"{number}.hcl", plugin_id="absent")
    leader = site.loop()
    leader.until("db", "in_sync")
    standby = site.loop()
    eventually(lambda: standby.status["volumes"] == leader.status["volumes"], "the standby")
    told = site.run("status", "--format=json", NOMAD_TOKEN=site.token("diff")).json
    assert (len(told["volumes"]), told["omitted"]) == (251, 0)


def test_a_removed_volume_is_listed_for_its_grace_and_called_retired(site):
    site.csi(volward={"on_remove": "delete"})
    site.csi("other")
    site.apply().expect(0)
    site.remove("db")
    assert re.search(r"- retired +csi", site.run("apply", site.folder, "--prune").expect(0).out)
    loop = site.loop("--prune")
    assert "its disk is kept until 20" in loop.until("db", "paused")["reason"]
    assert f"removed {site.ns}/db" in words(loop.get("/?q=db"))
    assert re.search("State +removed", site.run("show", "db", site.folder).out)


def test_the_alert_for_a_lost_disk_clears_with_the_command_that_it_prints(site):
    site.csi()
    loop = site.loop("--interval=200ms")
    loop.until("db", "in_sync")
    site.cluster.api("DELETE", "volume/csi/db/delete", namespace=site.ns)
    command = eventually(
        lambda: re.search(r"volward (retired purge \S+ --name \S+)", words(loop.get("/"))), "it"
    )
    assert "it is lost" in words(loop.get("/volume?id=db"))
    site.run(*command[1].split()).expect(0)
    eventually(lambda: "Nothing needs a person" in words(loop.get("/")), "the alert to clear")


def test_an_id_in_two_namespaces_is_a_choice_and_no_character_reverses_the_page(site):
    site.csi(file="a\u202eb.hcl")
    site.csi(file="other.hcl", namespace="absent", name="other")
    loop = site.loop()
    eventually(lambda: len(loop.status["volumes"]) == 2, "the volumes")
    several = loop.get("/volume?id=db")
    assert (several.status_code, "absent/db" in several.text) == (300, True)
    one = loop.get(f"/volume?id=db&namespace={site.ns}").text
    assert ("\u202e" in one, "a\\u202eb" in one) == (False, True)


def test_status_says_each_thing_once_in_short_lines_and_agrees_with_the_history(site):
    if site.cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")
    site.csi(parameters={"pool": "hdd"}, volward=RESTARTS)
    site.csi("web", capacity_min="5GiB")
    site.apply().expect(0)
    Service(site).start()
    site.csi(parameters={"pool": "ssd"}, volward=RESTARTS)
    noted = re.search(r"again after (\w+)", site.apply().expect(0).words("db"))[1]
    assert f"was down for {noted}\n" in site.run("history", "db").out

    site.csi(parameters={"pool": "nvme"})
    site.csi("web", capacity_min="8GiB")
    site.run("freeze").expect(0)
    loop = site.loop()
    eventually(lambda: row(loop.status, "web").get("cause") == "frozen", "the wait")
    lines = eventually(lambda: site.run("status").out.partition("STATE")[2].splitlines(), "it")
    assert (max(map(len, lines)) <= 100, "".join(lines).count("8 GiB")) == (True, 1)
