"""Asks the plugins which of the recorded snapshots they no longer have, for `audit`."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from volward.cluster import snapshots
from volward.cluster.errors import NomadError
from volward.cluster.plugins import read_plugin
from volward.model.live import Plugin
from volward.model.secrets import Reference, references
from volward.model.snapshot import Snapshot
from volward.model.spec import Problem
from volward.model.volume import Key, Volume
from volward.plan.inputs import PlanInputs
from volward.plan.snapshots import steps
from volward.reconcile.state import StateReader


class _List(NamedTuple):
    """A request for a plugin's snapshot list, and the snapshots that the list should have."""

    asked_as: Volume
    expected: list[Snapshot]


def find(reader: StateReader, inputs: PlanInputs) -> tuple[list[Snapshot], list[Problem]]:
    """Return the snapshots that their plugin lacks, and a warning for each list that failed."""
    ready = _on_listing_plugins(reader, inputs)
    if not ready:
        return [], []
    wanted = set(_references(inputs, {each.volume for each in ready}))
    secrets = reader.secrets.read(wanted, reader.ledger.table_index)
    missing: list[Snapshot] = []
    silent = set()
    for each in _lists(dataclasses.replace(inputs, secrets=secrets), ready):
        try:
            missing += _missing(reader, each)
        except NomadError:  # its text is not shown, since a plugin may echo the secrets
            silent.add(each.asked_as.plugin_id)
    warnings = [
        Problem("warning", "", 0, 0, f"plugin {name} gave no list, so snapshots went unchecked")
        for name in sorted(silent)
    ]
    return _still_recorded(reader, missing), warnings


def _on_listing_plugins(reader: StateReader, inputs: PlanInputs) -> list[Snapshot]:
    def can_list(name: str) -> bool:
        plugin = inputs.cluster.plugins.get(name) or read_plugin(reader.nomad, name)
        return isinstance(plugin, Plugin) and plugin.can_list_snapshots

    ready = [each for each in inputs.snapshots.named.values() if each.is_usable]
    listing = set(filter(can_list, {each.plugin_id for each in ready}))
    return [each for each in ready if each.plugin_id in listing]


def _references(inputs: PlanInputs, keys: set[Key]) -> Iterator[Reference]:
    for key in keys:
        spec = inputs.specs.get(key)
        yield from references(spec.volume) if spec else ()
        for entry in (inputs.ledger.entries.get(key), *inputs.retired_from(key)):
            yield from references(entry.applied) if entry else ()


def _lists(inputs: PlanInputs, ready: Sequence[Snapshot]) -> list[_List]:
    """Return a request for each plugin and set of secrets, preferring a visible namespace."""

    def is_hidden(snapshot: Snapshot) -> bool:
        namespace = snapshot.volume.namespace
        return namespace not in inputs.cluster.usage or ("csi", namespace) in inputs.cluster.unseen

    lists: dict[object, _List] = {}
    of_volume: dict[tuple[Key, str], _List] = {}
    for each in sorted(ready, key=is_hidden):
        source = each.volume, each.plugin_id
        if source not in of_volume:
            volume = steps.volume_for_listing(inputs, each)
            alike = each.plugin_id, frozenset(volume.secrets.items())
            of_volume[source] = lists.setdefault(alike, _List(volume, []))
        of_volume[source].expected.append(each)
    return list(lists.values())


def _missing(reader: StateReader, wanted: _List) -> list[Snapshot]:
    """Return the snapshots that two lists in a row lack. A delete between pages can hide one."""
    missing = wanted.expected
    for _ in range(2):
        if missing:
            there = snapshots.listed(reader.nomad, wanted.asked_as)
            missing = [each for each in missing if each.snapshot_id not in there]
    return missing


def _still_recorded(reader: StateReader, missing: Sequence[Snapshot]) -> list[Snapshot]:
    """Leave out snapshots that were pruned meanwhile. A record is marked before its delete."""
    if not missing:
        return []
    reader.ledger.load()
    named = reader.ledger.load_snapshots(needed=False).named
    return [now for each in missing if (now := named.get(each.name)) and now.is_usable]
