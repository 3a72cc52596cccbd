"""Copying one volume's files to another with a Nomad batch job, for either type of volume.

A build runs its copy job as often as it takes. Each run has IDs of its own, continues the previous
run's copy, and ends with a check of every file. A run's result counts only while it is fresh. After
that, another run compares the source's fingerprint, and copies nothing if it is unchanged.

Where a job must be stopped for the copy, a first pass copies the data while that job still runs.
Where the data cannot be read meanwhile, a trial run at least shows that the copy job works.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from volward.model.copy_job import (
    COPY_PREFIX,
    Attachment,
    CopyJob,
    CopyRun,
    JobKey,
    Role,
    Work,
)
from volward.model.decision import Reason
from volward.model.entry import (
    Contents,
    Replacing,
)
from volward.model.errors import Fault
from volward.model.intent import Build, FirstPass, Intent, Obstacle
from volward.model.live import Live, Unknown
from volward.model.ops import Op, Record, StartCopy, VetCopy
from volward.model.progress import CANNOT_CARRY, TOO_SMALL, Progress
from volward.model.secrets import is_masked, masked, without_plugin_text
from volward.model.sources import Means
from volward.model.usage import Claim
from volward.model.volume import Volume, digest
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import batch, copy_mounts, copy_nodes
from volward.plan.rules.batch import FAILURES

_IN_PLACE = ("capacity_max", "capabilities", "parameters", "fs_type", "mount_flags")


def objection(ctx: VolumeContext, source: Volume, new: Volume) -> str:
    """Why no copy job can copy from `source` to a volume like `new`, if so."""
    if any(map(copy_mounts.is_block_device, (source, new))):  # guard: only-file-systems-are-copied
        return reasons.copy_job.BLOCK_DEVICE
    if copy_mounts.capability(new).is_read_only:
        return reasons.copy_job.READ_ONLY
    if not ctx.inputs.policy.copy_image:
        return reasons.copy_job.NO_IMAGE
    is_move = source.key == ctx.key and source.plugin_id != new.plugin_id
    if is_move and ctx.entry and is_masked(ctx.entry.applied) and ctx.entry.seal != ctx.seal:
        return reasons.copy_job.SECRETS_WOULD_BE_LOST
    return ""


def before_stop(intent: Intent, claims: Sequence[Claim]) -> Intent:
    """Mark a build to begin before the jobs' stop, if its copy job's source is still in use."""
    if not (claims and intent.build and intent.by_job):
        return intent
    return replace(intent, build=replace(intent.build, is_before_stop=True))


def foretold(ctx: VolumeContext, intent: Intent, source: Live, seed_by: Means = "") -> str:
    """Return the note that says how much of the copy is made before a job is stopped for it."""
    if not (intent.is_before_stop and ctx.settings.restart_jobs):
        return ""
    is_live = copy_mounts.beside_its_writer(ctx.inputs, source)
    return reasons.copy_job.foretold("live" if is_live else "seed" if seed_by else "trial")


def vetted(ctx: VolumeContext, source: Volume, begin: Proposal) -> Proposal:
    """Put a check of the token's right to submit copy jobs before a build's first step."""
    if not begin.ops:
        return begin
    namespaces = sorted({source.namespace, ctx.key.namespace})
    about = Volume(type=ctx.key.type, id=ctx.key.id, name=ctx.key.id)
    vets = [VetCopy(replace(about, namespace=each)) for each in namespaces]
    for vet in vets:
        if denied := ctx.failure(vet, Fault.DENIED):
            return begin.blocked_by(reasons.copy_job.may_not_submit(denied))
    return replace(begin, ops=(*vets, *begin.ops))


def vetted_if_free(ctx: VolumeContext, source: Live, begin: Proposal) -> Proposal:
    """Like `vetted`, but wait for a free source, since no job is stopped for a new volume."""
    if claims := users(ctx, source):
        return replace(begin, ops=()).blocked_by(reasons.in_use(claims, source.volume.namespace))
    return vetted(ctx, source.volume, begin)


def asked(ctx: VolumeContext, file_digest: str, obstacle: Obstacle) -> str:
    """Return the digest of the request that a refusal answers.

    For a failed copy job the digest includes the image, since another image may do better.
    """
    policy = ctx.inputs.policy
    image = filter(None, (policy.copy_image, policy.copy_image_auth))
    return digest(file_digest, *image) if obstacle == "job_failed" else file_digest


def users(ctx: VolumeContext, live: Live) -> list[Claim]:
    """Return the claims on a volume, apart from copy jobs and allocations that have ended.

    A purged job is no reason to give a copy up, though no run begins or counts until it has ended.
    """
    claims = ctx.inputs.usage(live.volume.namespace).claims(live.volume)
    return [claim for claim in claims if not claim.job.startswith(COPY_PREFIX)]


def advance(
    ctx: VolumeContext, entry: Replacing, source: Live, target: Live, seed: Live | None = None
) -> Proposal | None:
    """Return the copy's next step, or None once it is verified, fresh and holds no volume."""
    runs = ctx.inputs.copy_runs.get(entry.key, ())
    assert entry.intent.build
    if isinstance(runs, Unknown):
        return ctx.propose(edits.of_swap(entry.intent), reasons.unreadable(runs.reason))
    build = entry.intent.build
    return _Copy(ctx, entry, entry.intent, build, runs, source, target, seed).next_step()


