import os

import pytest
from hypothesis import HealthCheck, settings

from sandbox.cluster import Cluster
from sandbox.plugin import HABITS
from support.proxy import Proxy
from support.site import Site

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "200")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"cluster", "own_cluster"} & set(item.fixturenames):
            item.add_marker(pytest.mark.agents)


@pytest.fixture(autouse=True)
def _no_outside_cluster(monkeypatch, tmp_path):
    for name in list(os.environ):
        ours = name.startswith(("NOMAD_", "VOLWARD_", "GITHUB_", "GIT_CONFIG", "NO_COLOR"))
        if ours and name not in ("NOMAD_BINARY", "NOMAD_VERSION"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NOMAD_ADDR", f"unix://{tmp_path}/nobody-listens")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


@pytest.fixture(scope="session")
def cluster():
    with Cluster(clients=3, plugins=list(HABITS)) as started:
        yield started


@pytest.fixture
def own_cluster():
    """Starts a cluster for a test that breaks it."""
    started = []

    def start(**how):
        started.append(Cluster(**how).__enter__())
        return started[-1]

    yield start
    for each in started:
        each.__exit__()


@pytest.fixture
def new_site(tmp_path):
    sites = []

    def make(cluster):
        sites.append(Site(cluster, tmp_path / f"site{len(sites)}"))
        return sites[-1]

    yield make
    for each in sites:
        each.close()


@pytest.fixture
def site(cluster, new_site):
    return new_site(cluster)


@pytest.fixture
def proxy(site):
    """Puts a recording proxy between volward and Nomad."""
    with Proxy(site.cluster.address) as started:
        site.env["NOMAD_ADDR"] = started.address
        yield started
