"""The values of `--state-branch` that `volward run` refuses."""

import pytest

from support.command import finish, run, spawn
from support.repository import Offline, Repository


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--state-branch=main"], "the branch that volward follows"),
        (["--state-branch=refs/heads/prod", "--ref=prod"], "the branch that volward follows"),
        (["--state-branch=prod", "--ref=refs/heads/prod"], "the branch that volward follows"),
        (["--state-branch=a:b"], "not a valid name"),
        (["--state-branch=HEAD"], "not a valid name"),
    ],
)
def test_a_branch_that_cannot_be_used_is_refused(tmp_path, monkeypatch, flags, cause):
    monkeypatch.setattr("volward.daemon.loop.Daemon", lambda *_: pytest.fail("it started"))
    repo = Repository(Offline(tmp_path))
    repo.push()
    assert cause in run("run", repo.url, f"--cache-dir={tmp_path}/cache", *flags).expect(2).err


def test_a_folder_has_no_state_branch(tmp_path):
    result = finish(spawn("run", tmp_path, "--state-branch=state", env={})).expect(2)
    assert "needs a git URL" in result.err
