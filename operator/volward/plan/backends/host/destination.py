"""Choosing the node for a host volume that replaces another."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Replacing
from volward.model.live import Node
from volward.model.ops import Create
from volward.model.usage import Group, Job, set_of, split_index
from volward.model.volume import Key, Volume, digest
from volward.plan import fields, reasons
from volward.plan.backends.host import fit, together
from volward.plan.backends.host.placement import fitness, suits
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.rules import removal, sizes
from volward.plan.rules.scheduler import can_run_on, meets, needs_distinct_hosts


def choose(
    ctx: VolumeContext, have: Volume, moves: Mapping[Key, str], *, discard: bool
) -> Create | Reason:
    """Return the new volume and the nodes to try. `moves` has this plan's earlier choices."""
    new, inputs = _request(ctx, have), ctx.inputs
    if new.node_id == have.node_id or fit.must_leave(ctx, have) is False:
        # Constraints that do not apply to the volume must not keep it off its own node.
        are_ignored = ctx.spec.member_of or "constraint" in ctx.settings.ignore
        pool = new.node_pool if new.node_id else ""
        here = replace(new, constraints=() if are_ignored else new.constraints, node_pool=pool)
        return _create_on(ctx, have, here, have.node_id)
    beside = together.companions_of(ctx)
    if stays := together.staying(beside, have):  # guard: companions-stay-together
        return reasons.host.companion_stays(stays, inputs.node_name(have.node_id))
    homes = (moves.get(each.spec.key, each.node) for each in beside)
    ahead = (node for node in homes if node not in ("", have.node_id))
    if pinned := new.node_id or next(ahead, ""):
        settled = (each for each in beside if each.node and each.leaves is False)
        if apart := next((each for each in settled if each.node != pinned), None):
            node = inputs.node_name(apart.node)
            return reasons.host.companion_goes_elsewhere(apart.spec.key, node)
        if undeclared := _left_behind(ctx, have, pinned):
            return reasons.host.companion_stays(undeclared, inputs.node_name(have.node_id))
        return _create_on(ctx, have, new, pinned)
    has_begun = ctx.entry is not None and ctx.entry.intent is not None
    for other in beside:
        if other.leaves is None or (has_begun and other.spec.key < ctx.key):
            return reasons.host.after_companion(other.spec.key, settling=other.leaves is not None)
    extra = (each for other in beside for each in other.spec.volume.constraints)
    new = replace(new, constraints=tuple(dict.fromkeys((*new.constraints, *extra))))
    nodes = [
        node
        for node in inputs.cluster.nodes.values()
        if suits(node, new) and (discard or node.id != have.node_id)
        if all(suits(node, e.spec.volume) and not e.spec.settings.avoids(node) for e in beside)
        if not _obstacle(ctx, have, new, node) and _suits_its_jobs(ctx, node)
    ]
    return _spread(ctx, new, nodes, other_members(ctx, moves))


def _spread(
    ctx: VolumeContext, new: Volume, nodes: list[Node], members: Mapping[Key, str]
) -> Create | Reason:
    """Order the nodes that may fit, those with the fewest members of the volume's set first."""
    load = Counter(members.values())
    fitting = [node for node in nodes if meets(node, new.constraints) is not False]
    free = [node for node in fitting if not (load[node.id] and _needs_distinct_hosts(ctx))]
    if not free:
        every = ctx.inputs.cluster.nodes.values()
        none_fits = reasons.host.no_node(new, every, ctx.settings)
        return reasons.host.NO_NODE_OF_ITS_OWN if fitting else none_fits
    # Where a create may already have gone, a second one fails instead of making a twin.
    first = ctx.entry and ctx.entry.placing
    free.sort(key=lambda node: (node.id != first, load[node.id], digest(ctx.key, node.id)))
    is_sure = meets(free[0], new.constraints)
    return Create(new, tuple(node.id for node in (free[:1] if is_sure else free)))


def _suits_its_jobs(ctx: VolumeContext, node: Node) -> bool:
    """Whether each job that is not stopped for good could follow the volume to this node."""
    groups = _groups_in_use(ctx)
    if not all(can_run_on(job, group, node) for job, group in groups):
        return False
    others = ctx.inputs.mounts.beside(ctx.key) if groups else ()
    return all(_can_mount(ctx.inputs, key, node) for key in others)


def _left_behind(ctx: VolumeContext, have: Volume, node_id: str) -> Key | None:
    """Return a co-mounted host volume without a file, which the job would miss on that node."""
    inputs = ctx.inputs
    here, there = (inputs.cluster.nodes.get(each) for each in (have.node_id, node_id))
    if not (here and there and _groups_in_use(ctx)):
        return None
    beside = (key for key in inputs.mounts.beside(ctx.key) if key.type == "host")
    local = (key for key in beside if inputs.cluster.has_host_volume(here, key))
    left = (key for key in local if not _can_mount(inputs, key, there))
    return next((key for key in left if not _has_unread_file(inputs, key)), None)


