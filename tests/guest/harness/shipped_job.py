"""deploy/volward.nomad.hcl as it is shipped, reading a site's files from git in the guest."""

from guest.harness import image
from guest.harness.cluster import ADDRESSES
from guest.harness.site import SHIPPED_POLICIES, is_final

_JOB_FILE = image.PROJECT / "deploy" / "volward.nomad.hcl"
_GIT_HOST = ADDRESSES["main"]


class ShippedJob:
    def __init__(self, site, **variables):
        self._site, self._cluster, self._machine = site, site.cluster, site.machine
        self._variables = variables
        self._id, self._repository = f"volward-{site.ns}", f"/srv/git/{site.ns}"

    def __enter__(self):
        self._machine.sh(f"git init -q -b main {self._repository}")
        self._commit()
        serving = f"--base-path=/srv/git --export-all --listen={_GIT_HOST} --reuseaddr"
        self._machine.start("git", f"git daemon {serving}")
        for each in SHIPPED_POLICIES:
            self._site.policy(each.read_text(), "-namespace=default", f"-job={self._id}")
        variables = {
            "repository": f"git://{_GIT_HOST}/{self._site.ns}",
            "name": self._site.ns,
            "image": image.NAME,
            "copy_image": image.NAME,
            "settings": '{VOLWARD_INTERVAL="10s"}',
            **self._variables,
        }
        flags = (f"-var={name}={value}" for name, value in variables.items())
        self._cluster.cli("job", "run", "-detach", *flags, _JOB_FILE)
        return self

    def __exit__(self, *_):
        self._cluster.api("DELETE", f"job/{self._id}", purge="true")
        self._machine.sh("kill $(cat /run/git.pid)")

    def push(self):
        """Commit the site's files, and wait until the job has applied them."""
        revision = self._commit()

        def last_status():
            assert not self._restarts()
            status = self._site.run("status", "--wait", revision, "--timeout=0s")
            return is_final(status) and "has reported yet" not in status.err and status

        self._cluster.wait(last_status, f"the job to apply {revision}").expect(0)

    def _restarts(self):
        """Return the events of each task that Nomad has had to restart."""
        allocations = self._cluster.get(f"job/{self._id}/allocations")
        tasks = (task for each in allocations for task in (each["TaskStates"] or {}).values())
        return [e["DisplayMessage"] for task in tasks if task["Restarts"] for e in task["Events"]]

    def _commit(self):
        for each in self._site.folder.iterdir():
            self._machine.write(f"{self._repository}/{each.name}", each.read_bytes())
        return self._machine.sh(f"""
            cd {self._repository}
            git add --all
            git -c user.name=tests -c user.email=tests@example.invalid commit -q \
              --allow-empty -m Edit
            git rev-parse HEAD
        """)
