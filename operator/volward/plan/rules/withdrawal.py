"""Withdrawn consent to a delete, recorded as soon as a file is read, even for a blocked volume."""

from collections import defaultdict
from collections.abc import Iterable

from volward.model.entry import (
    Abandoned,
    Entry,
    RemovalPolicy,
)
from volward.model.spec import Spec
from volward.model.usage import split_index
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs
from volward.plan.rules import consent


def stricter_entries(inputs: PlanInputs) -> dict[Key, Entry]:
    """Return the entries whose file now allows less deletion than the ledger records."""
    new = [spec for spec in inputs.to_plan if not inputs.has_disk(spec.key)]
    held = inputs.desired.held_specs  # guard: held-file-withdraws
    removed = inputs.last_versions  # guard: last-version-withdraws
    present, gone = _Files(inputs, (*new, *held)), _Files(inputs, removed)
    stricter = {}
    for key, entry in inputs.entries_to_plan.items():
        volume = entry.former_key if entry.retirement else key
        own = inputs.specs.get(volume)
        changed = entry
        for spec in [own] if own else present.about(volume, entry) or gone.about(volume, entry):
            changed = _after_reading(spec, changed, inputs.now)
        if changed != entry:  # guard: withdrawal-is-recorded
            stricter[key] = changed
    return stricter


def _after_reading(spec: Spec, entry: Entry, now: float) -> Entry:
    settings = spec.settings
    if entry.retirement is None:
        return entry.tightened(RemovalPolicy.of(settings))
    if isinstance(entry, Abandoned) or entry.retirement.expires is None:
        return entry  # the disk has no grace that would end in a delete
    was_discarded = entry.retirement.cause == "recreate"
    entry = entry.tightened(RemovalPolicy.of(settings))
    if was_discarded and not consent.allows_a_discard(settings):  # guard: discard-withdrawn
        return entry.grace_held(now)
    return entry


class _Files:
    """Finds the files that speak of a volume: by its ID, its set, or `renamed_from`."""

    def __init__(self, inputs: PlanInputs, specs: Iterable[Spec]) -> None:
        self._by_key: dict[Key, list[Spec]] = defaultdict(list)
        for spec in specs:
            self._by_key[spec.key._replace(node="")].append(spec)
            if spec.former_key and not inputs.has_disk(spec.key):
                self._by_key[spec.former_key].append(spec)

    def about(self, key: Key, entry: Entry) -> list[Spec]:
        nodes = "", key.node, entry.disk.node_id if entry.disk else ""
        named = self._by_key.get(key._replace(node=""), ())
        stem, index = split_index(key.id)
        sets = self._by_key.get(key._replace(id=stem, node=""), ()) if index is not None else ()
        own = [spec for spec in named if spec.key.node in nodes or spec.path == entry.path]
        return own or [spec for spec in sets if spec.settings.per_alloc]
