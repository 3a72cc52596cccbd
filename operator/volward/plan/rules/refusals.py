"""Remembers a failed swap, so that an unchanged file does not retry the swap at every pass."""

from volward.model.entry import Refusal
from volward.model.intent import Intent
from volward.plan.context import VolumeContext
from volward.plan.rules import copy_job

RETRY_AFTER = 3600.0  # for a failure that may end by itself


def of_failed(ctx: VolumeContext, intent: Intent) -> Refusal | None:
    """Return the refusal to record for a swap that has been undone."""
    if not intent.failure:
        return ctx.entry.refusal if ctx.entry else None
    until = ctx.inputs.now + RETRY_AFTER if intent.passing else None
    asked = copy_job.asked(ctx, intent.request, intent.obstacle)
    return Refusal(asked, intent.failure, intent.seal, until, intent.obstacle)


def remembered(ctx: VolumeContext) -> Refusal | None:
    """Return the refusal recorded for this very version of the file, unless it has expired."""
    refusal = ctx.entry and ctx.entry.refusal
    if not refusal or refusal.request != copy_job.asked(ctx, ctx.file_digest, refusal.obstacle):
        return None
    if ctx.seal not in (None, refusal.seal):
        return None
    return None if refusal.until is not None and ctx.inputs.now >= refusal.until else refusal
