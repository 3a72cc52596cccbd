"""Finds the absent volumes to which git's history gave a disk that the ledger knows nothing of.

A plugin answers a create with the disk of that name, or with an empty one. Only the ledger knows
the name that a recreate gave a disk, so without it a create would get an older or an empty disk.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from volward.manifest.loader import Loader
from volward.model.entry import (
    Entry,
)
from volward.model.history import Commit
from volward.model.ledger import Ledger
from volward.model.live import ClusterState
from volward.model.spec import Desired, Spec
from volward.model.usage import set_of, split_index
from volward.model.volume import Key
from volward.plan import sets
from volward.plan.rules import disk_edits
from volward.source.tree import DEFAULTS_FILE, File, Past, Tree


class Found(NamedTuple):
    edits: dict[Key, Commit]
    trouble: str = ""


class _Version(NamedTuple):
    age: int  # of its commit, where the newest has 0
    commit: Commit  # the commit that replaced this version
    spec: Spec


class _History(NamedTuple):
    versions: dict[tuple[str, str], list[_Version]]  # by namespace and ID
    past: Past


class UnrecordedEdits:
    def __init__(self, namespace: str, exclude: Sequence[str], environment: str) -> None:
        self._loader = Loader(namespace, exclude, environment=environment)
        self._has_environment = bool(environment)
        self._histories: dict[tuple[str, str], _History] = {}  # by revision and first commit

    def read(
        self, tree: Tree, files: Desired, expanded: Desired, ledger: Ledger, cluster: ClusterState
    ) -> Found:
        """Find the commits that gave absent volumes a disk of which the ledger knows nothing.

        git is asked only for a volume that the ledger has never seen, or has from an import.
        """
        pin, edits, trouble = ledger.pin, {}, ""
        has_gap = pin is None or pin.gap_after is not None
        is_whole = not tree.revision or (pin and not has_gap and pin.origin.covers(files.origin))
        unrecovered = dict(pin.unrecovered if pin else ())
        if is_whole:
            self._histories.clear()
        for file, spec in _absent(files, expanded, cluster) if unrecovered or not is_whole else ():
            entry = _entry_of(ledger, spec)
            since = (pin and pin.gap_after) or "" if entry else ""
            is_known = is_whole or (pin and not has_gap and pin.origin.holds(spec.path))
            if not is_known and (since or not entry):
                edit = self._edit_of(tree, files, file, spec, entry, since)
                edits.update({spec.key: edit} if edit else {})
                trouble = trouble or self._history(tree, since).past.trouble
            for key in unrecovered.keys() & {spec.key, spec.former_key}:
                edits.setdefault(spec.key, Commit(unrecovered[key]))
        return Found(edits, trouble)

    def _edit_of(
        self, tree: Tree, files: Desired, file: Spec, spec: Spec, entry: Entry | None, since: str
    ) -> Commit | None:
        history = self._history(tree, since)
        subject = file if spec.index is None else spec
        if entry is None:
            # A member that has a file of its own may have had its disk from the set's.
            its_set = files.by_key.get(set_of(file.key)) if set_of(file.key) != file.key else None
            today = [_Version(-1, Commit(tree.revision), its_set)] if its_set else []
            return _last_edit(history, subject, today) or _copied_earlier(history, subject)
        edit = _last_edit(history, subject, is_imported=True)
        if not edit and disk_edits.was_pending(entry, spec):
            return _last_edit(self._history(tree, ""), subject, is_imported=True) or Commit(since)
        return edit

    def _history(self, tree: Tree, since: str) -> _History:
        if (tree.revision, since) not in self._histories:
            past, versions = tree.past(since), defaultdict(list)
            defaults = [each for each in tree.files if _is_defaults(each)]
            for age, (commit, earlier) in enumerate(past.versions):
                for spec in self._load(tree, defaults, earlier):
                    versions[spec.key.namespace, spec.key.id].append(_Version(age, commit, spec))
            self._histories = {at: h for at, h in self._histories.items() if at[0] == tree.revision}
            self._histories[tree.revision, since] = _History(versions, past)
        return self._histories[tree.revision, since]

    def _load(self, tree: Tree, defaults: list[File], earlier: Sequence[File]) -> list[Spec]:
        """Load the `earlier` versions of files, beside the volward.hcl files as they are today."""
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
    """Yield the file and spec of each volume to create that Nomad lacks, and of each empty set."""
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


def _last_edit(
    history: _History, spec: Spec, more: Sequence[_Version] = (), *, is_imported: bool = False
) -> Commit | None:
    """The newest commit that gave this volume another disk, even if a later one hides that."""
    gave = partial(disk_edits.gave_another_disk, knows_first_name=is_imported)
    index, later = split_index(spec.key.id)[1], spec
    for _, commit, old in sorted((*more, *_versions(history, spec)), key=attrgetter("age")):
        earlier = sets.member(old, index) if index is not None and old.settings.per_alloc else old
        if gave(earlier, spec) or gave(earlier, later):
            return commit
        later = earlier
    return None


def _versions(history: _History, spec: Spec) -> Iterator[_Version]:
    """Yield the volume's earlier specs under each ID that it has had, and those of its set."""
    ids, unread = {""}, {spec.key.id, spec.settings.renamed_from} - {""}
    while unread:
        ids.add(volume_id := unread.pop())
        own = history.versions.get((spec.key.namespace, volume_id), [])
        yield from own
        unread |= {
            split_index(volume_id)[0],
            *(each.spec.settings.renamed_from for each in own),
        } - ids


def _copied_earlier(history: _History, spec: Spec) -> Commit | None:
    """Return the commit that added a `clone_from` volume, whose disk has a name of its own.

    A clone that the newest commit asks for is taken as new, and gives None.
    """
    added, newest = history.past.added.get(spec.path), history.past.newest
    is_new = added == newest or any(each.commit == newest for each in _versions(history, spec))
    return added if spec.settings.clone_from and not is_new else None
