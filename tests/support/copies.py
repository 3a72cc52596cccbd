"""One site's copy jobs, as the sandbox's stand-in for Docker runs them."""

import threading

from sandbox.cluster import eventually
from sandbox.docker import IMAGE
from sandbox.habits import HABITS
from volward.model.copy_job import COPY_PREFIX

_starting = threading.Lock()


def far_plugin(cluster):
    """A plugin on the second node alone. Those of the presets are on the first."""
    with _starting:
        if "far" not in cluster.plugins:
            cluster.add_plugin("far", HABITS["offline"], node="n2")
            cluster.await_plugin("far", nodes=1)
            eventually(lambda: cluster.get("plugin/csi/far")["ControllersHealthy"], "a controller")
    return "far"


class Copies:
    """Within this, the site's commands have a --copy-image."""

    def __init__(self, site):
        self._site, self._engine = site, site.cluster.engine
        self.hold_at = None  # "before" or "after" the command of each job that pulls
        self.hold_server = False  # before the command of each job that serves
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
        """Those that are to make the copy whole, as a last pass does."""
        return [each for each in list(self._engine.containers) if self._is_last_pass(each)]

    @property
    def first_passes(self):
        return [
            each for each in list(self._engine.containers) if self._is_own(each, "--first-pass")
        ]

    @property
    def trials(self):
        return [each for each in list(self._engine.containers) if self._is_own(each, "try")]

    @property
    def servers(self):
        return [each for each in list(self._engine.containers) if self._is_own(each, "serve")]

    def held(self):
        return eventually(lambda: next((c for c in self.pulls if c.held), None), "a copy job")

    def let_go(self):
        self.hold_at, self.hold_server = None, False
        for container in (*self.pulls, *self.servers):
            container.release()

    def left(self, site=None):
        """The jobs and keys that Nomad still has."""
        site = site or self._site
        jobs = [each["ID"] for each in site.get("jobs", prefix=COPY_PREFIX)]
        return jobs + [each["Path"] for each in site.get("vars", prefix="nomad/jobs/") or ()]

    def _is_own(self, container, role):
        return container.namespace == self._site.ns and role in container.args

    def _is_last_pass(self, container):
        return self._is_own(container, "pull") and "--first-pass" not in container.args

    def _hook(self, step):
        if self.hold_server and step.when == "before" and self._is_own(step.container, "serve"):
            step.container.hold()
        if not self._is_last_pass(step.container):
            return None
        if step.when == self.hold_at:
            step.container.hold()
        return self.command if step.when == "before" else None
