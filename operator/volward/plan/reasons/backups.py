"""The reasons and notes that have to do with backups, their tests, and restores from them."""

import math
import shlex
from collections.abc import Sequence

from volward.model.backup import Backup
from volward.model.decision import Reason
from volward.model.intent import Build
from volward.model.point import Point
from volward.model.spec import Spec
from volward.model.units import age, duration, moment, size
from volward.model.usage import Claim, in_use_by, set_of
from volward.model.volume import Volume
from volward.plan.reasons import snapshots

_SHOWN = 10  # names in one sentence

# Jobs

NO_IMAGE = Reason(
    "blocked",
    "cannot_back_up",
    "its backups are made by a job, which cannot run until --copy-image names volward's own image",
    "Run volward with --copy-image IMAGE, and give its token the policy copy.hcl.",
)
NO_NODE = Reason(
    "waiting",
    "no_node",
    "no node can run the job that reads its repository",
    "That needs an eligible node with a healthy docker or podman driver.",
)
STEP = Reason("ready", "backup", "")
RESULT_UNREAD = "the log of its job could not be read. The token needs read-logs"
CUT_OFF = "volward was stopped in the middle of its hooks or snapshots"
IMAGE_IS_GONE = "its temporary snapshot or clone is gone"
JOB_IS_GONE = "somebody has purged its job"


def at_work(text: str, until: float) -> Reason:
    return Reason("waiting", "backup", text, until=until, settling=True)


def timed_out(timeout: float) -> str:
    return f"it was not done within --copy-timeout ({duration(timeout)})"


def not_started(message: str, *, is_denied: bool) -> str:
    needs_policy = is_denied and "storage/" not in message
    return f"{message}. Give the token the policy copy.hcl too" if needs_policy else message


GOES_ON = Reason(
    "waiting", "backup", "it is not done yet", "The loop or the next apply finishes it."
)
CALLED_OFF = Reason("failed", "backup_failed", "it was called off, since the volume has changed")


def gave_up(error: str) -> Reason:
    return Reason("failed", "backup_failed", error)


# Looking into a repository


def looking(url: str) -> Reason:
    return Reason("waiting", "backup", f"until a job has looked for its backups in {url}")


def not_looked(url: str, error: str) -> Reason:
    text = f"could not look for its backups in {url}, since a dry run reads no repository"
    advice = "apply looks first. A volume that has a backup there does not start empty."
    return Reason(
        "waiting", "backup", f"{text}; the last look failed: {error}" if error else text, advice
    )


def not_in_list(name: str, url: str, usable: Sequence[str]) -> Reason:
    """Return a dry run's reason for a `restore_from` that names no backup on record."""
    text = f"volward knows no snapshot or backup {name}; apply will look for it in {url}"
    known = f"If it is mistyped, these would do: {snapshots.listed(usable)}" if usable else ""
    return Reason("waiting", "backup", text, known)


def look_fails(url: str, error: str) -> Reason:
    advice = (
        "Check the repository's URL and credentials. "
        "Without the backup block, a new volume would start empty."
    )
    return Reason("failed", "backup_failed", f"cannot look into {url}: {error}", advice)


def has_backups(offers: str) -> Reason:
    return Reason("blocked", "has_backup", "it has backups, so it does not start empty", offers)


def discard_needs_a_token(offer: str) -> Reason:
    text = 'it has backups, so recreate = "discard" is not enough to start it empty'
    return Reason("blocked", "has_backup", text, offer)


def folder_gone(disk: Volume, offers: str) -> Reason:
    return Reason("blocked", "disk_lost", f"it vanished, and so did {disk.host_path}", offers)


# Restoring

ONLY_REGISTERED = "the file only registers a folder; give it a plugin_id in place of host_path"
ANOTHER_NODE_ID = "To bring it up elsewhere, give the file another node_id, or none."
BEING_RESTORED = Reason(
    "blocked", "in_progress", "a job is restoring it", "Wait until that job ends."
)


def failed_its_test(backup: Backup, error: str) -> str:
    return f"WARNING: backup {backup.name} failed its test: {error}\n"


def offer(spec: Spec, point: Point[Backup], newest: Backup, line: str, now: float) -> str:
    what = "point" if point.size > 1 else "backup"
    lead = f"To get its newest {what}, of {moment(point.time)} ({age(now - point.time)} ago)"
    others = sorted({set_of(each.volume).id for each in point.members} - {set_of(spec.key).id})
    verb = "put this in place of its restore_from" if spec.settings.restore_from else "add"
    if point.size > 1 and others:
        verb += f", here and for {', '.join(others[:_SHOWN])}"
    is_one_member = spec.member_of is not None and point.size == 1
    text = f"{lead}, {verb}:\n{snapshots.setting([line] if is_one_member else line)}\n"
    if all(each.name != newest.name for each in point.members):
        text += f"Backup {newest.name} is newer, but its point lacks a volume.\n"
    return text


def offer_of_former_id(newest: Backup, now: float) -> str:
    line = snapshots.setting(f"{set_of(newest.volume).id}@{newest.point_name}")
    return (
        f"To get the newest, of {newest.volume.id} and {age(now - newest.time)} old, add:\n{line}\n"
    )


def restored_on(node: str, *, is_sure: bool) -> str:
    return f"it is restored on node {node}" + ("" if is_sure else ", or another that fits")


def sticky(claim: Claim, namespace: str) -> str:
    command = shlex.join(["nomad", *claim.remedy[:-1], f"-namespace={namespace}", claim.id])
    return f"job {claim.job} waits for the stranded volume until you run: {command}"


def stale_one_in_use(holders: Sequence[Claim], namespace: str) -> Reason:
    text = f"the stranded volume that a restore has replaced is {in_use_by(holders)}"
    stop = shlex.join(["nomad", "job", "stop", f"-namespace={namespace}", holders[0].job])
    return Reason("blocked", "ambiguous", text, f"It is retired once it is free: {stop}")


def restoring(build: Build, until: float) -> Reason:
    text = f"a job is restoring its backup, since {moment(build.since)}"
    return Reason("waiting", "copying", text, until=until, settling=True)


def not_restored(message: str) -> str:
    return f"its backup was not restored: {message}"


# Making a backup

BLOCK_DEVICE = Reason(
    "blocked",
    "cannot_back_up",
    "a backup holds files, and this is a block device",
    "Opt out with: volward { backup {} }",
)
FIRST_IS_DUE = "its first backup is due"
STOP = Reason("ready", "backup", "its job is stopped for a backup")
MAKES_WAY = Reason("waiting", "backup", "until its backup job has made way", settling=True)
AFTER_CHANGE = Reason("waiting", "backup", "its backup begins after the change that is under way")
AFTER_DELETES = Reason("waiting", "backup", "its backup begins after the deletes in its repository")
NOT_IN_NOMAD = Reason("waiting", "backup", "its backup is due, and Nomad does not show it")


def unreadable_in_use(claims: Sequence[Claim], no_seed: str) -> Reason:
    cause = f"got no snapshot or clone ({no_seed})" if no_seed else "has no snapshot or clone"
    text = f"no backup can be made: it admits no second mount, {cause}, and is {in_use_by(claims)}"
    advice = "To stop that job for each backup, name it in restart_jobs, and set stop_jobs = true."
    return Reason("blocked", "cannot_back_up", text, advice)


def due_and(reason: Reason) -> Reason:
    text = f"its backup is due, and {reason.text}"
    return Reason(reason.state, reason.cause, text, reason.advice, until=reason.until)


def outside_window(opens: float) -> Reason:
    when = moment(opens) if math.isfinite(opens) else "a day that never comes"
    text = f"its backup stops a job, and so waits for the window that opens at {when}"
    return Reason("waiting", "window", text, until=opens)


def stops_jobs(jobs: Sequence[str]) -> str:
    return f"each backup stops {', '.join(jobs)} for its last pass"


def not_stopped(reason: Reason) -> str:
    return " ".join(
        f"its job was not stopped for the backup: {reason.text}. {reason.advice}".split()
    )


def under_way(since: float, doing: str, *, is_test: bool) -> str:
    what = "a test of its backup" if is_test else "a backup"
    return f"{what} has been under way since {moment(since)}" + (f": {doing}" if doing else "")


def made(backup: Backup) -> str:
    point = f", in point {backup.point}" if backup.point else ""
    return f"backup {backup.name} was made: {size(backup.size)}{point}"


def fails(error: str) -> Reason:
    return Reason("failed", "backup_failed", f"its backup failed: {error}")


# Testing a backup


def verified(backup: Backup) -> str:
    return f"backup {backup.name} was restored and checked"


def command_failed(message: str) -> str:
    return message.replace("its job failed", "the command of its verify block failed", 1)


def no_scratch(message: str) -> str:
    return f"no scratch volume could be made: {message}"


def does_not_restore(backup: Backup, error: str) -> Reason:
    text = f"the test of backup {backup.name} failed: {error}"
    advice = f"To test it again, run: volward backup verify {shlex.quote(str(backup.volume))}"
    return Reason("failed", "verify_failed", text, advice)


# Deleting


def pruned(backups: Sequence[Backup]) -> str:
    return f"keep deletes these backups for good: {snapshots.listed([b.name for b in backups])}"


def not_pruned(why: str) -> str:
    return f"keep deletes no backup: {why}"


def not_tended(error: str) -> str:
    return f"old backups or drafts are not deleted: {error}"
