"""One test's corner of a cluster: a namespace, a ledger and a folder of files."""

import json
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

from sandbox import jobs
from sandbox.agent import free_ports
from sandbox.cluster import eventually
from sandbox.plugin import RefusedError
from support import command
from support.files import WRITER, hcl

POLICIES = Path(__file__).parents[2] / "deploy" / "policies"
STORAGE_CALLS = ("CreateVolume", "DeleteVolume", "ControllerExpandVolume")


class Site:
    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.ns = f"t{uuid.uuid4().hex[:8]}"
        self.folder = folder / "volumes"
        self.folder.mkdir(parents=True)
        self.env = cluster.env | {"VOLWARD_NAME": self.ns, "VOLWARD_CACHE_DIR": f"{folder}/cache"}
        self._loops = []
        self._hooks = []
        self._skipped = 0.0
        self._earlier_calls = {name: len(each.calls) for name, each in cluster.plugins.items()}
        cluster.api("PUT", f"namespace/{self.ns}", {"Name": self.ns})

    def close(self):
        for loop in self._loops:
            loop.process.kill()
            loop.process.wait()
        self.heal()
        with suppress(requests.ConnectionError):
            for job in self.get("jobs"):
                self.cluster.api("DELETE", f"job/{job['ID']}", namespace=self.ns, purge="true")
            # Each later command would read it, to see whose a volume is.
            for each in self.cluster.get("vars", prefix=f"volward/{self.ns}/ledger/"):
                self.cluster.api("DELETE", f"var/{each['Path']}")

    # Files

    def name(self, stem):
        """Disks and host volumes share their names across namespaces, and so across tests."""
        return f"{self.ns}-{stem}"

    def write(self, file, text):
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(text)
        return draft.rename(path)

    def csi(self, volume_id="db", file=None, **fields):
        base = {"type": "csi", "id": volume_id, "name": self.name(volume_id), "namespace": self.ns}
        text = hcl(base | {"plugin_id": "folders", "capability": WRITER} | fields)
        return self.write(file or f"{volume_id}.hcl", text)

    def host(self, stem="data", file=None, size=None, **fields):
        if not self.cluster.has_host_volumes:
            pytest.skip("host volumes came with Nomad 1.10")
        base = {"type": "host", "name": self.name(stem), "namespace": self.ns, "plugin_id": "sized"}
        sizes = {"capacity_min": size, "capacity_max": size}
        return self.write(file or f"{stem}.hcl", hcl(base | sizes | fields))

    def remove(self, stem):
        (self.folder / f"{stem}.hcl").unlink()

    # volward

    def run(self, *arguments, **env):
        return command.run(*arguments, env=self.env | env, clock=self.now)

    def now(self):
        return time.time() + self._skipped

    def skip(self, seconds):
        """Puts the clock forward for the commands that run in this process."""
        self._skipped += seconds

    def diff(self, *flags, **env):
        return self.run("diff", self.folder, "--format=json", *flags, **env)

    def apply(self, *flags, **env):
        return self.run("apply", self.folder, "--format=json", *flags, **env)

    def spawn(self, *arguments, **env):
        return command.spawn(*arguments, env=self.env | env)

    def loop(self, *flags, source=None, **env):
        log = self.folder.parent / f"loop{len(self._loops)}.log"
        self._loops.append(
            Loop([source or self.folder, *flags], self.env | env, log, self.cluster.token)
        )
        return self._loops[-1]

    def token_in(self, result, volume_id):
        return re.findall(r'"([0-9a-f]{8})"', result[volume_id]["reason"])[-1]

    def variables(self):
        listed = self.cluster.get("vars", prefix=f"volward/{self.ns}/")
        return {each["Path"]: self.cluster.get(f"var/{each['Path']}") for each in listed}

    def lose_ledger(self):
        for path in self.variables():
            self.cluster.api("DELETE", f"var/{path}")

    def free_write_lock(self):
        self.free_lock("write")

    def free_lock(self, name):
        """Spares the wait for the lock of a process that was killed."""
        path = f"var/volward/{self.ns}/locks/{name}"

        def is_freed():
            """On a busy machine the lease can end meanwhile, and Nomad then has it in a delay."""
            with suppress(requests.HTTPError):
                if lock := (self.cluster.get(path) or {}).get("Lock"):
                    body = {"Lock": {"ID": lock["ID"]}}
                    self.cluster.api("PUT", path, body, **{"lock-release": ""})
                else:
                    self.cluster.api("DELETE", path)
                return True
            return False

        eventually(is_freed, f"the lock {name} to be free")

    def policy(self, rules, *flags):
        """Applies a shipped policy by its name, or rules, and gives the new policy's name."""
        is_older = self.cluster.version < (1, 11, 2)
        if rules in ("diff", "apply", "restart", "copy", "rolling"):
            name = f"{rules}-before-1.11.2" if rules == "restart" and is_older else rules
            rules = (POLICIES / f"{name}.hcl").read_text()
        if is_older:
            rules = rules.replace('"evaluate-job",', "")
        if not self.cluster.has_host_volumes:
            rules = re.sub(r'"host-volume-\w+",?', "", rules)
        path = self.folder.parent / uuid.uuid4().hex
        path.write_text(rules)
        self.cluster.cli("acl", "policy", "apply", *flags, path.name, path)
        return path.name

    def token(self, *policies):
        token = {"Type": "client", "Policies": list(map(self.policy, policies))}
        return self.cluster.api("PUT", "acl/token", token)["SecretID"]

    def reader(self, more=""):
        """A token that sees this site's namespace alone."""
        rights = '["csi-read-volume", "host-volume-read", "list-jobs", "read-job"]'
        rules = f'namespace "{self.ns}" {{ capabilities = {rights} }}\n{more}\n'
        return self.token(rules + 'node { policy = "read" }\nplugin { policy = "read" }')

    # Nomad

    def get(self, path, **params):
        return self.cluster.get(path, namespace=self.ns, **params)

    def volume(self, volume_id="db"):
        return self.get(f"volume/csi/{quote(volume_id, safe='')}")

    def ids(self):
        return sorted(each["ID"] for each in self.get("volumes", type="csi"))

    def retired(self):
        return [each for each in self.ids() if each.startswith("volward-retired-")]

    def hosts(self, stem=None):
        listed = self.get("volumes", type="host")
        found = [each for each in listed if stem is None or each["Name"] == self.name(stem)]
        return [self.get(f"volume/host/{each['ID']}") for each in found]

    def await_hosts(self):
        eventually(lambda: all(each["State"] == "ready" for each in self.hosts()), "host volumes")

    def host_folder(self, stem="data"):
        (only,) = self.hosts(stem)
        return Path(only["HostPath"])

    def deregister(self, volume_id="db"):
        self.cluster.api("DELETE", f"volume/csi/{volume_id}", namespace=self.ns)

    def set_variable(self, path, **items):
        self.cluster.api("PUT", f"var/{path}", {"Items": items}, namespace=self.ns)

    def submit(self, source="db", kind="csi", job="app", count=1, node="", **mount):
        source = self.name(source) if kind == "host" else source
        mounts = {"data": jobs.mount(source, kind, **mount)}
        self.cluster.submit(jobs.user(job, mounts, count=count, node=node), self.ns)

    def running(self, job="app", count=1):
        def found():
            allocations = self.cluster.running(job, self.ns)
            return len(allocations) == count and allocations

        return eventually(found, f"{count} of job {job}")

    def claim(self, source="db", kind="csi", job="app", **how):
        """Gives the allocation's short ID."""
        self.submit(source, kind, job, **how)
        return self.running(job, how.get("count", 1))[0]["ID"][:8]

    def release(self, job="app", pause=0.05):
        self.cluster.api("DELETE", f"job/{job}", namespace=self.ns)

        def free():
            states = {each["ClientStatus"] for each in self.get(f"job/{job}/allocations")}
            listed = self.get("volumes", type="csi")
            held = any(each["CurrentWriters"] or each["AccessMode"] for each in listed)
            return not held and not states & {"pending", "running"}

        eventually(free, f"the release by job {job}", pause=pause)

    def task_env(self, job="host-of-the-loop"):
        """Runs a task, and gives the variables with which a process reaches Nomad as that task."""
        spec = jobs.user(job, {})
        spec["TaskGroups"][0]["Tasks"][0]["Identity"] = {"File": True}
        self.cluster.submit(spec, self.ns)
        (allocation,) = self.running(job)
        (agent,) = [each for each in self.cluster.clients if each.name == allocation["NodeName"]]
        secrets = agent.data / "alloc" / allocation["ID"] / "sleep" / "secrets"
        return {
            "NOMAD_ADDR": f"unix://{secrets}/api.sock",
            "NOMAD_TOKEN": (secrets / "nomad_token").read_text(),
            "NOMAD_ALLOC_ID": allocation["ID"],
        }

    def privileged_task_env(self, job="host-of-the-loop"):
        """`task_env`, for a job that has the shipped policy for applying."""
        self.policy("apply", f"-namespace={self.ns}", f"-job={job}")
        return self.task_env(job)

    # Storage

    def disks(self):
        every = (
            disk for plugin in self.cluster.plugins.values() for disk in list(plugin.disks.values())
        )
        return [disk for disk in every if disk.name.startswith(self.ns)]

    def disk(self, volume_id="db"):
        volume = self.volume(volume_id)
        return self.cluster.plugins[volume["PluginID"]].disks[volume["ExternalID"]]

    def mark(self, volume_id="db"):
        """Puts data on the volume's disk, and gives the disk."""
        disk = self.disk(volume_id)
        (disk.folder / "marker").write_text(volume_id)
        return disk

    def has_data(self, volume_id="db"):
        return (self.disk(volume_id).folder / "marker").exists()

    def snapshots(self):
        """Those of this site's disks, erased disks included, oldest first."""
        plugins = self.cluster.plugins.values()
        every = (each for plugin in plugins for each in list(plugin.snapshots.values()))
        own = (each for each in every if each.source.name.startswith(self.ns))
        return sorted(own, key=lambda each: each.taken)

    def calls(self, *methods):
        plugins, earlier = self.cluster.plugins.items(), self._earlier_calls
        every = (call for name, plugin in plugins for call in plugin.calls[earlier.get(name, 0) :])
        wanted = methods or STORAGE_CALLS
        return [call for call in every if _concerns(call, self.ns) and call.method in wanted]

    def intercept(self, method, action, plugin="folders"):
        def hook(call):
            return action(call) if call.method == method and _concerns(call, self.ns) else None

        hooks = self.cluster.plugins[plugin].hooks
        hooks.append(hook)
        self._hooks.append((hooks, hook))

    def fail(self, method, code, times=10**6, plugin="folders", detail="as asked", disk=""):
        left = iter(range(times))

        def refuse(call):
            if _concerns(call, self.name(disk)) and next(left, None) is not None:
                raise RefusedError(code, detail)

        self.intercept(method, refuse, plugin)

    def heal(self):
        for hooks, hook in self._hooks:
            hooks.remove(hook)
        self._hooks.clear()


