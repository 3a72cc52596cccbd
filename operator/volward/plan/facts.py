"""All that the rules read to call a volume in sync, which is the key of the plan cache.

The key has two parts: the `Facts` of one volume, and the common facts of all volumes. A volume
whose decision also depends on other volumes, jobs or nodes has no key, and is always planned.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from volward.model.backup import Series
from volward.model.backup_run import Backups
from volward.model.entry import Entry, Managed
from volward.model.live import Inventory, Live
from volward.model.restart import shared_key
from volward.model.sharing import crowded
from volward.model.snapshot import Catalog, Snapshot
from volward.model.spec import Spec
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs
from volward.plan.snapshots import keep

_NO_VOLUMES = Inventory()
_NO_BACKUPS = Backups()


class Facts(Struct, frozen=True, gc=False):
    """What is known of one CSI volume that has a file, an entry and a record in Nomad."""

    spec: Spec
    entry: Managed
    live: Live
    retired: Sequence[Entry]
    snapshots: Sequence[Snapshot]
    series: Series | None = None


def common_facts(inputs: PlanInputs) -> object:
    """Return the part of the cache key that all volumes share.

    That is the inputs without what `Facts` holds, and without what no volume in sync depends on.
    The code lists what to leave out, so a new field is in the key from the start.
    """
    pin = inputs.ledger.pin
    desired = replace(
        inputs.desired,
        specs=(),
        problems=(),
        held=frozenset(),
        paths=frozenset(),
        unread=frozenset(),
        revision="",
        held_specs=(),
        memberless=(),
        windows={},
        opaque=(),
    )
    cluster = replace(
        inputs.cluster,
        volumes={},
        csi=_NO_VOLUMES,
        hosts=_NO_VOLUMES,
        nodes={},
        usage={},
        backing={},
    )
    ledger = replace(
        inputs.ledger,
        entries={},
        pin=pin and replace(pin, commit="", gap_after=None, unrecovered=()),
        restarts={},
        freeze=inputs.freeze,
    )
    remainder = dataclasses.replace(
        inputs,
        desired=desired,
        cluster=cluster,
        ledger=ledger,
        now=0.0,
        owners={},
        failures={},
        unfit=frozenset(),
        unsettled=None,
        last_versions=(),
        calls=(),
        snapshots=Catalog(),
        just_recorded=frozenset(),
        queued_deletes=frozenset(),
        running_takes=frozenset(),
        foreign_snapshots=Catalog(),
        copy_runs={},
        jobs={},
        lost_claims={},
        unrecorded_edits={},
        history_trouble="",
        foreign_disk_names={},
        backups=_NO_BACKUPS,
        full={},
    )
    return remainder, inputs.stale_checkout


def sources_of_facts(inputs: PlanInputs) -> object:
    """Return all that `facts_by_volume` reads. Jobs, which change often, are not in it."""
    cluster, ledger = inputs.cluster, inputs.ledger
    tables = inputs.specs, ledger.entries, cluster.volumes, cluster.csi.volumes, inputs.snapshots
    return tables, inputs.backups.series, ledger.pin, set(_in_motion(inputs))


def facts_by_volume(inputs: PlanInputs) -> dict[Key, Facts]:
    """Return the facts of each CSI volume that no call, job or other volume affects."""
    if inputs.ledger.pin is None:
        return {}  # before the first pin, one volume that differs can hold back all the others
    entries, observed = inputs.ledger.entries, inputs.cluster.volumes
    retired_from, snapshots_of = inputs.retired_from, inputs.snapshots.of
    series = inputs.backups.series
    known = {
        key: Facts(
            spec, entry, found[0], retired_from(key) or (), snapshots_of(key), series.get(key)
        )
        for key, spec in inputs.specs.items()
        if key.type == "csi"
        and isinstance(entry := entries.get(key), Managed)
        and (found := observed.get(key))
        and isinstance(found, tuple)
    }
    for key in [*_in_motion(inputs), *_sharing_a_disk(inputs, known)]:
        known.pop(key, None)
    return known


def is_self_contained(facts: Facts) -> bool:
    """Whether planning this volume reads no other volume's file, entry or snapshots."""
    spec, settings = facts.spec, facts.spec.settings
    if settings.renamed_from or settings.restore_from:
        return False
    series, rule = facts.series, settings.backup
    is_tidy = series and rule and series.listed_in == rule.url and not series.untidy_since
    if rule and not (series and is_tidy and not series.awaits_keep(rule)):
        return False  # its repository must be listed, or tidied with other volumes' backups
    if spec.member_of and settings.snapshots.schedule:
        return False  # the members of a set take their snapshots in one round
    # Whether a snapshot may be deleted depends on the volumes that are built from it.
    are_kept = all(
        each.is_usable and not (each.change or each.error or each.kind == "copy")
        for each in facts.snapshots
    )
    return are_kept and not any(keep.beyond(settings.snapshots, facts.snapshots))


def _in_motion(inputs: PlanInputs) -> Iterator[Key]:
    """Yield the volumes with a call, snapshot take, backup, restore, stop, loss or `grow`."""
    yield from (key for take in inputs.snapshots.takes.values() for key in take.volumes)
    yield from inputs.lines_lacking
    yield from (key for run in inputs.backups.runs.values() for key in run.volumes)
    yield from (key for call in inputs.open_calls for key in (call.key, call.target))
    yield from (*inputs.lost_claims, *inputs.unrecorded_edits, *inputs.full)
    restarts = inputs.ledger.restarts.values()
    named = {key for each in restarts if each.stop for key in each.stop.volumes}
    named |= {setback.volume for each in restarts for setback in each.setbacks}
    if named:
        yield from (key for key in inputs.specs if shared_key(key) in named)


def _sharing_a_disk(inputs: PlanInputs, known: Mapping[Key, Facts]) -> Iterator[Key]:
    """Yield the volumes whose disk has a second ID, or has another volume's folder in it."""
    yield from inputs.cluster.csi.on_shared_storage
    if any(facts.live.volume.folder for facts in known.values()):
        yield from crowded(inputs.csi_folder_disks)
