"""The ways in which CSI drivers differ, as switches, and the sets of them that real ones have."""

import threading
from dataclasses import dataclass
from typing import Literal

CREATE_DELETE, LIST, SNAPSHOT, LIST_SNAPSHOTS, CLONE, EXPAND = 1, 3, 5, 6, 7, 9
UNACCEPTABLE = "unacceptable"  # no disk is ever made with this as a parameter's value


@dataclass(frozen=True, kw_only=True)
class Habits:
    """The defaults make an ideal plugin. A code is the name of a gRPC status."""

    # What Nomad learns when the plugin starts
    provider: str = ""
    abilities: tuple[int, ...] = (CREATE_DELETE, LIST, CLONE, EXPAND)
    controller: bool = True

    # Names and IDs
    name_limit: int | None = None  # names are cut, and a known one gets its disk unchecked
    plain_names: bool = False  # only letters, digits, _ and -
    # "share" is server#share#folder#name#, and the parameter subDir then fixes the folder.
    ids: Literal["random", "name", "share"] = "random"

    # Creating and growing
    refusal_code: str = "INVALID_ARGUMENT"  # the answer to UNACCEPTABLE
    has_sizes: bool = True
    grows_online: bool = True
    grows_with_snapshots: bool = True
    repeats_growth: bool = True  # if not, being asked for the size that a disk has fails
    growth_gate: threading.Event | None = None  # a disk gets larger only once this is set
    topology: Literal["none", "always", "first_reply"] = "none"

    # What a clone or a restore gives
    ignores_source: bool = False  # a kind of source that is not advertised gives an empty disk
    clone_refuses: tuple[str, ...] = ()  # parameters that only a restore can change
    clone_ignores: tuple[str, ...] = ()  # parameters that stay as the source has them
    restore_ignores: tuple[str, ...] = ()
    clone_keeps_size: bool = False  # and reports the size that was asked for
    restore_keeps_size: bool = False  # and reports that
    smaller_code: str | None = "OUT_OF_RANGE"  # the answer to a copy smaller than its source
    copies_again: bool = False  # on each repeat of the create, over newer data
    leaves_failed_copy: bool = False  # as an empty disk

    # A copy holds the data of the moment when it began. It lasts until all of these three allow.
    copy_seconds: float = 0
    copy_calls: int = 0  # it is asked for so many times in vain
    copy_gate: threading.Event | None = None
    # "aborts" answers each call at once, "blocks" holds the first and aborts repeats, and
    # "waits" holds them all.
    while_copying: Literal["aborts", "blocks", "waits"] = "blocks"
    deadline: float = 120  # a held call ends as DeadlineExceeded. Nomad's own is two minutes

    # Snapshots follow the habits of their source. One is ready when both of these allow.
    snapshot_calls: int = 0  # so many creates or lists say that it is not
    snapshot_gate: threading.Event | None = None
    snapshots_again: bool = False  # on each repeat of the create, over the first
    snapshot_needs: tuple[str, ...] = ()  # parameters of the source that a create must repeat
    snapshot_keys: tuple[str, ...] | None = None  # a create with any other parameter fails
    snapshot_refusal: str = ""  # the code with which every create fails
    leaves_failed_snapshot: bool = False  # after that refusal: empty, and a repeat calls it done
    snapshot_secret: str = ""  # the name of a secret that a delete and a list need
    pins_snapshot: bool = False  # deleting it fails while a disk restored from it exists

    # The answer to a register
    on_register: Literal["truth", "always_found", "never_found", "gone_is_internal"] = "truth"

    # Deleting
    pins_origin: bool = False  # deleting a copy's origin fails, and leaves it unmountable
    snapshots_on_delete: Literal["outlive", "die", "refuse"] = "outlive"
    keeps_deleted: bool = False  # answers OK and does nothing

    @property
    def seen_by_nomad(self) -> tuple[str, frozenset[int], bool]:
        return self.provider, frozenset(self.abilities), self.controller

    @property
    def listing_secret(self) -> str:
        """A list names no disk, so this is the same for all disks of a plugin."""
        return self.snapshot_secret if LIST_SNAPSHOTS in self.abilities else ""


