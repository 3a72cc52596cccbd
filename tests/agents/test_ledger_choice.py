"""Every command that is given an --environment uses that environment's ledger, or none."""

import json
from types import SimpleNamespace

import click
import pytest

from sandbox.cluster import eventually
from support.files import hcl
from volward.cli import volward

NO_NAME = {"VOLWARD_NAME": None}
FILES = "the folder of files"
COMMANDS = {
    "diff": [FILES],
    "apply": [FILES],
    "status": [],
    "history": [],
    "show": ["db"],
    "freeze": [],
    "thaw": [],
    "export": ["exported"],
    "audit": [],
    "retired list": [],
    "retired restore": ["db", FILES],
    "retired purge": ["db"],
    "snapshot create": ["db", FILES],
    "snapshot list": [],
    "snapshot delete": ["any", FILES],
    "backup create": ["db", FILES, "--copy-image=any"],
    "backup list": [],
    "backup verify": ["db", FILES, "--copy-image=any"],
    "backup delete": ["any", FILES, "--copy-image=any"],
    "state export": [],
    "state forget": ["db"],
}


@pytest.fixture
def both(site, new_site, tmp_path, monkeypatch):
    """Production under the default name, and staging under its own. Each has a retired disk."""
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    staging = new_site(site.cluster)
    site.env["VOLWARD_STATE_NAMESPACE"] = site.ns
    own = {"namespace": staging.ns, "name_prefix": f"{staging.ns}-"}
    site.write("volward.hcl", hcl({"volward": {"environment": {"prod": {}, "staging": own}}}))
    for pool in ("hdd", "ssd"):
        site.csi(parameters={"pool": pool})
        site.apply("--environment=prod", **NO_NAME).expect(0)
        site.apply("--environment=staging", "--name=second").expect(0)
    return SimpleNamespace(prod=site, staging=staging)


def stored(site):
    return {each["Path"]: each["ModifyIndex"] for each in site.get("vars")}


def forget(site, prefix):
    for path in (each for each in stored(site) if each.startswith(prefix)):
        site.cluster.api("DELETE", f"var/{path}", namespace=site.ns)


def commands_with_a_ledger(group=volward, path=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands_with_a_ledger(command, f"{name} ")
        elif any(each.name == "state_namespace" for each in command.params):
            yield path + name


def test_a_purge_with_the_name_forgotten_deletes_the_disk_of_its_environment(both):
    both.prod.run("retired", "purge", "db", "--environment=staging", **NO_NAME).expect(0)
    assert (len(both.prod.retired()), both.staging.retired()) == (1, [])


def test_no_command_touches_the_ledger_of_another_environment(both):
    site = both.prod
    assert set(commands_with_a_ledger()) == {*COMMANDS, "run", "state import"}
    forget(site, "volward/second/")
    before = stored(site), len(site.calls())
    for command, given in COMMANDS.items():
        words = *command.split(), *(site.folder if each is FILES else each for each in given)
        for name in ("default", None):
            refused = site.run(*words, VOLWARD_ENVIRONMENT="staging", VOLWARD_NAME=name).expect(2)
            assert "is pinned to environment prod" in refused.err, command
    refused = site.apply("--environment=staging", "--new-source", **NO_NAME).expect(2)
    assert "diff --name default --new-source" in refused.err
    assert (stored(site), len(site.calls())) == before


def test_commands_and_the_loop_find_the_ledger_by_its_environment(both):
    def run(*words):
        return both.prod.run(*words, "--environment=staging", "--format=json", **NO_NAME).expect(0)

    assert run("state", "export").json["name"] == "second"
    assert run("retired", "list").json["retired"][0]["namespace"] == both.staging.ns
    for command in ("diff", "apply"):
        assert run(command, both.prod.folder)["db"]["namespace"] == both.staging.ns
    assert both.staging.ns in run("history").out
    assert both.staging.ns in run("show", "db").out
    run("freeze")
    assert [path for path in stored(both.prod) if "freeze" in path] == ["volward/second/freeze"]
    run("thaw")
    both.prod.loop("--environment=staging", VOLWARD_NAME="").until("db", "in_sync")
    eventually(lambda: "volward/second/status" in stored(both.prod), "the status")
    assert run("status").json["volumes"][0]["namespace"] == both.staging.ns


@pytest.mark.parametrize("on_the_pin", ['"read", "list"', '"read"'])
def test_a_token_that_sees_only_its_own_name_finds_that_and_no_other(both, on_the_pin):
    site = both.prod
    paths = 'path "volward/second/*" { capabilities = ["read", "list"] }\n'
    paths += f'path "volward/second/source" {{ capabilities = [{on_the_pin}] }}'
    token = site.token(f'namespace "{site.ns}" {{ variables {{\n{paths}\n}} }}')
    own = NO_NAME | {"NOMAD_TOKEN": token}
    assert site.run("state", "export", "--environment=staging", **own).json["name"] == "second"
    refused = site.run("freeze", "--environment=prod", **own).expect(2)
    assert 'lacks "read" on Variable volward/default/source' in refused.err


def test_an_import_goes_by_the_pin_of_the_export(both, tmp_path):
    site, file = both.prod, tmp_path / "state.json"
    saved = site.run("state", "export", "--name=second").expect(0).json
    forget(site, "volward/second/")

    def import_as(name, environment):
        file.write_text(json.dumps(saved | {"name": name}))
        return site.run("state", "import", file, f"--environment={environment}", **NO_NAME)

    before = stored(site)
    assert "export is pinned to environment staging" in import_as("second", "dev").expect(2).err
    assert "default is pinned to environment prod" in import_as("default", "staging").expect(2).err
    assert stored(site) == before
    import_as("second", "staging").expect(0)
    forget(site, "volward/second/source")  # as after an import that was cut short
    import_as("second", "staging").expect(0)
    site.diff("--environment=staging", **NO_NAME).expect(0)
    assert "add --name third" in import_as("third", "staging").expect(2).err
