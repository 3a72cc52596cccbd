"""Pushes in quick succession, some forced, while the cache is deleted now and then.

STORM_PUSHES=120 STORM_SEEDS=6 gives six storms of a minute each.
"""

import os
import random
import shutil
import time

import pytest

from support.command import git
from support.files import READER, WRITER
from support.repository import Repository

PUSHES = int(os.environ.get("STORM_PUSHES", "10"))
SEEDS = int(os.environ.get("STORM_SEEDS", "1"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_loop_comes_to_rest_on_the_last_commit(site, seed):
    chance, repo = random.Random(seed), Repository(site)

    def declare(number):
        site.csi(capability=(WRITER, READER)[number % 2])
        site.csi("recreated", parameters={"pool": str(number % 2)})

    declare(0)
    repo.push()
    loop = site.loop("--path=volumes", "--interval=200ms", source=repo.url)
    loop.until("recreated", "in_sync")
    site.mark("recreated")
    for number in range(1, PUSHES + 1):
        declare(number)
        if number > 1 and chance.random() < 0.3:
            git(repo.work, "reset", "--soft", "HEAD~")
        last = repo.push(f"Edit {number}")
        time.sleep(pause := chance.uniform(0, 0.5))
        if chance.random() < 0.3:
            shutil.rmtree(site.env["VOLWARD_CACHE_DIR"], ignore_errors=True)
        time.sleep(0.5 - pause)

    told = site.run("status", "--wait", last, "--timeout=90s", "--format=json")
    assert (told.json["revision"], told.json["settled"], told.json["error"]) == (last, True, "")
    (capability,) = site.volume()["RequestedCapabilities"]
    assert capability["AccessMode"] == (WRITER, READER)[PUSHES % 2]["access_mode"]
    assert site.has_data("recreated")
    assert loop.stop() == 0
