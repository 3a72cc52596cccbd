"""Why a job that `restart_jobs` names is not stopped now.

Above all, a job is stopped only if it could start afterwards.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from volward.model.copy_job import JobKey
from volward.model.decision import Reason
from volward.model.errors import Fault
from volward.model.live import Node, Plugin
from volward.model.ops import HoldJob, StopJob, VetCopy, VetJob
from volward.model.restart import step_key, stopped_part
from volward.model.spec import Spec
from volward.model.usage import Allocation, Group, Job, Member, Mount
from volward.model.volume import Key, Volume
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import rolling, setbacks, stopped
from volward.plan.rules import batch, scheduler


def before_stop(
    inputs: PlanInputs,
    spec: Spec,
    job_id: str,
    member: Member | None,
    after: Mapping[Key, Volume],
    copied: Sequence[Volume],
) -> Reason | None:
    """Return the first reason not to stop this job, or this member, for the volume of `spec`.

    `after` has the future state of each volume that the same stop changes, by key without a node. A
    host volume's `node_id` is empty there while Nomad has yet to choose among other nodes. `copied`
    has the old and the new volume, if the change needs a copy job.
    """
    key = JobKey(spec.key.namespace, job_id)
    job = inputs.usage(key.namespace).jobs[job_id]
    if loss := _would_lose_ephemeral_disk(spec, job):  # guard: ephemeral-disk-is-kept
        return loss
    if setback := setbacks.standing(inputs, spec, job_id):  # guard: no-stop-at-each-retry
        return reasons.jobs.not_again(job_id, setback)
    if turn := rolling.out_of_turn(inputs, job, member):
        return turn
    stop, timeout = inputs.stop_of(key), inputs.policy.job_timeout
    is_hopeless = stopped.start_has_failed(inputs, key)
    if stop and stop.starting and inputs.now < stop.starting + timeout and not is_hopeless:
        return reasons.jobs.starting(stopped_part(job_id, stop.member), stop.starting + timeout)
    if refusal := _refused(inputs, key) or _no_node_for_copy(inputs, job_id, copied):
        return refusal
    return next(_Restart(inputs, job, member, after).obstacles(), None)  # guard: could-come-back


def _would_lose_ephemeral_disk(spec: Spec, job: Job) -> Reason | None:
    """Block a stop that would empty a sticky ephemeral disk, which only a deploy hands on."""
    keeping = [group.name for group in job.groups if group.keeps_ephemeral_disk and group.count]
    if spec.settings.discard_ephemeral_disk or job.parent or not keeping:
        return None
    return reasons.jobs.would_lose_ephemeral_disk(job.id, keeping[0])


def _refused(inputs: PlanInputs, job: JobKey) -> Reason | None:
    failure = inputs.failures.get(step_key(job))
    op = failure.op if failure else None
    if failure and isinstance(op, VetCopy) and failure.fault is Fault.DENIED:
        return reasons.copy_job.may_not_submit(failure)
    if failure and isinstance(op, VetCopy | VetJob | StopJob | HoldJob):
        return reasons.jobs.not_stopped(job.id if isinstance(op, VetCopy) else op.job.id, failure)
    return None


def _no_node_for_copy(inputs: PlanInputs, job_id: str, copied: Sequence[Volume]) -> Reason | None:
    blocker = batch.no_node(inputs, *copied)
    return blocker and reasons.jobs.no_node_for_copy(job_id, blocker)


def _takes_jobs(node: Node) -> bool:
    return node.ready and node.eligible


class _Restart(Struct, frozen=True):
    """One job, and the volumes that the job would find when started again."""

    inputs: PlanInputs
    job: Job
    member: Member | None  # the member to stop, or None for the whole job
    after: Mapping[Key, Volume]

    def obstacles(self) -> Iterator[Reason]:
        for mount, name in self.job.requests():
            if why := self._unmountable(mount, self._key(mount, name)):
                yield reasons.jobs.could_not_mount(self.job.id, why)
        for each in self.inputs.usage(self.job.namespace).allocations:
            if each.job == self.job.id and each.version is not None:
                if each.version < self.job.version and not self.job.is_held:
                    yield reasons.jobs.runs_older_version(self.job.id, each.version)
                if self.member is None or self.member.runs_as(each.index, each.node, each.group):
                    yield from self._outages(each)
        for group in self.job.groups if self.inputs.cluster.nodes else ():
            yield from self._unplaceable(group)

    def _key(self, mount: Mount, name: str) -> Key:
        return Key("csi" if mount.type == "csi" else "host", self.job.namespace, name)

    def _unmountable(self, mount: Mount, key: Key) -> str:
        """Say what the job's `volume` block needs that the change takes away, if anything."""
        new, live = self.after.get(key), self.inputs.cluster.one(key)
        if new is None or live is None:
            return ""
        old, mode = live.volume, mount.effective_capability
        if new.capabilities and mode not in new.capabilities:
            # Nomad lets a job claim a CSI volume in a mode that the volume never listed.
            has_writer = not all(each.is_read_only for each in new.capabilities)
            if mode in old.capabilities or not (has_writer or mount.read_only):
                return reasons.jobs.mode_is_dropped(key.id, mode)
        if mount.fs_type and new.fs_type not in ("", old.fs_type, mount.fs_type):
            return reasons.jobs.other_fs_type(key.id, mount.fs_type, new.fs_type)
        return ""

    def _outages(self, allocation: Allocation) -> Iterator[Reason]:
        """Yield the troubles that a running allocation survives, but that would stop a new one."""
        inputs, job = self.inputs, self.job.id
        node = inputs.cluster.nodes.get(allocation.node)
        for mount in allocation.mounts:
            key = self._key(mount, mount.volume_for(allocation.index))
            if key.type == "csi":
                live = inputs.cluster.one(key)
                plugin = live.volume.plugin_id if live else ""
                if plugin in inputs.cluster.plugins and (trouble := inputs.plugin(plugin).trouble):
                    why = f"for {key.id}, {trouble}"
                    yield reasons.jobs.could_not_start(job, "plugin_down", why)
            elif node and not node.eligible and self._will_reach(key, node):
                why = f"{key.id} is on node {node.name}, which is drained or ineligible"
                yield reasons.jobs.could_not_start(job, "ineligible", why)

    def _unplaceable(self, group: Group) -> Iterator[Reason]:
        """Yield a reason for each allocation that has a node now, and would have none."""
        job, nodes = self.job, self.inputs.cluster.nodes.values()
        suited = [node for node in nodes if not scheduler.mismatch(job, group, node)]
        is_per_alloc = any(mount.per_alloc for mount in group.mounts)
        taken: set[str] = set()
        for index in range(group.count if is_per_alloc else min(group.count, 1)):
            keys = [self._key(mount, mount.volume_for(index)) for mount in group.mounts]
            now = [node for node in suited if all(self._reaches(key, node) for key in keys)]
            if not now:
                continue  # this allocation cannot run now either, so the change loses nothing
            homes = [node for node in suited if all(self._will_reach(key, node) for key in keys)]
            if not homes:
                yield reasons.jobs.could_not_be_placed(job.id, self._why_nowhere(group, keys))
            elif any(map(_takes_jobs, now)) and not any(map(_takes_jobs, homes)):
                why = f"node {homes[0].name} is down, drained or ineligible"
                yield reasons.jobs.could_not_start(job.id, "ineligible", why)
            elif len(homes) == 1 and scheduler.needs_distinct_hosts(job, group):
                if homes[0].id in taken:
                    why = f"it has distinct_hosts, and two allocations need node {homes[0].name}"
                    yield reasons.jobs.could_not_be_placed(job.id, why)
                taken.add(homes[0].id)

    def _why_nowhere(self, group: Group, keys: list[Key]) -> str:
        nodes = self.inputs.cluster.nodes
        for key in filter(self.after.__contains__, keys):
            if node := nodes.get(self.after[key].node_id):
                absent = (f"lacks its volume {k.id}" for k in keys if not self._will_reach(k, node))
                why = scheduler.mismatch(self.job, group, node) or next(absent)
                return f"{key.id} would be on node {node.name}, which {why}"
        return f"no node that suits the job would have {' and '.join(key.id for key in keys)}"

    def _reaches(self, key: Key, node: Node) -> bool:
        """Whether an allocation on this node can mount the volume now."""
        cluster = self.inputs.cluster
        if key.type == "csi":
            live = cluster.one(key)
            return live is None or self._has_plugin(node, live.volume.plugin_id)
        return cluster.has_host_volume(node, key)

    def _will_reach(self, key: Key, node: Node) -> bool:
        """Whether an allocation on this node can mount the volume after the change."""
        new = self.after.get(key)
        if new is None:
            return self._reaches(key, node)
        if key.type == "csi":
            return self._has_plugin(node, new.plugin_id)
        namesakes = self.inputs.cluster.observed(key)
        if isinstance(namesakes, tuple) and len(namesakes) > 1 and self._reaches(key, node):
            return True  # at most one of the volumes with this name moves
        return node.id == new.node_id if new.node_id else not self._reaches(key, node)

    def _has_plugin(self, node: Node, name: str) -> bool:
        """Whether the node runs this CSI plugin. True also if the plugin's nodes are unknown."""
        plugin = self.inputs.cluster.plugins.get(name)
        return not (isinstance(plugin, Plugin) and plugin.nodes) or node.id in plugin.nodes
