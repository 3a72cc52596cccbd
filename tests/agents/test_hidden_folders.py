"""A file in a hidden folder is not applied, and does not count as removed."""

import pytest

from sandbox.cluster import eventually
from support.files import HOUR


def test_the_loop_keeps_the_disk_while_its_file_is_hidden_and_no_longer(site):
    site.csi("kept")
    file = site.csi(volward={"on_remove": "delete", "grace": "0s"})
    site.apply().expect(0)
    disk = site.mark()
    (site.folder / ".parked").mkdir()
    parked = file.rename(site.folder / ".parked" / "old.hcl")
    (problem,) = site.apply("--prune").expect(0).json["problems"]
    assert (problem["file"], site.has_data()) == (str(parked), True)

    loop = site.loop("--prune", "--interval=1s")
    loop.until("kept", "in_sync")
    assert site.has_data()
    parked.unlink()
    eventually(lambda: not disk.folder.exists(), "the removal")


@pytest.mark.parametrize("flags", [(), ("--prune",)], ids=["plain", "prune"])
def test_a_file_that_returns_hidden_within_its_grace_keeps_the_disk(site, files_at_rest, flags):
    site.csi("kept")
    file = site.csi(volward={"on_remove": "delete", "grace": "1h"})
    site.apply().expect(0)
    disk, text = site.mark(), file.read_text()
    file.unlink()
    site.apply("--prune").expect(0)
    parked = site.write(".parked/db.hcl", text)
    site.skip(HOUR)
    (problem,) = site.apply(*flags).expect(0).json["problems"]
    assert (problem["file"], disk.folder.exists()) == (str(parked), True)
    assert "its grace ended" in site.run("retired", "list").out
    parked.unlink()
    site.apply(*flags).expect(0)
    assert not disk.folder.exists()
