"""The hooks of one take: `before` holds the service still, and `after` lets it go on."""

import threading
import time
from collections.abc import Iterable

from volward.cluster.actions import DOCKER_LOOKS_EVERY, Action, ActionRun
from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError, tidy
from volward.log import log
from volward.model.errors import Fault
from volward.model.units import duration

_EXIT_REPORTED_WITHIN = 1.2 * DOCKER_LOOKS_EVERY
_STARTS_WITHIN = 3.0  # for a `before` that Nomad has lost sight of
_LET_GO_WITHIN = 2.0  # for a `before` whose input is closed. An `after` may be what ends it.


class HookError(Exception):
    pass


class Pause:
    """A job's pause: from the first `before` hook until the inputs of all of them are closed."""

    def __init__(self, nomad: Nomad, timeout: float, abort: threading.Event) -> None:
        self._nomad, self._timeout, self._abort = nomad, timeout, abort
        self.deadline = time.monotonic() + timeout
        self._runs: list[ActionRun] = []
        self._holding: list[ActionRun] = []  # the hooks that have said `ready`

    @property
    def may_have_begun(self) -> bool:
        return any(not (run.lost and run.lost.fault is Fault.DENIED) for run in self._runs)

    def begin(self, actions: Iterable[Action]) -> None:
        for action in actions:
            self._runs.append(run := _start(self._nomad, "before", action))
            run.wait(self.deadline, lambda: self._runs[-1].said_ready or self._abort.is_set())
            if run.said_ready:
                self._holding.append(run)
            elif self._abort.is_set() and not run.has_ended:
                raise HookError(f"volward was stopped during hook {action}")
            else:
                _expect_success(run, f"was not done within {duration(self._timeout)}")

    def expect_held_throughout(self) -> None:
        """Check the hooks after the last snapshot, waiting since Nomad reports an exit late."""
        deadline = min(time.monotonic() + _EXIT_REPORTED_WITHIN, self.deadline)
        for run in self._holding:
            run.wait(deadline)
        self.expect_held()

    def expect_held(self) -> None:
        """Raise if a hook that said `ready` has ended, since its lock ends with it."""
        for run in self._holding:
            run.catch_up()
            if run.has_ended:  # guard: ready-hook-must-last
                raise _error(run, "said ready, and ended before its input was closed")

    def end(self) -> None:
        self._holding = [run for run in self._holding if not run.has_ended]
        for run in self._runs:
            run.close_input()
        deadline = time.monotonic() + _LET_GO_WITHIN
        for run in self._holding:
            run.wait(deadline)

    def await_stragglers(self) -> bool:
        """Wait for each `before` hook that still runs, and return whether one was given up on.

        Such a hook may take effect only now, after the `after` hook that was to undo it.
        """
        late = [run for run in self._runs if not run.has_ended]
        deadline = time.monotonic() + self._timeout
        for run in late:
            run.wait(deadline, self._abort.is_set)
        if unseen := any(run.may_start_late for run in self._runs):
            time.sleep(_STARTS_WITHIN)
        return unseen or any(run not in self._holding for run in late)

    def expect_ended(self) -> None:
        """Raise unless the `before` hooks have ended well. A lost lock may show only at exit."""
        for run in self._runs:
            if not run.has_ended:
                raise _error(run, "still runs although its input is closed, and may hold a lock")
            if run in self._holding:  # guard: ready-hook-must-end-well
                _expect_success(run, "")

    def close(self) -> None:
        for run in self._runs:
            run.close()


def run_after(nomad: Nomad, actions: Iterable[Action], timeout: float) -> None:
    """Run every `after` hook even if another fails, and then raise the first error."""
    errors = []
    for action in actions:
        try:
            run = _start(nomad, "after", action)
            try:
                run.close_input()
                run.wait(time.monotonic() + timeout)
                _expect_success(run, f"did not end within {duration(timeout)}")
            finally:
                run.close()
        except HookError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _start(nomad: Nomad, hook: str, action: Action) -> ActionRun:
    about = {"job": f"{action.namespace}/{action.job}", "allocation": action.allocation}
    log.info("hook.run", hook=hook, action=action.name, **about)
    try:
        return ActionRun(nomad, action, holds=hook == "before")
    except NomadError as error:
        raise HookError(f"hook {action} {_cannot_run(action, error)}") from None


def _expect_success(run: ActionRun, if_running: str) -> None:
    if run.lost:
        raise _error(run, _cannot_run(run.action, run.lost))
    if run.exit_code is None:
        raise _error(run, if_running)
    if run.exit_code:  # guard: hook-must-succeed
        raise _error(run, f"exited with {run.exit_code}")


def _cannot_run(action: Action, error: NomadError) -> str:
    if error.fault is not Fault.DENIED:
        return f"did not run to its end: {tidy(str(error))}"
    return (
        f"was refused: the token needs alloc-exec in namespace {action.namespace}, and for a "
        "raw_exec task alloc-node-exec; or the node has disable_remote_exec"
    )


def _error(run: ActionRun, what: str) -> HookError:
    printed = f"; it printed: {run.output}" if run.output else ""
    return HookError(f"hook {run.action} {what}{printed}")
