"""What a copy job says that it copied, and what it never says."""

import pytest

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]


def on(site, node, **fields):
    site.host(plugin_id="mkdir", node_id=site.cluster.node_id(node), **fields)


def test_a_move_tells_its_files_and_a_source_that_has_since_lost_its_mount_is_blocked(site, copies):
    name = site.name("data")
    on(site, "n1")
    site.apply().expect(0)
    for file in ("a", "b"):
        (site.host_folder() / file).write_bytes(b"x" * 4096)
    on(site, "n2")
    assert "the job copied 2 files, 8 KiB" in site.apply().expect(0).words(name)
    assert "2 files, 8 KiB" in site.run("history", name).out

    unmounted = site.host_folder()
    for file in ("a", "b"):
        (unmounted / file).unlink()
    on(site, "n3")
    blocked = site.apply().expect(3)
    assert (blocked[name]["cause"], "had 2 files" in blocked.words(name)) == ("no_source", True)
    assert site.host_folder() == unmounted

    on(site, "n3", volward={"discard_once": site.token_in(blocked, name)})
    assert site.apply().expect(0)[name]["data"] == "retired"


def test_a_mount_error_shows_no_secret_of_a_source_that_has_no_file_here(site, copies):
    secret = "Zq81-only-nomad-knows"
    site.cluster.cli("volume", "create", site.csi("src", file="src.by-hand", secrets={"k": secret}))
    site.fail("NodePublishVolume", "INTERNAL", detail=f"mount -o pass={secret}", disk="src")
    site.csi(volward={"clone_from": "src", "copy": "job"})
    failed = site.apply().expect(2)
    assert "the plugin answered Internal" in failed.words("db")
    shown = [failed, site.run("diff", site.folder, "--format=markdown"), site.run("history")]
    everything = repr([*shown, site.run("state", "export"), site.variables()])
    assert "only-nomad-knows" not in everything
