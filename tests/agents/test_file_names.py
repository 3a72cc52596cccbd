"""Names of files and folders that are not UTF-8."""

import os

import pytest

from sandbox.cluster import eventually
from support.command import run
from support.files import csi_file
from support.repository import Repository

ODD, SHOWN = os.fsdecode(b"caf\xe9"), r"caf\xe9"


@pytest.mark.parametrize("command", ["validate", "render"])
def test_the_name_is_shown_with_an_escape(tmp_path, command):
    (folder := tmp_path / ODD).mkdir()
    (folder / f"{ODD}.hcl").write_text(csi_file(capacty_min="1G"))
    result = run(command, folder).expect(2)
    assert f"{SHOWN}/{SHOWN}.hcl:" in result.out + result.err
    assert f"{SHOWN}/none: no such" in run(command, folder / "none").expect(2).err


def test_such_a_file_is_applied_and_pruned_like_any_other(site):
    site.folder = site.folder.rename(site.folder.with_name(ODD))
    file = site.csi("odd", file=f"{ODD}.hcl", volward={"on_remove": "delete", "grace": "0s"})
    site.csi()
    assert site.diff().expect(1)["odd"]["file"].endswith(f"{SHOWN}/{SHOWN}.hcl")
    for form in ("text", "markdown"):
        assert "odd" in site.run("diff", site.folder, f"--format={form}").expect(1).out
    site.apply().expect(0)
    site.apply("--prune").expect(0)
    assert site.ids() == ["db", "odd"]
    file.unlink()
    site.apply("--prune").expect(0)
    assert site.ids() == ["db"]


@pytest.mark.parametrize("remote", [False, True])
def test_the_loop_goes_on_and_reports_them(site, remote):
    repo = Repository(site)
    site.csi("odd", file=f"{ODD}/{ODD}.hcl")
    site.csi("broken", file=f"{ODD}.hcl", capacty_min="1G")
    (site.folder / f"link-{ODD}").symlink_to("nowhere")
    repo.push(ODD)
    loop = site.loop("--path=volumes", source=repo.url if remote else repo.work)
    assert loop.until("odd", "in_sync")["file"].endswith(f"{SHOWN}/{SHOWN}.hcl")
    assert f"{SHOWN}.hcl" in loop.get("/").text
    eventually(lambda: f"{SHOWN}.hcl" in site.run("status").out, "the status")
    link, problem = site.run("status", "--format=json").expect(2).json["problems"]
    assert link["file"].endswith(f"link-{SHOWN}")
    assert (problem["file"].endswith(f"{SHOWN}.hcl"), loop.stop()) == (True, 0)
