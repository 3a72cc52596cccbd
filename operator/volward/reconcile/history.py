"""What the files that are gone said last, as far as git's history tells."""

from collections.abc import Hashable

from volward.manifest.loader import Loader
from volward.model.ledger import Entry, Ledger
from volward.model.spec import Desired, Spec
from volward.source.tree import Tree


class LastVersions:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._specs: dict[Hashable, tuple[Spec, ...]] = {}

    def read(self, tree: Tree, ledger: Ledger, desired: Desired) -> tuple[Spec, ...]:
        """git is asked only if the ledger would let such a file's volume be deleted."""
        entries = ledger.entries.values()
        gone = {each.path for each in entries if each.path not in desired.paths and _at_stake(each)}
        commit = ledger.pin.commit if ledger.pin else ""
        earlier, self._specs = self._specs, {}
        for old in tree.last_versions(commit, gone) if gone else ():
            stamp = old.stamp
            self._specs[stamp] = earlier[stamp] if stamp in earlier else self._load(old, gone)
        return tuple(spec for specs in self._specs.values() for spec in specs)

    def _load(self, tree: Tree, known: set[str]) -> tuple[Spec, ...]:
        desired = Loader(self._namespace).load(tree, known)
        return *desired.specs, *desired.held_specs


def _at_stake(entry: Entry) -> bool:
    return entry.retirement.expires is not None if entry.retirement else entry.on_remove == "delete"
