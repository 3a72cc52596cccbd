"""Symbolic links and submodules, read in the same way from a folder and from a commit.

Paths here start at the repository's root, which no link may leave.
"""

import posixpath
from collections.abc import Iterable
from typing import Literal, NamedTuple, Protocol

from volward.source.tree import EXTENSIONS

Kind = Literal["file", "folder", "link", "submodule"]
MAX_BEHIND = 100_000  # files and folders, since links to links can multiply them
_MAX_HOPS = 40  # as in Linux
_SUBMODULE = "a submodule, which is skipped. Give it a volward of its own, or exclude it"
_NOT_FOLLOWED = "a symbolic link, which is skipped. Add --follow-links, or exclude it"
_LOOP = "this symbolic link leads round in a loop; remove or exclude it"
_TOO_MANY = f"symbolic links lead to over {MAX_BEHIND:,} files and folders; none is followed"


class Layout(Protocol):
    def kind(self, path: str) -> Kind | None: ...

    def target(self, link: str) -> str: ...

    def names(self, folder: str) -> Iterable[str]: ...


class Resolved(NamedTuple):
    path: str
    kind: Kind | Literal["outside", "missing", "loop"]
    links: tuple[str, ...]  # the links that were followed on the way


class Skipped(NamedTuple):
    severity: Literal["error", "warning"]
    cause: str


class Behind(NamedTuple):
    """What lies behind symbolic links. Each key is the path that leads through the links."""

    files: dict[str, Resolved]
    followed: dict[str, Resolved]  # the links themselves
    skipped: dict[str, Skipped | None]  # None where no volume file can be

    def paths_to(self, real: str) -> list[str]:
        """Return the paths that lead through links to a real path, which need not exist."""
        ends = ((link, each.path) for link, each in self.followed.items())
        return [link + real[len(end) :] for link, end in ends if is_within(real, end)]


def is_within(path: str, folder: str) -> bool:
    return folder in ("", path) or path.startswith(folder + "/")


def resolve(layout: Layout, path: str) -> Resolved:
    """Resolve a path's symbolic links as the kernel would.

    An absolute target counts as outside, since a commit has no place in the file system.
    """
    current, remaining = "", path.split("/")[::-1]
    links: list[str] = []
    kind: Kind | None = "folder"
    while remaining:
        name = remaining.pop()
        if kind != "folder":
            return Resolved(
                current, "submodule" if kind == "submodule" else "missing", tuple(links)
            )
        if name == ".git" or (name == ".." and not current):
            return Resolved(current, "outside", tuple(links))
        if name in ("", ".", ".."):
            current = posixpath.dirname(current) if name == ".." else current
        elif (kind := layout.kind(child := posixpath.join(current, name))) != "link":
            current = child
        else:
            links.append(child)
            target, kind = layout.target(child), "folder"
            if target.startswith("/") or len(links) > _MAX_HOPS:
                return Resolved(
                    current, "outside" if target.startswith("/") else "loop", tuple(links)
                )
            remaining += target.split("/")[::-1]
    return Resolved(current, kind or "missing", tuple(links))


def explore(layout: Layout, starts: Iterable[str], *, follow: bool) -> Behind:
    """Find what lies behind `starts`, the links and submodules that a walk has met."""
    behind, starts = Behind({}, {}, {}), sorted(starts)
    # With each path: where it really is, and the links on the way to there.
    pending: list[tuple[str, str, tuple[str, ...]]] = [(each, each, ()) for each in starts]
    for _ in range(MAX_BEHIND + len(starts) + 1):
        if not pending:
            return behind
        path, real, links = pending.pop()
        kind, name = layout.kind(real), posixpath.basename(path)
        found = resolve(layout, real) if kind == "link" else Resolved(real, kind or "missing", ())
        is_link, found = bool(found.links), found._replace(links=(*links, *found.links))
        is_wanted = name.endswith(EXTENSIONS) or found.kind != "file"
        if not is_wanted or (name.startswith(".") and kind != "file"):
            behind.skipped.update({path: None} if is_link or kind == "submodule" else {})
        elif why := _why_skipped(found, follow=follow) if is_link or kind == "submodule" else None:
            behind.skipped[path] = why
        else:
            behind.followed.update({path: found} if is_link else {})
            behind.files.update({path: found} if found.kind == "file" else {})
            for child in layout.names(found.path) if found.kind == "folder" else ():
                pending.append((f"{path}/{child}", posixpath.join(found.path, child), found.links))
    return Behind({}, {}, dict.fromkeys(starts, Skipped("error", _TOO_MANY)))


def _why_skipped(found: Resolved, *, follow: bool) -> Skipped | None:
    if found.kind == "submodule":
        return Skipped("warning", ("a link into " if found.links else "") + _SUBMODULE)
    if found.kind in ("outside", "missing"):
        where = (
            "that is absolute or leaves the repository" if found.kind == "outside" else "to nothing"
        )
        return Skipped("warning", f"a symbolic link {where}, which is skipped. Mend or exclude it")
    if not follow:
        return Skipped("warning", _NOT_FOLLOWED)
    holds_its_link = found.kind == "folder" and any(is_within(e, found.path) for e in found.links)
    return Skipped("error", _LOOP) if found.kind == "loop" or holds_its_link else None
