"""A planner's inputs and results as plain data, which does not change when a field is added."""

import hashlib
import json
import math
from typing import Any

import msgspec
from msgspec import Struct

from volward.model import ops
from volward.model.errors import Fault
from volward.model.ledger import Entry, Ledger, Pin
from volward.model.live import ClusterState, Inventory, Live, Node, Plugin, Unknown
from volward.model.secrets import Reference, SecretResolver
from volward.model.spec import Desired
from volward.model.usage import Allocation, Job, PurgedJob, StickyClaim, Usage
from volward.model.volume import Constraint, Key
from volward.plan import plan
from volward.plan.inputs import PlanInputs, Policy
from volward.plan.sets import expand
from volward.report import data


class FailedOp(Struct):
    key: Key
    fault: str
    message: str
    kind: str = ""  # the op's class; empty for a failure that holds back every op
    op: Any = None

    def failure(self):
        op = msgspec.convert(self.op, getattr(ops, self.kind)) if self.kind else None
        return ops.OpFailure(op, Fault[self.fault], self.message)


class Inputs(Struct):
    desired: Desired  # before its sets are expanded
    now: float
    volumes: tuple[Live, ...] = ()
    unreadable: tuple[tuple[Key, str], ...] = ()
    unseen: tuple[tuple[str, str, str], ...] = ()  # type, namespace and reason
    missing_namespaces: frozenset[str] = frozenset()
    plugins: tuple[Plugin, ...] = ()
    unreadable_plugins: dict[str, str] = {}
    nodes: tuple[Node, ...] = ()
    jobs: tuple[Job, ...] = ()  # these and the next four are of the namespace "default"
    allocations: tuple[Allocation, ...] = ()
    sticky: tuple[StickyClaim, ...] = ()
    purged: tuple[str, ...] = ()
    blind: bool = False
    entries: tuple[Entry, ...] = ()
    pin: Pin | None = None
    policy: dict[str, Any] = {}
    has_pinned_commit: bool = True
    owners: tuple[tuple[Key, str], ...] = ()
    secrets_key: str | None = "k"
    secrets: tuple[tuple[Reference, str], ...] = ()
    failed: tuple[FailedOp, ...] = ()
    unfit: tuple[tuple[tuple[Constraint, ...], str], ...] = ()

    def plan(self):
        cluster = self._cluster()
        ledger = Ledger({entry.key: entry for entry in self.entries}, self.pin)
        key = self.secrets_key and self.secrets_key.encode()
        inputs = PlanInputs(
            desired=expand(self.desired, cluster, ledger),
            cluster=cluster,
            ledger=ledger,
            now=self.now,
            policy=Policy(**self.policy),
            secrets=SecretResolver(key, dict(self.secrets)),
            has_pinned_commit=self.has_pinned_commit,
            owners=dict(self.owners),
            failures={each.key: each.failure() for each in self.failed},
            unfit=frozenset(self.unfit),
        )
        return plan(inputs)

    def _cluster(self):
        by_key = {}
        for live in self.volumes:
            key = live.volume.key._replace(node="")
            by_key[key] = (*by_key.get(key, ()), live)
        listed = [live.volume for live in self.volumes]
        purged = [PurgedJob(job, index=1, time=self.now, until=math.inf) for job in self.purged]
        usage = Usage(self.jobs, self.allocations, self.sticky, purged=purged, blind=self.blind)
        return ClusterState(
            volumes=by_key | {key: Unknown(reason) for key, reason in self.unreadable},
            csi=Inventory(each for each in listed if each.type == "csi"),
            hosts=Inventory(each for each in listed if each.type == "host"),
            unseen={(kind, namespace): Unknown(why) for kind, namespace, why in self.unseen},
            missing_namespaces=self.missing_namespaces,
            plugins={plugin.id: plugin for plugin in self.plugins}
            | {name: Unknown(reason) for name, reason in self.unreadable_plugins.items()},
            nodes={node.id: node for node in self.nodes},
            usage={"default": usage},
        )


def plain(value):
    """As JSON would have it, without the fields that have their default."""
    if isinstance(value, Struct):
        return {
            field.encode_name: plain(getattr(value, field.name))
            for field in msgspec.structs.fields(value)
            if getattr(value, field.name) != _default(field)
        }
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, frozenset):
        return sorted(map(plain, value))
    return [plain(each) for each in value] if isinstance(value, tuple | list) else value


def _default(field):
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def shown(result):
    """What a user sees of a plan."""
    return json.loads(data.plan(result)) | {"exit": int(result.exit)}


def steps(result, spell=None):
    """What a plan would write: each op's class, with a digest of all that it holds."""
    spell = spell or _digest
    found = {
        "/".join(filter(None, decision.key)): [
            f"{type(op).__name__} {spell(plain(op))}" for op in decision.ops
        ]
        for decision in result.decisions
        if decision.ops
    }
    return found | ({"pin": [spell(plain(result.pin))]} if result.pin else {})


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
