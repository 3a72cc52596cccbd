import pytest

from guest.harness import cluster
from guest.harness.site import GuestSite


@pytest.fixture(scope="session")
def guest():
    with cluster.started() as started:
        yield started


@pytest.fixture(autouse=True)
def _fewer_passes(monkeypatch):
    """At its usual pace, `apply` takes half of the guest's processor from the job it waits for."""
    monkeypatch.setattr("volward.plan.rules.batch.LOOK_EVERY", 2 * cluster.PAUSE)
    monkeypatch.setattr("volward.plan.backups.steps._LOOK_EVERY", 2 * cluster.PAUSE)


@pytest.fixture
def new_site(guest, tmp_path):
    sites = []

    def make():
        sites.append(GuestSite(guest, tmp_path / f"site{len(sites)}"))
        return sites[-1]

    yield make
    for each in sites:
        each.close()


@pytest.fixture
def site(new_site):
    return new_site()
