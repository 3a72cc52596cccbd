"""The log's two forms, its levels, and which commands load its library."""

import io
import json
import re
import subprocess
import sys

import pytest
import structlog

from support.command import imported_by
from support.files import csi_file
from volward.cli import logs
from volward.log import log

TIMESTAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def log_to(monkeypatch):
    """`log_to(stream, level)` configures the log with that stream as standard error."""

    def configure(stream, level=None):
        monkeypatch.setattr(sys, "stderr", stream)
        logs.configure(level)
        return stream

    yield configure
    structlog.reset_defaults()
    log.defer(None)


def test_with_no_level_a_warning_is_plain_text_also_off_a_terminal(log_to):
    stream = log_to(io.StringIO())
    log.warning("volume.warning", volume="db")
    assert re.fullmatch(
        rf"{TIMESTAMP} \[warning\] volume.warning +volume='db'\n", stream.getvalue()
    )


def test_with_a_level_off_a_terminal_an_event_is_a_json_line(log_to):
    stream = log_to(io.StringIO(), "info")
    log.info("volume.step", volume="a\nb", changes=["size"], other={1})
    (line,) = map(json.loads, stream.getvalue().splitlines())
    assert re.fullmatch(TIMESTAMP, line.pop("timestamp"))
    fields = {"volume": "a\nb", "changes": ["size"], "other": "{1}"}
    assert line == {"event": "volume.step", "level": "info", **fields}


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_on_a_terminal_an_event_is_one_line_with_escaped_values(log_to, monkeypatch, no_colour):
    monkeypatch.setenv("NO_COLOR", no_colour)
    stream = log_to(Terminal())
    log.warning("volume.warning", volume="db", error="a\n\x1b[2J")
    text, colours = re.subn(r"\x1b\[\d+m", "", stream.getvalue())
    fields = re.escape(r"volume='db' error='a\n\x1b[2J'")
    assert re.fullmatch(rf"{TIMESTAMP} \[warning\] volume.warning +{fields}\n", text)
    assert bool(colours) != bool(no_colour)


@pytest.mark.parametrize(
    ("stream_type", "level", "shown"),
    [
        (io.StringIO, None, ["warning", "error"]),
        (io.StringIO, "info", ["info", "warning", "error"]),
        (Terminal, None, ["warning", "error"]),
        (Terminal, "debug", ["debug", "info", "warning", "error"]),
        (io.StringIO, "error", ["error"]),
    ],
)
def test_events_below_the_level_are_left_out(log_to, stream_type, level, shown):
    stream = log_to(stream_type(), level)
    for name in ("debug", "info", "warning", "error"):
        getattr(log, name)(f"at.{name}")
    assert re.findall(r"at\.(\w+)", stream.getvalue()) == shown


def test_each_line_goes_to_the_current_standard_error(log_to, monkeypatch):
    first = log_to(io.StringIO(), "info")
    log.info("before")
    monkeypatch.setattr(sys, "stderr", second := io.StringIO())
    log.info("after")
    assert [json.loads(each.getvalue())["event"] for each in (first, second)] == ["before", "after"]


@pytest.mark.parametrize("level", [None, "info"])
@pytest.mark.parametrize("stream_type", [io.StringIO, Terminal])
def test_an_exception_brings_no_secret_into_the_log(log_to, stream_type, level):
    stream, password = log_to(stream_type(), level), "hunter2"
    try:
        raise ValueError(password)
    except ValueError as error:
        log.exception("part.failed")
        log.error("part.failed", exc_info=error)
    assert stream.getvalue().count("part.failed") == 2
    assert password not in stream.getvalue()


def test_an_unconfigured_log_goes_to_pythons_logging_and_never_to_stdout():
    script = "from volward.log import log; log.info('quiet'); log.warning('loud', name='db')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "event='loud' name='db'\n")


@pytest.mark.parametrize("command", ["--help", "validate"])
def test_an_offline_command_does_not_load_structlog(tmp_path, command):
    (tmp_path / "db.hcl").write_text(csi_file())
    assert imported_by(command, tmp_path) & {"click", "structlog", "rich"} == {"click"}
