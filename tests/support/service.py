"""A job as people submit it: from HCL, with a variable, meta and a scaling policy."""

from itertools import accumulate

from sandbox.cluster import eventually

RESTARTS = {"restart_jobs": ["app"]}
_SOURCE = """
variable "release" { default = "none" }

job "app" {
  namespace = "%(namespace)s"
  meta { release = var.release }

  group "main" {
    count = %(count)d
    scaling {
      enabled = true
      min     = 0
      max     = 3
    }
    update {
      max_parallel      = %(parallel)d
      auto_revert       = true
      health_check      = "task_states"
      min_healthy_time  = "500ms"
      healthy_deadline  = "20s"
      progress_deadline = "30s"
    }
    restart {
      attempts = 0
      mode     = "fail"
    }
    reschedule {
      attempts  = 0
      unlimited = false
    }
    ephemeral_disk { size = 101 }
    volume "data" {
      type            = "%(kind)s"
      source          = "%(source)s"
      per_alloc       = %(per_alloc)s
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    task "run" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "P=%(poison)s; test ! -e $P -a ! -e $P$NOMAD_ALLOC_INDEX && exec sleep 1d"]
      }
      logs { disabled = true }
      resources {
        cpu    = 1
        memory = 10
      }
    }
    task "mounter" {
      driver = "docker"
      lifecycle { hook = "poststop" }
      config { image = "none" }
      logs { disabled = true }
      resources {
        cpu    = 1
        memory = 10
      }
    }
  }
}
"""
# What Nomad itself changes with each registration.
_VOLATILE = {"Version", "Stable", "SubmitTime", "NomadTokenID", "Status"}


class Service:
    """The job `app` on the volume `db`, or with several `members` on that set."""

    def __init__(self, site, *, deployments=False, members=1, kind="csi"):
        self.site, self.deployments, self.members = site, deployments, members
        self._fields = {
            "namespace": site.ns,
            "parallel": deployments,
            "count": members,
            "kind": kind,
            "source": site.name("db") if kind == "host" else "db",
            "per_alloc": str(members > 1).lower(),
        }
        self.poison = site.cluster.root / f"{site.ns}.poison"  # while it exists, the task fails

    def deploy(self, release="1"):
        file = self.site.folder.parent / "app.nomad.hcl"
        file.write_text(_SOURCE % (self._fields | {"poison": self.poison}))
        self.site.cluster.cli("job", "run", "-detach", f"-var=release={release}", file)

    def start(self):
        self.deploy()
        self.site.running(count=self.members)
        if self.deployments:
            eventually(lambda: self.job["Stable"], "a stable version")
        self.before = self.as_submitted()
        return self

    @property
    def job(self):
        return self.site.get("job/app")

    @property
    def stops(self):
        return stops(self.site)

    def as_submitted(self):
        job = self.job
        source = self.site.get("job/app/submission", version=job["Version"])
        policies = self.site.get("scaling/policies", job="app")
        return _plain(job), source["Source"], source["VariableFlags"], _plain(policies)

    def expect_back(self):
        assert self.as_submitted() == self.before
        self.site.running(count=self.members)
        expect_no_trace(self.site)


def stops(site, job="app"):
    """How often the job has been stopped, among the versions that Nomad keeps."""
    return sum(each["Stop"] for each in site.get(f"job/{job}/versions")["Versions"])


def is_held(site, job="app"):
    return "volward_hold" in str(site.get(f"job/{job}")["Constraints"])


def most_down_at_once(site, job="app"):
    """How many members were ever down together, by the times at which their tasks ran."""
    tasks = (task for group in site.get(f"job/{job}")["TaskGroups"] for task in group["Tasks"])
    moments, before_or_after = [], {each["Name"] for each in tasks if each["Lifecycle"]}
    for allocation in site.get(f"job/{job}/allocations"):
        for name, task in (allocation["TaskStates"] or {}).items():
            if name in before_or_after:
                continue
            events = [each for each in task["Events"] if each["Type"] in ("Started", "Killing")]
            if events and events[0]["Type"] == "Started":
                moments += [
                    (each["Time"], 1 if each["Type"] == "Started" else -1) for each in events[:2]
                ]
    running = list(accumulate(step for _, step in sorted(moments)))
    whole = running.index(max(running))
    return running[whole] - min(running[whole:])


def is_stopped(site, job="app"):
    return site.get(f"job/{job}")["Stop"]


def expect_no_trace(site, job="app"):
    """No tag keeps the job from being collected one day, and no stop is on record."""
    assert not any(each.get("VersionTag") for each in site.get(f"job/{job}/versions")["Versions"])
    records = (v["Items"] for path, v in site.variables().items() if "/jobs/" in path)
    assert not any('"stop"' in text for items in records for text in items.values())


def _plain(value):
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, dict):
        return value
    kept = (key for key in value if key not in _VOLATILE and not key.endswith("Index"))
    return {key: _plain(value[key]) for key in kept}
