"""The reasons that have to do with a copy job."""

import math
from collections.abc import Sequence
from datetime import timedelta

from volward.model.copy_job import CopyRun
from volward.model.decision import Reason
from volward.model.entry import Contents, Refusal
from volward.model.intent import Build
from volward.model.ops import OpFailure
from volward.model.progress import Progress
from volward.model.units import moment, size
from volward.model.usage import Claim, in_use_by
from volward.model.volume import Key, Volume

NO_IMAGE = "no copy job can run until --copy-image names volward's own image"
IMAGE_IS_GONE = Reason("blocked", "cannot_copy", NO_IMAGE, "Set it again, or revert the edit.")
TRIED_AGAIN = "This is tried every hour (every day, if it has had a job stopped)"
RESULT_UNREAD = "its log could not be read, so nothing shows that it copied any file"
BLOCK_DEVICE = "a copy job copies files, and this is a block device"
READ_ONLY = "a copy job needs a capability that lets it write to the new volume"
NOT_CREATED = "a copy job would overwrite the storage that the file names"
SECRETS_WOULD_BE_LOST = (
    "the old disk needs its own secrets, which were written out and so are not remembered: "
    "apply them as ${nomad:…} references before the plugin changes"
)


TRIAL_PASSED = Reason("ready", "edited", "its copy job has passed a trial run, and is to copy it")


def copying(build: Build, until: float) -> Reason:
    work = "a trial run of its copy job comes first" if build.is_trial else "a job is copying it"
    text = f"{work}, since {moment(build.since)}"
    return Reason("waiting", "copying", text, until=until, settling=True)


def checking(until: float) -> Reason:
    text = "a job is checking that the copy is still fresh"
    return Reason("waiting", "checking_copy", text, until=until, settling=True)


def still_claimed(claims: Sequence[Claim], until: float) -> Reason:
    text = f"its copy job failed, and the next waits for Nomad to release it: {in_use_by(claims)}"
    advice = "If that node is gone for good: nomad system gc, or nomad volume detach."
    return Reason("waiting", "copying", text, advice, until=until, settling=True)


def unplaced(run: CopyRun, until: float) -> Reason:
    text = f"Nomad cannot place job {run.key.id}: {run.trouble}"
    advice = "It needs 200 MHz and 512 MB on a node that can mount the volume."
    return Reason("waiting", "copying", text, advice, until=until, settling=True)


def no_node(volume: Volume, node: str, *, sees_nodes: bool) -> Reason:
    where = f"node {node} cannot" if node else "no node can"
    where = f"no node of plugin {volume.plugin_id} can" if volume.type == "csi" else where
    advice = "A copy job needs an eligible node with a healthy docker or podman driver."
    if not sees_nodes:
        advice = 'The token sees no node. It needs node { policy = "read" }.'
    return Reason("waiting", "no_node", f"{where} run the copy job", advice)


def after_copy(other: Key, until: float) -> Reason:
    text = f"after {other}, which is copied from the same volume"
    return Reason("waiting", "copying", text, until=until, settling=True)


def makes_way(claims: Sequence[Claim], until: float) -> Reason:
    text = f"its copy is given up, and begins again once it is free: {in_use_by(claims)}"
    return Reason("waiting", "copying", text, until=until, settling=True)


def ending(until: float) -> Reason:
    return Reason("waiting", "copying", "its copy job is being ended", until=until, settling=True)


def may_not_submit(failure: OpFailure) -> Reason:
    advice = "Give the token the policy copy.hcl too."
    text = f"no copy job can run: {failure.message}"
    return Reason("blocked", "denied", text, advice, until=failure.retry_at)


def run_failed(run: CopyRun, count: int, build: Build) -> str:
    what = "the trial run of its copy job" if build.is_trial else "its copy job"
    return f"{what} failed {count} times, the last with: {run.trouble}"


def cannot_carry(run: CopyRun) -> str:
    return f"no true copy can be made: {(run.progress and run.progress.why) or run.trouble}"


def timed_out(run: CopyRun | None, timeout: float) -> str:
    why = f": {run.trouble}" if run and run.trouble else ""
    return f"its copy job was not done within --copy-timeout ({timedelta(seconds=timeout)}){why}"


def shortened(message: str) -> str:
    """One line. Of a long one, the beginning says what failed, and the end why."""
    line = " ".join(message.split())
    return line if len(line) <= 850 else f"{line[:100]} … {line[-747:]}"


def source_is_empty(source: Volume, known: Contents) -> str:
    where = source.host_path or source.external_id
    return f"the copy job found no file in {where}, which had {known} at its last copy"


def does_not_fit(told: Progress | None) -> str:
    if told is None or told.phase != "too_small":
        return "its data does not fit on the new volume"
    return f"its data takes {size(told.total)}, and the new volume holds {size(told.room)}"


def refused_before(refusal: Refusal, offer: str = "") -> Reason:
    if refusal.obstacle == "empty_source":
        advice = (
            "The old volume is in place. Check that its storage is mounted on its node. "
            f"{TRIED_AGAIN}, and when any value in the file changes. {offer}"
        )
        until = refusal.until or math.inf
        return Reason("blocked", "no_source", refusal.message, advice.strip(), until=until)
    if refusal.obstacle == "too_small":
        advice = (
            "The old volume is in place. Raise capacity_min. "
            "Or free some space, and change any value in the file to try again."
        )
        return Reason("blocked", "cannot_shrink", refusal.message, advice)
    assert refusal.until is not None
    if refusal.obstacle == "cannot_carry":
        advice = (
            f"The old volume is in place. {TRIED_AGAIN}, and when any value in the file changes."
        )
        return Reason("blocked", "cannot_copy", refusal.message, advice, until=refusal.until)
    advice = (
        "The old volume is in place. "
        f"{TRIED_AGAIN}, and when --copy-image or any value in the file changes."
    )
    if "failed to pull" in refusal.message.lower():
        advice += " A private image needs --copy-image-auth."
    return Reason("failed", "copy_failed", refusal.message, advice, until=refusal.until)
