"""One test's corner of the guest's cluster, with a job that runs in a real container."""

import json
from dataclasses import dataclass
from datetime import datetime

from guest.harness import files, image, system
from guest.harness.cluster import PAUSE
from sandbox import jobs
from support.site import POLICIES, Site

SHIPPED_POLICIES = [POLICIES / f"{name}.hcl" for name in ("apply", "copy", "restart")]
RESTARTS_APP = {"restart_jobs": ["app"]}


def is_final(result):
    """Whether a command has nothing to wait for. A busy host can stall the guest past a timeout."""
    return result.code != 1 and "volward: cannot reach Nomad" not in result.err


@dataclass(frozen=True)
class Container:
    """What the engine knows of a task's container, also after its end."""

    id: str
    role: str  # of a copy job `try`, `first`, `pull` or `serve`, and else the job's ID
    node: str
    pid: int
    started: datetime
    ended: datetime | None
    settings: dict  # the engine's HostConfig

    @classmethod
    def of(cls, inspected):
        config, state = inspected["Config"], inspected["State"]
        labels, arguments = config["Labels"], config["Cmd"]
        role = arguments[1] if arguments[0] == "copier" else labels["com.hashicorp.nomad.job_id"]
        return cls(
            inspected["Id"],
            "first" if "--first-pass" in arguments else role,
            labels["com.hashicorp.nomad.node_name"],
            state["Pid"],
            datetime.fromisoformat(state["StartedAt"]),
            None if state["Running"] else datetime.fromisoformat(state["FinishedAt"]),
            inspected["HostConfig"],
        )


class GuestSite(Site):
    """volward's commands run on the host, where they are fast, with the shipped policies alone."""

    def __init__(self, cluster, folder):
        super().__init__(cluster, folder)
        self.machine = cluster.machine
        self.driver = "docker"  # or podman: it runs the job `app`, and is asked for containers
        token = self.token(*(each.read_text() for each in SHIPPED_POLICIES))
        self.env |= {"NOMAD_TOKEN": token, "VOLWARD_COPY_IMAGE": image.NAME}

    def csi(self, volume_id="db", **fields):
        return super().csi(volume_id, **{"plugin_id": "ssd", "capacity_min": "32MiB"} | fields)

    def host(self, stem="data", **fields):
        return super().host(stem, **{"plugin_id": "mkdir"} | fields)

    def settle(self):
        """Apply until nothing is left to wait for, and return the last result."""

        def last_result():
            result = self.apply()
            return is_final(result) and result

        return self.cluster.wait(last_result, "apply to have nothing to wait for")

    def disk_names(self, plugin):
        names = self.machine.sh(f"ls /srv/disks/{plugin}").split()
        return [each for each in names if each.startswith(self.ns)]

    def mounts(self):
        """Return the plugin, the file system and the flags of each mount so far."""
        lines = self.machine.sh(f"grep {self.ns} /var/log/plugins.log").splitlines()
        return [(plugin, fs_type, flags) for plugin, _, fs_type, flags in map(str.split, lines)]

    def containers(self, role=None):
        """Return the containers of this namespace, oldest first."""
        listing = f"{self._engine} ps -aq --filter label=com.hashicorp.nomad.namespace={self.ns}"
        inspected = json.loads(
            self.machine.sh(f"{listing} | xargs -r {self._engine} inspect") or "[]"
        )
        every = sorted(map(Container.of, inspected), key=lambda each: each.started)
        return [each for each in every if role in (None, each.role)]

    def start_app(self, source="db", kind="csi", mount_options=None, actions=None, **driver_config):
        """Run the job `app`, which has the volume at /data and does nothing but its `actions`."""
        source = self.name(source) if kind == "host" else source
        mount = jobs.mount(source, kind, MountOptions=mount_options)
        config = {"image": image.NAME, "entrypoint": ["tini", "--"], "args": ["sleep", "inf"]}
        task = {
            "Name": "app",
            "Driver": self.driver,
            "Config": config | {"network_mode": "none"} | driver_config,
            "VolumeMounts": [{"Volume": "data", "Destination": "/data"}],
            "Resources": {"CPU": 10, "MemoryMB": 64},
            "LogConfig": {"Disabled": True},
            "Actions": [
                {"Name": name, "Command": "/bin/sh", "Args": ["-c", script]}
                for name, script in (actions or {}).items()
            ],
        }
        group = {
            "Name": "app",
            "Volumes": {"data": {"Name": "data", **mount}},
            "Tasks": [task],
            "Update": {"MaxParallel": 0},
        }
        self.cluster.submit({"ID": "app", "NodePool": "all", "TaskGroups": [group]}, self.ns)
        self.cluster.wait(lambda: self.cluster.running("app", self.ns), "the job app")

    def stop_app(self):
        self.release(pause=PAUSE)

    @property
    def app(self):
        (running,) = [each for each in self.containers("app") if not each.ended]
        return running

    def in_volume(self, script):
        """Run a script with the guest's programs, in the folder that the job `app` has mounted."""
        return self.machine.sh(f"cd /proc/{self.app.pid}/root/data\n{script}")

    def fill(self, script=files.SAMPLE):
        """Write to the volume of the job `app`, and return its inventory."""
        return self.in_volume(script + files.INVENTORY)

    def inventory(self):
        return self.in_volume(files.INVENTORY)

    def df(self, column):
        """Return a column of `df` inside the job's container. Sizes are in MiB."""
        command = f"{self._engine} exec {self.app.id} df -m --output={column} /data"
        value = self.machine.sh(command).split()[-1].removesuffix("%")
        return int(value) if value.isdecimal() else value

    @property
    def _engine(self):
        return system.PODMAN if self.driver == "podman" else "docker"
