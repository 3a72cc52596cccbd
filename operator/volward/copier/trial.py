"""Finds out, while the source is still in use, whether the target can hold an exact copy."""

import os
import stat
import time

from volward.copier import checks, sources
from volward.copier.children import require
from volward.copier.errors import CannotCarryError
from volward.copier.inspection import Sample
from volward.copier.meter import Meter, say
from volward.copier.probe import SOMEBODY, probe
from volward.model.progress import Progress


def run_trial(origin: str | None, folder: str, key_file: str | None, room: int | None) -> None:
    """Run the trial, and end with the progress line `tried`, or raise. The target is unchanged."""
    require("rsync")
    folder = os.path.realpath(folder)
    if origin is None or not _try_source(origin, folder, key_file, room):
        _try_target_alone(folder)
    say(Progress("tried"))


def _try_source(origin: str, folder: str, key_file: str | None, room: int | None) -> bool:
    """Run a copy's checks against the source. Return False if the server has no source."""
    with sources.opened(origin, key_file, folder) as source:
        inspection = source.inspect(Meter("measuring").reach)
        if inspection is None:
            return False
        rsync = checks.check_metadata_support(source, inspection, folder)
        checks.must_fit(inspection.survey, folder, room)
        rsync.rehearse()
    return True


def _try_target_alone(folder: str) -> None:
    """Check that the target keeps what nearly every volume has: owners, modes and times."""
    # An ordinary user can give no file away, whatever the target.
    owner = SOMEBODY if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    usual = Sample(b"", stat.S_IFREG | 0o640, owner, modified=int(time.time()) - 86400)
    for loss in probe(folder, [usual]).losses:
        on_nfs = "Export it with no_root_squash if it is NFS"
        remedy = on_nfs if loss.trait == "owner" else "Choose other storage"
        raise CannotCarryError(
            f"the target cannot keep a file's {loss.trait} ({loss.cause}), and the source cannot "
            f"be seen while its job runs. {remedy}; or stop the job by hand, after which the copy "
            "runs without a trial."
        )
