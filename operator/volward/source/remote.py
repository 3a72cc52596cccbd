"""A git remote, through a bare cache. Nothing is ever checked out."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from volward.model.spec import Origin
from volward.model.volume import digest
from volward.source import commits, edits, git, linked, links
from volward.source.access import Access as Access
from volward.source.cache import Cache
from volward.source.fetcher import Fetcher
from volward.source.git import GitError, Repository
from volward.source.removals import Removals
from volward.source.tree import HISTORY, File, Hidden, Past, Tree, valid_text
from volward.source.versions import earlier_versions

_GOOD = "refs/volward/good"
_KEPT_BYTES = 16 << 10  # a file up to this size is kept in memory, and needs the cache no more


class RejectedError(GitError):
    """The fetch worked, but the ref has no commit that may be applied."""

    def __init__(self, message: str, history: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.history = history  # the rejected commit and those before it, newest first


class Remote:
    def __init__(
        self,
        url: str,
        ref: str,
        path: str,
        cache_dir: Path,
        access: Access,
        *,
        follow_links: bool = False,
    ) -> None:
        self._fetcher = Fetcher(url, access)
        self._url, self._ref, self._follow_links = self._fetcher.url, ref, follow_links
        self._path = posixpath.normpath(path.strip("/") or ".")
        self._signers = access.allowed_signers and os.path.abspath(access.allowed_signers)
        self._origin = Origin(valid_text(git.canonical(self._url)), (valid_text(self._path),))
        name = digest(self._origin, valid_text(ref), length=16)
        self._cache = Cache(cache_dir.absolute() / f"{name}.git", self._supply)
        self._repo = self._cache.repo
        self._damaged = False
        self._kept: dict[str, bytes | None] = {}  # None for a large file
        self._needed: set[str] = set()  # the blobs of the last good commit
        self._tree: Tree | None = None
        self._is_measured = False

    def report_progress(self, to: Callable[[], None]) -> None:
        """Set a function that is called each second of a fetch, until the fetch times out."""
        self._fetcher.on_progress = to

    def fetch(self) -> None:
        """Fetch the ref, and move on to its current commit if that commit is acceptable."""
        before = self._tree
        if not self._update():
            self._repair()
        if self._tree is not before:
            self._is_measured = False
        elif not self._is_measured:  # measure the cache only in a poll with no new commit to delay
            self._is_measured = True
            with suppress(GitError):
                self._shrink()

    def _repair(self) -> None:
        with self._cache.draft() as draft:
            # With the remote down this raises, and the cache keeps the last good commit.
            self._match_remote(draft)
            if self._update():
                return
            self._replace_cache(draft)
        self._damaged = False
        self._advance()

    def _shrink(self) -> None:
        if self._cache.is_oversized():
            with self._cache.draft() as draft:
                self._match_remote(draft)
                self._replace_cache(draft)
            self._is_measured = False

    def _match_remote(self, draft: Repository) -> None:
        """Give a draft cache the remote's hash format.

        A first cache has git's default format. If the remote differs, its fetch fails and leads
        here.
        """
        self._cache.set_object_format(draft, self._fetcher.object_format(draft))

    def _replace_cache(self, draft: Repository) -> None:
        self._fetcher.refs(draft, self._ref)
        good = self._last_good()
        # Keep the last good commit for a restart with the remote down, unless force-pushed away.
        if good and draft.ask("update-ref", _GOOD, good) is not None:
            self._fetcher.blobs(draft, self._needed)
        self._cache.replace_with(draft)

    def _supply(self, blobs: Collection[str]) -> None:
        self._fetcher.blobs(self._repo, blobs)

    def tree(self) -> Tree | None:
        """Return the files of the last good commit, even if it was fetched before a restart."""
        if self._tree is None and (commit := self._last_good()):
            self._tree = self._read(commit)
        return self._tree

    def _last_good(self) -> str | None:
        if self._tree:
            return self._tree.revision
        return self._repo.ask("rev-parse", "--verify", "--quiet", _GOOD)

    def _update(self) -> bool:
        """Fetch and read the ref. Return False after a failure that a damaged cache may cause."""
        if self._damaged:
            return False
        try:
            self._cache.create_if_missing()
            if self._cache.has_empty_packs():
                return False
            self._fetcher.refs(self._repo, self._ref)
            self._advance()
        except (RejectedError, git.NoAnswerError):
            raise
        except GitError:
            return False
        return True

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
        self._fetcher.refs(self._repo, self._ref)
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
        """Read a commit's files. Raise RejectedError if a signature or the path is missing."""
        history = tuple(self._repo.run("rev-list", f"--max-count={HISTORY}", commit).split())
        if self._signers and not self._is_signed(commit):
            cause = f"commit {commit[:12]} is not signed by a key in {self._signers}"
            raise RejectedError(cause, history)
        earlier, self._kept = self._kept, {}
        layout = commits.Layout(self._repo, commit, partial(self._files, earlier))
        # As in a folder, a link in the path that was given is always followed.
        found = links.resolve(layout, self._path)
        if found.kind not in ("file", "folder", "submodule"):
            self._kept = earlier
            raise RejectedError(
                f"commit {commit[:12]} of {self._url} has no path {self._path}", history
            )
        top = found.path or "."
        defaults = set(commits.defaults_above(top))
        entries = commits.below(self._repo, commit, [top, *defaults])
        others = [each.path for each in entries if not each.is_file]
        met = [path for path in others if path in defaults or commits.is_walked(path, top)]
        files = (each for each in entries if each.is_file)
        wanted = [
            each for each in files if commits.is_read(each.path, top) or each.path in defaults
        ]
        subject = self._repo.run("log", "-1", "--no-show-signature", "--format=%s", commit)
        tree = Tree(
            self._files(earlier, wanted, named=top),
            replace(self._origin, paths=(valid_text(top),)),
            frozenset(map(valid_text, others)),
            revision=commit,
            descends_from=commits.Ancestry(self._repo, history).includes,
            history=history,
            subject=valid_text(subject)[:200],
            hidden=lambda: Hidden(self._hidden_files(commit, top)),
            last_edits=partial(edits.last_edits, self._repo, ""),
        )
        behind = links.explore(layout, met, follow=self._follow_links)
        tree = linked.added(tree, layout, behind)
        tree = replace(tree, last_versions=Removals(self._repo, tree, [top]).last_versions)
        tree = linked.with_history(tree, self._repo, behind) if self._follow_links else tree
        self._needed = {*self._kept, *layout.targets}
        past = partial(self._past, commit, top, behind if self._follow_links else None)
        return replace(tree, last_versions=partial(self._last_versions, tree), past=past)

    def _files(
        self, earlier: Mapping[str, bytes | None], entries: list[commits.Entry], named: str = ""
    ) -> tuple[File, ...]:
        """Read each new file now, so that a damaged cache shows in the fetch and not in a pass."""
        blobs = {each.blob for each in entries}
        kept = {blob: data for blob, data in earlier.items() if blob in blobs}
        for blob, data in commits.contents(self._repo, blobs - kept.keys()):
            kept[blob] = data if len(data) <= _KEPT_BYTES else None
        self._kept = self._kept | kept

        def file(entry: commits.Entry) -> File:
            path = valid_text(entry.path)
            read = partial(self._content, entry.blob, kept[entry.blob])
            return File(path, path, entry.blob, read, named=entry.path == named)

        before = {each.path: each for each in self._tree.files} if self._tree else {}
        found = ((entry, before.get(entry.path)) for entry in entries)
        return tuple(
            same
            if same and (same.stamp, same.named) == (entry.blob, entry.path == named)
            else file(entry)
            for entry, same in found
        )

    def _content(self, blob: str, kept: bytes | None) -> bytes:
        if kept is not None:
            return kept
        with self._noting_damage():
            return dict(commits.contents(self._repo, [blob]))[blob]

    def _hidden_files(self, commit: str, top: str) -> Iterator[File]:
        with self._noting_damage():
            yield from commits.hidden_files(self._repo, commit, top)

    def _last_versions(self, tree: Tree, commit: str, paths: Collection[str]) -> Sequence[Tree]:
        with self._noting_damage():
            return tree.last_versions(commit, paths)

    def _past(self, commit: str, top: str, behind: links.Behind | None, since: str) -> Past:
        with self._noting_damage():
            return earlier_versions(self._repo, commit, [top], "", behind, since)

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        """Mark the cache as damaged if a read fails, since a fetch never checks old objects."""
        try:
            yield
        except GitError:
            self._damaged = True
            raise
