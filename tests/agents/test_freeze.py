"""`freeze` and `thaw`: nothing new begins, in any copy, and everybody can see why."""

from sandbox.cluster import eventually
from support.files import GIB, HOUR


def test_apply_waits_and_diff_tells_who_why_and_until_when(site):
    site.csi()
    site.run("freeze", "--reason=firmware `update`", "--for=2h", "--by=ops").expect(0)

    waiting = site.apply().expect(1)
    assert (waiting["db"]["state"], waiting["db"]["cause"], site.ids()) == ("waiting", "frozen", [])
    told = site.diff(NOMAD_TOKEN=site.token("diff")).json["freeze"]
    assert (told["by"], told["reason"]) == ("ops", "firmware `update`")
    assert told["until"] == told["since"] + 2 * HOUR
    for form in ("text", "markdown"):
        assert "frozen by ops until 20" in site.run("diff", site.folder, f"--format={form}").out

    site.skip(2 * HOUR)
    assert site.apply().expect(0).json["freeze"] is None
    assert "is not frozen" in site.run("thaw").expect(0).out


def test_it_outlasts_a_failover_and_the_loop_goes_on_at_the_thaw(site):
    site.csi(capacity_min="1GiB")
    first, token = site.loop("--interval=1s"), site.token("apply")
    first.until("db", "in_sync")
    site.run("freeze", '--reason=<b>"disks"', "--by=ops", NOMAD_TOKEN=token).expect(0)
    eventually(lambda: first.metric("volward_frozen") == 1, "the metric")
    site.csi(capacity_min="2GiB")
    second = site.loop("--interval=1h")
    assert first.stop() == 0
    eventually(lambda: second.metric("volward_frozen") == 1, "the next leader")

    assert "frozen by ops" in second.until("db", "waiting")["reason"]
    assert f'until volward thaw --name {site.ns}: <b>"disks"' in site.run("status").out
    assert f"until volward thaw --name {site.ns}: &lt;b&gt;" in second.get("/").text
    assert second.metric("volward_freeze_until_timestamp_seconds") == float("inf")
    assert site.disk().size == GIB

    assert "thawed" in site.run("thaw", NOMAD_TOKEN=token).expect(0).out
    second.until("db", "in_sync")
    assert (site.disk().size, second.metric("volward_frozen")) == (2 * GIB, 0)


def test_a_damaged_freeze_holds_until_it_is_thawed(site):
    site.csi()
    site.cluster.api("PUT", f"var/volward/{site.ns}/freeze", {"Items": {"freeze": "{"}})
    assert "is damaged" in site.apply().expect(1).words("db")
    site.run("thaw").expect(0)
    site.apply().expect(0)


def test_a_token_that_cannot_read_the_freeze_changes_nothing(site):
    site.csi()
    denied = f'path "volward/{site.ns}/freeze" {{ capabilities = ["deny"] }}'
    hidden = f'namespace "default" {{ variables {{\n{denied}\n}} }}'
    token = site.token("apply", hidden)
    for command in (site.diff, site.apply):
        refused = command(NOMAD_TOKEN=token).expect(2)
        assert f'lacks "read" on Variable volward/{site.ns}/freeze' in refused.err
    assert site.ids() == []
    assert 'lacks "write"' in site.run("freeze", NOMAD_TOKEN=token).expect(2).err


def test_a_length_needs_its_unit(site):
    assert "not a duration" in site.run("freeze", "--for=2").expect(2).err


def test_a_name_with_no_ledger_is_probably_a_slip(site):
    assert "has no ledger" in site.run("freeze").expect(0).err


def test_an_environment_with_no_ledger_is_an_error(site):
    assert "nothing is frozen" in site.run("freeze", "--environment=prdo").expect(2).err
    assert not site.variables()


def test_an_export_has_the_freeze(site, tmp_path):
    site.csi()
    site.apply().expect(0)
    frozen = site.run("freeze", "--format=json").expect(0).json["freeze"]
    (tmp_path / "state.json").write_text(site.run("state", "export").expect(0).out)
    site.lose_ledger()
    site.run("state", "import", tmp_path / "state.json").expect(0)
    assert site.diff().json["freeze"] == frozen
