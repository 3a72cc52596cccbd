"""Secrets by reference, and where a secret must never show."""

import base64
import json
from urllib.parse import quote

from sandbox.cluster import eventually
from sandbox.plugin import RefusedError
from support.command import finish

KEY = {"key": "${nomad:storage/a#key}"}


def sent(site, method):
    return [dict(call.request.secrets) for call in site.calls(method)]


def test_references_reach_the_plugin_resolved_and_other_text_passes_through(site):
    site.set_variable("storage/a", key="hunter2")
    site.csi(
        secrets={"key": "a-${nomad:storage/a#key}-${env:SMB_USER}", "own": "${pvc.name}"},
        mount_options={"mount_flags": ["password=${nomad:storage/a#key}"]},
    )
    site.apply("--allow-env=SMB_*", SMB_USER="ops").expect(0)
    assert sent(site, "CreateVolume") == [{"key": "a-hunter2-ops", "own": "${pvc.name}"}]
    site.claim()
    (publish,) = site.calls("NodePublishVolume")
    assert publish.request.capability.mount.mount_flags == ["password=hunter2"]


def test_a_rotated_value_is_applied_once_with_no_push(site, proxy):
    site.set_variable("storage/a", key="first")
    site.csi(secrets=KEY)
    loop = site.loop("--interval=200ms")
    loop.until("db", "in_sync")
    site.set_variable("storage/a", key="second")
    eventually(lambda: len(proxy.volume_writes) == 2, "the update")
    loop.until("db", "in_sync")
    site.apply().expect(0)
    site.claim()
    assert sent(site, "NodePublishVolume") == [{"key": "second"}]
    assert len(proxy.volume_writes) == 2


def test_an_unresolved_reference_holds_only_its_volume(site):
    site.set_variable("storage/a", other="x")
    causes = {
        "${nomad:storage/none#key}": "no such Variable",
        "${nomad:storage/a#key}": 'has no item "key"',
        "${env:HOME}": "add --allow-env HOME",
        "${env:SMB_UNSET}": "not set",
    }
    for number, reference in enumerate(causes):
        site.csi(f"v{number}", secrets={"key": reference})
    site.csi("fine")
    planned = site.diff("--allow-env=SMB_*").expect(1)
    applied = site.apply("--allow-env=SMB_*").expect(2)
    for number, cause in enumerate(causes.values()):
        assert "not checked" in planned.words(f"v{number}")
        assert cause in applied.words(f"v{number}")
    assert site.ids() == ["fine"]
    for form in ("text", "markdown"):
        told = site.run("diff", site.folder, "--allow-env=SMB_*", f"--format={form}").out
        assert (told.count("not checked"), "(4 volumes)" in told) == (1, True)


def test_a_secret_that_goes_missing_is_not_erased_by_an_update(site, proxy):
    site.set_variable("storage/a", key="hunter2")
    site.csi(secrets=KEY, capacity_min="1GiB")
    site.apply().expect(0)
    site.cluster.api("DELETE", "var/storage/a", namespace=site.ns)
    site.csi(secrets=KEY, capacity_min="2GiB")
    site.apply().expect(2)
    assert len(proxy.volume_writes) == 1


def test_a_removed_volume_is_deleted_with_its_secret_as_it_is_now(site):
    site.set_variable("storage/a", key="first")
    site.csi(secrets=KEY, volward={"on_remove": "delete", "grace": "1h"})
    site.csi("kept")
    site.apply().expect(0)
    site.remove("db")
    site.apply("--prune").expect(0)
    site.set_variable("storage/a", key="second")
    site.run("retired", "purge", "db").expect(0)
    assert sent(site, "DeleteVolume") == [{"key": "second"}]
    assert [disk.name for disk in site.disks()] == [site.name("kept")]


