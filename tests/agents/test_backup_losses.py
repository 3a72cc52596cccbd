"""Real PostgreSQL comes back from its backups, after the loss of its node and of the servers."""

import pytest

from agents.test_recovery import lose_the_servers
from sandbox.cluster import eventually
from support.backups import CREDENTIALS, Backups, offered
from support.command import git
from support.postgres import Postgres

VOLUMES = "pgdata", "pgwal"
# The server's processes stand still for as long as the hook's input is open.
_FREEZE = """
psql --quiet --command CHECKPOINT
psql --tuples-only --no-align --command "SELECT count(*) FROM commits" >> "$PGHOST/counts"
server=$(head -1 "$PGDATA/postmaster.pid")
processes="$server $(cat /proc/$server/task/$server/children)"
kill -STOP $processes
echo ready
timeout 130 cat > /dev/null || true
kill -CONT $processes || true
"""

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]


def test_a_database_outlives_its_node_and_then_its_cluster(own_cluster, new_site):
    """One test, since the cluster that it breaks takes long to start."""
    cluster = own_cluster(clients=3)
    site = new_site(cluster)
    data, wal = map(site.name, VOLUMES)
    git(site.folder, "init")

    def merge(**settings):
        for each in VOLUMES:
            hooks = {"before": "freeze", "timeout": "2m"}
            backups.declare("host", each, hooks=hooks, **settings)
        git(site.folder, "add", ".")
        git(site.folder, "commit", "--allow-empty", "-m", "Edit")

    def back_up():
        """Return the point, and how many commits it must have."""
        with db.writer:
            db.await_query("SELECT 1 FROM commits HAVING count(*) > 5")
            made = backups.create("host", *VOLUMES)
        assert [(each["hooks"], each["complete"]) for each in made] == [("ran", True)] * 2
        return made[0]["point"], int((db.folder / "counts").read_text().split()[-1])

    with Backups(site) as backups:
        home = cluster.node_id("n1")
        for each in VOLUMES:
            site.host(each, plugin_id="mkdir", node_id=home)
        site.apply().expect(0)
        site.await_hosts()
        merge()
        site.apply().expect(0)
        db = Postgres(site, kind="host")
        db.declare_action("freeze", _FREEZE)
        db.__enter__()
        point, commits = back_up()

        cluster.clients[0].kill()
        eventually(lambda: cluster.get(f"node/{home}")["Status"] == "down", "the node to be down")
        stranded = site.diff().expect(1)
        assert (stranded[data]["cause"], offered(stranded, wal)) == ("stranded", point)
        merge(restore_from=point)
        site.apply().expect(0)
        db.expect_no_corruption()
        assert len(db.commits()) >= commits > 5

        cluster.clients[0].start()
        cluster.await_clients()
        site.apply().expect(0)
        assert [len(site.hosts(each)) for each in VOLUMES] == [1, 1]
        assert len(site.run("retired", "list", "--format=json").expect(0).json) == 2
        db.query("CREATE TABLE later AS SELECT 7 AS number; TRUNCATE commits")
        later, _ = back_up()

        lose_the_servers(cluster)
        cluster.api("PUT", f"namespace/{site.ns}", {"Name": site.ns})
        site.set_variable(CREDENTIALS, **backups.store.credentials)
        assert "could not look" in site.diff().expect(1).words(data)
        blocked = site.apply().expect(3)
        assert (blocked[data]["cause"], offered(blocked, data), site.hosts()) == (
            "has_backup",
            later,
            [],
        )
        assert offered(site.diff().expect(3), wal) == later
        db.site.cluster.submit(db.spec, site.ns)
        merge(restore_from=later)
        site.apply().expect(0)
        db.expect_no_corruption()
        assert db.query("SELECT number FROM later") == [7]
        backups.expect_no_trace()
