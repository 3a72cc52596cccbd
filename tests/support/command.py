"""Running volward, in this process for speed or in its own."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

from click.testing import CliRunner

from volward.cli import volward

PROGRAM = [sys.executable, "-m", "volward"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    def __repr__(self):
        return f"exit {self.code}\n{self.out}\n{self.err}"

    @property
    def json(self):
        return json.loads(self.out)

    def __getitem__(self, volume_id):
        (found,) = [each for each in self.json["volumes"] if each["id"] == volume_id]
        return found

    def of(self, volume_id):
        return self[volume_id]["action"], self[volume_id]["state"]

    def words(self, volume_id):
        return " ".join((self[volume_id]["reason"], *self[volume_id]["notes"]))

    def expect(self, code):
        assert self.code == code, self
        return self


def run(*arguments, env=None, clock=None):
    words = list(map(str, arguments))
    done = CliRunner().invoke(volward, words, env=env, obj=clock, catch_exceptions=False)
    assert "internal error" not in done.stderr, done.stderr
    return Result(done.exit_code, done.stdout, done.stderr)


def spawn(*arguments, env, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([*PROGRAM, *map(str, arguments)], env=os.environ | env, **streams)


def finish(process):
    out, err = process.communicate(timeout=180)
    assert "internal error" not in err, err
    return Result(process.returncode, out, err)


def git(folder, *arguments):
    identity = ["-c", "user.name=volward tests", "-c", "user.email=tests@example.invalid"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def on_terminal(*arguments, env):
    """Gives all that the program wrote to its terminal."""
    ours, its = pty.openpty()
    process = spawn(*arguments, env={"TERM": "xterm"} | env, stdout=its, stderr=its)
    os.close(its)
    seen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            seen += chunk
    process.wait()
    os.close(ours)
    return seen.decode()


def imported_by(*arguments, env=None):
    command = [PROGRAM[0], "-X", "importtime", *PROGRAM[1:], *arguments]
    report = subprocess.run(command, env=env, capture_output=True, text=True).stderr
    return set(re.findall(r"\| +([\w.]+)$", report, re.M))