def test_a_retired_disk_that_the_plugin_has_lost_can_still_be_purged(site):
    site.set_variable("storage/a", key="first")
    site.csi(secrets=KEY, volward={"on_remove": "delete", "grace": "1h"})
    site.csi("kept")
    site.apply().expect(0)
    disk = site.disk()
    site.remove("db")
    site.apply("--prune").expect(0)
    site.cluster.plugins["folders"].erase(disk.id)
    site.run("retired", "purge", "db").expect(0)
    assert not site.retired()


def test_a_canary_reaches_nomad_and_nothing_else(site):
    """In a literal, a Variable, the environment and a flag, past a plugin that echoes its input."""
    canary, seen = "CANARY", []
    value = f'{canary}-"é\\/+ {canary}'
    site.set_variable("storage/a", key=value)
    site.env |= {"VOLWARD_ALLOW_ENV": "SMB_*", "SMB_KEY": value, "VOLWARD_LOG_LEVEL": "debug"}
    kinds = {
        "literal": {"secrets": {"key": value}},
        "variable": {"secrets": KEY},
        "env": {"secrets": {"key": "${env:SMB_KEY}"}},
        "flag": {"mount_options": {"mount_flags": [f"user=a,password={canary}-flag"]}},
    }

    def declare(**more):
        for name, fields in kinds.items():
            site.csi(name, **fields, **more)

    def echo(call):
        given = dict(call.request.secrets).get("key", f"user=a,password={canary}-flag")
        forms = given, json.dumps(given), quote(given, safe=""), base64.b64encode(given.encode())
        raise RefusedError("INVALID_ARGUMENT", f"bad login {forms[0]} {forms[1:]}")

    def everywhere():
        for command in ("validate", "diff", "apply", "audit"):
            for form in ("text", "json", "markdown"):
                seen.append(site.run(command, site.folder, f"--format={form}"))
        seen.extend(
            [site.run("render", site.folder), site.run("retired", "list"), site.variables()]
        )

    site.write("broken.hcl", f'type = "csi"\nsecrets {{ key = "{canary}" {canary} = {canary} ')
    declare(capacity_min="1GiB")
    site.intercept("CreateVolume", echo)
    everywhere()
    site.heal()
    everywhere()
    assert len(site.ids()) == 4
    declare(capacity_min="2GiB", parameters={"v": "2"})
    for method in ("ControllerExpandVolume", "CreateVolume", "ValidateVolumeCapabilities"):
        site.intercept(method, echo)
        declare(capacity_min="2GiB", parameters={"v": method} if "Expand" not in method else None)
        everywhere()
    loop = site.loop()
    loop.until("literal", "failed", "blocked")
    seen += [loop.get(path).text for path in ("/", "/api/status", "/metrics")]
    loop.stop()
    seen += [loop.log.read_text(), site.run("status"), site.variables()]

    site.heal()
    site.remove("broken")
    declare(parameters={"v": "last"})
    site.apply().expect(0)
    site.intercept("DeleteVolume", echo)
    seen.append(finish(site.spawn("retired", "purge", *site.retired())).expect(2))
    seen.append(site.run("export", site.folder.parent / "exported"))
    seen += [path.read_text() for path in site.folder.parent.glob("exported/*/*")]

    text = "\n".join(map(str, seen))
    assert "bad login" in text
    assert value in {each.get("key") for each in sent(site, "DeleteVolume")}
    for form in (canary, base64.b64encode(canary.encode()).decode()):
        assert form not in text, text[text.index(form) - 300 :][:400]


def test_a_secret_of_punctuation_is_masked_in_a_plugins_json_and_query_string(site):
    value = "a<b>&c d/é"
    site.set_variable("storage/a", key=value)
    site.csi(secrets=KEY)
    echo = '{"key":"a\\u003cb\\u003e\\u0026c d/é"} from /login?key=a%3Cb%3E%26c+d%2F%C3%A9'
    site.fail("CreateVolume", "INVALID_ARGUMENT", detail=echo)
    words = site.apply().expect(2).words("db")
    assert words.endswith('{"key":"[REDACTED]"} from /login?key=[REDACTED]')
