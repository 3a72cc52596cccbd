"""Standard streams that are closed, full, or have lost their reader."""

import os
import subprocess

import pytest

from support.command import PROGRAM
from support.files import csi_file


def run(redirection, *arguments, env=None):
    """Descriptor 0 of the shell is a pipe that nobody reads."""
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *PROGRAM, *map(str, arguments)]
    with open(writer, "wb") as pipe:
        return subprocess.run(
            command, env=os.environ | (env or {}), stdin=pipe, capture_output=True, text=True
        )


@pytest.mark.parametrize("redirection", ["2>&-", "2>&0", "2>/dev/full", "<&- >&- 2>&-"])
def test_an_error_that_cannot_be_shown_is_still_exit_2(redirection):
    for arguments in (["validate", "no/such"], ["--no-such-flag"]):
        done = run(redirection, *arguments)
        assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("arguments", [["validate"], ["--help"]])
@pytest.mark.parametrize(
    ("redirection", "code", "error"),
    [
        (">&-", 0, ""),
        (">&0", 141, ""),
        (">/dev/full", 2, "volward: cannot write to standard output: No space left on device\n"),
    ],
)
def test_a_result_that_cannot_be_shown(tmp_path, monkeypatch, arguments, redirection, code, error):
    (tmp_path / "db.hcl").write_text(csi_file())
    monkeypatch.chdir(tmp_path)
    done = run(redirection, *arguments)
    assert (done.returncode, done.stderr) == (code, error)


@pytest.mark.parametrize("redirection", ["2>&-", "2>&0"])
def test_apply_needs_no_log(site, redirection):
    site.csi()
    done = run(redirection, "apply", site.folder, "--log-level=info", env=site.env)
    assert (done.returncode, "1 created" in done.stdout, site.ids()) == (0, True, ["db"])
