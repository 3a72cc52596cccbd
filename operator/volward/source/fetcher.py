"""Fetching into a bare cache: commits and trees at once, and a blob only when it is read."""

import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from volward.source import git, urls
from volward.source.access import Access, with_credentials, without_token
from volward.source.git import GitError, Repository

_NOT_LET_IN = re.compile(
    "could not read (Username|Password)|Authentication failed|not found|: 40[134]"
)
_NO_SINGLE_BLOBS = re.compile("unadvertised object|not our ref|did not send all necessary")


class Fetcher:
    def __init__(self, url: str, access: Access) -> None:
        self.url, self._env = with_credentials(urls.absolute(url), access)
        self.on_progress: Callable[[], None] = lambda: None
        self._filters = True  # until the server has refused to send a blob by its ID

    def object_format(self, repo: Repository) -> str:
        """Return the remote's hash format, or "" if it is empty. Raises if it is unreachable."""
        head = self._contact(repo, "ls-remote", "origin", "HEAD")
        return git.object_format(head or self._contact(repo, "ls-remote", "origin"))

    def refs(self, repo: Repository, ref: str) -> None:
        self._fetch(repo, "--prune", "origin", *_refspecs(ref))

    def blobs(self, repo: Repository, blobs: Collection[str]) -> None:
        """Fetch the blobs that the cache lacks."""
        question = "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing"
        present = repo.run("rev-list", *question, "--stdin", stdin=_lines(blobs)).split()
        if missing := set(blobs).difference(present):
            try:
                self._fetch(repo, "--no-write-fetch-head", "--stdin", "origin", blobs=missing)
            except GitError as error:
                self._filters = self._filters and not _NO_SINGLE_BLOBS.search(str(error))
                raise

    def _fetch(self, repo: Repository, *arguments: str, blobs: Collection[str] = ()) -> None:
        # Fetch into one pack, whose growth on the disk shows that bytes still flow.
        settings = ["-c", "fetch.unpackLimit=1"]
        # The server would hold back a blob of a commit that the cache says it has.
        settings += ["-c", "fetch.negotiationAlgorithm=noop"] if blobs else []
        options = ["--progress", "--no-tags", "--recurse-submodules=no"]
        options += ["--filter=blob:none"] if self._filters else []
        _sweep(repo.folder, older_than=git.TIMEOUT)  # left by a process that was killed
        try:
            self._contact(repo, *settings, "fetch", *options, *arguments, stdin=_lines(blobs))
        except GitError:
            _sweep(repo.folder, older_than=0)
            raise

    def _contact(self, repo: Repository, *arguments: str, stdin: str = "") -> str:
        """Run git against the remote. The cache keeps no URL, so git fetches nothing by itself."""

        def progress(reported: int) -> tuple[int, int]:
            self.on_progress()
            return reported, sum(size for _, size, _ in _unfinished(repo.folder))

        try:
            remote = "-c", f"remote.origin.url={self.url}"
            # Over dumb HTTP, git would start a fetch for each object that it lacks, without end.
            env = self._env | {"GIT_NO_LAZY_FETCH": "1"}
            return repo.run(*remote, *arguments, env=env, stdin=stdin, progress=progress)
        except GitError as error:
            cause = without_token(str(error), self._env)
            message = f"cannot fetch {self.url}: {cause}{self._hint(cause)}"
            raise type(error)(message, error.status) from None

    def _hint(self, cause: str) -> str:
        """Return advice for a failed fetch, chosen by git's message, which LC_ALL keeps English."""
        if "remote ref HEAD" in cause:
            return "; name a branch with --ref"
        if "Permission denied (publickey" in cause:
            return "; give --ssh-key a key that may read the repository"
        if "Host key verification failed" in cause:
            return "; give --known-hosts the remote's host key"
        # A forge answers for a private repository as for one that does not exist.
        if not (self.url.startswith("http") and _NOT_LET_IN.search(cause)):
            return ""
        if "VOLWARD_GIT_TOKEN" in self._env:
            return "; check that VOLWARD_GIT_TOKEN may read the repository, and --git-user"
        return "; if it is private, set VOLWARD_GIT_TOKEN (git_token in the job's Variable)"


def _refspecs(ref: str) -> list[str]:
    """Return the refspecs to fetch for a ref. They are patterns, which may match nothing.

    A commit ID can be on any branch, so it takes all branches and tags.
    """
    if not ref:
        return ["+HEAD:refs/volward/head"]
    is_a_name = re.fullmatch(r"(?!refs/)\w+([./-]\w+)*", ref) and not re.fullmatch("[0-9a-f]+", ref)
    pattern = f"{ref}*" if is_a_name else "*"
    return [f"+refs/{kind}/{pattern}:refs/{kind}/{pattern}" for kind in ("heads", "tags")]


def _lines(words: Collection[str]) -> str:
    return "".join(f"{word}\n" for word in words)


def _unfinished(folder: Path) -> list[tuple[Path, int, float]]:
    """Return the temporary files of running or killed fetches, each with its size and mtime."""
    found = []
    for path in (*folder.glob("objects/pack/tmp_*"), *folder.glob("objects/*/*.temp")):
        with suppress(OSError):
            status = path.stat()
            found.append((path, status.st_size, status.st_mtime))
    return found


def _sweep(folder: Path, older_than: float) -> None:
    for path, _, written in _unfinished(folder):
        if time.time() - written >= older_than:
            path.unlink(missing_ok=True)
