"""How a copy job mounts its two volumes: with the options of the job that uses each."""

from msgspec.structs import replace

from volward.model.copy_job import Attachment
from volward.model.decision import Reason
from volward.model.live import Live
from volward.model.usage import Mount, Privilege, greatest
from volward.model.volume import Capability, Key, Volume
from volward.plan import fields, reasons
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs

# Ordered so that the modes in which Nomad lets no other job write come first.
_ACCESS_MODES = (
    "single-node-single-writer",
    "single-node-writer",
    "multi-node-single-writer",
    "single-node-multi-writer",
    "multi-node-multi-writer",
    "single-node-reader-only",
    "multi-node-reader-only",
)
_NO_BLOCK = Mount("", "", "")
# A mode that no job asks of a volume whose files are copied. A client mounts the folder either way.
FOR_COPY_JOBS = Capability("single-node-writer", "block-device")


def capability(volume: Volume) -> Capability:
    offered = {each.access_mode for each in volume.capabilities}
    mode = next((each for each in _ACCESS_MODES if each in offered), "single-node-writer")
    return Capability(mode, "file-system")


def is_block_device(volume: Volume) -> bool:
    return any(each.attachment_mode == "block-device" for each in volume.capabilities)


def of_source(inputs: PlanInputs, source: Volume, read: Volume) -> Attachment:
    """Claim the source, or its seed, as a writer if possible, so Nomad keeps other jobs off."""
    mode, block = capability(source), main_volume_block(inputs, source.key)
    return Attachment(_bare(read), mode, mode.is_read_only, block.fs_type, block.mount_flags)


def beside_its_writer(inputs: PlanInputs, source: Live) -> Attachment | None:
    """Return a claim that Nomad admits while a job uses the source, and that blocks no job."""
    volume = source.volume
    attachment = of_source(inputs, volume, volume)
    if volume.type == "csi":
        mode = source.in_use_as  # the first claim sets the mode for all others
        is_shared = mode is not None and mode.access_mode.startswith("multi-node")
        return replace(attachment, capability=mode, read_only=True) if mode and is_shared else None
    reader = Capability("single-node-reader-only", "file-system")
    if reader in volume.capabilities:
        return replace(attachment, capability=reader, read_only=True)
    modes = {block.effective_capability for _, block in inputs.mounts.blocks(volume.key)}
    if not modes or any(each.access_mode == "single-node-single-writer" for each in modes):
        return None
    return replace(attachment, capability=min(modes), read_only=min(modes).is_read_only)


def of_target(ctx: VolumeContext, source: Volume, target: Volume) -> Attachment:
    """Mount the new disk with the options of the user's job, since the first mount formats it."""
    is_kept_from_jobs = target.capabilities == (FOR_COPY_JOBS,)
    attachment = Attachment(
        _bare(target), FOR_COPY_JOBS if is_kept_from_jobs else capability(target)
    )
    if target.type != "csi":
        return attachment
    block = main_volume_block(ctx.inputs, ctx.key)
    if source.key == ctx.key and _contradicts(block, source, target):
        return attachment  # a job that was stopped by hand, and has to be edited
    inherited = "" if target.fs_type else main_volume_block(ctx.inputs, source.key).fs_type
    flags = tuple("rw" if each == "ro" else each for each in block.mount_flags)
    return replace(attachment, fs_type=block.fs_type or inherited, mount_flags=flags)


def main_volume_block(inputs: PlanInputs, key: Key) -> Mount:
    """Return the `volume` block that counts most: a running job's first, and then a writer's."""
    blocks = inputs.mounts.blocks(key)
    ranked = sorted(blocks, key=lambda each: (not each[0].active, each[1].read_only, each[0].id))
    return next((block for _, block in ranked), _NO_BLOCK)


def privilege(inputs: PlanInputs, source: Volume) -> Privilege:
    """Return the greatest privilege among the tasks that mount the source.

    Only a task with the privilege to write `trusted.*` attributes can see and copy them.
    """
    return greatest(block.privilege for _, block in inputs.mounts.blocks(source.key))


def contradiction(ctx: VolumeContext, have: Volume) -> tuple[Reason | None, str]:
    """Return a blocker or else a note, if a job would mount the new disk as another `fs_type`."""
    found = [
        each for each in ctx.inputs.mounts.blocks(ctx.key) if _contradicts(each[1], have, ctx.want)
    ]
    for job, block in found:
        if job.active or job.is_restarting:  # guard: job-contradicts-the-fs-type
            return reasons.jobs.overrides_fs_type(job.id, block.fs_type, ctx.want.fs_type), ""
    notes = (reasons.jobs.needs_new_fs_type(job.id, ctx.want.fs_type) for job, _ in found)
    return None, next(notes, "")


def _contradicts(block: Mount, old: Volume, new: Volume) -> bool:
    return fields.reformats(old, new) and block.fs_type.lower() not in ("", new.fs_type.lower())


def _bare(volume: Volume) -> Volume:
    return replace(volume, secrets={}, mount_flags=())
