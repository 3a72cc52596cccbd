"""A git remote, through a bare cache. Nothing is ever checked out."""

import os
import posixpath
import re
import shlex
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from volward.model.spec import Origin
from volward.model.volume import digest
from volward.source import git
from volward.source.git import GitError
from volward.source.tree import DEFAULTS_FILE, EXTENSIONS, HISTORY, MAX_BYTES, File, Tree

_GOOD = "refs/volward/good"
# The shell's own printf, so that the token is in no process's arguments.
_HELPER = (
    '!f() { printf "username=%s\\npassword=%s\\n" "$VOLWARD_GIT_USER" "$VOLWARD_GIT_TOKEN"; }; f'
)


@dataclass(frozen=True)
class Access:
    token: str = field(default="", repr=False)
    user: str = "x-access-token"
    ssh_key: str = ""
    known_hosts: str = ""
    allowed_signers: str = ""


class Remote:
    def __init__(self, url: str, ref: str, path: str, cache_dir: Path, access: Access) -> None:
        self._url, self._env = _with_credentials(
            url if git.is_url(url) else os.path.abspath(url), access
        )
        self._ref = ref
        self._path = posixpath.normpath(path.strip("/") or ".")
        self._signers = access.allowed_signers and os.path.abspath(access.allowed_signers)
        self._origin = Origin(git.canonical(self._url), (self._path,))
        self._folder = cache_dir.absolute() / f"{digest(self._origin, ref, length=16)}.git"
        self._blobs = _Blobs(self._folder)
        self._tree: Tree | None = None

    def fetch(self) -> None:
        """Moves on to the ref's commit, wherever that is now, if the commit is acceptable."""
        try:
            self._fetch()
        except GitError:
            self._drop_dead_locks()
            raise

    def _drop_dead_locks(self) -> None:
        """A git that was killed leaves its lock files, and each later one then gives up."""
        for lock in self._folder.rglob("*.lock"):
            with suppress(OSError):
                if time.time() - lock.stat().st_mtime > git.TIMEOUT:
                    lock.unlink()

    def _fetch(self) -> None:
        if not (self._folder / "HEAD").exists():
            try:
                self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            except OSError as error:
                raise GitError(
                    f"cannot make {self._folder}: {error.strerror}; set --cache-dir"
                ) from None
            git.git(self._folder, "init", "--quiet", "--bare")
        everything = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        wanted = everything if self._ref else ["+HEAD:refs/volward/head"]
        try:
            git.git(
                self._folder,
                "fetch",
                "--quiet",
                "--prune",
                "--no-tags",
                "--",
                self._url,
                *wanted,
                env=self._env,
            )
        except GitError as error:
            hint = "; name a branch with --ref" if "remote ref HEAD" in str(error) else ""
            cause = str(error).replace(self._env.get("VOLWARD_GIT_TOKEN") or "\0", "[REDACTED]")
            raise GitError(f"cannot fetch {self._url}: {cause}{hint}") from None
        commit = self._resolve()
        if self._tree is None or commit != self._tree.revision:
            self._accept(commit)
            git.git(self._folder, "update-ref", _GOOD, commit)

    def tree(self) -> Tree | None:
        """The last good commit, even one from before a restart."""
        commit = git.ask(self._folder, "rev-parse", "--verify", "--quiet", _GOOD)
        if commit and (self._tree is None or commit != self._tree.revision):
            self._accept(commit)
            self._tree = self._read(commit)
        return self._tree

    def _resolve(self) -> str:
        ref = self._ref
        # A branch comes first, so that nobody can stand in for it with a tag of its name.
        names = [f"refs/heads/{ref}", f"refs/tags/{ref}"] if ref else ["refs/volward/head"]
        if re.fullmatch(r"[0-9a-f]{7,64}|refs/(heads|tags)/.+", ref):
            names.append(ref)
        for name in names:
            if commit := git.ask(
                self._folder, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"
            ):
                return commit
        raise GitError(f"{self._url} has no branch, tag or commit {ref}")

    def _accept(self, commit: str) -> None:
        if self._signers:
            settings = (
                f"gpg.ssh.allowedSignersFile={self._signers}",
                "gpg.program=false",
                "gpg.x509.program=false",
            )
            options = [word for setting in settings for word in ("-c", setting)]
            if git.ask(self._folder, *options, "verify-commit", commit) is None:
                raise GitError(f"commit {commit[:12]} is not signed by a key in {self._signers}")
        if (
            self._path != "."
            and git.ask(self._folder, "cat-file", "-t", f"{commit}:{self._path}") is None
        ):
            raise GitError(f"commit {commit[:12]} of {self._url} has no path {self._path}")

    def _read(self, commit: str) -> Tree:
        files, unread = [], set()
        listing = git.git(self._folder, "ls-tree", "-r", "-z", commit)
        for line in listing.split("\0")[:-1]:
            details, _, path = line.partition("\t")
            mode, _, blob = details.split()
            folder, name = posixpath.split(path)
            named = path == self._path
            if self._origin.holds(path):
                below = folder if self._path == "." else folder[len(self._path) :]
                wanted = named or (name.endswith(EXTENSIONS) and "/." not in f"/{below}")
            else:
                wanted = name == DEFAULTS_FILE and (
                    not folder or self._path.startswith(folder + "/")
                )
            if not mode.startswith("100"):
                unread.add(path)
            elif wanted:
                files.append(File(path, path, blob, partial(self._blobs.read, blob), named))
        history = git.git(self._folder, "rev-list", f"--max-count={HISTORY}", commit).split()
        return Tree(
            tuple(files),
            self._origin,
            frozenset(unread),
            revision=commit,
            descends_from=cache(partial(git.is_ancestor, self._folder, of=commit)),
            history=tuple(history),
            subject=git.git(
                self._folder, "log", "-1", "--no-show-signature", "--format=%s", commit
            )[:200],
        )


