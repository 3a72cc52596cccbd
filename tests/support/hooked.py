"""A job on `wal` and `data` whose actions are shell scripts that a test can rewrite.

By its ID, `data` would come second, so each test of the order shows `after` at work.
"""

from sandbox import jobs
from sandbox.cluster import eventually
from support import drivers
from support.snapshots import ABLE, data_in

VOLUMES = "data", "awal"
HOOKS = {"before": "freeze", "after": "thaw"}
FREEZE = "touch frozen"
THAW = "rm -f frozen"
LOCK = "touch frozen; echo ready; cat; rm frozen"


class Hooked:
    def __init__(self, site, members=0, run=None, plugin_id=""):
        """`run` runs a command of volward with JSON output, if not in this process."""
        self.site, self.members = site, members
        self.run = run or (lambda *words, **env: site.run(*words, "--format=json", **env))
        self.plugin_id = plugin_id or drivers.plugin_for(site, abilities=ABLE)
        self.folder = site.cluster.root / site.name("hooks")
        self.folder.mkdir()
        self.folder.chmod(0o777)
        self.was_frozen = {}  # by the name of each snapshot, when the plugin was first asked for it
        self.behave(freeze=FREEZE, thaw=THAW)
        self.on_snapshot(lambda call: self.was_frozen.setdefault(call.request.name, self.is_frozen))
        self.declare()
        self.run("apply", site.folder).expect(0)

    def declare(self, *stems, snapshots=None, fields=None, **settings):
        settings |= {"per_alloc": {"count": self.members}} if self.members else {}
        for stem in stems or VOLUMES:
            order = {"after": "data"} if stem == "awal" else {}
            volward = {"snapshots": order | (snapshots or {}), "hooks": HOOKS} | settings
            self.site.csi(stem, plugin_id=self.plugin_id, volward=volward, **(fields or {}))

    def behave(self, **scripts):
        for action, script in scripts.items():
            (self.folder / action).write_text(f"echo {action} >> log\n{script}\n")

    def on_snapshot(self, action):
        def without_answering(call):
            action(call)

        self.site.intercept("CreateSnapshot", without_answering, self.plugin_id)

    def start(self):
        mounts = {stem: jobs.mount(stem, PerAlloc=bool(self.members)) for stem in VOLUMES}
        spec = jobs.user("app", mounts, count=self.members or 1)
        group = spec["TaskGroups"][0]
        group["RestartPolicy"] = {"Attempts": 9, "Delay": 10**8, "Mode": "fail"}
        group["Tasks"][0]["Actions"] = [
            {"Name": name, "Command": "/bin/sh", "Args": ["-c", f"cd {self.folder}; . ./{name}"]}
            for name in HOOKS.values()
        ]
        self.site.cluster.submit(spec, self.site.ns)
        self.allocations = self.site.running(count=self.members or 1)
        return self

    def create(self, **env):
        return self.run("snapshot", "create", *VOLUMES, self.site.folder, **env)

    def listed(self):
        return self.run("snapshot", "list").expect(0).json

    def write(self, text):
        for each in self.site.ids():
            (self.site.disk(each).folder / "data").write_text(text)

    @property
    def days(self):
        return {data_in(self.site.disk(each)) for each in VOLUMES}

    @property
    def log(self):
        file = self.folder / "log"
        return file.read_text().split() if file.exists() else []

    @property
    def is_frozen(self):
        return (self.folder / "frozen").exists()

    def expect_order(self):
        """The job is thawed, nothing has leaked, and each good snapshot was taken in a pause."""
        eventually(lambda: not self.is_frozen, "the thaw", timeout=20)
        listed = self.listed()
        assert sorted(each["name"] for each in listed) == sorted(
            each.name for each in self.site.snapshots()
        )
        assert all(each["ready"] and each["complete"] for each in listed)
        assert all(self.was_frozen[each["name"]] for each in listed if each["hooks"] == "ran")
        takes = (v["Items"] for path, v in self.site.variables().items() if "/takes/" in path)
        assert not any(
            "owes_after" in text or "is_open" in text for t in takes for text in t.values()
        )
        return listed
