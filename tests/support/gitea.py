"""A real Gitea on loopback, and act to run a workflow as its runner would, with no container."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import requests

from sandbox import binary
from sandbox.agent import NOBODY, free_ports
from sandbox.cluster import eventually

OWNER, REPOSITORY = "ops", "ops/volumes"
_SETTINGS = """
WORK_PATH = {root}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[actions]
ENABLED = false
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
"""


class Gitea(ExitStack):
    """With one private repository."""

    def __enter__(self):
        super().__enter__()
        self._root = root = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        shutil.copy(binary.from_conda_forge("gitea", "1.25.5"), root)
        (root / "app.ini").write_text(_SETTINGS.format(root=root, port=port))
        self._as_its_user = {"env": {"HOME": str(root), "PATH": os.defpath}, "cwd": root}
        if os.geteuid() == 0:  # Gitea refuses to run as root
            self._as_its_user |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            self._as_its_user["env"]["USER"] = "nobody"
            for path in (root, root / "app.ini"):
                os.chown(path, NOBODY, NOBODY)
        self._run("migrate")
        account = (f"--username={OWNER}", "--email=ops@example.invalid", "--random-password")
        self._run("admin", "user", "create", *account, "--must-change-password=false")
        self.token = self._run(
            "admin", "user", "generate-access-token", f"-u={OWNER}", "--scopes=all", "--raw"
        ).split()[-1]
        log = self.enter_context((root / "log").open("w"))
        server = subprocess.Popen(self._command("web"), stdout=log, stderr=log, **self._as_its_user)
        self.callback(server.wait)
        self.callback(server.kill)
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.headers["Authorization"] = f"token {self.token}"
        eventually(lambda: self._http.get(f"{self.url}/api/healthz").ok, "Gitea")
        made = {"name": "volumes", "private": True, "default_branch": "main"}
        self._http.post(f"{self.url}/api/v1/user/repos", json=made).raise_for_status()
        self.remote = f"{self.url}/{REPOSITORY}.git"
        self.remote_with_token = self.remote.replace("//", f"//{OWNER}:{self.token}@")
        return self

    def _command(self, *words):
        return [self._root / "gitea", "--config", self._root / "app.ini", *words]

    def _run(self, *words):
        return subprocess.check_output(self._command(*words), text=True, **self._as_its_user)

    def api(self, method, path, **body):
        url = f"{self.url}/api/v1/repos/{REPOSITORY}/{path}"
        reply = self._http.request(method, url, json=body or None)
        reply.raise_for_status()
        return reply.json() if reply.content else True

    def merge(self, number):
        """Gives the merge commit. Gitea refuses for a moment after a push."""
        eventually(lambda: self.api("POST", f"pulls/{number}/merge", Do="merge"), "the merge")
        return self.api("GET", f"pulls/{number}")["merge_commit_sha"]

    def status(self, commit):
        """The newest, or None."""
        statuses = self.api("GET", f"commits/{commit}/status")["statuses"]
        return statuses[0] if statuses else None

    def act(self, clone, event, payload, variables, secrets):
        """Runs the workflow of a clone, and gives the exit code and the log."""
        scratch = Path(tempfile.mkdtemp(dir=clone.parent))
        (scratch / "event.json").write_text(json.dumps(payload))
        command = [
            binary.from_conda_forge("act", "0.2.87"),
            event,
            "--workflows=.gitea/workflows",
            f"--eventpath={scratch}/event.json",
            "--platform=ubuntu-latest=-self-hosted",
            "--container-daemon-socket=-",
            "--no-cache-server",
            "--action-offline-mode",
            f"--action-cache-path={scratch}/actions",
            f"--env=GITHUB_SERVER_URL={self.url}",
            f"--env=GITHUB_REPOSITORY={REPOSITORY}",
            *(f"--var={name}={value}" for name, value in variables.items()),
            *(f"--secret={name}" for name in ("GITHUB_TOKEN", *secrets)),
        ]
        own = {"GITHUB_TOKEN": self.token, "ACT_DISABLE_VERSION_CHECK": "1", "TMPDIR": str(scratch)}
        own["DOCKER_HOST"] = f"unix://{scratch}/nobody-listens"
        done = subprocess.run(
            command, cwd=clone, env=os.environ | own | secrets, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr
