import pytest

from guest.harness import cluster
from guest.harness.site import GuestSite


@pytest.fixture(scope="session")
def guest():
    with cluster.started() as started:
        yield started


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
