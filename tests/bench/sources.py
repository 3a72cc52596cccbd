"""What a large repository, and an environment in each file, add."""

import os
import shutil
import time
from contextlib import closing

from bench import latency, size
from bench.measure import Row, in_turns, seconds, volward
from sandbox.cluster import eventually
from support.command import git
from support.files import MIB
from support.repository import Repository
from support.site import Site

# The values stay as they are, so that both plans are empty.
_OVERLAY = """
volward {
  environment "prod" {
    plugin_id    = "folders"
    recreate     = "never"
    max_capacity = "%dGiB"
  }
}
"""


def _overlay(site):
    overlaid = shutil.copytree(site.folder, site.folder.parent / "overlaid")
    for number, file in enumerate(overlaid.rglob("*.hcl")):
        file.write_text(file.read_text() + _OVERLAY % (100 + number))
    own, plain = in_turns(
        lambda: volward("diff", overlaid, "--environment=prod", env=site.env),
        lambda: volward("diff", site.folder, env=site.env),
    )
    work, met = "Cold `diff` of 1,000, each with an overlay", own.seconds <= 1.2 * plain.seconds
    return Row(work, own, "a fifth more", met, floor=f"{plain} (with none)")


def _first_pass(site, repo):
    shutil.rmtree(site.env["VOLWARD_CACHE_DIR"], ignore_errors=True)
    began = time.perf_counter()
    loop = latency.operator(site, repo)
    eventually(lambda: loop.metric('volward_passes_total{result="in_sync"}'), "the first pass")
    took = time.perf_counter() - began
    loop.stop()
    return took


def _monorepo(site, large):
    """1,024 files of 1 MiB, beside the same volumes."""
    repos = Repository(site), Repository(large)
    shutil.copytree(site.folder, large.folder, dirs_exist_ok=True)
    for each in (repos[1].work, repos[1].bare):
        git(each, "config", "core.compression", "0")
        git(each, "config", "core.bigFileThreshold", "512k")
    for number in range(1024):
        (file := repos[1].work / f"assets/{number // 32}/{number}.bin").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_bytes(os.urandom(MIB))
    git(repos[1].work, "add", "assets")
    for repo in repos:
        git(repo.bare, "config", "uploadpack.allowFilter", "true")
        repo.push()
    os.sync()

    def timed(own, repo):
        took = _first_pass(own, repo)
        own.lose_ledger()
        return took

    plain, own = in_turns(lambda: timed(site, repos[0]), lambda: timed(large, repos[1]))
    work = "Start to first pass, 1,000 beside 1 GiB of other files"
    return Row(work, seconds(own), "twice", own <= 2 * plain, floor=f"{seconds(plain)} (without)")


def rows(cluster, folder):
    with (
        closing(Site(cluster, folder / "a")) as site,
        closing(Site(cluster, folder / "b")) as large,
    ):
        size.seed(site, range(1000))
        yield _overlay(site)
        yield _monorepo(site, large)
        for volume_id in site.ids():
            site.deregister(volume_id)
