"""The status page in a real browser. PICTURES=FOLDER saves what it shows, as for the README."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.expected_conditions import staleness_of
from selenium.webdriver.support.ui import Select, WebDriverWait

from sandbox.cluster import eventually
from support import node_stats
from support.files import HOUR
from support.proxy import DROP
from support.repository import Repository
from support.snapshots import Database

pytestmark = pytest.mark.browser


@pytest.fixture
def browser(tmp_path):
    chromium, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    assert chromium, "install chromium"
    assert driver, "install chromedriver"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (
        "headless",
        "window-size=1200,1000",
        "no-first-run",
        f"user-data-dir={tmp_path}/p",
    ):
        options.add_argument(f"--{flag}")
    for feature in ("gpu", "quic", "background-networking", "component-update", "sync"):
        options.add_argument(f"--disable-{feature}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def cells(browser, table):
    rows = browser.find_elements(By.CSS_SELECTOR, f"{table} tbody tr")
    return [[cell.text for cell in row.find_elements(By.TAG_NAME, "td")] for row in rows]


def text(browser, selector):
    return [each.text for each in browser.find_elements(By.CSS_SELECTOR, selector)]


def follow(browser, element):
    element.click()
    WebDriverWait(browser, 30).until(staleness_of(element))


def sign_in(browser, loop):
    browser.get(loop.url)
    assert (browser.title, fits_a_phone(browser, "sign-in")) == ("Sign in to volward", True)
    browser.find_element(By.NAME, "token").send_keys(loop.token)
    follow(browser, browser.find_element(By.TAG_NAME, "button"))


def save(browser, name):
    if folder := os.environ.get("PICTURES"):
        browser.save_screenshot(f"{folder}/{name}.png")


def save_in_the_dark(browser, name):
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": dark})
    save(browser, f"{name}-dark")
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


def fits_a_phone(browser, name):
    phone = {"width": 360, "height": 1400, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    save(browser, f"{name}-phone")
    width = browser.execute_script("return document.documentElement.scrollWidth")
    save_in_the_dark(browser, f"{name}-phone")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    return width <= 360


def test_the_page_opens_on_trouble_leads_to_each_volume_and_runs_nothing(site, proxy, browser):
    site.cluster.api("PUT", "namespace/shop", {"Name": "shop"})
    site.ns = "shop"
    repo, able = Repository(site), Database(site).plugin_id
    daily = {"plugin_id": able, "volward": {"snapshots": {"every": "24h", "keep": 7}}}

    def declare(pool, media_pool="hdd"):
        site.csi("cache", capacity_min="5GiB")
        site.csi("db", capacity_min="200GiB", parameters={"pool": pool}, **daily)
        site.csi("media", plugin_id="offline", capacity_min="2TiB", parameters={"pool": media_pool})
        site.csi("uploads", capacity_min="50GiB", **daily)

    site.skip(-3.5 * HOUR)
    for pool in ("slow", "hdd"):
        declare(pool)
        repo.push(f"Put db in the {pool} pool")
        site.apply().expect(0)
    site.claim(job="postgres")
    site.claim("uploads", job="web")
    node_stats.tell(site, proxy, {"db": 61, "uploads": 93})
    loop = site.loop("--path=volumes", "--interval=200ms", source=repo.url)
    eventually(lambda: loop.until("db", "in_sync")["measured_at"], "a reading")
    declare("ssd", "ssd")
    commit = repo.push("Move db and media to the ssd pool")
    loop.until("db", "waiting")

    sign_in(browser, loop)
    save(browser, "status")
    assert text(browser, "#attention .card a") == ["shop/media", "shop/db", "shop/uploads"]
    rows = cells(browser, "#volumes")
    assert [(row[0], row[1], row[3]) for row in rows] == [
        ("blocked", "shop/media", "2 TiB"),
        ("waiting", "shop/db", "200 GiB"),
        ("in sync", "shop/uploads", "50 GiB"),
        ("in sync", "shop/cache", "5 GiB"),
    ]
    assert rows[2][4:6] == ["46.5 GiB, 93%", "3 hours ago"]
    assert [able, "2", "250 GiB", "200 GiB", ""] in cells(browser, "#capacity")
    assert browser.find_element(By.ID, "revision").text.startswith(commit[:12])
    assert browser.find_element(By.ID, "leader").text == loop.status["leader"]
    assert fits_a_phone(browser, "status")
    save_in_the_dark(browser, "status")
    follow(browser, browser.find_element(By.LINK_TEXT, "Used"))
    assert text(browser, "#volumes .name")[:2] == ["shop/uploads", "shop/db"]

    follow(browser, browser.find_element(By.LINK_TEXT, "shop/db"))
    save(browser, "volume")
    assert text(browser, "#disk") == [site.disk().id]
    assert text(browser, "#fields .differs td")[1:] == ["ssd", "hdd"]
    assert "postgres" in text(browser, ".job")[0]
    assert "Put db in the hdd pool" in text(browser, "#history .card")[0]
    assert [row[0] for row in cells(browser, "#retired")] == site.retired()
    assert cells(browser, "#snapshots")
    assert fits_a_phone(browser, "volume")

    hostile = "<img src=x onerror=document.title=1>&id=#"
    site.csi(hostile, file="odd.hcl", plugin_id="absent" * 20)
    repo.push(hostile)
    loop.until(hostile, "waiting")
    browser.get(loop.url)
    assert (browser.title, text(browser, "img, script")) == ("volward", [])
    assert fits_a_phone(browser, "long-plugin")
    follow(browser, browser.find_element(By.PARTIAL_LINK_TEXT, hostile))
    assert (hostile in text(browser, "h2")[0], text(browser, "img, script")) == (True, [])
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []

    proxy.before = lambda _: DROP
    eventually(lambda: loop.status["error"], "the outage")
    browser.get(loop.url)
    save(browser, "outage")
    assert (text(browser, "#volumes .state").count("unknown"), text(browser, ".in_sync")) == (2, [])


def test_search_filters_and_pages_reach_each_of_many_volumes(site, browser):
    for number in range(230):
        site.csi(f"v{number:03}", plugin_id="absent" if number % 2 else "folders")
    loop = site.loop("--interval=1s")
    loop.until("v228", "in_sync")
    sign_in(browser, loop)
    seen = text(browser, "#volumes .name")
    while following := browser.find_elements(By.LINK_TEXT, "Next"):
        follow(browser, following[0])
        seen += text(browser, "#volumes .name")
    assert sorted(seen) == [f"{site.ns}/v{number:03}" for number in range(230)]

    browser.get(f"{loop.url}/?page=2")
    presses = 0
    while browser.switch_to.active_element.text != "Next":
        browser.switch_to.active_element.send_keys(Keys.TAB)
        presses += 1
    assert presses < 20
    follow(browser, browser.find_element(By.LINK_TEXT, "Keep reloading"))
    browser.find_element(By.NAME, "q").send_keys("V11")
    site.csi("v230")
    eventually(
        lambda: "of 231; page 2" in browser.execute_script("return document.body.innerText"), "it"
    )
    Select(browser.find_element(By.NAME, "plugin")).select_by_value("folders")
    follow(browser, browser.find_element(By.CSS_SELECTOR, "[role=search] button"))
    assert text(browser, "#volumes .name") == [f"{site.ns}/v11{last}" for last in "02468"]

    assert browser.execute_script("return document.cookie") == ""
    follow(browser, browser.find_element(By.CSS_SELECTOR, "#sign-out button"))
    assert (browser.title, browser.get_cookies()) == ("Sign in to volward", [])


def test_a_copy_under_way_shows(site, copies, browser):
    site.csi(parameters={"tier": "1"})
    site.apply().expect(0)
    site.mark()
    copies.hold_at = "before"
    site.csi(plugin_id="offline", volward={"copy": "job"})
    loop = site.loop()
    copies.held()
    eventually(lambda: any(row["cause"] == "copying" for row in loop.status["volumes"]), "a copy")
    sign_in(browser, loop)
    save(browser, "copy")
    assert text(browser, "#under-way .card a") == [f"{site.ns}/db"]