def _has_unread_file(inputs: PlanInputs, key: Key) -> bool:
    entries = filter(None, map(inputs.entry, inputs.namesakes(key)))
    return any(removal.may_have_a_file(inputs, each) for each in entries)


def _groups_in_use(ctx: VolumeContext) -> list[tuple[Job, Group]]:
    following = {job.id for job in ctx.usage.jobs_naming(ctx.key)}
    return [each for each in ctx.inputs.mounts.groups(ctx.key) if each[0].id in following]


def _can_mount(inputs: PlanInputs, key: Key, node: Node) -> bool:
    """Whether a node can mount another volume of the job. A declared host volume can come along."""
    if key.type == "host":
        return bool(inputs.host_specs(key)) or inputs.cluster.has_host_volume(node, key)
    live = inputs.cluster.one(key)
    nodes = inputs.plugin(live.volume.plugin_id).nodes if live else {}
    return not nodes or node.id in nodes


def _needs_distinct_hosts(ctx: VolumeContext) -> bool:
    return any(needs_distinct_hosts(*each) for each in _groups_in_use(ctx))


def member_on(ctx: VolumeContext, node_id: str) -> Key | None:
    """Return another member of the volume's set on this node, if the job needs distinct hosts."""
    inputs, its_set = ctx.inputs, set_of(ctx.key)[:3]
    if not _needs_distinct_hosts(ctx):
        return None
    for key, entry in inputs.ledger.entries.items():
        if set_of(key)[:3] != its_set or key[:3] == ctx.key[:3]:
            continue
        new = inputs.cluster.hosts.with_id(entry.intent.new_id) if entry.intent else None
        # Of two that are built on one node, the first keeps it.
        is_there = new.node_id == node_id and key < ctx.key if new else entry.node == node_id
        if is_there:
            return key
    return None


def question(ctx: VolumeContext) -> str:
    """Return a digest of everything that decides which nodes meet the constraints."""
    want, cluster = ctx.want, ctx.inputs.cluster
    nodes = sorted((n.id, fitness(want, n), suits(n, want)) for n in cluster.nodes.values())
    beside = [(each.spec.volume.constraints, each.node) for each in together.companions_of(ctx)]
    taken = sorted(each.node_id for each in cluster.hosts.named(want.name))
    return digest(ctx.file_digest, nodes, beside, taken, *ctx.settings.avoid_nodes)


def _request(ctx: VolumeContext, have: Volume) -> Volume:
    """Return the new volume. Omitted or ignored fields stay as they are, as does a larger size."""
    ignored = ctx.settings.ignore
    want = fields.ignoring(ctx.want, have, ignored)
    sized = sizes.host(want, have, None)
    least, most = want.sizes if sized.too_large else sized.sizes
    return replace(
        want,
        id="",
        host_path="",
        capacity=0,
        capacity_min=least,
        capacity_max=most,
        capabilities=want.capabilities or have.capabilities,
        plugin_id=have.plugin_id if "plugin_id" in ignored else want.plugin_id or have.plugin_id,
        node_id=have.node_id if "node_id" in ignored and want.node_id else ctx.key.node,
    )


def _create_on(ctx: VolumeContext, have: Volume, new: Volume, node_id: str) -> Create | Reason:
    node = ctx.inputs.cluster.nodes.get(node_id)
    if node is None or not node.ready:
        return reasons.host.node_not_ready(ctx.inputs.node_name(node_id))
    return _obstacle(ctx, have, new, node) or Create(new, (node_id,))


def _obstacle(ctx: VolumeContext, have: Volume, new: Volume, node: Node) -> Reason | None:
    if ctx.avoids(node.id):  # guard: nothing-moves-to-an-avoided-node
        return reasons.host.node_is_avoided(node, new)
    if node.volumes.get(new.name) == "":
        return reasons.host.shadows_static(node)
    if ctx.inputs.is_name_taken(replace(have, node_id=node.id), new.name):
        return reasons.host.name_taken(node)
    if node.id != have.node_id and (foreign := ctx.inputs.retired_by_another(node, new.name)):
        return reasons.host.retired_by_another(node, foreign, ctx.inputs.owner(foreign))
    if new.plugin_id not in node.plugins:
        return reasons.host.node_lacks_plugin(node, new)
    return None if new.node_pool in ("", node.pool) else reasons.host.node_in_other_pool(node)


def other_members(ctx: VolumeContext, moves: Mapping[Key, str]) -> dict[Key, str]:
    """Return the node that each other member of the set has or will get, whatever its file."""
    stem, index = split_index(ctx.key.id)
    entries = ctx.inputs.ledger.entries.items() if index is not None else ()
    own = ctx.key._replace(id=stem)[:3]
    return {
        key: moves.get(key) or (entry.placing if isinstance(entry, Replacing) else "") or entry.node
        for key, entry in entries
        if (*key[:2], split_index(key.id)[0]) == own and key.id != ctx.key.id
    }
