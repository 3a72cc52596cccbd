"""Choosing nodes for host volumes.

Left to itself Nomad picks the first node that fits, up or down, and makes another volume on the
next node whenever a create is repeated. Constraints are still Nomad's to judge, so volward gives
Nomad the nodes to try, in order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Replacing
from volward.model.live import Live, Node
from volward.model.ops import Create
from volward.model.spec import Problem, Spec, names_node
from volward.model.volume import Key, Volume, digest
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs


def fitness(volume: Volume, node: Node) -> str:
    """Return a digest of all that decides whether this node meets the volume's constraints."""
    return digest(volume.constraints, node.traits)


def suits(node: Node, volume: Volume) -> bool:
    """Whether a node can take the volume, apart from the constraints, which Nomad judges."""
    in_pool = volume.node_pool in ("", node.pool)
    has_plugin = bool(volume.host_path) or volume.plugin_id in node.plugins
    return node.ready and node.eligible and in_pool and has_plugin


class Placer:
    """Chooses nodes for one plan's volumes, and counts each choice towards the next."""

    def __init__(self, inputs: PlanInputs) -> None:
        self._inputs = inputs
        self._load: dict[Key, Counter[str]] = defaultdict(Counter)
        self._proven: dict[Key, set[str]] = defaultdict(set)
        self._probing: set[Key] = set()
        self._placed: set[Key] = set()
        self.moves: dict[Key, str] = {}  # the node to which each volume is to move
        for spec in inputs.desired.specs:
            if spec.key.type == "host" and spec.member_of and spec.index is not None:
                entry = inputs.entry(spec.key)
                if node := self._home(spec.key):
                    self._proven[spec.member_of].add(node)
                if node := node or (entry.placing if entry else ""):
                    self._load[spec.member_of][node] += 1

    def place(
        self,
        ctx: VolumeContext,
        replacing: Volume | None = None,
        *,
        in_turn: bool = True,
        staged: bool = False,
        from_backup: bool = False,
    ) -> Create | Reason:
        """Return the create with the nodes to try, or why the volume cannot be placed.

        With `in_turn`, a reason in state `ready` means that the volume is placed in a later round.
        A `staged` volume gets its name by a rename, so a retired namesake is not in its way. A
        volume `from_backup` needs no old folder, and keeps off a node that has its name locked.
        """
        spec, want = ctx.spec, ctx.want
        unlisted = node_with_unlisted(ctx, replacing)
        locked, unlisted = (unlisted, None) if from_backup else (None, unlisted)
        beside = mounted_beside(self._inputs, spec)
        homes = [home for other in beside if (home := self._home(other.key) or other.key.node)]
        if pinned := spec.key.node or (unlisted.id if unlisted else next(iter(homes), "")):
            return self._obstacle(ctx, pinned, replacing, staged) or Create(want, (pinned,))
        for other in (each for each in beside if not staged or each.key < spec.key):
            if isinstance(self._inputs.entry(other.key), Replacing):  # a clone with no node yet
                return reasons.host.after_companion(other.key, settling=True)
        if in_turn and any(other.key in self._placed for other in beside):
            return reasons.host.beside(beside[0].key)

        extra = tuple(each for other in beside for each in other.volume.constraints)
        want = replace(want, constraints=want.constraints + extra)
        nodes = [
            node.id
            for node in self._inputs.cluster.nodes.values()
            if all(suits(node, each.volume) for each in (spec, *beside))
            and not any(each.settings.avoids(node) for each in (spec, *beside))
            and (want.constraints, node.id) not in self._inputs.unfit
            and not self._taken(node, want.name, replacing)
            and (staged or not self._retired_on(node, want.name, replacing))
            and not self._inputs.retired_by_another(node, want.name)
            and node is not locked
        ]
        if not nodes and locked:
            return reasons.host.unlisted_volume(locked, want.name)
        if not nodes:
            return self._why_nowhere(spec, want)
        # Where a create may already have gone, a second one fails instead of making a twin.
        first = ctx.entry and (ctx.entry.placing or (ctx.entry.disk and ctx.entry.disk.node_id))
        if spec.member_of is None:
            self._placed.add(spec.key)
            nodes.sort(key=lambda node: (node != first, digest(spec.key, node)))
            return Create(want, tuple(nodes))
        if in_turn and spec.member_of in self._probing:
            return reasons.host.after_member_before(want)
        if in_turn and want.constraints and not self._proven[spec.member_of].issuperset(nodes):
            self._probing.add(spec.member_of)  # an even spread needs to know which nodes fit
        load = self._load[spec.member_of]
        nodes.sort(key=lambda node: (node != first, load[node], node))
        load[nodes[0]] += nodes[0] != (ctx.entry and ctx.entry.placing)
        self._placed.add(spec.key)
        return Create(want, tuple(nodes))

    def _why_nowhere(self, spec: Spec, want: Volume) -> Reason:
        inputs = self._inputs
        for node in inputs.cluster.nodes.values():
            may_fit = suits(node, want) and (want.constraints, node.id) not in inputs.unfit
            if may_fit and (foreign := inputs.retired_by_another(node, want.name)):
                return reasons.host.retired_by_another(node, foreign, inputs.owner(foreign))
        return reasons.host.no_node(want, inputs.cluster.nodes.values(), spec.settings)

    def _home(self, key: Key) -> str:
        found = self._inputs.cluster.observed(key)
        entry = self._inputs.entry(key)
        new_id = entry.intent.new_id if entry and entry.intent else ""
        if new := self._inputs.cluster.hosts.with_id(new_id):
            return new.node_id
        given_up = entry.abandoned if entry else ()
        lives = found if isinstance(found, tuple) else ()
        volumes = (each.volume for each in lives if each.volume.id not in self._inputs.set_aside)
        return next((each.node_id for each in volumes if each.id not in given_up), "")

    def _taken(self, node: Node, name: str, replacing: Volume | None) -> bool:
        leaving = replacing.id if replacing else None
        namesakes = self._inputs.cluster.hosts.named(name)
        is_static = node.volumes.get(name) == ""
        return is_static or any(
            each.node_id == node.id and each.id != leaving for each in namesakes
        )

    def _retired_on(self, node: Node, name: str, replacing: Volume | None) -> Key | None:
        """Return a retired namesake on this node. It locks the name, by which a plugin may go."""
        if replacing and replacing.node_id == node.id:
            return None
        own = (each.key for each in self._inputs.retired_hosts_named(name) if each.node == node.id)
        return next(own, None)

    def _obstacle(
        self, ctx: VolumeContext, node_id: str, replacing: Volume | None, staged: bool
    ) -> Reason | None:
        node, want = self._inputs.cluster.nodes.get(node_id), ctx.want
        if node is None or not node.ready:
            return reasons.host.node_not_ready(self._inputs.node_name(node_id))
        if ctx.avoids(node_id):
            return reasons.host.node_is_avoided(node, want)
        if node.volumes.get(want.name) == "":
            return reasons.host.shadows_static(node)
        if self._taken(node, want.name, replacing):
            return reasons.host.name_taken(node)
        if not staged and (retired := self._retired_on(node, want.name, replacing)):
            return reasons.host.name_was_retired(node, retired)
        if foreign := self._inputs.retired_by_another(node, want.name):
            return reasons.host.retired_by_another(node, foreign, self._inputs.owner(foreign))
        if ctx.mode == "create" and want.plugin_id not in node.plugins:
            return reasons.host.node_lacks_plugin(node, want)
        if want.node_pool not in ("", node.pool):
            return reasons.host.node_in_other_pool(node)
        return None


