"""A real bare repository, with a site's folder as a clone of it."""

from support.command import git
from support.files import csi_file


class Repository:
    def __init__(self, site, bare=None):
        self.work = site.folder.parent
        self.bare = bare or self.work / "remote.git"
        self.url = f"file://{self.bare}"
        git(self.work, "init", "-q", "--initial-branch=main", "--bare", "--shared=0666", self.bare)
        git(self.bare, "config", "receive.denyNonFastForwards", "false")
        git(self.work, "init", "-q", "--initial-branch=main")
        git(self.work, "remote", "add", "origin", self.bare)

    def commit(self, message="Edit", *options):
        git(self.work, "add", "--all", "volumes")
        git(self.work, *options, "commit", "-q", "--allow-empty", "-m", message)
        return git(self.work, "rev-parse", "HEAD")

    def push(self, message="Edit", *options):
        commit = self.commit(message, *options)
        self.send(commit)
        return commit

    def send(self, commit):
        git(self.work, "push", "-q", "--force", "--tags", "origin", f"{commit}:refs/heads/main")


class Offline:
    """As much of a site as a repository needs."""

    def __init__(self, root):
        self.folder = root / "volumes"
        self.folder.mkdir()
        (self.folder / "db.hcl").write_text(csi_file())


def with_a_history(root):
    """A repository without a cluster, whose first commit creates `db` with the parameter v=1."""
    made = Repository(site := Offline(root))
    made.site = site
    edit(made, "Create", v="1")
    return made


def edit(repo, message, file="db.hcl", *, v, **fields):
    """Commits a CSI volume's file with this value of the parameter `v`."""
    (repo.site.folder / file).write_text(csi_file(parameters={"v": v}, **fields))
    repo.commit(message)
