"""Disks that only the ledger can find, while nothing keeps a copy of the ledger."""

from collections.abc import Iterator

from volward.checks.audit import Finding
from volward.model.ledger import Ledger
from volward.model.status import Backup


def unsaved(ledger: Ledger, backup: Backup | None) -> Iterator[Finding]:
    """Yield a finding for each such disk. `backup` is the state branch, as the loop reported it."""
    if backup and not backup.error:
        return
    if backup:
        lack, advice = "its backup fails", f"Repair that: {backup.error}"
    else:
        lack = "no backup of it is set"
        advice = "Run the loop with --state-branch, or after each change run: volward state export"
    for key, entry in ledger.entries.items():
        is_made = key.type == "csi" and entry.mode == "create" and not entry.retirement
        if is_made and entry.disk and entry.disk_name != entry.applied.name:
            message = f"only the ledger knows that its disk is named {entry.disk_name}, and {lack}"
            yield Finding("no_backup", str(key), message, advice)
