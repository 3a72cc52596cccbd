"""The state branch, to which volward writes one file, and which it does not follow."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from volward.model.errors import VolwardError
from volward.source import urls
from volward.source.access import Access, with_credentials, without_token
from volward.source.cache import Cache
from volward.source.git import GitError, Repository, object_format

_CHECK_WITHIN = 10  # seconds that a remote which does not answer may delay the start
_IDENTITY = {
    f"GIT_{role}_{part}": os.environ.get(f"GIT_{role}_{part}") or default
    for role in ("AUTHOR", "COMMITTER")
    for part, default in (("NAME", "volward"), ("EMAIL", "volward@localhost"))
}


class FollowedBranchError(VolwardError):
    def __init__(self, branch: str) -> None:
        super().__init__(
            f"--state-branch {branch} is the branch that volward follows; "
            "name one of its own, such as volward-state"
        )


class Tip:
    """The branch as it was fetched. `commit` is empty if there is no such branch yet."""

    def __init__(self, repo: Repository, commit: str) -> None:
        self.repo, self.commit = repo, commit
        rows = repo.run("ls-tree", "-z", commit).split("\0")[:-1] if commit else []
        self._rows = {row.partition("\t")[2]: row for row in rows}

    def read(self, file: str) -> bytes | None:
        if file not in self._rows:
            return None
        return os.fsencode(self.repo.run("cat-file", "blob", f"{self.commit}:{file}"))

    def next_commit(self, file: str, text: str, message: str) -> str:
        """Commit one file on top of this tip, keeping all other files. Return the commit's ID."""
        blob = self.repo.run("hash-object", "-w", "--stdin", stdin=text)
        rows = self._rows | {file: f"100644 blob {blob}\t{file}"}
        tree = self.repo.run("mktree", "-z", stdin="".join(f"{row}\0" for row in rows.values()))
        parent = ["-p", self.commit] if self.commit else []
        return self.repo.run(
            "commit-tree", "--no-gpg-sign", *parent, tree, env=_IDENTITY, stdin=message
        )


class Branch:
    def __init__(self, url: str, name: str, followed: str, cache_dir: Path, access: Access) -> None:
        """`followed` is the ref that has the volume files; empty for the remote's HEAD."""
        self._url, self._env = with_credentials(urls.absolute(url), access)
        self.name = name.removeprefix("refs/heads/")
        self._ref = f"refs/heads/{self.name}"
        self._followed = followed
        self._cache = Cache(cache_dir.absolute() / "state.git")

    def check(self) -> None:
        """Refuse a branch name that is invalid, or that volward follows.

        A remote that is down is no error here, since it is asked again before each commit.
        """
        with self._cache.draft() as repo:
            reserved = self.name == "HEAD" or self.name.startswith("-")
            if reserved or repo.ask("check-ref-format", self._ref) is None:
                raise VolwardError(f"--state-branch {self.name!r} is not a valid name for a branch")
            if self._followed in (self.name, self._ref):  # guard: state-branch-is-not-the-ref
                raise FollowedBranchError(self.name)
            if not self._followed:
                with suppress(GitError):
                    self._list_refs(repo, _CHECK_WITHIN)

    @contextmanager
    def fetched(self) -> Iterator[Tip]:
        """Fetch the branch into a temporary repository, which never needs repair or cleaning."""
        with self._cache.draft() as repo:
            commit, listed = "", self._list_refs(repo)
            any_refs = listed if object_format(listed) else self._contact(repo, "ls-remote", [])
            self._cache.set_object_format(repo, object_format(any_refs))
            if any(line.endswith(f"\t{self._ref}") for line in listed.split("\n")):
                wanted = f"{self._ref}:{self._ref}"
                self._contact(repo, "fetch", ["--quiet", "--no-tags", "--depth=1"], wanted)
                commit = repo.run("rev-parse", "--verify", self._ref)
            yield Tip(repo, commit)

    def push(self, tip: Tip, commit: str) -> None:
        """Push a commit without force, so that it fails if the branch has moved since the fetch."""
        options = ["--quiet", "--no-verify", "--no-signed"]
        self._contact(tip.repo, "push", options, f"{commit}:{self._ref}")

    def _list_refs(self, repo: Repository, timeout: float | None = None) -> str:
        """List the remote's HEAD and this branch. Raises if volward follows this branch."""
        listed = self._contact(repo, "ls-remote", ["--symref"], "HEAD", self._ref, timeout=timeout)
        if not self._followed:
            head = re.search(r"^ref: (\S+)\tHEAD$", listed, re.MULTILINE)
            if head is None:
                raise GitError(f"{self._url} does not say which branch its HEAD is; set --ref")
            if head[1] == self._ref:  # guard: state-branch-is-not-head
                raise FollowedBranchError(self.name)
        return listed

    def _contact(
        self,
        repo: Repository,
        verb: str,
        options: list[str],
        *refs: str,
        timeout: float | None = None,
    ) -> str:
        try:
            return repo.run(verb, *options, "--", self._url, *refs, env=self._env, timeout=timeout)
        except GitError as error:
            cause = without_token(str(error), self._env)
            what = "push to" if verb == "push" else "read"
            message = f"cannot {what} branch {self.name} of {self._url}: {cause.strip()}"
            raise GitError(message, error.status) from None
