"""One site's copy jobs, as the sandbox's stand-in for Docker runs them."""

from sandbox.cluster import eventually
from sandbox.docker import IMAGE
from volward.model.copy_job import COPY_PREFIX


class Copies:
    """Within this, the site's commands have a --copy-image."""

    def __init__(self, site):
        self._site, self._engine = site, site.cluster.engine
        self.hold_at = None  # "before" or "after" the command of each job that pulls
        self.command = None  # in place of that command

    def __enter__(self):
        self._site.env["VOLWARD_COPY_IMAGE"] = IMAGE
        self._engine.hooks.append(self._hook)
        return self

    def __exit__(self, *_):
        self._engine.hooks.remove(self._hook)
        self.let_go()

    @property
    def pulls(self):
        return [each for each in list(self._engine.containers) if self._is_own(each)]

    def held(self):
        return eventually(lambda: next((c for c in self.pulls if c.held), None), "a copy job")

    def let_go(self):
        self.hold_at = None
        for container in self.pulls:
            container.release()

    def left(self, site=None):
        """The jobs and keys that Nomad still has."""
        site = site or self._site
        jobs = [each["ID"] for each in site.get("jobs", prefix=COPY_PREFIX)]
        return jobs + [each["Path"] for each in site.get("vars", prefix="nomad/jobs/") or ()]

    def _is_own(self, container):
        return container.namespace == self._site.ns and "pull" in container.args

    def _hook(self, step):
        if not self._is_own(step.container):
            return None
        if step.when == self.hold_at:
            step.container.hold()
        return self.command if step.when == "before" else None
