"""A copy job in the shape of Nomad's API. The docker and podman drivers take the same settings."""

from volward.cluster.wire import Json
from volward.model.backup import SOURCE_PATH
from volward.model.backup_order import Tend
from volward.model.copy_job import Attachment, CopyJob, JobKey
from volward.model.volume import NODE_ID

TASK = "copy"
LONGEST_ANSWER = 64 << 20
KEY_ITEM = "key"
LOGIN_ITEMS = ("username", "password")
ORDER_ITEMS = ORDER, CREDENTIALS, SIGNAL = "order", "credentials", "signal"
_TARGET, _CHECKED, _KEY_FILE = "/volward/target", "/data", "secrets/key"
_AT_ONCE = {"Min": 10**6, "Max": 10**6}  # in nanoseconds; Nomad's default is five seconds
_PRIVILEGES: dict[str, Json] = {
    "sys_admin": {"cap_add": ["SYS_ADMIN"]},
    "privileged": {"privileged": True},
}


def variable_path(job: JobKey) -> str:
    """Return the path of the Variable that this job, and no other, can read without a policy."""
    return f"nomad/jobs/{job.id}"


def encode(job: CopyJob) -> Json:
    # Nomad's delete mistakes a label for a host volume's name, so no volume has these labels.
    target = _CHECKED if job.command else _TARGET
    sides = {"volward-source": (job.source, SOURCE_PATH), "volward-target": (job.target, target)}
    mounts = {label: (side, path) for label, (side, path) in sides.items() if side}
    task = _task(job) | {
        "VolumeMounts": [
            {"Volume": label, "Destination": path, "ReadOnly": path == SOURCE_PATH}
            for label, (_, path) in mounts.items()
        ]
    }
    group = {
        "Name": TASK,
        "Count": 1,
        "Volumes": {label: _request(label, side) for label, (side, _) in mounts.items()},
        "Networks": [{"DynamicPorts": [{"Label": TASK}]}] if job.serves else None,
        "Tasks": [task],
        # Only volward retries a copy, since only volward knows whether it is still wanted.
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
    }
    where = job.placement
    return {
        "ID": job.key.id,
        "Namespace": job.key.namespace,
        "Type": "batch",
        "Datacenters": ["*"],
        "NodePool": where.pool,
        "Constraints": [_on_one_of(where.nodes)] if where.nodes else None,
        "Affinities": [_on_one_of(where.preferred) | {"Weight": 100}] if where.preferred else None,
        "TaskGroups": [group],
    }


def _on_one_of(nodes: tuple[str, ...]) -> Json:
    operand = "=" if len(nodes) == 1 else "set_contains_any"
    return {"LTarget": NODE_ID, "Operand": operand, "RTarget": ",".join(nodes)}


def _request(label: str, side: Attachment) -> Json:
    options = {"FSType": side.fs_type, "MountFlags": side.mount_flags or None}
    return {
        "Name": label,
        "Type": side.volume.type,
        "Source": side.volume.key.id,
        "AccessMode": side.capability.access_mode,
        "AttachmentMode": side.capability.attachment_mode,
        "ReadOnly": side.read_only,
        "MountOptions": options if any(options.values()) else None,
    }


def _task(job: CopyJob) -> Json:
    program, *arguments = map(_literal, job.command) if job.command else _command(job)
    config: Json = {
        "image": job.image.name,
        "entrypoint": [program],
        "args": arguments,
        "readonly_rootfs": not job.command,
    }
    config |= _network(job) | _PRIVILEGES.get(job.privilege, {})
    templates = [_template(job, _KEY_FILE, "{{ .key }}")] if job.uses_tunnel else []
    for item in ORDER_ITEMS if job.order else ():
        templates.append(
            _template(job, f"secrets/{item}", f"{{{{ .{item} }}}}") | {"Wait": _AT_ONCE}
        )
    if job.image.auth:
        names = {item: f"REGISTRY_{item.upper()}" for item in LOGIN_ITEMS}
        lines = "".join(f"{name}={{{{ toJSON .{item}.Value }}}}\n" for item, name in names.items())
        templates.append(_template(job, "secrets/registry.env", lines) | {"Envvars": True})
        config["auth"] = [{item: f"${{{name}}}" for item, name in names.items()}]
    # A node may have room for a copy only once the job that has the source is stopped.
    cpu, memory = (50, 128) if job.placement.is_beside_user else (200, 512)
    is_listing = isinstance(job.order, Tend)  # its answer must fit into one file of the log
    return {
        "Name": TASK,
        "Driver": job.placement.driver,
        "User": "0",  # only root can read every file and keep its owner
        "Config": config,
        "Templates": templates or None,
        "Resources": {"CPU": cpu, "MemoryMB": memory, "MemoryMaxMB": 4096 if job.order else 0},
        "LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": LONGEST_ANSWER >> 20 if is_listing else 5},
    }


def _template(job: CopyJob, path: str, text: str) -> Json:
    return {
        "EmbeddedTmpl": f'{{{{ with nomadVar "{variable_path(job.key)}" }}}}{text}{{{{ end }}}}',
        "DestPath": path,
        "Perms": "0600",
        "ChangeMode": "noop",
    }


def _literal(text: str) -> str:
    """Escape `${` and `%{`, since Nomad reads a driver's settings as HCL templates."""
    return text.replace("${", "$${").replace("%{", "%%{")


def _network(job: CopyJob) -> Json:
    if job.order:
        # restic treats a lock as stale if it names this host, and its process is not running here.
        unique: Json = {"hostname": "${NOMAD_ALLOC_ID}"}  # guard: each-job-has-its-own-host-name
        return unique | ({"network_mode": "host"} if job.placement.has_ipv6 else {})
    if not job.uses_tunnel:
        return {"network_mode": "none"}
    if _needs_ipv6(job):
        return {"network_mode": "host"}  # an engine's default bridge carries IPv4 alone
    return {} if job.target else {"ports": [TASK]}


def _needs_ipv6(job: CopyJob) -> bool:
    return job.address.startswith("[") if job.server else job.placement.has_ipv6


def _command(job: CopyJob) -> list[str]:
    return ["volward", "copier", *(_restic_arguments(job) if job.order else _copy_arguments(job))]


def _restic_arguments(job: CopyJob) -> list[str]:
    volume = SOURCE_PATH if job.source else _TARGET if job.target else ""
    is_host = job.target is not None and job.target.volume.type == "host"
    folders = "--secrets", "/secrets", "--work", "/local", *(("--volume", volume) if volume else ())
    return ["restic", *folders, *["--host-volume"] * is_host]


def _copy_arguments(job: CopyJob) -> list[str]:
    source = f"tls://{job.address}" if job.server else SOURCE_PATH if job.source else ""
    flags = {"--source": source, "--key": f"/{_KEY_FILE}" if job.uses_tunnel else ""}
    if job.target is None:
        listen = f"${{NOMAD_IP_{TASK}}}" if _needs_ipv6(job) else ""
        command, flags = (
            ["serve"],
            flags | {"--port": f"${{NOMAD_PORT_{TASK}}}", "--listen": listen},
        )
    else:
        room = str(job.target.volume.capacity or "")
        command = ["try" if job.work == "trial" else "pull"]
        flags["--first-pass"] = job.work if job.work in ("live", "seed") else ""
        flags |= {"--target": _TARGET, "--room": room, "--verified": job.verified}
    return [*command, *(word for flag, value in flags.items() if value for word in (flag, value))]
