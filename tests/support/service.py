"""A job as people submit it: from HCL, with a variable, meta and a scaling policy."""

from sandbox.cluster import eventually

RESTARTS = {"restart_jobs": ["app"]}
_SOURCE = """
variable "release" { default = "none" }

job "app" {
  namespace = "%(namespace)s"
  meta { release = var.release }

  group "main" {
    count = 1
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
      type            = "csi"
      source          = "db"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    task "run" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "test ! -e %(poison)s && exec sleep 86400"]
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
    """The job `app` on the volume `db`."""

    def __init__(self, site, *, deployments=False):
        self.site, self.deployments = site, deployments
        self.poison = site.cluster.root / f"{site.ns}.poison"  # while it exists, the task fails

    def deploy(self, release="1"):
        file = self.site.folder.parent / "app.nomad.hcl"
        fields = {"namespace": self.site.ns, "parallel": self.deployments, "poison": self.poison}
        file.write_text(_SOURCE % fields)
        self.site.cluster.cli("job", "run", "-detach", f"-var=release={release}", file)

    def start(self):
        self.deploy()
        self.site.running()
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
        self.site.running()
        expect_no_trace(self.site)


def stops(site, job="app"):
    """How often the job has been stopped, among the versions that Nomad keeps."""
    return sum(each["Stop"] for each in site.get(f"job/{job}/versions")["Versions"])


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
