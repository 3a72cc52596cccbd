"""The last versions of removed volume files, as far as git's history has them."""

import posixpath
from collections.abc import Hashable
from pathlib import PurePosixPath

from msgspec.structs import replace

from volward.manifest.loader import Loader
from volward.model.entry import (
    Entry,
)
from volward.model.ledger import Ledger
from volward.model.spec import Desired, Settings, Spec
from volward.source.tree import DEFAULTS_FILE, Tree


class LastVersions:
    def __init__(self, namespace: str, environment: str = "") -> None:
        self._namespace, self._environment = namespace, environment
        self._specs: dict[Hashable, tuple[Spec, ...]] = {}

    def read(self, tree: Tree, ledger: Ledger, desired: Desired) -> tuple[Spec, ...]:
        """Return the last specs of removed files. git is asked only if a disk could be deleted."""
        entries = ledger.entries.values()
        gone = {
            each.path
            for each in entries
            if _may_be_deleted(each) and each.path not in desired.paths
        }
        commit = ledger.pin.commit if ledger.pin else ""
        earlier, self._specs = self._specs, {}
        garbled: set[str] = set()
        for old in tree.last_versions(commit, gone) if gone else ():
            for version in (old, _with_defaults_of(tree, old)):
                stamp = version.stamp
                self._specs[stamp] = earlier.get(stamp) or self._load(version, gone)
            parsed = {spec.path for spec in self._specs[old.stamp]}
            unparsed = (file for file in old.files if file.path in gone and file.path not in parsed)
            garbled.update(file.path for file in unparsed if b"retain" in file.read())
        retained = (_retaining(each) for each in entries if each.path in garbled)
        return (*(spec for specs in self._specs.values() for spec in specs), *retained)

    def _load(self, tree: Tree, known: set[str]) -> tuple[Spec, ...]:
        desired = Loader(self._namespace, environment=self._environment).load(tree, known)
        return *desired.specs, *desired.held_specs


def _with_defaults_of(now: Tree, old: Tree) -> Tree:
    """Give an old tree today's volward.hcl files, whose edits can also take back consent."""
    folders = {str(above) for file in old.files for above in PurePosixPath(file.path).parents}
    defaults = {posixpath.normpath(posixpath.join(folder, DEFAULTS_FILE)) for folder in folders}
    newer = {f.path: f for f in now.files if f.path in defaults}  # guard: newer-defaults
    return replace(old, files=tuple(({file.path: file for file in old.files} | newer).values()))


def _retaining(entry: Entry) -> Spec:
    """Return a stand-in for a last version that has a syntax error, and may have said "retain"."""
    return Spec(entry.key, entry.applied, Settings(grace=entry.grace), entry.path, entry.path)


def _may_be_deleted(entry: Entry) -> bool:
    return entry.retirement.expires is not None if entry.retirement else entry.on_remove == "delete"