def node_with_unlisted(ctx: VolumeContext, replacing: Volume | None = None) -> Node | None:
    """Return a node that reports a volume of this name which the servers do not list.

    Either the volume was deleted seconds ago, or the servers have lost it and its data is still
    there. Only that node can tell which, by taking or refusing the name, so no other node is tried.
    """
    name, cluster = ctx.want.name, ctx.inputs.cluster
    known = {"", *(each.id for each in cluster.hosts.named(name))}
    known.update(each.disk.id for each in ctx.inputs.retired_hosts_named(name) if each.disk)
    known.update([replacing.id] if replacing else [], ctx.entry.abandoned if ctx.entry else ())
    nodes = (node for node in cluster.nodes.values() if ctx.key.node in ("", node.id))
    reporting = (node for node in nodes if node.volumes.get(name, "") not in known)
    # A node goes on reporting the name of a volume that was renamed, as by its retirement.
    return next((n for n in reporting if not cluster.hosts.with_id(n.volumes[name])), None)


def mounted_beside(inputs: PlanInputs, spec: Spec) -> list[Spec]:
    """Return the declared host volumes that an allocation mounts with this one, on its node.

    A name that is declared for several nodes says nothing of where the job runs.
    """
    if spec.settings.per_node or len(inputs.host_specs(spec.key)) > 1:
        return []
    named = (inputs.host_specs(key) for key in inputs.mounts.beside(spec.key))
    return [specs[0] for specs in named if len(specs) == 1 and not specs[0].settings.per_node]


def node_down(inputs: PlanInputs, *lives: Live | None) -> Reason | None:
    """Return the blocker for the first of these host volumes whose node is not up."""
    for have in (each.volume for each in lives if each and each.volume.type == "host"):
        if not inputs.is_up(have.node_id):
            node = inputs.cluster.nodes.get(have.node_id)
            return reasons.host.stranded(have, node, reasons.host.give_up_advice(have))
    return None


def unknown_nodes(inputs: PlanInputs) -> Iterator[Problem]:
    """Warn of unknown names in `avoid_nodes`. A typo would leave a node full, and all in sync."""
    nodes = inputs.cluster.nodes.values()
    lists = {spec.settings.avoid_nodes for spec in inputs.to_plan if spec.key.type == "host"}
    for name in sorted({name for each in lists for name in each}) if nodes else ():
        if not any(names_node(name, node) for node in nodes):
            yield Problem("warning", "", 0, 0, reasons.host.unknown_node(name, nodes))
