"""Nomad in the guest, with ACLs on and with clients that run as root.

The node `main` is also the server, and has Docker and the CSI plugins. The nodes `ipv6` and
`podman` start when a test first asks for them. Each is in the node pool of its name.
"""

import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from grpc_tools import protoc

import sandbox
from guest.harness import machine, system
from sandbox import binary, jobs, stores
from sandbox.agent import free_ports
from sandbox.cluster import Cluster, eventually

PLUGINS = ("ssd", "hdd", "nfs")
ADDRESSES = {"main": "10.77.0.1", "podman": "10.77.1.1", "ipv6": "fd77::1"}
PODMAN_DRIVER_VERSION = "0.5.2"
PAUSE = 5  # seconds between polls, since each request takes the guest's processor from its work
_HTTP = 4646
_SANDBOX = Path(sandbox.__file__).parent
_NFS_SERVER = """
    modprobe -a nfsd nfsv4
    mount -t nfsd none /proc/fs/nfsd
    exportfs -r
    rpc.mountd --no-nfs-version 3 </dev/null >/dev/null 2>&1
    rpc.nfsd --no-nfs-version 3 --host 127.0.0.1 --grace-time 10 2
"""
_SERVER = 'server { enabled = true  bootstrap_expect = 1  heartbeat_grace = "5m" }'
# Ended containers are kept for tests to look at. Two clients share Docker, so neither may tidy it.
_DRIVERS = {
    "docker": """
        allow_privileged = true
        allow_caps       = ["all"]
        gc {
          image     = false
          container = false
          dangling_containers { enabled = false }
        }
    """,
    "podman": """
        client_http_timeout = "5m"
        gc { container = false }
    """,
}


@contextmanager
def started():
    """Boot a guest, or join the one that the variable GUEST names. Either gets today's image."""
    folder, top_layer = system.build()
    if running := os.environ.get("GUEST"):
        cluster = GuestCluster(machine.Machine(running), top_layer)
        cluster.load_image()
        yield cluster
        return
    with machine.booted(folder) as guest:
        cluster = GuestCluster(guest, top_layer)
        cluster.start()
        yield cluster


class GuestCluster(Cluster):
    """The sandbox's calls to Nomad, for agents that run in the guest."""

    def __init__(self, guest, top_layer):
        super().__init__()
        self.machine, self.root = guest, guest.folder
        self._top_layer = top_layer.read_bytes()
        self.version = tuple(map(int, binary.VERSION.split(".")))
        self.has_host_volumes = self.version >= (1, 10)
        access = self.root / "access.json"
        if not access.exists():
            access.write_text(json.dumps([*free_ports(1), self.token]))
        self._port, self.token = json.loads(access.read_text())

    @property
    def address(self):
        return f"http://127.0.0.1:{self._port}"

    def start(self):
        guest = self.machine
        binary.place(self.root / "nomad")
        guest.sh(_NFS_SERVER)
        for each in system.INSIDE.glob("*.py"):
            guest.write(f"/opt/{each.name}", each.read_bytes())
        guest.write("/opt/csi.descriptors", _csi_descriptors())
        guest.start("plugins", "python3 /opt/csi_plugins.py /opt/csi.descriptors")
        guest.start_docker()
        self._start_agent("main", "default", "docker", _SERVER)
        self.load_image()
        guest.until(f"curl --silent --fail http://127.0.0.1:{_HTTP}/v1/status/leader")
        guest.forward(self._port, _HTTP)
        secret = {"BootstrapSecret": self.token}
        self.wait(lambda: self.api("PUT", "acl/bootstrap", secret), "the first token")
        self._await_node("main", "docker")
        for name in PLUGINS:
            self.submit(_plugin_job(name))
        self.wait(self._has_plugins, "the plugins")

    def load_image(self):
        self.machine.write("/opt/top.tar", self._top_layer)
        self.machine.sh("docker load </opt/top.tar")

    def add_ipv6_node(self):
        """Start a client with Docker that advertises an IPv6 address."""
        if not self.node_id("ipv6"):
            self._start_agent("ipv6", "ipv6", "docker")
            self._await_node("ipv6", "docker")

    def add_podman_node(self):
        """Start a client with podman alone, and with the sandbox's host plugin `sized`."""
        guest = self.machine
        guest.sh(f"{system.PODMAN} pull --quiet docker-archive:/opt/top.tar")
        if self.node_id("podman"):
            return
        programs = {
            "plugins": binary.from_conda_forge("nomad-driver-podman", PODMAN_DRIVER_VERSION),
            "host_volume_plugins": _SANDBOX / "sized",
        }
        for folder, program in programs.items():
            path = f"/var/lib/podman/{folder}/{program.name}"
            guest.write(path, program.read_bytes())
            guest.sh(f"chmod +x {path}")
        guest.start("podman-service", f"{system.PODMAN} system service --time=0")
        self._start_agent("podman", "podman", "podman")
        self._await_node("podman", "podman")

    def start_store(self):
        """Start a REST server for restic on the node `main`, and return its address."""
        guest, address = self.machine, f"{ADDRESSES['main']}:8000"
        if guest.run("test -e /run/store.pid").returncode:
            guest.write("/opt/rclone", stores.fetch("rclone").read_bytes())
            guest.sh("chmod +x /opt/rclone; mkdir -p /srv/store")
            guest.start("store", f"/opt/rclone serve restic --addr {address} /srv/store")
        guest.until(f"curl --silent http://{address}/")
        return f"rest:http://{address}"

    def wait(self, probe, what):
        return eventually(probe, what, machine.PATIENCE, pause=PAUSE)

    def _start_agent(self, name, pool, driver, more=""):
        guest, address = self.machine, ADDRESSES[name]
        prefix = "64 nodad" if ":" in address else "24"
        guest.sh(f"ip link add {name} up type bridge; ip address add dev {name} {address}/{prefix}")
        guest.write(f"/etc/nomad/{name}.hcl", _agent_settings(name, pool, driver) + more)
        settings = "CHECKPOINT_DISABLE=1 GOGC=400"
        guest.start(name, f"env {settings} nomad agent -config /etc/nomad/{name}.hcl")

    def _await_node(self, name, driver):
        def is_ready():
            nodes = [n for n in self.get("nodes") if (n["Name"], n["Status"]) == (name, "ready")]
            return any(each["Drivers"].get(driver, {}).get("Healthy") for each in nodes)

        self.wait(is_ready, f"the node {name}")

    def _has_plugins(self):
        plugins = self.get("plugins", type="csi")
        healthy = [each for each in plugins if each["NodesHealthy"] and each["ControllersHealthy"]]
        return len(healthy) == len(PLUGINS)


