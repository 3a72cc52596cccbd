"""The jobs that the sandbox runs, in the shape of Nomad's API."""

from pathlib import Path
from typing import Any

from sandbox.docker import IMAGE

Json = dict[str, Any]
_SMALL = {"Resources": {"CPU": 1, "MemoryMB": 10}, "LogConfig": {"Disabled": True}}


def _shell(name: str, script: str, *arguments: str) -> Json:
    config = {"command": "/bin/sh", "args": ["-c", script, *arguments]}
    return {"Name": name, "Driver": "raw_exec", "Config": config, **_SMALL}


def _on(node: str) -> list[Json]:
    return [{"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": node}] if node else []


def plugin(name: str, socket: Path, kind: str = "monolith", node: str = "") -> Json:
    """Hands Nomad a plugin that listens elsewhere, by a link to its socket."""
    # Nomad probes as soon as the plugin's task starts, and a link that comes later costs 10 s.
    folder = '"$NOMAD_ALLOC_DIR/../../../client/csi/plugins/$NOMAD_ALLOC_ID"'
    link = _shell("link", f'mkdir -p {folder} && ln -sf "$0" {folder}/csi.sock', str(socket))
    link["Lifecycle"] = {"Hook": "prestart"}
    task = _shell("p", "exec sleep 86400")
    task["CSIPluginConfig"] = {"ID": name, "Type": kind, "MountDir": "/csi"}
    return {
        "ID": f"plugin-{name}",
        "Type": "system",
        "Constraints": _on(node),
        "TaskGroups": [{"Name": "plugin", "Tasks": [link, task]}],
    }


def mount(source: str, kind: str = "csi", **more: Any) -> Json:
    modes = {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}
    return {"Type": kind, "Source": source, **modes, **more}


def user(name: str, mounts: dict[str, Json], *, count: int = 1, node: str = "") -> Json:
    """A job that holds volumes and does nothing with them."""
    tasks = [_shell("sleep", "exec sleep 86400")]
    if any(each["Type"] == "csi" for each in mounts.values()):
        never_runs = {"Driver": "docker", "Config": {"image": "none"}, **_SMALL}
        tasks.append({"Name": "mounter", "Lifecycle": {"Hook": "poststop"}, **never_runs})
    group = {
        "Name": "main",
        "Count": count,
        "Volumes": {label: {"Name": label, **each} for label, each in mounts.items()},
        "Tasks": tasks,
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "Update": {"MaxParallel": 0},
        "EphemeralDisk": {"SizeMB": 101},
    }
    return {"ID": name, "Type": "service", "Constraints": _on(node), "TaskGroups": [group]}


def link(label: str) -> Json:
    """A first task that makes a volume `alloc/<label>` for raw_exec tasks, which cannot mount."""
    script = f'ln -sfT /volward/{label} "$NOMAD_ALLOC_DIR/{label}"; chmod 777 /volward/{label}'
    return {
        "Name": "link",
        "Driver": "docker",
        "Lifecycle": {"Hook": "prestart"},
        "Config": {"image": IMAGE, "entrypoint": ["sh"], "args": ["-ec", script]},
        "VolumeMounts": [{"Volume": label, "Destination": f"/volward/{label}"}],
        **_SMALL,
    }


def on_volume(name: str, volume: Json, script: str, *arguments: str, count: int = 1) -> Json:
    """A service that runs a shell script, which finds the volume at `$NOMAD_ALLOC_DIR/disk`."""
    spec = user(name, {"disk": volume}, count=count)
    spec["TaskGroups"][0]["Tasks"] = [link("disk"), _shell(name, script, *arguments)]
    return spec


def container(
    name: str, command: list[str], mounts: dict[str, Json] | None = None, *, node: str = ""
) -> Json:
    """A batch job that runs a command once, with each volume at /volward/<its label>."""
    mounts = mounts or {}
    task = {
        "Name": "main",
        "Driver": "docker",
        "Config": {"image": IMAGE, "entrypoint": command[:1], "args": command[1:]},
        "VolumeMounts": [{"Volume": each, "Destination": f"/volward/{each}"} for each in mounts],
        "Resources": _SMALL["Resources"],
    }
    group = {
        "Name": "main",
        "Volumes": {label: {"Name": label, **each} for label, each in mounts.items()},
        "Tasks": [task],
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
    }
    return {"ID": name, "Type": "batch", "Constraints": _on(node), "TaskGroups": [group]}
