"""One site's backups: a real store, real restic, and the jobs that run it."""

import json
import re

from sandbox.cluster import eventually
from sandbox.stores import Store
from support import quick_repository
from support.copies import Copies

CREDENTIALS = "storage/backup"


class Backups:
    def __init__(self, site, store=None, *, is_new=False):
        """With a `store`, the site shares that one. A new one has no repository yet."""
        self.site, self._owns_store = site, store is None
        self.store = store or Store(site.folder.parent / "store")
        if not (store or is_new):
            quick_repository.put_into(self.store)
        self.copies = Copies(site)
        self.jobs = []  # each as the kind of its order, and its container
        self.hold = None  # the kind of order whose job is held before its command

    def __enter__(self):
        if self._owns_store:
            self.store.start()
        self.site.set_variable(CREDENTIALS, **self.store.credentials)
        self.copies.__enter__()
        self.site.cluster.engine.hooks.append(self._hook)
        return self

    def __exit__(self, *_):
        self.site.cluster.engine.hooks.remove(self._hook)
        self.let_go()
        self.copies.__exit__()
        if self._owns_store:
            self.store.kill()

    def rule(self, **more):
        return {"repository": self.store.url, "credentials": CREDENTIALS} | more

    def declare(self, kind, stem="db", backup=None, fields=None, **settings):
        volward = {"backup": self.rule(**(backup or {}))} | settings
        if kind == "host":
            self.site.host(stem, volward=volward, **{"plugin_id": "mkdir"} | (fields or {}))
        else:
            self.site.csi(stem, volward=volward, **(fields or {}))

    def id(self, kind, stem="db"):
        return self.site.name(stem) if kind == "host" else stem

    def folder(self, kind, stem="db"):
        return self.site.host_folder(stem) if kind == "host" else self.site.disk(stem).folder

    def with_data(self, kind, text="monday", **how):
        """Apply a file, and write to its volume."""
        self.declare(kind, **how)
        self.site.apply().expect(0)
        self.site.await_hosts()
        (self.folder(kind) / "data").write_text(text)

    def run(self, command, *words, **env):
        paths = [self.site.folder] * (command != "list")
        return self.site.run("backup", command, *words, *paths, "--format=json", **env)

    def create(self, kind, *stems):
        return self.run("create", *(self.id(kind, each) for each in stems or ["db"])).expect(0).json

    def listed(self, *words):
        return self.run("list", *words).expect(0).json

    def in_store(self):
        """The names of the backups that plain restic lists, oldest first."""
        own = (each for each in self.store.snapshots() if each["hostname"] == "volward")
        tags = (tag for each in sorted(own, key=lambda each: each["time"]) for tag in each["tags"])
        return [tag.removeprefix("name=") for tag in tags if tag.startswith("name=")]

    def read(self, backup, file="data"):
        """Return a file of a backup, as plain restic gives it."""
        (found,) = [each for each in self.store.snapshots() if each["id"] == backup["snapshot_id"]]
        return self.store.restic("dump", "--no-lock", found["id"], f"{found['paths'][0]}/{file}")

    def containers(self, kind):
        return [container for each, container in list(self.jobs) if each == kind]

    def held(self):
        return eventually(lambda: next((c for _, c in self.jobs if c.held), None), "a held job")

    def let_go(self):
        self.hold = None
        for _, container in list(self.jobs):
            container.release()

    def expect_no_trace(self):
        """No job, key, temporary disk or snapshot is left, and no run that has not failed."""
        site = self.site
        assert self.copies.left() == []
        names = *site.ids(), *(each["Name"] for each in site.hosts())
        assert [each for each in names if each.startswith("volward-next-")] == []
        disks = (d for plugin in site.cluster.plugins.values() for d in list(plugin.disks.values()))
        own = {each.id for each in site.disks()}
        assert [d.name for d in disks if d.name.endswith("-seed") and d.origin in own] == []
        assert [each.name for each in site.snapshots() if each.name.endswith("-backup")] == []
        runs = (v["Items"] for path, v in site.variables().items() if "/backups/runs/" in path)
        texts = (text for items in runs for name, text in items.items() if name != "format")
        assert [text for text in texts if json.loads(text).get("state") != "failed"] == []

    def _hook(self, step):
        container = step.container
        if step.when != "before" or container.namespace != self.site.ns:
            return
        if "restic" in container.args:
            order = json.loads((container.mounts["/secrets"].folder / "order").read_text())
            self.jobs.append((order["type"], container))
            if order["type"] == self.hold:
                container.hold()


def offered(result, volume_id):
    """Return the value of the `restore_from` line that a plan prints for a volume."""
    return json.loads(re.findall(r"restore_from = (.*) }", result.words(volume_id))[-1])
