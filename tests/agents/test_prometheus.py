"""The metrics, the dashboard's queries and the alert rules, in a real Prometheus."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import requests

from sandbox import binary
from sandbox.agent import free_ports
from sandbox.cluster import eventually
from support import node_stats
from support.files import GIB
from support.receiver import Receiver
from support.snapshots import Database

DEPLOY = Path(__file__).parents[2] / "deploy"
PANELS = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
GRAFANA_FILLS_IN = {"$job": "volward", "$namespace": ".*", "$__rate_interval": "1m"}


@pytest.fixture
def prometheus(tmp_path):
    """Starts one that scrapes a loop, and gives a function that asks its API."""
    started = []

    def start(loop):
        target = {"targets": [loop.url.removeprefix("http://")]}
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(DEPLOY / "alerts.yml")],
            "scrape_configs": [{"job_name": "volward", "static_configs": [target]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
        listen = f"127.0.0.1:{free_ports(1)[0]}"
        command = [
            binary.from_conda_forge("prometheus", "2.34.0"),
            f"--web.listen-address={listen}",
        ]
        started.append(subprocess.Popen(command, cwd=tmp_path))

        def ask(path, **params):
            reply = loop.http.get(f"http://{listen}/api/v1/{path}", params=params, timeout=10)
            if reply.status_code == requests.codes.service_unavailable:
                reply.raise_for_status()
            assert reply.ok, reply.text
            return reply.json()["data"]

        return ask

    yield start
    for each in started:
        each.kill()
        each.wait()


def test_every_panel_has_data_and_the_alerts_tell_what_is_wrong(site, prometheus, backups, proxy):
    Database(site).declare(snapshots={"cron": "@daily"})
    site.csi("web", capacity_min="2GiB", parameters={"tier": "1"})
    site.skip(-40 * 86400)
    site.apply().expect(0)
    site.csi("web", capacity_min="3GiB", parameters={"tier": "2"})
    site.apply().expect(0)
    backups.declare("csi", "saved", backup={"every": "100d", "verify": {"every": "100d"}})
    site.csi("web", capacity_min="3GiB", parameters={"tier": "3"}, volward={"recreate": "never"})
    site.csi('odd "\\ name', file="odd.hcl", plugin_id="absent")
    site.claim()
    node_stats.tell(site, proxy, {"db": 40})
    with Receiver() as chat:
        chat.answer = lambda request: (500,)
        ask = prometheus(loop := site.loop("--interval=200ms", VOLWARD_NOTIFY=chat.apprise))

        def found(title):
            (target,) = next(each for each in PANELS if each["title"] == title)["targets"]
            query = re.sub(r"\$\w+", lambda name: GRAFANA_FILLS_IN[name[0]], target["expr"])
            return eventually(lambda: ask("query", query=query)["result"], title, pause=0.2)

        def values(title, label):
            return {each["metric"].get(label): float(each["value"][1]) for each in found(title)}

        loop.until("web", "blocked")
        assert all(found(panel["title"]) for panel in PANELS)
        assert values("Not in sync", "volume").keys() == {"web", 'odd "\\ name'}
        assert values("Largest volumes", "volume")["web"] == 3 * GIB
        eventually(
            lambda: values("Retired capacity", "plugin") == {"folders": 2 * GIB}, "no scratch"
        )
        assert round(values("Oldest retired disk", "plugin")["folders"] / 86400) == 40

        def raised():
            return {each["labels"]["alertname"] for each in ask("alerts")["alerts"]}

        expected = {"VolwardPluginDown", "VolwardNeedsDecision", "VolwardRetiredDiskForgotten"}
        expected.add("VolwardNotDelivering")
        eventually(lambda: raised() == expected, "the alerts", pause=0.2)
        (group,) = ask("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        served = set(ask("label/__name__/values"))
        assert set(re.findall(r"volward_\w+", (DEPLOY / "alerts.yml").read_text())) <= served
        loop.stop()
        eventually(lambda: "VolwardNoLeader" in raised(), "the alert for no leader", pause=0.2)


def test_a_large_cluster_can_do_without_a_series_for_each_volume(site):
    site.csi(capacity_min="1GiB")
    loop = site.loop("--no-volume-metrics")
    loop.until("db", "in_sync")
    total = f'volward_capacity_bytes{{namespace="{site.ns}",plugin="folders"}}'
    assert (loop.metric(total), 'volume="db"' in loop.get("/metrics").text) == (GIB, False)