def _agent_settings(name, pool, driver):
    port = _HTTP + 10 * list(ADDRESSES).index(name)
    # The podman driver sees that a container has ended only when it collects statistics.
    statistics = "10s" if driver == "podman" else "1m"
    return f"""
        name                 = "{name}"
        data_dir             = "/var/lib/{name}"
        bind_addr            = "127.0.0.1"
        disable_update_check = true
        ports     {{ http = {port}  rpc = {port + 1}  serf = {port + 2} }}
        advertise {{ http = "127.0.0.1"  rpc = "127.0.0.1"  serf = "127.0.0.1" }}
        acl       {{ enabled = true }}
        telemetry {{ collection_interval = "{statistics}" }}
        consul    {{ auto_advertise = false  server_auto_join = false  client_auto_join = false }}
        client {{
          enabled           = true
          servers           = ["127.0.0.1:{_HTTP + 1}"]
          node_pool         = "{pool}"
          network_interface = "{name}"
          cpu_total_compute = 20000
          options = {{
            "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
            "driver.allowlist"     = "raw_exec,{driver}"
          }}
        }}
        plugin "raw_exec" {{ config {{ enabled = true }} }}
        plugin "{"nomad-driver-podman" if driver == "podman" else driver}" {{
          config {{
            extra_labels = ["namespace", "job_id", "node_name"]
            {_DRIVERS[driver]}
          }}
        }}
    """


def _plugin_job(name):
    job = jobs.plugin(name, Path(f"/run/csi-{name}.sock"))
    (group,) = job["TaskGroups"]
    group["RestartPolicy"] = {"Attempts": 20, "Delay": 10**9, "Mode": "delay"}
    # The plugin runs in no container, so it must be told the paths that Docker will see.
    group["Tasks"][-1]["CSIPluginConfig"] |= {
        "StagePublishBaseDir": f"/var/lib/main/client/csi/monolith/{name}",
        "HealthTimeout": machine.PATIENCE * 10**9,
    }
    return job


def _csi_descriptors():
    with tempfile.NamedTemporaryFile() as out:
        protoc.main(["protoc", f"-I{_SANDBOX}", f"--descriptor_set_out={out.name}", "csi.proto"])
        return out.read()