def has_fresh_copy(inputs: PlanInputs, entry: Replacing) -> bool:
    runs = inputs.copy_runs.get(entry.key, ())
    assert entry.intent.build
    pull = f"{entry.copy_family}pull{entry.intent.build.run}"
    return not isinstance(runs, Unknown) and any(r.key.id == pull and r.is_fresh for r in runs)


def end(ctx: VolumeContext, entry: Replacing) -> Proposal | None:
    """Stop and purge the build's jobs. Return None once the jobs and their claims are gone."""
    runs = ctx.inputs.copy_runs.get(entry.key, ())
    if isinstance(runs, Unknown):
        return ctx.propose(edits.of_swap(entry.intent), reasons.unreadable(runs.reason))
    if not runs:
        return None
    reason = reasons.copy_job.ending(ctx.inputs.now + batch.LOOK_EVERY)
    ending = ctx.propose(edits.of_swap(entry.intent), reason, *_ending(ctx.inputs, entry, runs))
    return replace(ending, progress=Progress("done"))


def _ending(inputs: PlanInputs, entry: Replacing, runs: Sequence[CopyRun]) -> list[Op]:
    old = entry.intent.old
    source = old if entry.intent.by_job else batch.about(runs[0].key)
    return batch.ending(inputs, source, runs, (source.key, entry.staging_key, entry.seed_key))


