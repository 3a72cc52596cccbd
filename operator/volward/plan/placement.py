"""Choosing nodes for host volumes.

Left to itself Nomad picks the first node that fits, up or down, and makes another volume on the
next node whenever a create is repeated. Constraints are still Nomad's to judge, so this gives an
order of nodes to try.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.decision import State
from volward.model.live import Node
from volward.model.ops import Create
from volward.model.spec import Spec
from volward.model.volume import Key, Volume, digest
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs


class Obstacle(NamedTuple):
    state: State
    reason: str
    advice: str = ""


def suits(node: Node, volume: Volume) -> bool:
    """All that can be told without Nomad's judgement of the constraints."""
    in_pool = volume.node_pool in ("", node.pool)
    return node.ready and node.eligible and in_pool and volume.plugin_id in node.plugins


class Placer:
    """Lives for one plan, and counts each choice towards the next."""

    def __init__(self, inputs: PlanInputs) -> None:
        self._world = inputs
        self._load: dict[Key, Counter[str]] = defaultdict(Counter)
        self._proven: dict[Key, set[str]] = defaultdict(set)
        self._probing: set[Key] = set()
        self._placed: set[Key] = set()
        self._companions = _companions(inputs)
        for spec in inputs.desired.specs:
            if spec.key.type == "host" and spec.member_of and spec.index is not None:
                entry = inputs.ledger.entries.get(spec.key)
                if node := self._home(spec.key):
                    self._proven[spec.member_of].add(node)
                if node := node or (entry.placing if entry else ""):
                    self._load[spec.member_of][node] += 1

    def place(self, case: VolumeContext, replacing: Volume | None = None) -> Create | Obstacle:
        """An obstacle in state `ready` means: not in this round."""
        spec, want = case.spec, case.want
        ghost = self.ghost(case, replacing)
        beside = self._beside(spec)
        homes = [home for other in beside if (home := self._home(other.key))]
        if pinned := spec.key.node or (ghost.id if ghost else next(iter(homes), "")):
            return self._on(case, pinned, replacing) or Create(want, (pinned,))
        if any(other.key in self._placed for other in beside):
            return Obstacle("ready", f"on the node of {beside[0].key}")

        extra = tuple(each for other in beside for each in other.volume.constraints)
        want = replace(want, constraints=want.constraints + extra)
        nodes = [
            node.id
            for node in self._world.cluster.nodes.values()
            if all(suits(node, each.volume) for each in (spec, *beside))
            and (want.constraints, node.id) not in self._world.unfit
            and not self._taken(node, want.name, replacing)
        ]
        if not nodes:
            return Obstacle("waiting", _no_node(want))
        # Where a create may already have gone, a second one fails instead of making a twin.
        first = case.entry and (case.entry.placing or (case.entry.disk and case.entry.disk.node_id))
        if spec.member_of is None:
            nodes.sort(key=lambda node: (node != first, digest(spec.key, node)))
            return Create(want, tuple(nodes))
        if spec.member_of in self._probing:
            return Obstacle("ready", f"on plugin {want.plugin_id}, after the member before it")
        if want.constraints and not self._proven[spec.member_of].issuperset(nodes):
            self._probing.add(spec.member_of)  # an even spread needs to know which nodes fit
        load = self._load[spec.member_of]
        nodes.sort(key=lambda node: (node != first, load[node], node))
        load[nodes[0]] += nodes[0] != (case.entry and case.entry.placing)
        self._placed.add(spec.key)
        return Create(want, tuple(nodes))

    def _home(self, key: Key) -> str:
        found = self._world.cluster.observed(key)
        entry = self._world.ledger.entries.get(key)
        given_up = entry.abandoned if entry else ()
        lives = found if isinstance(found, tuple) else ()
        return next((each.volume.node_id for each in lives if each.volume.id not in given_up), "")

    def _beside(self, spec: Spec) -> list[Spec]:
        """The members of other sets that the same allocation mounts."""
        sets = self._companions.get(spec.member_of, ()) if spec.member_of else ()
        keys = (other._replace(id=f"{other.id}[{spec.index}]") for other in sorted(sets))
        return [self._world.specs[key] for key in keys if key in self._world.specs]

    def _taken(self, node: Node, name: str, replacing: Volume | None) -> bool:
        leaving = replacing.id if replacing else None
        namesakes = self._world.cluster.hosts.named(name)
        is_static = node.volumes.get(name) == ""
        return is_static or any(
            each.node_id == node.id and each.id != leaving for each in namesakes
        )

    def _on(self, case: VolumeContext, node_id: str, replacing: Volume | None) -> Obstacle | None:
        node, want = self._world.cluster.nodes.get(node_id), case.want
        if node is None or not node.ready:
            return Obstacle("waiting", f"node {node.name if node else node_id} is not ready")
        if node.volumes.get(want.name) == "":
            reason = f"it would shadow the static host volume of that name on node {node.name}"
            return Obstacle("blocked", reason, "Choose another name.")
        if self._taken(node, want.name, replacing):
            reason = f"another volume has that name on node {node.name}"
            return Obstacle("blocked", reason, "Choose another name.")
        if case.mode == "create" and want.plugin_id not in node.plugins:
            return Obstacle(
                "waiting", f"node {node.name} has no plugin {want.plugin_id or 'default'}"
            )
        if want.node_pool not in ("", node.pool):
            return Obstacle(
                "blocked", f"node {node.name} is in pool {node.pool}", "Remove node_pool."
            )
        return None

    def ghost(self, case: VolumeContext, replacing: Volume | None = None) -> Node | None:
        """A node that reports a volume of this name which the servers do not list.

        Either it was deleted seconds ago, or the servers have lost it and the data is still there.
        Only that node can tell which, by taking or refusing the name, so no other is tried.
        """
        name = case.want.name
        known = {"", *(each.id for each in self._world.cluster.hosts.named(name))}
        known.update(
            [replacing.id] if replacing else [], case.entry.abandoned if case.entry else ()
        )
        nodes = (n for n in self._world.cluster.nodes.values() if case.key.node in ("", n.id))
        return next((node for node in nodes if node.volumes.get(name, "") not in known), None)


def _no_node(want: Volume) -> str:
    pool = f" in pool {want.node_pool}" * bool(want.node_pool)
    fit = " meets the constraints," * bool(want.constraints)
    return (
        f"no ready node{pool}{fit} has plugin {want.plugin_id or 'default'} and has this name free"
    )


def _companions(inputs: PlanInputs) -> dict[Key, set[Key]]:
    found: dict[Key, set[Key]] = defaultdict(set)
    for namespace, usage in inputs.cluster.usage.items():
        for group in (group for job in usage.jobs.values() for group in job.groups):
            sets = {
                Key("host", namespace, m.source)
                for m in group.mounts
                if m.type == "host" and m.per_alloc
            }
            for key in sets:
                found[key] |= sets - {key}
    return found
