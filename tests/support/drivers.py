"""Giving one site's disks the habits of a real driver."""

import threading
from dataclasses import replace

from sandbox.cluster import eventually
from sandbox.habits import HABITS, PRESETS

_starting = threading.Lock()


def plugin_for(site, preset="folders", **switches):
    """The ID of a plugin that treats this site's disks as the preset does, with these switches.

    A plugin is started only if none runs that looks the same to Nomad, and then stays for other
    tests. One that lists snapshots must also need the same secret. A later call replaces the
    habits, also for disks that exist.
    """
    cluster, habits = site.cluster, replace((HABITS | PRESETS)[preset], **switches)
    with _starting:
        running = cluster.plugins.values()
        alike = (each for each in running if _shared(each.habits) == _shared(habits))
        plugin = next(alike, None) or _start(cluster, preset, habits)
    plugin.habits_by_prefix[site.ns] = habits
    return plugin.name


def _shared(habits):
    """What all disks of a plugin have in common."""
    return habits.seen_by_nomad, habits.listing_secret


def _start(cluster, preset, habits):
    base = (HABITS | PRESETS)[preset]
    is_plain = _shared(base) == _shared(habits)
    name = preset if is_plain else f"{preset}-{len(cluster.plugins)}"
    seen = {key: getattr(habits, key) for key in ("provider", "abilities", "controller")}
    if habits.listing_secret != replace(base, **seen).listing_secret:
        seen["snapshot_secret"] = habits.snapshot_secret
    plugin = cluster.add_plugin(name, replace(base, **seen), node=cluster.clients[0].name)
    cluster.await_plugin(name, nodes=1)
    if habits.controller:
        eventually(lambda: cluster.get(f"plugin/csi/{name}")["ControllersHealthy"], "a controller")
    return plugin