class _Copy(Struct, frozen=True):
    ctx: VolumeContext
    entry: Replacing
    intent: Intent
    build: Build
    runs: Sequence[CopyRun]
    source: Live
    target: Live
    seed: Live | None

    def next_step(self) -> Proposal | None:
        ctx, entry = self.ctx, self.entry
        if self.build.is_before_stop:  # guard: trial-is-no-copy
            return self._before_the_stop()
        pull, serve = self._run("pull"), self._run("serve")
        is_done = pull is not None and pull.state == "succeeded"
        # A new volume that only starts as a copy need not have what is written after it was made.
        stays_good = is_done and not self.intent.replaces_source
        claims = users(ctx, self.source)
        if claims and not stays_good:  # guard: users-job-comes-first
            stale = self._step(Record(ctx.key, entry.called_off()))
            return replace(stale, why=reasons.copy_job.makes_way(claims, self._next_look))
        if earlier := self._earlier_runs:
            return self._step(*_ending(ctx.inputs, entry, earlier))
        if pull and is_done:
            is_good = stays_good or pull.is_fresh
            return self._count(pull) or self._release(pull, serve, is_good=is_good)
        return self._until_it_ends(pull, serve)

    def _before_the_stop(self) -> Proposal:
        """Run the copy job while the source is in use. No job is stopped until that has worked."""
        ctx, entry, claims = self.ctx, self.entry, users(self.ctx, self.source)
        if claims and self._file_was_edited:
            # A growth goes ahead only between swaps, and any other edit would need a second stop.
            return self._step(Record(ctx.key, entry.called_off()))
        is_over = bool(self.build.ready_on) or not claims
        if ending := self.runs if is_over else self._earlier_runs:
            return self._step(*_ending(ctx.inputs, entry, ending))
        if self.build.seed_id and (is_over or self.build.no_first_pass):
            return self._step(Record(ctx.key, entry.seeded_by("")))  # the seed is then deleted
        if is_over:
            return self._ready_for_stop(claims)
        pull, serve = self._run("pull"), self._run("serve")
        if pull and pull.state == "succeeded":  # guard: trial-before-the-stop
            nodes = tuple(run.node for run in (pull, serve) if run)
            return self._step(Record(ctx.key, entry.ready_for_stop(nodes, self._first_pass(pull))))
        return self._until_it_ends(pull, serve)

    def _ready_for_stop(self, claims: Sequence[Claim]) -> Proposal:
        ctx, build = self.ctx, self.build
        ctx = ctx.noting(reasons.copy_job.outage(build) if claims else "")
        begin = Record(ctx.key, self.entry.source_is_free(ctx.inputs.now))
        step = ctx.propose(edits.of_swap(self.intent), reasons.copy_job.ready(build), begin)
        return step.blocked_by(ctx.in_use(claims)).at("staged")

    def _first_pass(self, pull: CopyRun) -> FirstPass | None:
        now, build = self.ctx.inputs.now, self.build
        if self._work == "trial":
            return build.first_pass
        took = now - build.since if build.first_pass else 0.0
        return FirstPass(now, pull.progress.left if pull.progress else None, took)

    @property
    def _work(self) -> Work:
        if not self.build.is_before_stop:
            return "last"
        if self.build.seed_id:
            return "seed"
        is_readable = copy_mounts.beside_its_writer(self.ctx.inputs, self.source)
        return "live" if is_readable and not self.build.no_first_pass else "trial"

    @property
    def _file_was_edited(self) -> bool:
        ctx, intent = self.ctx, self.intent
        assert intent.new
        edited = masked(ctx.want)
        grows = edited.capacity_min > intent.new.capacity_min
        in_place = (getattr(edited, each) != getattr(intent.new, each) for each in _IN_PLACE)
        differs = grows or any(in_place) or ctx.seal not in (None, intent.seal)
        return differs and not ctx.inputs.not_the_newest(ctx.spec)

    def _until_it_ends(self, pull: CopyRun | None, serve: CopyRun | None) -> Proposal:
        ctx, timeout = self.ctx, self.ctx.inputs.policy.copy_timeout
        if ctx.inputs.now >= self.build.since + timeout:
            return self._give_up(reasons.copy_job.timed_out(pull or serve, timeout))
        if failed := next((run for run in (pull, serve) if run and run.state == "failed"), None):
            return self._failed(failed)
        if serve and serve.state == "succeeded":  # it waited in vain for the pull job
            return self._step(Record(ctx.key, self.entry.run_again()))
        if unplaced := next((r for r in (pull, serve) if r and r.state == "unplaced"), None):
            return self._unplaced(unplaced)
        if pull and pull.state != "gone":
            return self._step(progress=pull.progress)
        return self._start(serve if serve and serve.state != "gone" else None)

    def _unplaced(self, run: CopyRun) -> Proposal:
        """Wait for the run to be placed, or drop a first pass that lacks room.

        A node may have room for a copy job only once the job that uses the source is stopped.
        """
        if run.lacks_room and self._work in ("live", "seed"):
            why = reasons.copy_job.no_room_for_first_pass(run)
            return self._step(Record(self.ctx.key, self.entry.without_first_pass(why)))
        return self._wait(reasons.copy_job.unplaced(run, self._next_look))

    def _start(self, serve: CopyRun | None) -> Proposal:
        inputs, source = self.ctx.inputs, self.source.volume
        if not inputs.policy.copy_image:
            return self._wait(reasons.copy_job.IMAGE_IS_GONE)
        if (first := inputs.first_to_copy(source.key)) != self.entry.key:
            return self._step().instead(reasons.copy_job.after_copy(first, self._next_look))
        # Nomad does not try a job again just because a claim on its volume was released.
        needs_it_free = not (serve or self.build.is_before_stop)
        held = self._claims(self.target) or (self._claims(self.source) if needs_it_free else [])
        held = held or (self._claims(self.seed) if self.seed and not serve else [])
        if purged := [claim for claim in held if claim.kind == "purged"]:
            return self._wait(reasons.in_use(purged, source.namespace))
        if held and self.build.failures:
            return self._wait(reasons.copy_job.still_claimed(held, self._next_look))
        if held or self.target.state != "ready" or (serve and not serve.address):
            return self._step()
        job = self._job(serve)
        if isinstance(job, Reason):
            return self._wait(job)
        start = StartCopy(replace(self.target.volume, secrets={}, mount_flags=()), job)
        if denied := self.ctx.failure(start, Fault.DENIED):
            return self._wait(reasons.copy_job.may_not_submit(denied))
        return self._step(start)

    def _job(self, serve: CopyRun | None) -> CopyJob | Reason:
        """Return the next copy job: one for both volumes, or else "serve" and then "pull"."""
        inputs, build = self.ctx.inputs, self.build
        source, target, work = self.source.volume, self.target.volume, self._work
        read = self.seed.volume if self.seed else source
        if blocker := batch.no_node(inputs, *((target,) if serve else (read, target))):
            return blocker
        pulls = serve is not None or copy_nodes.one_job_will_do(inputs, read, target)
        volumes = [read] * (serve is None) + [target] * pulls
        preferred = build.ready_on or copy_nodes.where_it_is_mounted(inputs, source)
        reading: Attachment | None = copy_mounts.of_source(inputs, source, read)
        if work in ("live", "trial"):
            reading = copy_mounts.beside_its_writer(inputs, self.source)
        return CopyJob(
            self._key("pull" if pulls else "serve"),
            batch.image(inputs),
            copy_nodes.place(inputs, volumes, preferred, work),
            source=None if serve else reading,
            target=copy_mounts.of_target(self.ctx, source, target) if pulls else None,
            server=serve.key if serve else None,
            address=serve.address if serve else "",
            verified=build.verified if pulls else "",
            work=work,
            privilege=copy_mounts.privilege(inputs, source),
        )

    def _count(self, pull: CopyRun) -> Proposal | None:
        """Record what a run has copied, and fail if a source that had files is now empty.

        A missing mount looks like an empty volume.
        """
        source, progress = self.source.volume, pull.progress
        known = self.ctx.inputs.last_contents(source)
        had_files = known is not None and known.files > 0
        if progress is None or progress.files is None:
            unread = replace(pull, trouble=reasons.copy_job.RESULT_UNREAD)
            return self._failed(unread) if had_files and progress is None else None
        if known and had_files and not progress.files:  # guard: emptied-source-is-not-copied
            message = reasons.copy_job.source_is_empty(source, known)
            failed = self.entry.swap_failed(message, passing=True, obstacle="empty_source")
            return self._step(Record(self.ctx.key, failed))
        found = Contents(source.disk_id, progress.files, progress.total)
        if self.entry.last_copy and found == replace(self.entry.last_copy, time=0.0):
            return None
        found = replace(found, time=self.ctx.inputs.now)
        return self._step(Record(self.ctx.key, self.entry.copied(found)), progress=progress)

    def _release(self, pull: CopyRun, serve: CopyRun | None, *, is_good: bool) -> Proposal | None:
        if not is_good:  # guard: copy-is-fresh
            verified = pull.progress.fingerprint if pull.progress else ""
            return self._step(Record(self.ctx.key, self.entry.run_again(verified=verified)))
        if going := [run for run in (pull, serve) if run and not run.has_ended]:
            return self._step(*_ending(self.ctx.inputs, self.entry, going), progress=pull.progress)
        is_held = self._claims(self.target) or (
            self.intent.replaces_source and self._claims(self.source)
        )
        return self._step(progress=pull.progress) if is_held else None

    def _failed(self, run: CopyRun) -> Proposal:
        if run.exit_code == TOO_SMALL:
            message = reasons.copy_job.does_not_fit(run.progress)
            return self._step(
                Record(self.ctx.key, self.entry.swap_failed(message, obstacle="too_small"))
            )
        if run.exit_code == CANNOT_CARRY:
            return self._give_up(reasons.copy_job.cannot_carry(run), "cannot_carry")
        if self.build.failures + 1 >= FAILURES and self._work == "seed":
            why = reasons.copy_job.seed_is_unreadable(self._scrubbed(run.trouble))
            return self._step(Record(self.ctx.key, self.entry.without_first_pass(why)))
        if self.build.failures + 1 >= FAILURES:
            return self._give_up(reasons.copy_job.run_failed(run, FAILURES, self._work))
        return self._step(Record(self.ctx.key, self.entry.run_again(failed=True)))

    def _give_up(self, message: str, obstacle: Obstacle = "job_failed") -> Proposal:
        scrubbed = self._scrubbed(message)  # guard: copy-errors-are-scrubbed
        # Shortened only after scrubbing, since half a secret would not be recognised.
        message = reasons.copy_job.shortened(scrubbed)
        failed = self.entry.swap_failed(message, passing=True, obstacle=obstacle)
        return self._step(Record(self.ctx.key, failed))

    def _scrubbed(self, text: str) -> str:
        """Remove secrets from an error, since a plugin that refuses a mount may echo them."""
        inputs, source = self.ctx.inputs, self.source.volume
        for spec in filter(None, (self.ctx.spec, inputs.specs.get(source.key))):
            text = inputs.secrets.scrub(text, inputs.secrets.resolve(spec.volume))
        for key in (self.ctx.key, source.key):
            flags = copy_mounts.main_volume_block(inputs, key).mount_flags
            text = inputs.secrets.scrub(text, replace(source, secrets={}, mount_flags=flags))
        is_target_known = self.target.volume.type == "host" or self.intent.seal == self.ctx.seal
        if is_target_known and _has_known_secrets(inputs, source):  # guard: unknown-secrets
            return text
        return without_plugin_text(text)

    def _claims(self, live: Live) -> list[Claim]:
        return live.claims(self.ctx.inputs.usage(live.volume.namespace))

    def _key(self, role: Role) -> JobKey:
        namespace = (self.source if role == "serve" else self.target).volume.namespace
        return JobKey(namespace, f"{self.entry.copy_family}{role}{self.build.run}")

    def _run(self, role: Role) -> CopyRun | None:
        return next((run for run in self.runs if run.key == self._key(role)), None)

    @property
    def _earlier_runs(self) -> list[CopyRun]:
        return [run for run in self.runs if run.key not in (self._key("pull"), self._key("serve"))]

    @property
    def _next_look(self) -> float:
        return self.ctx.inputs.now + batch.LOOK_EVERY

    def _step(self, *ops: Op, progress: Progress | None = None) -> Proposal:
        ctx = self.ctx.noting(progress.text) if progress else self.ctx
        reason = reasons.copy_job.copying(self.build, self._work, self._next_look)
        if self.build.verified and not (progress and progress.text):
            reason = reasons.copy_job.checking(self._next_look)
        proposal = ctx.propose(edits.of_swap(self.intent), reason, *ops)
        return replace(proposal, progress=progress or Progress("measuring"))

    def _wait(self, reason: Reason) -> Proposal:
        return self.ctx.propose(edits.of_swap(self.intent), reason)


def _has_known_secrets(inputs: PlanInputs, volume: Volume) -> bool:
    """Whether Nomad has the very secrets for this volume that a file here gives."""
    if volume.type == "host":
        return True
    spec, entry = inputs.specs.get(volume.key), inputs.ledger.entries.get(volume.key)
    return bool(spec and entry and inputs.secrets.seal(spec.volume) == entry.seal)
