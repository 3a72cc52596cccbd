"""Where a copy job runs. A job has one node pool and one driver, so both come from the nodes."""

from collections.abc import Collection, Sequence

from volward.model.copy_job import Placement, Work
from volward.model.live import Node
from volward.model.volume import Volume
from volward.plan.inputs import PlanInputs

DRIVERS = ("docker", "podman")
_MOST_NODES = 100  # in a constraint


def able(inputs: PlanInputs, *volumes: Volume) -> list[Node]:
    """Return the nodes that can run a copy job on all these volumes now."""
    return [
        node
        for node in inputs.cluster.nodes.values()
        if node.ready and node.eligible and not node.drivers.isdisjoint(DRIVERS)
        if all(_can_mount(inputs, node, each) for each in volumes)
    ]


def one_job_will_do(inputs: PlanInputs, source: Volume, target: Volume) -> bool:
    """Whether one job can mount both volumes: on a known node, and in a single namespace."""
    are_known = all(v.type == "host" or inputs.plugin(v.plugin_id).nodes for v in (source, target))
    return are_known and source.namespace == target.namespace and bool(able(inputs, source, target))


def place(
    inputs: PlanInputs, volumes: Sequence[Volume], preferred: Collection[str], work: Work
) -> Placement:
    """Choose where a copy job runs. At least one node must be able to run the job."""
    nodes = sorted(able(inputs, *volumes), key=lambda node: (node.id not in preferred, node.id))
    pool, driver = nodes[0].pool, next(each for each in DRIVERS if each in nodes[0].drivers)
    alike = [node for node in nodes if node.pool == pool and driver in node.drivers]
    first_choice = tuple(node.id for node in alike[:_MOST_NODES] if node.id in preferred)
    # A trial may not mount the source, and Nomad would pick any host volume of the same name.
    must_name_them = work == "trial" or any(each.type == "host" for each in volumes)
    return Placement(
        pool,
        driver,
        tuple(node.id for node in alike[:_MOST_NODES]) if must_name_them else (),
        first_choice if len(first_choice) < len(alike) else (),
        has_ipv6=any(":" in n.attributes.get("attr.unique.network.ip-address", "") for n in alike),
        is_beside_user=work == "trial" and bool(first_choice),
    )


def where_it_is_mounted(inputs: PlanInputs, volume: Volume) -> set[str]:
    """Return the nodes of the allocations that mount this volume."""
    usage = inputs.usage(volume.namespace)
    holders = {claim.id for claim in usage.holders(volume)}
    return {each.node for each in usage.allocations if each.id in holders}


def _can_mount(inputs: PlanInputs, node: Node, volume: Volume) -> bool:
    """Whether the node can mount the volume. True also if unknown, as when a plugin is down."""
    if volume.type == "host":
        return volume.node_id in ("", node.id)
    known = inputs.plugin(volume.plugin_id).nodes
    if not known or node.id not in known:
        return not known
    segments = known[node.id].items()
    return not volume.topologies or any(each.items() <= segments for each in volume.topologies)
