"""A copy job in the shape of Nomad's API."""

from volward.cluster.wire import Json
from volward.model.copy_job import Attachment, CopyJob, JobKey
from volward.model.volume import NODE_ID

TASK = "copy"
KEY_ITEM = "key"
_SOURCE, _TARGET, _KEY_FILE = "/volward/source", "/volward/target", "secrets/key"
_TEMPLATE = '{{ with nomadVar "PATH" }}{{ .key }}{{ end }}'


def key_path(job: JobKey) -> str:
    """A job can read the Variable at this path with no policy, and no other job can."""
    return f"nomad/jobs/{job.id}"


def encode(job: CopyJob) -> Json:
    # Nomad's delete mistakes a label for a host volume's name, so these are names that none has.
    sides = {"volward-source": (job.source, _SOURCE), "volward-target": (job.target, _TARGET)}
    mounts = {label: (side, path) for label, (side, path) in sides.items() if side}
    nodes = {side.volume.node_id for side, _ in mounts.values()} - {""}
    task = _task(job) | {
        "VolumeMounts": [
            {"Volume": label, "Destination": path, "ReadOnly": path == _SOURCE}
            for label, (_, path) in mounts.items()
        ]
    }
    group = {
        "Name": TASK,
        "Count": 1,
        "Volumes": {label: _request(label, side) for label, (side, _) in mounts.items()},
        "Networks": None if job.target else [{"DynamicPorts": [{"Label": TASK}]}],
        "Tasks": [task],
        # Only volward runs it again, since only it knows whether that is still wanted.
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
    }
    return {
        "ID": job.key.id,
        "Namespace": job.key.namespace,
        "Type": "batch",
        "Datacenters": ["*"],
        "NodePool": "all",
        "Constraints": [{"LTarget": NODE_ID, "Operand": "=", "RTarget": each} for each in nodes],
        "TaskGroups": [group],
    }


def _request(label: str, side: Attachment) -> Json:
    """The source too is claimed as by a writer if it can be, so that Nomad keeps another off."""
    return {
        "Name": label,
        "Type": side.volume.type,
        "Source": side.volume.key.id,
        "AccessMode": side.capability.access_mode,
        "AttachmentMode": side.capability.attachment_mode,
        "ReadOnly": side.capability.is_read_only,
    }


def _task(job: CopyJob) -> Json:
    is_local = job.source is not None and job.target is not None
    config: Json = {
        "image": job.image,
        "entrypoint": ["volward"],
        "args": ["copier", *_arguments(job), *(() if is_local else ("--key", f"/{_KEY_FILE}"))],
        "readonly_rootfs": True,
    }
    config |= {"network_mode": "none"} if is_local else {} if job.target else {"ports": [TASK]}
    key = {
        "EmbeddedTmpl": _TEMPLATE.replace("PATH", key_path(job.key)),
        "DestPath": _KEY_FILE,
        "Perms": "0600",
        "ChangeMode": "noop",
    }
    return {
        "Name": TASK,
        "Driver": "docker",
        "User": "0",  # only root can read every file and keep its owner
        "Config": config,
        "Templates": None if is_local else [key],
        "Resources": {"CPU": 200, "MemoryMB": 512},
        "LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": 5},
    }


def _arguments(job: CopyJob) -> list[str]:
    if job.target is None:
        return ["serve", "--source", _SOURCE, "--port", f"${{NOMAD_PORT_{TASK}}}"]
    source, room = _SOURCE if job.source else f"tls://{job.address}", job.target.volume.capacity
    return [
        *("pull", "--source", source, "--target", _TARGET),
        *(("--room", str(room)) if room else ()),
        *(("--verified", job.verified) if job.verified else ()),
    ]
