"""The model's volume files: their edits, their commits, and the part of them that a run reads."""

from contextlib import contextmanager

from msgspec.structs import replace

from volward.model.spec import Desired, Origin, Problem, Settings, Spec
from volward.model.volume import Capability, Constraint, Volume

WRITER = (Capability("single-node-writer", "file-system"),)


def spec(name="db", kind="csi", settings=None, disk_name="", **fields):
    identity = {"id": name, "name": disk_name or name} if kind == "csi" else {}
    base = {"name": name, "namespace": "default", "plugin_id": "p", "capabilities": WRITER}
    volume = Volume(type=kind, **(base | identity | fields))
    return Spec(volume.key, volume, Settings(**(settings or {})), f"{name}.hcl", f"{name}.hcl")


def data(settings=None, on=None, name="data", **fields):
    """A host volume's file. `on` names the nodes that its constraint allows, as in "n0 n1"."""
    constraints = (
        (Constraint("${node.unique.id}", "set_contains_any", on.replace(" ", ",")),) if on else ()
    )
    return spec(name, "host", settings, constraints=constraints, **fields)


class Files:
    def __init__(self):
        super().__init__()
        self.files = {}  # by path
        self.broken = set()  # paths
        self.excluded = set()  # the paths that a volward.hcl names in `exclude`
        self.origin = Origin("", (".",))
        self.commits = {}  # the files of each, oldest first
        self.revision = ""  # empty outside git
        self.last_versions = ()  # of files that are gone, as git's history would give them
        self._has_had_clone_from = False

    def declare(self, *specs):
        self.files |= {each.path: each for each in specs}
        self._has_had_clone_from |= any(each.settings.clone_from for each in specs)

    def file(self, name):
        return next((each for each in self.files.values() if each.key.id == name), None)

    def remove(self, name):
        return self.files.pop(self.file(name).path)

    def rename(self, old, new, *, disk_name="", keeps_path=False, **settings):
        """Edits the file. A host volume has no `renamed_from`, so it only gets the new name."""
        was = self.remove(old)
        volume = replace(was.volume, name=new)
        if volume.type == "csi":
            volume = replace(volume, id=new, name=disk_name or was.volume.name)
            settings = {"renamed_from": old} | settings
        path = was.path if keeps_path else f"{new}.hcl"
        self.declare(Spec(volume.key, volume, replace(was.settings, **settings), path, path))

    def commit(self, *specs):
        """Declares these specs and commits all files. Gives the commit."""
        self.declare(*specs)
        self.revision = f"commit{len(self.commits)}"
        self.commits[self.revision] = dict(self.files)
        return self.revision

    @contextmanager
    def checkout(self, commit):
        """Within the block, volward runs in a clone whose newest commit is this older one."""
        newest = self.files, self.revision
        self.files, self.revision = dict(self.commits[commit]), commit
        yield
        self.files, self.revision = newest

    @contextmanager
    def only(self, *paths):
        """Within the block, volward is given these paths in place of the whole folder."""
        whole, self.origin = self.origin, replace(self.origin, paths=paths)
        yield
        self.origin = whole

    def _descends_from(self, commit):
        order = list(self.commits)
        return commit not in order or commit in order[: order.index(self.revision) + 1]

    def _desired(self):
        paths = frozenset(filter(self.origin.holds, {*self.files, *self.broken}))
        specs = [each for path, each in self.files.items() if path in paths - self.broken]
        excluded = tuple(each for each in specs if each.path in self.excluded)
        return Desired(
            tuple(each for each in specs if each.path not in self.excluded),
            tuple(Problem("error", path, 1, 1, "broken") for path in self.broken & paths),
            held=frozenset(each.key for each in excluded),
            paths=paths,
            unread=paths & self.excluded,
            origin=self.origin,
            revision=self.revision,
            held_specs=excluded,
        )
