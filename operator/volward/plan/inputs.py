"""All that a plan is decided from."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from volward.model import probes
from volward.model.backup import Backup, Series, owner
from volward.model.backup_run import Backups
from volward.model.copy_job import CopyRun, JobKey
from volward.model.decision import Decision
from volward.model.entry import (
    Abandoned,
    Contents,
    Entry,
    InService,
    Replacing,
    Retired,
    SetAside,
)
from volward.model.freeze import Freeze
from volward.model.fullness import Reading
from volward.model.history import Commit
from volward.model.ledger import Ledger
from volward.model.live import ClusterState, Node, Plugin, Unknown
from volward.model.ops import Call, OpFailure
from volward.model.restart import JobState, Stop
from volward.model.secrets import SecretResolver
from volward.model.sharing import DiskIndex, with_host_paths
from volward.model.snapshot import Catalog, Snapshot
from volward.model.spec import Desired, Spec, Unsettled
from volward.model.usage import Claim, Usage, set_of
from volward.model.volume import GROWTH_PREFIX, RETIRED_PREFIX, Constraint, Key, Volume, digest
from volward.plan.dependents import Dependents
from volward.plan.mates import Mates
from volward.plan.mounts import Mounts
from volward.plan.restore_lines import LackingLine, RestoreLines

_NOBODY = Usage()


@dataclass(frozen=True)
class Policy:
    namespace: str = "default"  # for files that name none
    prune: bool = False
    max_destroy: int = 5
    new_source: bool = False
    dry_run: bool = False
    copy_timeout: float = 12 * 3600.0
    unattended: bool = False  # the loop, where nobody has looked at the folder first
    copy_image: str = ""  # if empty, no copy job is run
    copy_image_auth: str = ""  # the path of a Variable in `namespace`
    job_timeout: float = 600.0
    max_backups: int = 4  # backups and verifications that run at once
    own_job: str = ""  # the Nomad job that this process runs in


@dataclass(frozen=True)
class PlanInputs:
    desired: Desired  # with each set expanded into its members
    cluster: ClusterState
    ledger: Ledger
    now: float
    policy: Policy = Policy()
    secrets: SecretResolver = field(default_factory=SecretResolver)
    has_pinned_commit: bool = True
    owners: Mapping[Key, str] = field(default_factory=dict)  # volumes of another --name
    failures: Mapping[Key, OpFailure] = field(default_factory=dict)
    # Nodes that Nomad has just found not to meet some constraints.
    unfit: frozenset[tuple[tuple[Constraint, ...], str]] = frozenset()
    unsettled: Unsettled | None = None
    last_versions: tuple[Spec, ...] = ()  # of files that are gone, from git's history
    calls: tuple[Call, ...] = ()  # the slow calls to Nomad, by any volward with this --name
    snapshots: Catalog = field(default_factory=Catalog)
    just_recorded: frozenset[str] = frozenset()  # the snapshots and runs that this pass recorded
    queued_deletes: frozenset[str] = frozenset()  # of snapshots: marked, and surely not yet sent
    running_takes: frozenset[str] = frozenset()  # queued or running in this process
    # Snapshots of other ledgers, read only while an unspent `restore_from` names another volume.
    foreign_snapshots: Catalog = field(default_factory=Catalog)
    copy_runs: Mapping[Key, tuple[CopyRun, ...] | Unknown] = field(default_factory=dict)
    # The state of each job with a stop in the ledger, or None if Nomad lacks the job.
    jobs: Mapping[JobKey, JobState | Unknown | None] = field(default_factory=dict)
    # The allocations that run on a CSI volume although Nomad has dropped their claim.
    lost_claims: Mapping[Key, tuple[Claim, ...]] = field(default_factory=dict)
    # The absent volumes to which a commit gave another disk that the ledger knows nothing of.
    unrecorded_edits: Mapping[Key, Commit] = field(default_factory=dict)
    history_trouble: str = ""  # why git's history could not be fully searched for such commits
    at_rest: Mapping[Key, Decision] = field(default_factory=dict)  # in sync, so not planned
    backups: Backups = field(default_factory=Backups)
    full: Mapping[Key, Reading] = field(default_factory=dict)  # above their `grow`, by `gauge_key`
    name: str = "default"  # the ledger's
    # The volumes of `owners`, by the plugin and the name of their disk.
    foreign_disk_names: Mapping[tuple[str, str], Key] = field(default_factory=dict)

    @property
    def freeze(self) -> Freeze | None:
        freeze = self.ledger.freeze
        return freeze if freeze and freeze.holds_at(self.now) else None

    def entry(self, key: Key) -> InService | None:
        """Return a volume's ledger entry, or None for a retired or abandoned disk."""
        found = self.ledger.entries.get(key)
        return found if isinstance(found, InService) else None

    def stop_of(self, job: JobKey) -> Stop | None:
        restart = self.ledger.restarts.get(job)
        return restart.stop if restart else None

    @cached_property
    def specs(self) -> dict[Key, Spec]:
        return self.desired.by_key

    @cached_property
    def to_plan(self) -> list[Spec]:
        return [spec for spec in self.desired.specs if spec.key not in self.at_rest]

    @cached_property
    def entries_to_plan(self) -> dict[Key, Entry]:
        return {key: e for key, e in self.ledger.entries.items() if key not in self.at_rest}

    @cached_property
    def skipped(self) -> dict[str, Spec]:
        """The files that have `skip`, by path."""
        return {spec.path: spec for spec in self.desired.held_specs if spec.settings.skip}

    @cached_property
    def renamed(self) -> set[Key]:
        """The former keys of declared volumes that have no disk yet."""
        new = (spec for spec in self.to_plan if not self.has_disk(spec.key))
        return {spec.former_key for spec in new if spec.former_key}

    @cached_property
    def successors(self) -> dict[Key, Spec]:
        """The files that have `renamed_from`, by the former key that the line names."""
        return {former: spec for spec in self.to_plan if (former := spec.former_key)}

    @cached_property
    def wanted_back(self) -> set[Key]:
        """The declared volumes, and the disks that an earlier removal retired from them."""
        again = (self.removed(key) for key in self._retired if key in self.specs)
        return {*self.specs, *(entry.key for entry in again if entry)}

    @cached_property
    def other_source(self) -> str:
        """Why these files may not be the ledger's whole source, if so."""
        pin, origin = self.ledger.pin, self.desired.origin
        if pin is None or self.policy.new_source or origin.covers(pin.origin):
            return ""
        return f"the ledger is pinned to {pin.origin}, and these files are from {origin}"

    @cached_property
    def stale_checkout(self) -> str:
        """Why these files may be out of date, if so."""
        pin = self.ledger.pin
        if self.policy.new_source:
            return ""
        if pin is None and self.ledger.entries:  # guard: lost-pin-is-no-consent
            return "the ledger has no record of the last commit"
        if pin is None or not pin.commit or self.has_pinned_commit:
            return ""
        return f"this checkout lacks commit {pin.commit[:12]}, which was applied last"

    @cached_property
    def open_calls(self) -> tuple[Call, ...]:
        """The slow calls to Nomad that have not taken effect yet, and still can."""
        return tuple(
            call
            for call in self.calls
            if self.now < call.until and not self.cluster.has_changed(call.target, call.before)
        )

    def distrust(self, spec: Spec) -> str:
        """Why this file may not consent to its volume's removal by a later prune, if so."""
        uncommitted = spec.path in self.desired.uncommitted  # guard: uncommitted-gives-no-consent
        if uncommitted and not self.policy.new_source:
            return "the file, or a volward.hcl above it, is not committed"
        return self.not_the_newest(spec)

    def not_the_newest(self, spec: Spec) -> str:
        """Why this file is not from the ledger's own source at its newest commit, if so."""
        pin, remote = self.ledger.pin, self.desired.origin.remote
        if not self.other_source:
            return self.stale_checkout
        is_pinned = pin and remote == pin.origin.remote and pin.origin.holds(spec.path)
        return self.stale_checkout if is_pinned else self.other_source

    @cached_property
    def mounts(self) -> Mounts:
        return Mounts(job for usage in self.cluster.usage.values() for job in usage.jobs.values())

    @cached_property
    def mates(self) -> Mates:
        return Mates(self.specs, self.mounts)

    def file_of(self, key: Key) -> Spec | None:
        """Return the file that declares this volume, or that names it in `renamed_from`."""
        return self.specs.get(key) or self.successors.get(key)

    def declaring(self, volume: Key) -> Spec | None:
        """Return the file for a key from a job or a backup, which may lack a node or be old."""
        if spec := self.file_of(volume):
            return spec
        hosts = self.host_specs(volume._replace(type="host"))
        return hosts[0] if len(hosts) == 1 else self.specs.get(volume._replace(type="csi"))

    def backed_up_as(self, key: Key) -> Key:
        """Return a volume's key in its backups.

        Backups outlast a node, so the key has a node only where several volumes share a name.
        """
        if not key.node:
            return key
        specs = self.host_specs(key)
        has_namesakes = len(specs) > 1 or any(each.settings.per_node for each in specs)
        return (
            key
            if (has_namesakes if specs else key in self.backups.series)
            else key._replace(node="")
        )

    def series(self, key: Key) -> Series | None:
        return self.backups.series.get(self.backed_up_as(key)) if self.backups.series else None

    @property
    def backup_owner(self) -> str:
        pin = self.ledger.pin  # known even to a command that reads no files
        return owner(self.name, self.desired.environment or (pin.environment if pin else ""))

    def backups_of(self, key: Key) -> list[Backup]:
        """Return a volume's listed backups by this --name and environment, oldest first."""
        listed = self.backups.of(self.backed_up_as(key))
        return [each for each in listed if each.owner == self.backup_owner]

    @cached_property
    def swaps(self) -> dict[str, Replacing]:
        """The entries that are in the middle of a swap, by the swap's serial."""
        return {e.intent.serial: e for e in self.entries_to_plan.values() if e.intent}

    def in_same_change(self, entry: Entry) -> list[Entry]:
        """Return the other entries of this entry's change: volumes, or disks retired together."""
        same = self._by_change.get(entry.change, ()) if entry.change else ()
        is_retired = isinstance(entry, Retired)
        return [e for e in same if isinstance(e, Retired) == is_retired and e.key != entry.key]

    @cached_property
    def _by_change(self) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for entry in self.entries_to_plan.values():
            found[entry.change].append(entry)
        return found

    @cached_property
    def committed(self) -> frozenset[str]:
        """The serials of the swaps whose change is committed."""
        commits = (entry.intent.commit for entry in self.swaps.values())
        return frozenset(s for each in commits if each and each.is_made for s in each.members)

    def heir(self, entry: Entry) -> Key | None:
        """A declared volume that does not exist, and asks for the name of this entry's disk."""
        return self._unmade.get((entry.disk.plugin_id, entry.disk_name)) if entry.disk else None

    @cached_property
    def _unmade(self) -> dict[tuple[str, str], Key]:
        return {
            (spec.volume.plugin_id, spec.volume.name): key
            for key, spec in self.specs.items()
            if not self.has_disk(key)
            and key.type == "csi"
            and spec.declared_mode == "create"
            and not self.cluster.one(key)
        }

    @cached_property
    def _retired(self) -> dict[Key, list[SetAside]]:
        found = defaultdict(list)
        for entry in self.entries_to_plan.values():
            if entry.retirement:
                found[entry.former_key].append(entry)
        return dict(found)

    @cached_property
    def _disk_names(self) -> dict[tuple[str, str], list[Key]]:
        found = defaultdict(list)
        for key, entry in self.ledger.entries.items():
            if entry.disk and key.type == "csi":
                found[entry.disk.plugin_id, entry.disk_name].append(key)
        return dict(found)

    @cached_property
    def _host_keys(self) -> dict[Key, list[Key]]:
        found = defaultdict(list)
        for key in self.entries_to_plan:
            if key.type == "host":
                found[key._replace(node="")].append(key)
        return dict(found)

    @cached_property
    def _probes(self) -> dict[tuple[str, str], list[Volume]]:
        found = defaultdict(list)
        for volume in filter(probes.is_probe, self.cluster.hosts.volumes):
            found[volume.namespace, probes.family_of(volume)].append(volume)
        return dict(found)

    @cached_property
    def set_aside(self) -> dict[str, SetAside]:
        """The entries of retired host volumes, by Nomad's ID, since their names may be anything."""
        retired = (each for same in self._retired.values() for each in same)
        return {e.disk.id: e for e in retired if e.disk and e.key.type == "host"}

    @cached_property
    def _set_aside_by_name(self) -> dict[str, list[SetAside]]:
        found = defaultdict(list)
        for entry in self.set_aside.values():
            found[entry.former_key.id].append(entry)
        return dict(found)

    def retired_hosts_named(self, name: str) -> list[SetAside]:
        """The retired host volumes that had this name, in any namespace."""
        return self._set_aside_by_name.get(name, [])

    def retired_by_another(self, node: Node, name: str) -> Key | None:
        """Return a retired host volume unknown to this ledger that locks `name` on the node."""
        holder = self.cluster.hosts.with_id(node.volumes.get(name, ""))
        if holder is None or not holder.name.startswith(RETIRED_PREFIX):
            return None
        own = (self.ledger.entries[key] for key in self.namesakes(holder.key._replace(id=name)))
        is_own = holder.id in self.set_aside or any(e.disk and e.disk.id == holder.id for e in own)
        return None if is_own else holder.key

    def probes_of(self, key: Key) -> list[Volume]:
        return self._probes.get((key.namespace, probes.family(key)), []) if self._probes else []

    def host_specs(self, key: Key) -> list[Spec]:
        """The declared host volumes of this name, on whatever node."""
        return self._host_specs.get(key._replace(node=""), [])

    @cached_property
    def _host_specs(self) -> dict[Key, list[Spec]]:
        found = defaultdict(list)
        for key, spec in self.specs.items():
            if key.type == "host":
                found[key._replace(node="")].append(spec)
        return dict(found)

    def namesakes(self, key: Key) -> list[Key]:
        """The ledger's host volumes of this name, on whatever node."""
        return self._host_keys.get(key._replace(node=""), [])

    def owner(self, key: Key) -> str:
        """Return the --name of another ledger that has this volume, if any."""
        if key.type == "csi" or not self.owners:
            return self.owners.get(key, "")
        nodes = [each.node_id for each in self.cluster.hosts.named(key.id)] if not key.node else []
        keys = (key._replace(node=node) for node in (key.node, "", *nodes))
        found = next((self.owners[each] for each in keys if each in self.owners), "")
        return found or self._owners_of_retired.get(key._replace(node=""), "")

    @cached_property
    def _owners_of_retired(self) -> dict[Key, str]:
        """The owners of retired volumes, by key without a node.

        A retired volume's key has the node that its file moved to, not the node that it is on.
        """
        retired = (key for key in self.owners if key.id.startswith(RETIRED_PREFIX))
        return {key._replace(node=""): self.owners[key] for key in retired}

    def retired_from(self, key: Key) -> list[SetAside]:
        return self._retired.get(key, [])

    def removed(self, key: Key) -> Retired | None:
        """Return the disk that this volume had when it was removed, if it is still retired."""
        found = (
            each
            for each in reversed(self.retired_from(key))
            if isinstance(each, Retired) and each.retirement.cause == "delete"
        )
        return min(found, key=lambda each: each.is_doomed, default=None)

    def has_disk(self, key: Key) -> bool:
        entry = self.ledger.entries.get(key)
        return entry is not None and entry.disk is not None

    def sharers(self, have: Volume) -> list[Key]:
        """Return the other volumes whose data would be erased by deleting this volume."""
        if have.type == "host":
            inside = self._host_disks.inside(have).values()
            return [other.key for other in inside if not other.id or other.id != have.id]
        within = self._csi_folders.inside(have) if have.folder else {}
        others = dict.fromkeys((*self.cluster.csi.sharing(have), *within))
        return [k for k in others if k != have.key and not k.id.startswith(GROWTH_PREFIX)]

    def neighbours(self, want: Volume) -> list[Volume]:
        """Return the volumes on this storage, in a part of it, or in a folder that contains it."""
        index = self._host_disks if want.type == "host" else self._csi_folders
        same = self.cluster.csi.holding(want.storage) if all(want.storage) else ()
        read = (live.volume if (live := self.cluster.one(v.key)) else v for v in same)
        return [*read, *index.inside(want).values(), *index.around(want)]

    @cached_property
    def _host_disks(self) -> DiskIndex:
        volumes = with_host_paths(self.cluster.hosts.volumes, self.cluster.nodes)
        # By ID, since a node can have two volumes of one name.
        return DiskIndex((each.key._replace(node=each.id), each) for each in volumes)

    @cached_property
    def _csi_folders(self) -> DiskIndex:
        return DiskIndex(self.csi_folder_disks.items())

    @cached_property
    def csi_folder_disks(self) -> dict[Key, Volume]:
        """The CSI disks that are folders on a share. An unread volume is judged by external ID."""
        disks = {each.key: each for each in self.cluster.csi.volumes if "#" in each.external_id}
        entries = self.ledger.entries.items()
        disks |= {k: e.disk for k, e in entries if e.disk and not isinstance(e, Abandoned)}
        read = self.cluster.volumes.items()
        disks |= {key: found[0].volume for key, found in read if isinstance(found, tuple) and found}
        return {key: disk for key, disk in disks.items() if key.type == "csi" and disk.folder}

    def in_service_on(self, disk: Volume) -> list[Key]:
        """Return the volumes that the ledger has on this CSI disk, even if Nomad lacks them."""
        return self._in_service.get(disk.storage, [])

    @cached_property
    def _in_service(self) -> dict[tuple[str, str], list[Key]]:
        found = defaultdict(list)
        for key, entry in self.ledger.entries.items():
            if entry.disk and key.type == "csi" and not entry.retirement:
                found[entry.disk.storage].append(key)
        return dict(found)

    @cached_property
    def dependents(self) -> Dependents:
        return Dependents(self.desired, self.cluster, self.ledger)

    def members(self, spec: Spec) -> Collection[Key]:
        """Return the keys of the volume's set, or only its own key if it is in no set."""
        return self._members[spec.member_of] if spec.member_of else (spec.key,)

    @cached_property
    def _members(self) -> dict[Key | None, set[Key]]:
        found = defaultdict(set)
        for spec in self.desired.specs:
            found[spec.member_of].add(spec.key)
        return found

    def unspent(self, spec: Spec) -> list[str]:
        """The file's `restore_from` lines that have not been carried out."""
        if not spec.settings.restore_from:
            return []
        spent = self._spent.get((spec.member_of or spec.key)._replace(node=""), ())
        return [line for line in spec.settings.restore_from if line not in spent]

    def spent_before_a_loss(self, spec: Spec) -> list[str]:
        """Return the `restore_from` lines that only the volume's backups record as spent."""
        if not spec.settings.restore_from or self.has_disk(spec.key):
            return []
        spent = {line for each in self.backups_of(spec.key) for line in each.spent}
        return [line for line in spec.settings.restore_from if digest(line) in spent]

    @cached_property
    def _spent(self) -> dict[Key, set[str]]:
        found: dict[Key, set[str]] = defaultdict(set)
        for key, entry in self.ledger.entries.items():
            if entry.restored_from:
                # A member's lines stay spent for its set, also once it has a file of its own.
                for name in (key._replace(node=""), set_of(key)._replace(node="")):
                    found[name].update(entry.restored_from)
        for spec in self.desired.specs if self.backups.lists else ():
            lines = self.spent_before_a_loss(spec)
            found[(spec.member_of or spec.key)._replace(node="")].update(lines)
        return found

    @cached_property
    def restores(self) -> RestoreLines:
        specs = (each for each in self.desired.specs if each.settings.restore_from)
        unspent = [(spec, line) for spec in specs for line in self.unspent(spec)]
        return RestoreLines(unspent, self.snapshots, self.foreign_snapshots, self.backups)

    @cached_property
    def lines_lacking(self) -> dict[Key, LackingLine]:
        return self.restores.lacking(self)

    def is_committed(self, key: Key) -> bool:
        entry = self.ledger.entries.get(key)
        return bool(entry and entry.intent and entry.intent.serial in self.committed)

    @cached_property
    def snapshots_being_restored(self) -> set[str]:
        """The IDs of the snapshots from which a plugin may still be making a disk."""
        entries = self.ledger.entries.values()
        building = (
            e.applied if isinstance(e, Abandoned) else e.intent and e.intent.new for e in entries
        )
        return {new.snapshot_id for new in building if new and new.snapshot_id}

    @cached_property
    def disk_origins(self) -> set[str]:
        """The IDs of the snapshots that the ledger's disks were made from."""
        return {entry.disk.snapshot_id for entry in self.ledger.entries.values() if entry.disk}

    def dated_snapshots(self, key: Key) -> Sequence[Snapshot]:
        """Return a volume's snapshots, oldest first, without any that are dated in the future."""
        own = self.snapshots.of(key)
        if own and own[-1].is_misdated(self.now):  # guard: future-snapshot-ends-no-schedule
            return [each for each in own if not each.is_misdated(self.now)]
        return own

    def snapshot_trouble(self, snapshot: Snapshot) -> str:
        """Why a snapshot is not ready, if waiting alone will not help."""
        if snapshot.ready or snapshot.deleting:
            return ""
        if snapshot.wished or self.snapshots.open_take_of(snapshot):
            failed = self.snapshots.failed_take(snapshot.volume, snapshot.kind)
            return failed.error if failed else ""
        overdue = self.now >= snapshot.time + self.policy.copy_timeout
        return snapshot.error or ("it is not ready within --copy-timeout" if overdue else "")

    def last_contents(self, disk: Volume) -> Contents | None:
        """Return the largest file count that a copy job has found on this disk, or put there."""
        found = (
            entry.last_copy
            for entry in self.ledger.entries.values()
            if entry.last_copy and (entry.holds(disk) or entry.last_copy.source == disk.disk_id)
        )
        return max(found, key=lambda each: each.files, default=None)

    def first_to_copy(self, source: Key) -> Key:
        """Return the volume whose turn it is to be copied from this source by a job."""
        return min(self._copying_from[source])[1]

    @cached_property
    def _copying_from(self) -> dict[Key, list[tuple[float, Key]]]:
        found = defaultdict(list)
        for key, entry in self.ledger.entries.items():
            if (intent := entry.intent) and intent.build and intent.by_job:
                found[intent.old.key].append((intent.build.since, key))
        return found

    def formers_of_other_type(self, spec: Spec) -> list[Entry]:
        """Return the entries of the other type that `renamed_from` names, retired disks last."""
        former = spec.settings.renamed_from
        same_type = filter(None, (spec.key, spec.former_key))
        if not former or any(map(self.has_disk, same_type)):
            return []
        return self._by_name.get(Key(spec.key.other_type, spec.key.namespace, former), [])

    @cached_property
    def _by_name(self) -> dict[Key, list[Entry]]:
        """The entries that have a disk, by present or former name, without a node."""
        found: dict[Key, list[Entry]] = defaultdict(list)
        entries = (
            e for e in self.ledger.entries.values() if e.disk and not isinstance(e, Abandoned)
        )
        for entry in sorted(
            entries, key=lambda e: -e.retirement.since if e.retirement else -math.inf
        ):
            key = entry.former_key if entry.retirement else entry.key
            found[key._replace(node="")].append(entry)
        return dict(found)

    def of_other_type(self, key: Key, name: str) -> list[Entry]:
        """The volumes in service that have this name and the other type, and no file."""
        other = Key(key.other_type, key.namespace, name)
        return [each for each in self._by_name.get(other, ()) if self._has_no_file(each)]

    def former_volume_of_file(self, spec: Spec) -> Entry | None:
        """Return the volume in service that this file declared before its `type` was edited."""
        return self._left.get((spec.key.other_type, spec.path))

    @cached_property
    def _left(self) -> dict[tuple[str, str], Entry]:
        entries = self.ledger.entries.values()
        return {(e.key.type, e.path): e for e in entries if e.disk and self._has_no_file(e)}

    def _has_no_file(self, entry: Entry) -> bool:
        return not (entry.retirement or entry.key in self.specs or self.host_specs(entry.key))

    @cached_property
    def retyped(self) -> dict[Key, Spec]:
        """The volumes that are to change between CSI and host, each with the file that asks."""
        return {
            entry.key: spec
            for spec in self.to_plan
            for entry in self.formers_of_other_type(spec)
            if not entry.retirement
        }

    def retired_of(self, key: Key) -> list[SetAside]:
        """The retired disks of a volume of either type."""
        retired = self.retired_from(key) if key.type == "csi" else self.retired_hosts_named(key.id)
        return [each for each in retired if each.key.namespace == key.namespace]

    def retired_by_a_move(self, key: Key) -> list[SetAside]:
        return [each for each in self.retired_of(key) if each.retirement.moved_to]

    def is_name_taken(self, have: Volume, name: str) -> bool:
        """Whether another host volume on the same node as `have` has this name now."""
        node = self.cluster.nodes.get(have.node_id)
        namesakes = (each for each in self.cluster.hosts.named(name) if each.id != have.id)
        is_static = node is not None and node.volumes.get(name) == ""
        return is_static or any(each.node_id == have.node_id for each in namesakes)

    def is_up(self, node_id: str) -> bool:
        node = self.cluster.nodes.get(node_id)
        return node is not None and node.ready

    def node_name(self, node_id: str) -> str:
        node = self.cluster.nodes.get(node_id)
        return node.name if node else node_id

    def holders_of_name(self, plugin: str, name: str) -> list[Key]:
        """Return the volumes whose disk the plugin would return for a create with this name."""
        live = [each.key for each in self.cluster.csi.named(name) if each.plugin_id == plugin]
        foreign = self.foreign_disk_names.get((plugin, name))  # guard: absent-disk-keeps-its-owner
        return [*live, *self._disk_names.get((plugin, name), ()), *filter(None, [foreign])]

    def usage(self, namespace: str) -> Usage:
        return self.cluster.usage.get(namespace, _NOBODY)

    def plugin(self, name: str) -> Plugin:
        found = self.cluster.plugins.get(name) or Plugin(name, f"plugin {name} is not running")
        return Plugin(name, found.reason) if isinstance(found, Unknown) else found
