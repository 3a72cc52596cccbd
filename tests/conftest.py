import gc
import os
import pkgutil
import signal
import sys
import zlib
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from itertools import chain, count, zip_longest
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import volward
from sandbox import programs, stores
from sandbox.cluster import Cluster
from sandbox.habits import HABITS
from support import drivers
from support.backups import Backups
from support.copies import Copies
from support.forks import Forks
from support.proxy import Proxy
from support.receiver import Receiver
from support.repository import Offline, Repository
from support.site import Site

# Each of the two spares the agents about a third of their processor time.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")
# A run in a shell's background ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "200")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws on the constants of each module that is loaded. With all of them loaded, a
# test has the same examples whichever tests ran before it.
for module in pkgutil.walk_packages(volward.__path__, "volward."):
    if module.name != "volward.__main__":
        import_module(module.name)


def pytest_configure(config):
    """Workers inherit the PATH. A missing program is only a warning, as most tests need none."""
    if hasattr(config, "workerinput"):
        return
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(stores.restic_on_path())
    try:
        stack.enter_context(programs.on_path())
    except programs.MissingProgramError as error:
        config.issue_config_time_warning(pytest.PytestWarning(str(error)), stacklevel=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"cluster", "own_cluster"} & set(item.fixturenames):
            item.add_marker(pytest.mark.agents)
    yield  # to the selection by markers
    if hasattr(config, "workerinput"):
        items[:] = _side_by_side(items)
    gc.freeze()  # as the command does, so that the modules are not searched for cycles
    gc.set_threshold(50_000)


def _side_by_side(items):
    """An order for parallel workers: tests that wait beside tests that compute, long ones first."""
    long, short = [], []
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        is_long = "own_cluster" in item.fixturenames or item.get_closest_marker("long")
        (long if is_long else short).append(item)
    # A worker is first handed two tests in a row, which should not both be long.
    return list(filter(None, chain.from_iterable(zip_longest(long, short))))


@pytest.fixture(autouse=True)
def _no_outside_cluster(monkeypatch, tmp_path):
    for name in list(os.environ):
        ours = name.startswith(("NOMAD_", "VOLWARD_", "GITHUB_", "GIT_CONFIG", "NO_COLOR"))
        if ours and name not in ("NOMAD_BINARY", "NOMAD_VERSION"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NOMAD_ADDR", f"unix://{tmp_path}/nobody-listens")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


@pytest.fixture
def files_at_rest(monkeypatch):
    """For tests that edit no file during a pass: no pause between the reads before a removal."""
    monkeypatch.setattr("volward.source.folder.SETTLE_FOR", 0)


@pytest.fixture(scope="session")
def cluster():
    with Cluster(clients=3, plugins=list(HABITS)) as started:
        yield started


@pytest.fixture(scope="session")
def forks():
    with Forks() as started:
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
    sites, numbers = [], count()

    def make(cluster):
        sites.append(made := Site(cluster, tmp_path / f"site{next(numbers)}"))
        return made

    yield make
    for each in sites:
        each.close()


@pytest.fixture
def site(cluster, new_site):
    return new_site(cluster)


@pytest.fixture
def driver(site):
    """`driver("linode")` or `driver(name_limit=32)` gives the ID of a plugin with those habits."""
    return partial(drivers.plugin_for, site)


@pytest.fixture
def copies(site):
    """Gives the site a --copy-image, and a hold on its copy jobs."""
    with Copies(site) as watched:
        yield watched


@pytest.fixture
def backups(site):
    """Gives the site a store, its credentials and a --copy-image, and a hold on its backup jobs."""
    with Backups(site) as started:
        yield started


@pytest.fixture
def proxy(site):
    """Puts a recording proxy between volward and Nomad."""
    with Proxy(site.cluster.address) as started:
        site.env["NOMAD_ADDR"] = started.address
        yield started


@pytest.fixture
def repo(tmp_path):
    """A repository with one volume file, and no cluster."""
    return Repository(Offline(tmp_path))


@pytest.fixture
def forge():
    with Receiver() as started:
        yield started


@pytest.fixture
def chat():
    with Receiver() as started:
        yield started


@pytest.fixture
def volward_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
