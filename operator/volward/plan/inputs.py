"""All that a plan is decided from."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from volward.model.ledger import Entry, Ledger
from volward.model.live import ClusterState, Plugin, Unknown
from volward.model.ops import OpFailure
from volward.model.secrets import SecretResolver
from volward.model.spec import Desired, Spec
from volward.model.usage import Usage
from volward.model.volume import Constraint, Key

_NOBODY = Usage()


@dataclass(frozen=True)
class Policy:
    namespace: str = "default"  # for files that name none
    prune: bool = False
    max_destroy: int = 5
    new_source: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class PlanInputs:
    desired: Desired  # with each set expanded into its members
    cluster: ClusterState
    ledger: Ledger
    now: float
    policy: Policy = Policy()
    secrets: SecretResolver = field(default_factory=SecretResolver)
    has_pinned_commit: bool = True
    owners: Mapping[Key, str] = field(default_factory=dict)  # in the ledgers of other names
    failures: Mapping[Key, OpFailure] = field(default_factory=dict)
    # Nodes that Nomad has just found not to meet some constraints.
    unfit: frozenset[tuple[tuple[Constraint, ...], str]] = frozenset()

    @cached_property
    def specs(self) -> dict[Key, Spec]:
        return {spec.key: spec for spec in self.desired.specs}

    @cached_property
    def other_source(self) -> str:
        """Why these files may not speak for the whole set, if so."""
        pin, origin = self.ledger.pin, self.desired.origin
        if pin is None or self.policy.new_source or origin.covers(pin.origin):
            return ""
        return f"the ledger is pinned to {pin.origin}, and these files are from {origin}"

    @cached_property
    def stale_checkout(self) -> str:
        """Why these files may be out of date, if so."""
        pin = self.ledger.pin
        if pin is None or not pin.commit or self.has_pinned_commit or self.policy.new_source:
            return ""
        return f"this checkout lacks commit {pin.commit[:12]}, which was applied last"

    def distrust(self, spec: Spec) -> str:
        """Why this file may not be the one that a later prune would miss, if so."""
        pin, remote = self.ledger.pin, self.desired.origin.remote
        if spec.path in self.desired.uncommitted and not self.policy.new_source:
            return "the file, or a volward.hcl above it, is not committed"
        if not self.other_source:
            return self.stale_checkout
        is_pinned = pin and remote == pin.origin.remote and pin.origin.holds(spec.path)
        return self.stale_checkout if is_pinned else self.other_source

    def heir(self, entry: Entry) -> Key | None:
        """A declared volume that does not exist, and asks for the name of this entry's disk."""
        disk = entry.disk
        return self._unmade.get((disk.plugin_id, entry.made_as or disk.name)) if disk else None

    @cached_property
    def _unmade(self) -> dict[tuple[str, str], Key]:
        return {
            (spec.volume.plugin_id, spec.volume.name): key
            for key, spec in self.specs.items()
            if key not in self.ledger.entries
            and key.type == "csi"
            and spec.declared_mode == "create"
            and not self.cluster.one(key)
        }

    @cached_property
    def _retired(self) -> dict[Key, list[Entry]]:
        found = defaultdict(list)
        for entry in self.ledger.entries.values():
            if entry.retirement:
                found[entry.key._replace(id=entry.retirement.former_id)].append(entry)
        return dict(found)

    @cached_property
    def _disk_names(self) -> dict[tuple[str, str], list[Key]]:
        found = defaultdict(list)
        for key, entry in self.ledger.entries.items():
            if entry.disk and key.type == "csi":
                found[entry.disk.plugin_id, entry.made_as or entry.disk.name].append(key)
        return dict(found)

    @cached_property
    def _host_keys(self) -> dict[Key, list[Key]]:
        found = defaultdict(list)
        for key in self.ledger.entries:
            if key.type == "host":
                found[key._replace(node="")].append(key)
        return dict(found)

    def namesakes(self, key: Key) -> list[Key]:
        """The ledger's host volumes of this name, on whatever node."""
        return self._host_keys.get(key._replace(node=""), [])

    def owner(self, key: Key) -> str:
        """The other name whose ledger has this volume, if any."""
        if key.type == "csi" or not self.owners:
            return self.owners.get(key, "")
        nodes = [each.node_id for each in self.cluster.hosts.named(key.id)] if not key.node else []
        keys = (key._replace(node=node) for node in (key.node, "", *nodes))
        return next((self.owners[each] for each in keys if each in self.owners), "")

    def retired_from(self, key: Key) -> list[Entry]:
        return self._retired.get(key, [])

    def removed(self, key: Key) -> Entry | None:
        """The retired disk that comes back if this volume is declared again."""
        found = (
            each
            for each in reversed(self.retired_from(key))
            if each.retirement and each.retirement.cause == "delete" and not each.retirement.doomed
        )
        return next(found, None)

    def holders_of_name(self, plugin: str, name: str) -> list[Key]:
        """The volumes whose disk a create under this name would be handed."""
        live = [each.key for each in self.cluster.csi.named(name) if each.plugin_id == plugin]
        return live + self._disk_names.get((plugin, name), [])

    def usage(self, namespace: str) -> Usage:
        return self.cluster.usage.get(namespace, _NOBODY)

    def plugin(self, name: str) -> Plugin:
        found = self.cluster.plugins.get(name, Plugin(name, f"plugin {name} is not running"))
        return Plugin(name, found.reason) if isinstance(found, Unknown) else found
