"""A git remote, through a bare cache. Nothing is ever checked out."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from volward.model.spec import Origin
from volward.model.volume import digest
from volward.source import commits, edits, git
from volward.source.access import Access as Access
from volward.source.access import with_credentials
from volward.source.cache import Cache
from volward.source.git import GitError, Repository
from volward.source.removals import Removals
from volward.source.tree import HISTORY, File, Hidden, Tree, valid_text

_GOOD = "refs/volward/good"
_NOT_LET_IN = re.compile(
    "could not read (Username|Password)|Authentication failed|not found|: 40[134]"
)
_KEPT_BYTES = 16 << 10  # a file up to this size is kept in memory, and needs the cache no more


class RejectedError(GitError):
    """The fetch worked, and the ref has no commit that may be applied."""

    def __init__(self, message: str, history: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.history = history  # the rejected commit and those before it, newest first


class Remote:
    def __init__(self, url: str, ref: str, path: str, cache_dir: Path, access: Access) -> None:
        self._url, self._env = with_credentials(
            url if git.is_url(url) else os.path.abspath(url), access
        )
        self._ref = ref
        self._path = posixpath.normpath(path.strip("/") or ".")
        self._signers = access.allowed_signers and os.path.abspath(access.allowed_signers)
        self._origin = Origin(valid_text(git.canonical(self._url)), (valid_text(self._path),))
        name = digest(self._origin, valid_text(ref), length=16)
        self._cache = Cache(cache_dir.absolute() / f"{name}.git")
        self._repo = self._cache.repo
        self._damaged = False
        self._kept: dict[str, bytes | None] = {}  # None for a large file
        self._tree: Tree | None = None

    def fetch(self) -> None:
        """Moves on to the ref's commit, wherever that is now, if the commit is acceptable."""
        if self._update():
            return
        with self._cache.draft() as draft:
            # With the remote down this raises, and the cache keeps the last good commit.
            self._contact(draft, "ls-remote", "--", self._url, "HEAD")
            if self._update():
                return
            self._fetch_into(draft)
            if good := self._last_good():
                draft.ask("update-ref", _GOOD, good)  # unless a force push has dropped it
            self._cache.replace_with(draft)
        self._damaged = False
        self._advance()

    def tree(self) -> Tree | None:
        """The last good commit, even one from before a restart."""
        if self._tree is None and (commit := self._last_good()):
            self._tree = self._read(commit)
        return self._tree

    def _last_good(self) -> str | None:
        if self._tree:
            return self._tree.revision
        return self._repo.ask("rev-parse", "--verify", "--quiet", _GOOD)

    def _update(self) -> bool:
        """False after a failure that may be the cache's."""
        if self._damaged:
            return False
        try:
            self._cache.create_if_missing()
            self._fetch_into(self._repo)
            self._advance()
        except (RejectedError, git.NoAnswerError):
            raise
        except GitError:
            return False
        return True

    def _fetch_into(self, repo: Repository) -> None:
        everything = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        wanted = everything if self._ref else ["+HEAD:refs/volward/head"]
        self._contact(repo, "fetch", "--quiet", "--prune", "--no-tags", "--", self._url, *wanted)

    def _contact(self, repo: Repository, *arguments: str) -> None:
        try:
            repo.run(*arguments, env=self._env)
        except GitError as error:
            # These are git's words, which LC_ALL keeps in English.
            hint = "; name a branch with --ref" if "remote ref HEAD" in str(error) else ""
            hint = hint or self._access_hint(str(error))
            cause = str(error).replace(self._env.get("VOLWARD_GIT_TOKEN") or "\0", "[REDACTED]")
            raise type(error)(f"cannot fetch {self._url}: {cause}{hint}", error.status) from None

    def _access_hint(self, cause: str) -> str:
        """A forge answers for a private repository as for one that does not exist."""
        if "Permission denied (publickey" in cause:
            return "; give --ssh-key a key that may read the repository"
        if "Host key verification failed" in cause:
            return "; give --known-hosts the remote's host key"
        if not (self._url.startswith("http") and _NOT_LET_IN.search(cause)):
            return ""
        if "VOLWARD_GIT_TOKEN" in self._env:
            return "; check that VOLWARD_GIT_TOKEN may read the repository, and --git-user"
        return "; if it is private, set VOLWARD_GIT_TOKEN (git_token in the job's Variable)"

    def _advance(self) -> None:
        commit = self._resolve()
        tree = self._tree if self._tree and self._tree.revision == commit else self._read(commit)
        if self._repo.resolve(_GOOD) != commit:
            self._repo.run("update-ref", _GOOD, commit)
        self._tree = tree

    def _resolve(self) -> str:
        if commit := self._find_ref():
            return commit
        # git also finds nothing in a cache that is damaged, or is being deleted.
        self._repo.run("fsck", "--connectivity-only", "--no-dangling")
        self._fetch_into(self._repo)
        if commit := self._find_ref():
            return commit
        raise RejectedError(f"{self._url} has no branch, tag or commit {self._ref or 'HEAD'}")

    def _find_ref(self) -> str | None:
        ref = self._ref
        # A branch comes first, so that a tag of the same name cannot replace it.
        names = [f"refs/heads/{ref}", f"refs/tags/{ref}"] if ref else ["refs/volward/head"]
        if re.fullmatch(r"[0-9a-f]{7,64}|refs/(heads|tags)/.+", ref):
            names.append(ref)
        commits_found = (self._repo.resolve(f"{name}^{{commit}}") for name in names)
        return next(filter(None, commits_found), None)

    def _is_signed(self, commit: str) -> bool:
        settings = (
            f"gpg.ssh.allowedSignersFile={self._signers}",
            "gpg.program=false",
            "gpg.x509.program=false",
        )
        options = [word for setting in settings for word in ("-c", setting)]
        try:
            self._repo.run(*options, "verify-commit", commit)
        except GitError:
            self._repo.run("cat-file", "commit", commit)  # raises if the cache is at fault
            return False
        return True

    def _read(self, commit: str) -> Tree:
        """Raises RejectedError unless the commit is acceptable."""
        history = tuple(self._repo.run("rev-list", f"--max-count={HISTORY}", commit).split())
        if self._signers and not self._is_signed(commit):
            cause = f"commit {commit[:12]} is not signed by a key in {self._signers}"
            raise RejectedError(cause, history)
        entries = commits.entries(self._repo, commit)
        top = self._path
        if top != "." and not any(f"{each.path}/".startswith(f"{top}/") for each in entries):
            raise RejectedError(f"commit {commit[:12]} of {self._url} has no path {top}", history)
        defaults = set(commits.defaults_above(top))
        wanted = [
            each
            for each in entries
            if each.is_file and (each.path in defaults or commits.is_read(each.path, top))
        ]
        subject = self._repo.run("log", "-1", "--no-show-signature", "--format=%s", commit)
        tree = Tree(
            self._files(wanted),
            self._origin,
            frozenset(valid_text(each.path) for each in entries if not each.is_file),
            revision=commit,
            descends_from=commits.Ancestry(self._repo, history).includes,
            history=history,
            subject=valid_text(subject)[:200],
            hidden=lambda: Hidden(self._hidden_files(commit)),
            last_edits=partial(edits.last_edits, self._repo, ""),
        )
        removals = Removals(self._repo, tree, [top])
        return replace(tree, last_versions=partial(self._last_versions, removals))

    def _files(self, entries: list[commits.Entry]) -> tuple[File, ...]:
        """Reads each new file, so that a damaged cache shows in the fetch and not in a pass."""
        blobs = {each.blob for each in entries}
        kept = {blob: data for blob, data in self._kept.items() if blob in blobs}
        for blob, data in commits.contents(self._repo, blobs - kept.keys()):
            kept[blob] = data if len(data) <= _KEPT_BYTES else None
        self._kept = kept

        def file(entry: commits.Entry) -> File:
            path = valid_text(entry.path)
            read = partial(self._content, entry.blob, kept[entry.blob])
            return File(path, path, entry.blob, read, named=entry.path == self._path)

        return tuple(map(file, entries))

    def _content(self, blob: str, kept: bytes | None) -> bytes:
        if kept is not None:
            return kept
        with self._noting_damage():
            return dict(commits.contents(self._repo, [blob]))[blob]

    def _hidden_files(self, commit: str) -> Iterator[File]:
        with self._noting_damage():
            yield from commits.hidden_files(self._repo, commit, self._path)

    def _last_versions(
        self, removals: Removals, commit: str, paths: Collection[str]
    ) -> Sequence[Tree]:
        with self._noting_damage():
            return removals.last_versions(commit, paths)

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        """A fetch does not touch old objects, so it must be told when one cannot be read."""
        try:
            yield
        except GitError:
            self._damaged = True
            raise
