"""The status page in a real browser. PICTURE=docs/status.png also saves the README's picture."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from support.files import HOUR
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
    for flag in ("headless", "window-size=1200,640", "no-first-run", f"user-data-dir={tmp_path}/p"):
        options.add_argument(f"--{flag}")
    for feature in ("gpu", "quic", "background-networking", "component-update", "sync"):
        options.add_argument(f"--disable-{feature}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_the_page_shows_trouble_first_and_runs_nothing(site, browser):
    site.cluster.api("PUT", "namespace/shop", {"Name": "shop"})
    site.ns = "shop"
    repo, able = Repository(site), Database(site).plugin_id
    daily = {"plugin_id": able, "volward": {"snapshots": {"every": "24h", "keep": 7}}}

    def declare(pool):
        site.csi("cache", capacity_min="5GiB")
        site.csi("db", capacity_min="200GiB", parameters={"pool": pool}, **daily)
        site.csi("media", plugin_id="offline", capacity_min="2TiB", parameters={"pool": pool})
        site.csi("uploads", capacity_min="50GiB", **daily)

    declare("hdd")
    repo.push()
    site.skip(-3.5 * HOUR)
    site.apply().expect(0)
    loop = site.loop("--path=volumes", "--interval=200ms", source=repo.url)
    loop.until("db", "in_sync")
    site.claim(job="postgres")
    declare("ssd")
    commit = repo.push("Move db and media to the ssd pool")
    loop.until("db", "waiting")

    browser.get(loop.url)
    rows = [
        [cell.text for cell in row.find_elements(By.TAG_NAME, "td")]
        for row in browser.find_elements(By.CSS_SELECTOR, "tbody tr")
    ]
    assert [(row[0], row[1], row[3], row[4]) for row in rows] == [
        ("blocked", "shop/media", "2 TiB", ""),
        ("waiting", "shop/db", "200 GiB", "3 hours ago"),
        ("in sync", "shop/cache", "5 GiB", ""),
        ("in sync", "shop/uploads", "50 GiB", "3 hours ago"),
    ]
    assert "job postgres" in rows[1][5]
    assert browser.find_element(By.ID, "revision").text.startswith(commit[:12])
    assert browser.find_element(By.ID, "leader").text == loop.status["leader"]
    if picture := os.environ.get("PICTURE"):
        browser.save_screenshot(picture)

    hostile = "<img src=x onerror=document.title=1>"
    site.csi(hostile, file="odd.hcl", plugin_id="absent")
    repo.push(hostile)
    loop.until(hostile, "waiting")
    browser.refresh()
    assert browser.find_element(By.TAG_NAME, "body").text.count(hostile) == 2
    assert (browser.title, browser.find_elements(By.CSS_SELECTOR, "img, form, script")) == (
        "volward",
        [],
    )
