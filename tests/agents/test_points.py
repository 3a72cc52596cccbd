"""Recovery points on real agents: one name, one commit to restore, and one command to undo."""

from contextlib import closing

import pytest

from support.hooked import VOLUMES, Hooked
from support.service import RESTARTS, stops
from support.site import Site
from support.snapshots import Database, data_in

pytestmark = pytest.mark.usefixtures("files_at_rest")


def on_friday(site, members=0):
    """Gives the app, and the name of its point of Monday."""
    if site.cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")
    app = Hooked(site, members).start()
    app.write("monday")
    (point,) = {each["point"] for each in app.create().expect(0).json}
    app.write("friday")
    return app, point


def test_a_point_is_restored_by_one_line_in_each_file_and_undone_by_one_command(site):
    app, point = on_friday(site)
    row = site.run("snapshot", "list", "awal").expect(0).out.splitlines()[1]
    assert row.split()[:2] == [point, f"{site.ns}/data,{site.ns}/awal"]
    app.declare("data", restore_from=point, **RESTARTS)
    app.declare("awal", **RESTARTS)

    held = site.apply().expect(3)

    for each in VOLUMES:
        assert (held[each]["state"], held[each]["cause"]) == ("blocked", "together")
        assert f'restore_from = "{point}"' in held[each]["reason"]
    assert (app.days, stops(site)) == ({"friday"}, 0)
    app.declare(restore_from=point, **RESTARTS)
    site.skip(2 * 3600 + 60)
    assert "2 hours ago; its hooks ran" in site.diff().expect(1).words("awal")
    site.skip(-2 * 3600 - 60)
    site.apply().expect(0)
    assert (app.days, stops(site)) == ({"monday"}, 1)
    assert "spent" not in site.diff().expect(0).out
    assert f'"{point}#2"' in site.run("show", "data", site.folder).expect(0).out
    site.release()
    site.run("retired", "restore", *VOLUMES, site.folder).expect(0)
    assert app.days == {"friday"}
    site.apply().expect(0)


def test_a_set_is_restored_by_its_point_with_no_list(site):
    app, point = on_friday(site, members=2)
    app.declare(restore_from=point, **RESTARTS)

    site.apply().expect(0)

    live = [each for each in site.ids() if each not in site.retired()]
    assert [data_in(site.disk(each)) for each in live] == ["monday"] * 4
    assert stops(site) == 1


def test_a_new_volume_opens_last_nights_data_beside_the_live_one(site):
    app, point = on_friday(site)
    site.csi("old", plugin_id=app.plugin_id, volward={"restore_from": point})
    assert f'"{site.ns}/data@{point}"' in site.diff().expect(3)["old"]["reason"]
    site.csi("old", plugin_id=app.plugin_id, volward={"restore_from": f"data@{point}"})

    site.apply().expect(0)

    assert (data_in(site.disk("old")), app.days, stops(site)) == ("monday", {"friday"}, 0)


def test_a_point_is_deleted_whole_or_not_at_all(site):
    app, point = on_friday(site)
    wal = app.listed()[1]["name"]
    app.declare("awal", restore_from=wal)

    site.run("snapshot", "delete", point, site.folder).expect(3)

    assert len(site.snapshots()) == 2
    app.declare()
    assert len(app.run("snapshot", "delete", point, site.folder).expect(0).json) == 2
    assert app.expect_order() == []


def test_volumes_of_no_one_job_are_one_point_if_they_are_named_together(site):
    db = Database(site)
    db.declare("other")
    db.start()

    one, other = db.command("create", "db", "other", site.folder).expect(0).json

    assert one["point"] == other["point"] not in (one["name"], other["name"])
    assert "no volume othre" in db.command("create", "db", "othre", site.folder).expect(2).err


def test_snapshots_are_printed_as_their_volumes_are_named_whichever_was_taken_first(site):
    db = Database(site)
    db.declare("wal", snapshots={"after": "db"})
    db.start()

    first, second = db.command("create", "wal", "db", site.folder).expect(0).json

    assert first["created"] >= second["created"]
    assert (first["volume"], second["volume"]) == ("wal", "db")


def test_staging_is_refreshed_by_one_line_from_the_ledger_of_another_name(site, tmp_path):
    prod = Database(site).start("monday")
    monday = prod.take()
    prod.write("tuesday")
    tuesday = prod.take()
    with closing(Site(site.cluster, tmp_path / "staging")) as other:
        staging = Database(other).start("tests")
        staging.declare(restore_from=f"{site.ns}/db@{monday}")
        variables = 'variables { path "volward/*" { capabilities = ["read", "list"] } }'
        own_only = other.reader(f'namespace "default" {{ {variables} }}')
        assert other.diff(NOMAD_TOKEN=own_only).expect(2)["db"]["cause"] == "unreadable"
        assert f"of {site.ns}/db" in other.diff().expect(1).words("db")

        other.apply().expect(0)

        assert staging.read() == "monday"
        other.diff(NOMAD_TOKEN=own_only).expect(0)
        staging.declare(restore_from=f"{site.ns}/db@{tuesday}")
        other.apply().expect(0)
        assert (staging.read(), len(other.retired())) == ("tuesday", 2)
    assert prod.stored() == ["monday", "tuesday"]


def test_the_plan_names_nomads_own_source_of_a_new_volume(site):
    site.csi("a", snapshot_id="snap-1")
    site.csi("b", clone_id="vol-1")

    planned = site.diff().expect(1)

    assert "from snapshot snap-1" in planned["a"]["reason"]
    assert "clone of disk vol-1" in planned["b"]["reason"]
