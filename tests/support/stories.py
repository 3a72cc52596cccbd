"""Changes to disturb. Each prepares a site so that the next `apply --prune` makes the change."""

import json
import re
from pathlib import Path

DELETE = {"on_remove": "delete", "grace": "0s"}
SECRET = {"key": "${nomad:storage/a#key}"}
ONE, TWO = {"parameters": {"v": "1"}}, {"parameters": {"v": "2"}}


def csi(site, volume_id="db", **fields):
    site.csi(volume_id, **({"secrets": SECRET, "capacity_min": "1GiB"} | fields))


def begin(site):
    site.set_variable("storage/a", key="hunter2")
    site.csi("kept")


def settled(site, **fields):
    csi(site, **fields)
    site.apply().expect(0)
    site.mark()


def settled_host(site, **fields):
    site.host(size="1GiB", **fields)
    site.apply().expect(0)
    (site.host_folder() / "marker").touch()


def create(site):
    csi(site)


def expand(site):
    settled(site)
    csi(site, capacity_min="2GiB")


def clone(site):
    settled(site, **ONE)
    csi(site, **TWO)


def clone_on_nfs(site):
    settled(site, plugin_id="nfs", **ONE)
    csi(site, plugin_id="nfs", **TWO)


def discard(site):
    settled(site, **ONE)
    csi(site, **TWO, volward={"recreate": "discard", "grace": "0s"})


def refused_recreate(site):
    clone(site)
    site.fail("CreateVolume", "INVALID_ARGUMENT")


def rename(site):
    settled(site, volward=DELETE)
    site.remove("db")
    csi(site, "new", volward={"renamed_from": "db"})


def remove(site):
    settled(site, volward=DELETE)
    site.remove("db")


def undo_removal(site):
    settled(site, volward={"on_remove": "delete"})
    site.remove("db")
    site.apply("--prune").expect(0)
    csi(site)


def restore(site):
    settled(site)
    site.deregister()


def restore_empty(site):
    settled(site)
    site.cluster.api("DELETE", "volume/csi/db/delete", namespace=site.ns)


def host_create(site):
    site.host(
        size="1GiB", constraint={"attribute": "${meta.rack}", "operator": "!=", "value": "r1"}
    )


def host_expand(site):
    settled_host(site)
    site.host(size="2GiB")


def host_recreate(site):
    settled_host(site)
    site.host(plugin_id="mkdir", volward={"recreate": "discard"})


def host_remove(site):
    settled_host(site, volward=DELETE)
    site.remove("data")


def host_restore(site):
    settled_host(site)
    site.cluster.api("DELETE", f"volume/host/{site.hosts()[0]['ID']}", namespace=site.ns)


STORIES = [
    create,
    expand,
    clone,
    clone_on_nfs,
    discard,
    refused_recreate,
    rename,
    remove,
    undo_removal,
    restore,
    restore_empty,
    host_create,
    host_expand,
    host_recreate,
    host_remove,
    host_restore,
]


def state(site):
    """Nomad, the storage and the ledger, without the names that differ from run to run."""

    def plain(name):
        return re.sub("[0-9a-f]{8}", "#", name)

    def held(disk):
        return plain(disk.name), disk.size, disk.parameters, (disk.folder / "marker").exists()

    shards = [each["Items"] for path, each in site.variables().items() if "/ledger/" in path]
    entries = [
        json.loads(text) for shard in shards for key, text in shard.items() if key != "format"
    ]
    hosts = [
        (
            each["PluginID"],
            each["CapacityBytes"],
            each["State"] if each["RequestedCapabilities"] else "out of reach",
            Path(each["HostPath"], "marker").exists(),
        )
        for each in site.hosts()
    ]
    return {
        "volumes": {plain(each): held(site.disk(each)) for each in site.ids()},
        "disks": sorted(map(held, site.disks()), key=str),
        "hosts": sorted(hosts),
        "jobs": [each["ID"] for each in site.get("jobs")],
        "ledger": sorted(
            (plain(each["key"][2]), each["mode"], "intent" in each, "note" in each)
            for each in entries
        ),
    }
