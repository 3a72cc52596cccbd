"""The command line as a whole, without a cluster."""

import re
import subprocess

import click
import pytest
from click.testing import CliRunner

from sandbox.agent import free_ports
from support.command import PROGRAM, finish, on_terminal, run, spawn
from support.files import csi_file
from volward.cli import volward


def commands(group=volward, path=()):
    for name, command in group.commands.items():
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


@pytest.mark.parametrize("name", volward.commands)
def test_help_has_an_example(name):
    assert f"volward {name}" in run(name, "--help").expect(0).out.partition("Example")[2]


def test_every_flag_has_its_variable():
    flags = [p for _, command in commands() for p in command.params if isinstance(p, click.Option)]
    assert len(flags) > 50
    assert all(f.envvar == "VOLWARD_" + f.opts[0][2:].upper().replace("-", "_") for f in flags)


def test_version():
    assert re.fullmatch(r"volward \d+\.\d+\.\d+\n", run("--version").expect(0).out)


def test_help_loads_no_heavy_library():
    command = [PROGRAM[0], "-X", "importtime", *PROGRAM[1:], "--help"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " click\n" in loaded
    assert not re.search(r"\| +(requests|hcl2|rich|msgspec|cronsim)$", loaded, re.M)


def test_shell_completion():
    assert "_VOLWARD_COMPLETE" in run("completion", "bash").expect(0).out
    typed = {
        "_VOLWARD_COMPLETE": "bash_complete",
        "COMP_WORDS": "volward apply --pr",
        "COMP_CWORD": "2",
    }
    assert finish(spawn(env=typed)).out == "plain,--prune\n"


def test_an_unreachable_nomad_is_one_line_with_the_address(tmp_path):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    result = run("diff", tmp_path, env={"NOMAD_ADDR": f"http://user:hunter2@{address}/"}).expect(2)
    assert result.err == f"volward: cannot reach Nomad at http://{address}: Connection refused\n"


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["diff", "no/such"], {}, "no/such: no such file"),
        (["diff"], {"NOMAD_ADDR": "localhost:4646"}, "NOMAD_ADDR"),
        (["diff"], {"NOMAD_TOKEN": "hunter2\nmore"}, "NOMAD_TOKEN"),
        (["diff", "--name", "a/b"], {}, "letters, digits"),
        (["run", ".", "--interval", "soon"], {}, "not a duration"),
        (["run", ".", "--listen", "127.0.0.1:http-ish"], {}, "cannot listen"),
        (["export", ".", "--secret", "key=hunter2"], {}, "KEY=${nomad:PATH#ITEM}"),
        (["export", ".", "--secret", "key=${env:KEY}", "--no-secrets"], {}, "not both"),
        (["run", "no/such"], {}, "no such folder"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, arguments, env, cause):
    monkeypatch.chdir(tmp_path)
    result = run(*arguments, env=env).expect(2)
    assert cause in result.err
    assert "hunter2" not in result.err


def test_a_crash_exits_2_and_shows_no_values(tmp_path, monkeypatch):
    monkeypatch.setattr("volward.source.folder.read", lambda paths, **how: {}["hunter2"])
    result = CliRunner().invoke(volward, ["validate", str(tmp_path)])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "KeyError" in result.stderr
    assert "hunter2" not in result.stderr


def test_colour_only_on_a_terminal_that_wants_it(tmp_path):
    (tmp_path / "v.hcl").write_text(csi_file(capacty_min="1G"))
    assert "\x1b[31m" in on_terminal("validate", tmp_path, env={})
    assert "\x1b" not in on_terminal("validate", tmp_path, env={"NO_COLOR": "1"})
    assert "\x1b" not in finish(spawn("validate", tmp_path, env={})).out


def test_a_closed_pipe_ends_quietly(tmp_path):
    (tmp_path / "v.hcl").write_text(csi_file())
    process = spawn("render", tmp_path, env={})
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")
