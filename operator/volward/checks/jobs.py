"""Jobs that ask for what no file and no live volume gives."""

from collections.abc import Collection, Iterator, Mapping

from volward.model.spec import Problem
from volward.model.usage import Job, Mount, split_index
from volward.model.volume import Capability, Key
from volward.plan.inputs import PlanInputs

Offers = Mapping[Key, Collection[Capability]]  # an empty collection: not known


def in_cluster(inputs: PlanInputs) -> Iterator[Problem]:
    cluster = inputs.cluster
    jobs = [job for usage in cluster.usage.values() for job in usage.jobs.values() if job.active]
    if not jobs:
        return
    sources = {m.source.partition("[")[0] for j in jobs for g in j.groups for m in g.mounts}
    listed = [each for each in cluster.csi.volumes if each.id.partition("[")[0] in sources]
    specs = [s for s in inputs.desired.specs if s.key.id.partition("[")[0] in sources]
    offers: dict[Key, Collection[Capability]] = {
        each.key._replace(node=""): each.capabilities for each in (*listed, *cluster.hosts.volumes)
    }
    offers |= {key._replace(node=""): () for key in inputs.desired.held}
    offers |= {s.key._replace(node=""): s.volume.capabilities for s in specs if not s.spare}
    static = {
        name for node in cluster.nodes.values() for name, id_ in node.volumes.items() if not id_
    }
    seen = {key[:2] for key in inputs.specs} - cluster.unseen.keys()
    for job in jobs:
        offers |= {Key("host", job.namespace, name): () for name in static}
        for mount, message in unmet(job, offers):
            if (mount.type, job.namespace) in seen:
                yield Problem("warning", "", 0, 0, f"job {job.namespace}/{job.id} {message}")


def unmet(
    job: Job, offers: Offers, givers: str = "file or live volume"
) -> Iterator[tuple[Mount, str]]:
    """Yield at most one complaint for each mount. `givers` names the source of the offers."""
    complained = set()
    for mount, name in job.requests():
        if mount not in complained and (message := _complaint(job, mount, name, offers, givers)):
            complained.add(mount)
            yield mount, message


def _complaint(job: Job, mount: Mount, name: str, offers: Offers, givers: str) -> str:
    key = Key("csi" if mount.type == "csi" else "host", job.namespace, name)
    if key not in offers:
        stem, index = split_index(name)
        near = stem if index is not None else f"{name}[0]"
        hint = ""
        if key._replace(id=near) in offers:
            fix = "add per_alloc to that file" if mount.per_alloc else "set per_alloc in the job"
            hint = f"; there is {near}, so {fix}?"
        elif index and key._replace(id=f"{stem}[0]") in offers:
            hint = "; the set is smaller than the job"
        return f"asks for {mount.type} volume {name}, which no {givers} gives{hint}"
    modes = offers[key]
    if modes and all(mount.capability) and mount.capability not in modes:
        return (
            f"asks for {name} as {mount.capability}, but it has only {', '.join(map(str, modes))}"
        )
    return ""
