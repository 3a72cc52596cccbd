"""Finds the absent volumes to which git's history gave a disk that the ledger knows nothing of.

A plugin answers a create with the disk of that name, or with an empty one. Only the ledger knows
the name that a recreate gave a disk, so without it a create would get an older or an empty disk.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from volward.manifest.loader import Loader
from volward.model.history import Commit
from volward.model.ledger import Entry, Ledger
from volward.model.live import ClusterState
from volward.model.spec import Desired, Spec
from volward.model.volume import Key
from volward.plan.rules import disk_edits
from volward.source.tree import DEFAULTS_FILE, File, Tree


class Found(NamedTuple):
    edits: dict[Key, Commit]
    trouble: str = ""


class _History(NamedTuple):
    # By namespace and ID: each earlier version with the commit that replaced it, newest first.
    versions: dict[tuple[str, str], list[tuple[int, Commit, Spec]]]
    trouble: str


class UnrecordedEdits:
    def __init__(self, namespace: str, exclude: Sequence[str], environment: str) -> None:
        self._loader = Loader(namespace, exclude, environment=environment)
        self._has_environment = bool(environment)
        self._histories: dict[tuple[str, str], _History] = {}  # by revision and first commit

    def read(
        self, tree: Tree, files: Desired, expanded: Desired, ledger: Ledger, cluster: ClusterState
    ) -> Found:
        """git is asked only for a volume that the ledger has never seen, or has from an import."""
        pin, found = ledger.pin, Found({})
        has_gap = pin is None or pin.gap_after is not None
        if not tree.revision or (pin and not has_gap and pin.origin.covers(files.origin)):
            self._histories.clear()
            return found
        for file, spec in _absent(files, expanded, cluster):
            entry = _entry_of(ledger, spec)
            if pin and not has_gap and pin.origin.holds(spec.path):
                continue
            since = (pin and pin.gap_after) or "" if entry else ""
            if entry and not since:
                continue
            history = self._history(tree, since)
            edit = _last_edit(history, file, is_imported=entry is not None)
            if entry and not edit and disk_edits.was_pending(entry, spec):
                whole = self._history(tree, "")
                edit = _last_edit(whole, file, is_imported=True) or Commit(since)
            found = Found(found.edits, found.trouble or history.trouble)
            found.edits.update({spec.key: edit} if edit else {})
        return found

    def _history(self, tree: Tree, since: str) -> _History:
        if (tree.revision, since) not in self._histories:
            past, versions = tree.past(since), defaultdict(list)
            defaults = [each for each in tree.files if _is_defaults(each)]
            for age, (commit, earlier) in enumerate(past.versions):
                for spec in self._load(tree, defaults, earlier):
                    versions[spec.key.namespace, spec.key.id].append((age, commit, spec))
            self._histories = {at: h for at, h in self._histories.items() if at[0] == tree.revision}
            self._histories[tree.revision, since] = _History(versions, past.trouble)
        return self._histories[tree.revision, since]

    def _load(self, tree: Tree, defaults: list[File], earlier: Sequence[File]) -> list[Spec]:
        """These earlier versions, beside the volward.hcl files as they are today."""
        # In an environment, a volward.hcl can change the fields of every volume below it.
        changes_others = self._has_environment and any(map(_is_defaults, earlier))
        today = tree.files if changes_others else defaults
        files = {file.path: file for file in (*today, *earlier)}
        loaded = self._loader.load(Tree(tuple(files.values()), tree.origin), files.keys())
        return [spec for spec in (*loaded.specs, *loaded.held_specs) if not spec.settings.skip]


def _is_defaults(file: File) -> bool:
    return posixpath.basename(file.path) == DEFAULTS_FILE


def _absent(
    files: Desired, expanded: Desired, cluster: ClusterState
) -> Iterator[tuple[Spec, Spec]]:
    """Each volume to be created that Nomad lacks, after its file. A set with no member yet too."""
    members = defaultdict(list)
    for spec in expanded.specs:
        members[spec.member_of or spec.key].append(spec)
    for file in (each for each in files.specs if each.declared_mode == "create"):
        for spec in members.get(file.key, [file]):
            is_there = cluster.one(spec.key) or (spec.former_key and cluster.one(spec.former_key))
            if not is_there:
                yield file, spec


def _entry_of(ledger: Ledger, spec: Spec) -> Entry | None:
    """The entry that has the volume's disk, also from before a rename or a change of type."""
    key, former = spec.key, spec.settings.renamed_from
    keys = [key, *(Key(kind, key.namespace, former) for kind in ("csi", "host") if former)]
    entries = (ledger.entries.get(each) for each in keys)
    return next((each for each in entries if each and each.disk), None)


def _last_edit(history: _History, file: Spec, *, is_imported: bool) -> Commit | None:
    """The newest commit that gave the volume of this file another disk."""
    versions = []
    ids, unread = {file.key.id}, [file.key.id, file.settings.renamed_from]
    while unread:
        ids.add(volume_id := unread.pop())
        own = history.versions.get((file.key.namespace, volume_id), [])
        versions += own
        unread += {spec.settings.renamed_from for _, _, spec in own} - ids - {*unread}
    for _, commit, old in sorted(versions, key=lambda each: each[0]):
        if disk_edits.gave_another_disk(old, file, knows_first_name=is_imported):
            return commit
    return None
