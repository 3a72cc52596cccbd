"""The reasons that have to do with a copy job."""

import math
from collections.abc import Sequence
from datetime import timedelta

from volward.model.copy_job import CopyRun, Work
from volward.model.decision import Reason
from volward.model.entry import Contents, Refusal
from volward.model.intent import Build
from volward.model.ops import OpFailure
from volward.model.progress import Progress
from volward.model.units import duration, moment, size
from volward.model.usage import Claim, in_use_by
from volward.model.volume import Key, Volume

NO_IMAGE = "no copy job can run until --copy-image names volward's own image"
SET_IMAGE = (
    "To have a Nomad job copy the data, run volward with --copy-image IMAGE (or set "
    "VOLWARD_COPY_IMAGE), and give its token the policy copy.hcl."
)
IMAGE_IS_GONE = Reason(
    "blocked", "cannot_copy", NO_IMAGE, "Set --copy-image again, or revert the edit."
)
TRIED_AGAIN = "This is tried every hour (every day, if it has had a job stopped)"
RESULT_UNREAD = "its log could not be read, so nothing shows that it copied any file"
BLOCK_DEVICE = "a copy job copies files, and this is a block device"
READ_ONLY = "a copy job needs a capability that lets it write to the new volume"
NOT_CREATED = "a copy job would overwrite the storage that the file names"
SECRETS_WOULD_BE_LOST = (
    "the old disk needs its own secrets, which were written out and so are not remembered: "
    "apply them as ${nomad:…} references before the plugin changes"
)


CATCHING_UP = Reason("ready", "copying", "what was written since its first pass is copied first")
_DOING: dict[Work, str] = {
    "live": "a job is copying it while it is in use",
    "seed": "a job is copying a temporary clone of it, while it is in use",
    "trial": "a trial run of its copy job comes first",
    "last": "a job is copying it",
}
_OUTAGES: dict[Work, str] = {
    "live": "the data is copied while its job runs; the stop is only for a last pass",
    "seed": (
        "a temporary clone is copied while its job runs; the stop is for a last pass that reads "
        "the volume once, or for the whole copy if the plugin refuses that clone"
    ),
    "trial": "its job is DOWN FOR THE WHOLE COPY, since nothing can read the volume beside it",
}


def lacks_only_an_image(why: str) -> bool:
    """Whether `--copy-image` would overcome these objections to a copy, whose last is the job's."""
    return why.endswith(NO_IMAGE)


def foretold(work: Work) -> str:
    return _OUTAGES[work]


def ready(build: Build) -> Reason:
    if build.first_pass:
        return Reason("ready", "edited", "its first pass is done, and a last pass is to follow")
    return Reason("ready", "edited", "its copy job is ready to copy it")


def outage(build: Build) -> str:
    """Return the note on how long a job will be down for a build that is ready."""
    if build.first_pass is None:
        return " ".join(filter(None, (f"{_OUTAGES['trial']}.", build.no_first_pass))).removesuffix(
            "."
        )
    if (seconds := build.first_pass.last_pass) is None:
        return ""
    took = duration(max(1, seconds))
    return f"expected outage: about {took} for the last pass, and the job's own stop and start"


def no_room_for_first_pass(run: CopyRun) -> str:
    return shortened(f"Nomad has no room for a first pass while that runs: {run.trouble}")


def seed_is_refused(message: str) -> str:
    return shortened(f"The plugin gave no temporary clone: {message}")


def seed_is_unreadable(trouble: str) -> str:
    return shortened(f"Its temporary clone could not be copied: {trouble}")


def making_seed(until: float) -> Reason:
    text = "the plugin is making a temporary clone of it, for the first pass"
    return Reason("waiting", "copying", text, until=until, settling=True)


def copying(build: Build, work: Work, until: float) -> Reason:
    is_last = work == "last" and build.first_pass
    doing = "a job is making the last pass" if is_last else _DOING[work]
    text = f"{doing}, since {moment(build.since)}"
    return Reason("waiting", "copying", text, until=until, settling=True)


def checking(until: float) -> Reason:
    text = "a job is checking that the copy is still fresh"
    return Reason("waiting", "checking_copy", text, until=until, settling=True)


def still_claimed(claims: Sequence[Claim], until: float) -> Reason:
    text = f"its copy job failed, and the next waits for Nomad to release it: {in_use_by(claims)}"
    advice = "If that allocation's node is gone for good, release the claim: nomad system gc"
    return Reason("waiting", "copying", text, advice, until=until, settling=True)


def unplaced(run: CopyRun, until: float) -> Reason:
    text = f"Nomad cannot place job {run.key.id}: {run.trouble}"
    advice = "Make room for it: 200 MHz and 512 MB on a node that can mount the volume."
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
    text = f"its copy is given up, and begins again once the volume is free: {in_use_by(claims)}"
    return Reason("waiting", "copying", text, until=until, settling=True)


def ending(until: float) -> Reason:
    return Reason("waiting", "copying", "its copy job is being ended", until=until, settling=True)


def may_not_submit(failure: OpFailure) -> Reason:
    advice = "Give the token the policy copy.hcl too."
    text = f"no copy job can run: {failure.message}"
    return Reason("blocked", "denied", text, advice, until=failure.retry_at)


def run_failed(run: CopyRun, count: int, work: Work) -> str:
    what = "the trial run of its copy job" if work == "trial" else "its copy job"
    return f"{what} failed {count} times, the last with: {run.trouble}"


def cannot_carry(run: CopyRun) -> str:
    return f"no true copy can be made: {(run.progress and run.progress.why) or run.trouble}"


def timed_out(run: CopyRun | None, timeout: float) -> str:
    why = f": {run.trouble}" if run and run.trouble else ""
    return f"its copy job was not done within --copy-timeout ({timedelta(seconds=timeout)}){why}"


def shortened(message: str) -> str:
    """Return a message as one line. A long one keeps its start (what failed) and end (why)."""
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
