"""restic's snapshots, and the tags that mark a snapshot as a backup of a volume.

Every pass makes a draft: a snapshot under another host name. A draft becomes a backup only once it
is known to be complete, by `restic rewrite`, which unlike `restic tag` needs no exclusive lock.
"""

import re
from collections import defaultdict
from datetime import UTC, datetime
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct

from volward.copier.errors import ResticError
from volward.copier.restic.program import UNTIL_STALE, Restic
from volward.model.backup import Backup, Repository
from volward.model.volume import Key

HOST, DRAFT_HOST = "volward", "volward-draft"
_SAVED = re.compile(rb"saved new snapshot ([0-9a-f]+)")
_PLAIN = ("name", "kind", "owner", "series", "size", "files", "fs_type", "point", "point_size")


class _Summary(Struct):
    backup_end: datetime


class Snapshot(Struct):
    id: str
    time: datetime
    paths: list[str] | None = None
    hostname: str = ""
    tags: list[str] | None = None
    summary: _Summary | None = None

    @property
    def is_draft(self) -> bool:
        return self.hostname == DRAFT_HOST

    @property
    def labels(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name, _, value in (each.partition("=") for each in self.tags or ()):
            found[name].append(unquote(value))
        return found

    def label(self, name: str) -> str:
        return next(iter(self.labels[name]), "")

    def as_backup(self, repository: Repository) -> Backup | None:
        """Return the snapshot as a backup, or None for a draft or another tool's snapshot."""
        labels = self.labels
        fields = {name: labels[name][0] for name in (*_PLAIN, "hooks") if name in labels}
        known = {
            "volume": (self.label("type"), *self.label("volume").split("/", 1), self.label("node")),
            "mates": [each.split("/", 1) for each in labels["with"]],
            "spent": labels["spent"],
            "repository": repository,
            "time": self.time.timestamp(),
            "snapshot_id": self.id,
            "path": next(iter(self.paths or ()), ""),
        }
        try:
            backup = msgspec.convert(fields | known, Backup, strict=False)
        except msgspec.ValidationError:
            return None
        return backup if self.hostname == HOST else None  # guard: draft-is-no-backup


def tag(name: str, value: object) -> str:
    """Return the tag `name=value`, with the value escaped: a comma would split the tag in two."""
    return f"{name}={quote(str(value), safe='/[]@:')}"


def options_for(draft: Backup, *more_tags: str) -> list[str]:
    """Return the options with which `restic backup` makes a draft of this backup."""
    labels = [(name, getattr(draft, name)) for name in (*_PLAIN, "hooks")]
    labels += ("volume", draft.volume), ("type", draft.volume.type), ("node", draft.volume.node)
    labels += (("with", "/".join(each)) for each in draft.mates)
    labels += (("spent", each) for each in draft.spent)
    tags = [*(tag(name, value) for name, value in labels if value), *more_tags]
    time = datetime.fromtimestamp(draft.time, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    return [f"--host={DRAFT_HOST}", f"--time={time}", *(f"--tag={each}" for each in tags)]


def listed(restic: Restic, volume: Key | None = None) -> list[Snapshot]:
    """Return volward's snapshots, oldest first. Listing takes no lock, so it never waits."""
    only = [f"--tag={tag('volume', volume)}"] if volume else []
    hosts = f"--host={HOST}", f"--host={DRAFT_HOST}"
    result = restic.run("snapshots", "--json", "--no-lock", *hosts, *only)
    unread = [each for each in result.errors if "failed to load snapshot" in each]
    if unread := [each for each in unread if "does not exist" not in each]:
        raise ResticError(f"the repository has a snapshot that cannot be read: {unread[0]}")
    found = msgspec.json.decode(result.output, type=list[Snapshot] | None)
    return sorted(found or (), key=lambda each: each.time)


def rewritten(restic: Restic, snapshot_id: str, host: str, *options: str) -> str:
    """Copy a snapshot under a new host name, and return the copy's short ID. The original stays."""
    arguments = "rewrite", f"--new-host={host}", *options, snapshot_id
    saved = _SAVED.search(restic.run(*arguments, patience=UNTIL_STALE).output)
    if saved is None:
        raise ResticError(f"restic did not save snapshot {snapshot_id[:8]} anew")
    return saved[1].decode()