def _concerns(call, prefix):
    """A list of snapshots concerns every disk."""
    return call.method == "ListSnapshots" or call.disk.startswith(prefix)


class Loop:
    """A running `volward run`."""

    def __init__(self, arguments, env, log, token):
        listen = f"127.0.0.1:{free_ports(1)[0]}"
        self.url, self.log, self.token = f"http://{listen}", log, token
        with log.open("w") as stream:
            options = {"stdout": stream, "stderr": stream}
            self.process = command.spawn("run", *arguments, "--listen", listen, env=env, **options)
        self.http = requests.Session()
        self.http.trust_env = False
        eventually(lambda: self.process.poll() is not None or self.get("/healthz").ok, "the loop")
        assert self.process.poll() is None, log.read_text()

    def get(self, path, token=None):
        """Sends the site's token, unless it is given another, or "" for none."""
        headers = {"X-Nomad-Token": (self.token if token is None else token) or None}
        return self.http.get(self.url + path, headers=headers, timeout=10)

    def post(self, body=b"{}", **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post(f"{self.url}/webhook", body, headers=named, timeout=10).status_code

    @property
    def status(self):
        return self.get("/api/status").json()

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.get("/metrics").text, re.M)
        return float(found[1]) if found else None

    def events(self, name=None):
        lines = map(json.loads, self.log.read_text().splitlines())
        return [each for each in lines if name in (None, each["event"])]

    def until(self, volume_id, *states):
        def row():
            status = self.status  # until it leads, a new copy shows the ledger's volumes
            rows = () if "no copy of the loop leads" in status["error"] else status["volumes"]
            return next((r for r in rows if r["id"] == volume_id and r["state"] in states), None)

        return eventually(row, f"{volume_id} to be {states}")

    def until_error(self, words):
        """Before its first pass, a copy tells of another error: that no copy leads."""

        def status():
            return words in (told := self.status)["error"] and told

        return eventually(status, f"the error {words!r}")

    def stop(self):
        self.process.terminate()
        code = self.process.wait(30)
        assert "internal error" not in self.log.read_text()
        return code