CAN_DO_ALL = Habits(abilities=(CREATE_DELETE, LIST, SNAPSHOT, LIST_SNAPSHOTS, CLONE, EXPAND))

# The plugins that every sandbox can start with. "nfs" is democratic-csi's nfs-client.
HABITS = {
    "folders": Habits(),
    "offline": Habits(abilities=(CREATE_DELETE, EXPAND), grows_online=False),
    "nfs": Habits(
        abilities=(CREATE_DELETE, CLONE),
        plain_names=True,
        ids="name",
        has_sizes=False,
        copies_again=True,
        leaves_failed_snapshot=True,
    ),
    "shares": Habits(abilities=(), controller=False),
}

# Stand-ins for real drivers, made from reading their source.
PRESETS = {
    "rbd": Habits(
        provider="rbd.csi.ceph.com",
        abilities=(CREATE_DELETE, SNAPSHOT, CLONE, EXPAND),
        clone_refuses=("encrypted",),
        clone_ignores=("pool",),
        restore_ignores=("pool",),
        smaller_code="INVALID_ARGUMENT",
        refusal_code="INTERNAL",
        while_copying="aborts",
        snapshot_needs=("clusterID",),
        snapshot_secret="userKey",
        on_register="always_found",
    ),
    "cephfs": Habits(
        provider="cephfs.csi.ceph.com",
        abilities=(CREATE_DELETE, SNAPSHOT, CLONE, EXPAND),
        smaller_code="INVALID_ARGUMENT",
        copy_calls=1,
        while_copying="aborts",
        snapshot_needs=("clusterID",),
        snapshot_secret="adminKey",
        on_register="always_found",
        snapshots_on_delete="refuse",
    ),
    "ebs": Habits(
        provider="ebs.csi.aws.com",
        abilities=(CREATE_DELETE, SNAPSHOT, LIST_SNAPSHOTS, CLONE, EXPAND),
        refusal_code="ABORTED",
        topology="always",
        clone_refuses=("kmsKeyId",),
        clone_ignores=("encrypted",),
        copy_calls=1,
        while_copying="aborts",
        snapshot_calls=1,
        snapshot_keys=("fastSnapshotRestoreAvailabilityZones", "tagSpecification_1"),
    ),
    "hetzner": Habits(
        provider="csi.hetzner.cloud",
        abilities=(CREATE_DELETE, LIST, EXPAND),
        refusal_code="INTERNAL",
        topology="always",
        ignores_source=True,
        on_register="gone_is_internal",
    ),
    "linode": Habits(
        provider="linodebs.csi.linode.com",
        name_limit=32,
        refusal_code="INTERNAL",
        topology="always",
        clone_ignores=("linodebs.csi.linode.com/encrypted", "linodebs.csi.linode.com/volumeTags"),
        clone_keeps_size=True,
        repeats_growth=False,
        smaller_code=None,
        while_copying="waits",
    ),
    "zfs": Habits(
        provider="org.democratic-csi.zfs",  # whoever runs this driver picks its name
        abilities=(CREATE_DELETE, LIST, SNAPSHOT, LIST_SNAPSHOTS, CLONE, EXPAND),
        plain_names=True,
        ids="name",
        refusal_code="INTERNAL",
        pins_snapshot=True,
        pins_origin=True,
        snapshots_on_delete="die",
    ),
    "csi-nfs": Habits(
        provider="nfs.csi.k8s.io",
        abilities=(CREATE_DELETE, SNAPSHOT, CLONE, EXPAND),
        ids="share",
        has_sizes=False,
        copies_again=True,
        leaves_failed_copy=True,
        snapshots_again=True,
        on_register="always_found",
    ),
}
