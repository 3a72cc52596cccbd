"""Lists a repository's backups, creates a missing repository, and deletes backups as ordered."""

from volward.copier.errors import ResticError
from volward.copier.meter import say
from volward.copier.restic import creation, snapshots
from volward.copier.restic.program import NO_REPOSITORY, Restic
from volward.copier.restic.snapshots import Snapshot
from volward.model.backup import SetName
from volward.model.backup_order import Tend
from volward.model.progress import Progress

_LOCK_PATIENCE = 20.0  # short: a delete can wait for the next round, and it holds up backups


def tend(restic: Restic, order: Tend) -> None:
    """Carry out the order, and end with the progress line `done` and the backups left, or raise."""
    listed = _listed_or_created(restic, order)
    to_delete = {each.id for each in listed}.intersection(order.delete)
    if unwanted := to_delete | _obsolete_drafts(listed, order):
        prune = ["--prune"] if order.delete else []
        restic.run("forget", *prune, *sorted(unwanted), patience=_LOCK_PATIENCE)
    if to_delete:
        listed = snapshots.listed(restic)
    if to_delete.intersection(each.id for each in listed):
        raise ResticError("the store refuses deletes, as one that is append-only does")
    backups = list(filter(None, (each.as_backup(order.repository) for each in listed)))
    asked = set(order.sets)
    asked |= {mate for each in backups if SetName.of(each.volume) in asked for mate in each.mates}
    say(Progress("done", backups=tuple(b for b in backups if SetName.of(b.volume) in asked)))


def _listed_or_created(restic: Restic, order: Tend) -> list[Snapshot]:
    try:
        return snapshots.listed(restic)
    except ResticError as error:
        is_absent = error.restic_code == NO_REPOSITORY
        if not (is_absent and order.may_create):  # guard: only-no-repository-is-created
            raise
    creation.create(restic)
    return snapshots.listed(restic)


def _obsolete_drafts(listed: list[Snapshot], order: Tend) -> set[str]:
    """Return the IDs of the drafts that are no longer needed.

    The draft of a failed backup stays, so that the next backup need not upload everything again.
    """
    own = [each for each in listed if each.label("series") in order.tidy]
    in_order = sorted(own, key=lambda each: (each.time, not each.is_draft))
    newest = {each.label("series"): each.id for each in in_order}
    return {each.id for each in own if each.is_draft} - set(newest.values())