def _with_credentials(url: str, access: Access) -> tuple[str, dict[str, str]]:
    """The URL without a password in it, and the environment that lets git in."""
    env = {}
    user, token = access.user, access.token.strip()
    if url.startswith(("http://", "https://")):
        parts = urlsplit(url)
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        if parts.username and (parts.password or token):
            user, token = unquote(parts.username), unquote(parts.password or "") or token
        elif parts.username:
            token = unquote(parts.username)
        if token:
            # The empty helper clears the user's own, which might store the token.
            site = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            env = {"VOLWARD_GIT_USER": user, "VOLWARD_GIT_TOKEN": token, "GIT_CONFIG_COUNT": "2"}
            env |= {"GIT_CONFIG_KEY_0": "credential.helper", "GIT_CONFIG_VALUE_0": ""}
            env |= {"GIT_CONFIG_KEY_1": f"credential.{site}.helper", "GIT_CONFIG_VALUE_1": _HELPER}
    if access.ssh_key or access.known_hosts:
        ssh = ["ssh", "-o", "BatchMode=yes"]
        if access.ssh_key:
            ssh += ["-o", "IdentitiesOnly=yes", "-i", os.path.abspath(access.ssh_key)]
        if access.known_hosts:
            ssh += ["-o", f'UserKnownHostsFile="{os.path.abspath(access.known_hosts)}"']
        env["GIT_SSH_COMMAND"] = shlex.join(ssh)
    return url, env


class _Blobs:
    """One `git cat-file` for all reads. It ends when this process does."""

    def __init__(self, folder: Path) -> None:
        self._command = ["git", "-C", str(folder), "cat-file", "--batch"]
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def read(self, blob: str) -> bytes:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                pipe = subprocess.PIPE
                self._process = subprocess.Popen(
                    self._command, stdin=pipe, stdout=pipe, env=git.environment()
                )
            ask, answer = self._process.stdin, self._process.stdout
            assert ask
            assert answer
            ask.write(f"{blob}\n".encode())
            ask.flush()
            header = answer.readline().split()
            size = int(header[2]) if len(header) == 3 else -1
            data = answer.read(min(size, MAX_BYTES) + 1)
            if size < 0 or size > MAX_BYTES or len(data) != size + 1:
                self._process.kill()  # cheaper than reading a large file to its end
                self._process.communicate()
                if len(data) <= MAX_BYTES:
                    raise GitError(f"the cache of the repository lacks object {blob}")
                return data
            return data[:-1]
