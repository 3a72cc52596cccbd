"""What the safe defaults cost: the search of git's history, and a growth under a second ID."""

import shutil
import time
from contextlib import closing

from bench import size
from bench.measure import Row, cli, in_turns, seconds, volward
from support.command import git
from support.repository import Repository
from support.site import Site

_COMMITS = 200


def _lost_ledger(site):
    """Each commit grows five volumes, so that all of history is read and nothing is found."""
    size.write(site, range(1000))
    repo, files = Repository(site), sorted(site.folder.rglob("*.hcl"))
    repo.commit()
    for number in range(_COMMITS):
        for file in files[5 * number : 5 * number + 5]:
            file.write_text(file.read_text().replace('GiB"', '0GiB"'))
        repo.commit()
    assert git(repo.work, "rev-list", "--count", "HEAD") == str(_COMMITS + 1)
    plain = shutil.copytree(site.folder, repo.work.parent / "not-in-git")
    own, floor = in_turns(
        lambda: volward("diff", site.folder, env=site.env, expect=1),
        lambda: volward("diff", plain, env=site.env, expect=1),
    )
    work = f"`diff` of 1,000 absent volumes with no ledger, and {_COMMITS} commits to search"
    return Row(work, own, "1 s more", own.seconds <= floor.seconds + 1, floor=f"{floor} (no git)")


def _growth(cluster, folder):
    def measured(how):
        with closing(Site(cluster, folder / str(time.monotonic()))) as site:
            for gib in (1, 2):
                files = [site.csi(f"v{n}", capacity_min=f"{gib}GiB") for n in range(100)]
                if gib == 1:
                    site.apply().expect(0)
            took = how(site, files)
            assert {disk.size for disk in site.disks()} == {2 << 30}
            for volume_id in site.ids():
                site.deregister(volume_id)
            return took

    own, nomad = in_turns(
        lambda: measured(lambda site, _: volward("apply", site.folder, env=site.env)),
        lambda: measured(lambda _, files: cli(cluster, ["volume", "create"], files)),
    )
    baseline = f"{seconds(nomad)} ({nomad / own.seconds:.1f} times)"
    return Row(
        "`apply` grows 100 free volumes", own, "ahead of the CLI", own.seconds < nomad, baseline
    )


def rows(cluster, folder):
    with closing(Site(cluster, folder / "lost")) as site:
        yield _lost_ledger(site)
    yield _growth(cluster, folder)
