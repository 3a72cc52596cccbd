"""Finds what is wrong in a cluster, whether or not a file declares the volume."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from volward.model.entry import (
    Abandoned,
)
from volward.model.live import Live
from volward.model.probes import is_probe
from volward.model.volume import GROWTH_PREFIX, RETIRED_PREFIX, STAGING_PREFIX, Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs


class Finding(NamedTuple):
    kind: str
    subject: str
    message: str
    advice: str


def audit(inputs: PlanInputs, backing: Mapping[str, frozenset[str]]) -> list[Finding]:
    """`backing` has the external IDs of each plugin that can list its disks."""
    lives = [
        live
        for found in inputs.cluster.volumes.values()
        if isinstance(found, tuple)
        for live in found
        if not is_probe(live.volume) and not live.volume.id.startswith(GROWTH_PREFIX)
    ]
    found = [*_shared(inputs, lives), *_twins(inputs), *_sticky_claims(inputs), *_plugins(inputs)]
    found += _stray_probes(inputs)
    found += _attempts(inputs)
    for live in lives:
        found += _one(inputs, live, backing)
    return sorted(found)


def _shared(inputs: PlanInputs, lives: list[Live]) -> Iterator[Finding]:
    by_storage = defaultdict(list)
    for volume in (live.volume for live in lives if all(live.volume.storage)):
        # Shares that have a dummy external ID are told apart by their context.
        can_create = volume.type == "host" or inputs.plugin(volume.plugin_id).can_create
        by_storage[
            volume.storage, "" if can_create else str(sorted(volume.context.items()))
        ].append(volume.key)
    for ((_, disk), _), keys in by_storage.items():
        if len(keys) > 1:
            message = f"all name the disk {disk}, so deleting one erases the others"
            drop = f"nomad volume deregister -namespace={max(keys).namespace} ID"
            advice = f"Keep one ID, and drop the rest with {drop}, never with delete."
            yield Finding("shared_disk", ", ".join(map(str, sorted(keys))), message, advice)


def _attempts(inputs: PlanInputs) -> Iterator[Finding]:
    for entry in inputs.ledger.entries.values():
        if isinstance(entry, Abandoned):
            message = f"a new disk for {entry.former_key}, {entry.disk_name}, was given up"
            advice = "The loop or the next apply deletes it, once the plugin lets go of it."
            yield Finding("given_up_disk", str(entry.key), message, advice)


def _twins(inputs: PlanInputs) -> Iterator[Finding]:
    for key, found in inputs.cluster.volumes.items():
        if key.type == "host" and isinstance(found, tuple) and len(found) > 1:
            nodes = [live.volume.node_id for live in found]
            pinned = (key._replace(node=node) for node in nodes)
            meant = all(each in inputs.specs or each in inputs.ledger.entries for each in pinned)
            if not meant or len(set(nodes)) < len(nodes):
                message = f"{len(found)} host volumes have this name, and a job may get any of them"
                advice = "Keep the one with the data, or declare them by per_node or node_id."
                yield Finding("twin_name", str(key), message, advice)


def _stray_probes(inputs: PlanInputs) -> Iterator[Finding]:
    keys = *inputs.specs, *inputs.ledger.entries, *inputs.owners
    known = {each.id for key in keys for each in inputs.probes_of(key)}
    for volume in filter(is_probe, inputs.cluster.hosts.volumes):
        if volume.id not in known and inputs.cluster.one(volume.key):
            message = "an empty probe of constraints, for a volume that no file or ledger has"
            drop = f"nomad volume delete -type=host -namespace={volume.namespace} {volume.id}"
            yield Finding("undeclared", str(volume.key), message, f"Delete it: {drop}")


def _sticky_claims(inputs: PlanInputs) -> Iterator[Finding]:
    volumes = {each.id for each in inputs.cluster.hosts.volumes}
    for namespace, usage in inputs.cluster.usage.items():
        if ("host", namespace) in inputs.cluster.unseen:
            continue
        for claim in usage.sticky:
            job = usage.jobs.get(claim.job)
            subject = f"{namespace}/{claim.volume_name}"
            drop = f"nomad volume claim delete -namespace={namespace} {claim.id}"
            if claim.volume_id not in volumes:
                message = f"job {claim.job} claims a volume that is gone, and may start empty"
                yield Finding("dangling_claim", subject, message, f"Restore the data, then: {drop}")
            elif not (job and job.active):
                message = f"job {claim.job} is stopped, and its sticky claim still holds the volume"
                yield Finding(
                    "stale_claim", subject, message, f"If the job is not coming back: {drop}"
                )


def _plugins(inputs: PlanInputs) -> Iterator[Finding]:
    for name in inputs.cluster.plugins:
        if trouble := inputs.plugin(name).trouble:
            message = f"{trouble}; what is mounted keeps working, and nothing else will"
            yield Finding(
                "dead_plugin",
                name,
                message,
                "See why the plugin's job is down, and let it restart without a limit.",
            )


def _one(
    inputs: PlanInputs, live: Live, backing: Mapping[str, frozenset[str]]
) -> Iterator[Finding]:
    volume, key = live.volume, live.volume.key
    if volume.type == "host":
        node = inputs.cluster.nodes.get(volume.node_id)
        if not (node and node.ready):
            message = (
                f"its node {node.name if node else volume.node_id} is {'down' if node else 'gone'}"
            )
            yield Finding("stranded", str(key), message, reasons.host.give_up_advice(volume))
        elif not node.eligible:
            spec = next(iter(inputs.host_specs(key)), None)
            is_meant_to_stay = spec and spec.settings.per_node and spec.settings.avoids(node)
            if not is_meant_to_stay:
                reason = reasons.host.ineligible(node, spec)
                yield Finding("ineligible", str(key), reason.text, reason.advice)
    elif volume.plugin_id in backing and volume.external_id not in backing[volume.plugin_id]:
        message = f"plugin {volume.plugin_id} no longer lists its disk {volume.external_id}"
        yield Finding(
            "lost_backing", str(key), message, "Restore the disk, or deregister the volume."
        )
    usage = inputs.usage(key.namespace)
    for claim in usage.holders(volume, live.allocations) if not usage.blind else ():
        if not claim.job:
            message = f"alloc {claim.id[:8]} has ended, and its claim was not released"
            target = shlex.join([f"-namespace={key.namespace}", volume.id])
            yield Finding(
                "stale_claim",
                str(key),
                message,
                f"Check the node's plugin, then run: nomad volume detach {target} NODE",
            )
    if finding := _undeclared(inputs, key):
        yield finding


def _undeclared(inputs: PlanInputs, key: Key) -> Finding | None:
    keys = key, key._replace(node="")
    if key.id.startswith(RETIRED_PREFIX):
        swaps = (
            entry.intent.retired_id for entry in inputs.ledger.entries.values() if entry.intent
        )
        is_known = key in inputs.ledger.entries or inputs.namesakes(key)
        if is_known or inputs.owner(key) or key.id in swaps:
            return None
        return _of_an_unseen_ledger(key, "a retired disk")
    if key.id.startswith(STAGING_PREFIX) and any(
        own and key[:2] == own[:2] and own.id in (key.id, key.id.removesuffix("-0"))
        for own in (*inputs.ledger.entries, *(each.staging_key for each in inputs.swaps.values()))
    ):
        return None
    if key.id.startswith(STAGING_PREFIX) and not inputs.owner(key):
        return _of_an_unseen_ledger(key, "a new disk of a change")
    declared = any(each in inputs.specs or each in inputs.desired.held for each in keys)
    if declared or not inputs.desired.specs or inputs.owner(key):
        return None
    return Finding(
        "undeclared",
        str(key),
        "no file declares it",
        f"Remove the volume, or write its file: volward export DIR --id {shlex.quote(str(key))}",
    )


def _of_an_unseen_ledger(key: Key, what: str) -> Finding:
    """Report a disk that no visible ledger has. Another ledger may, so never advise a delete."""
    message = f"{what} that no ledger here knows; a ledger that this token cannot read may have it"
    advice = (
        "Look for it with volward retired list, under each --name and --state-namespace. "
        "If its ledger was lost, bring that back with volward state import, under its old --name."
    )
    return Finding("undeclared", str(key), message, advice)
