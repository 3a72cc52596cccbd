"""What Nomad's replies add to a plan: warnings, a node that does not fit, and plugins' names."""

import json

import pytest

from support.model import Model, spec


def is_volume_write(request):
    return request.is_write and request.path.startswith("volume/")


@pytest.mark.parametrize("kind", ["csi", "host"])
def test_a_warning_reaches_the_plan_and_the_log_without_secrets(site, proxy, kind):
    site.set_variable("storage/a", key="hunter2-canary")
    site.csi(secrets={"key": "${nomad:storage/a#key}"})
    if kind == "host":
        site.host()
    reply = json.dumps({"Warnings": "1 warning:\n\n* soft-policy: hunter2-canary is weak"}).encode()
    proxy.after = lambda request: (200, reply) if is_volume_write(request) else None
    result = site.apply("--log-level=warning").expect(0)
    volume = "db" if kind == "csi" else site.name("data")
    assert "soft-policy: [REDACTED] is weak" in result.words(volume)
    logged = [json.loads(line) for line in result.err.splitlines()]
    assert {"volume.warning"} == {e["event"] for e in logged if e["volume"].endswith(volume)}
    assert "canary" not in result.out + result.err


def test_a_named_node_that_nomad_finds_infeasible_is_waited_for_and_asked_once(site, proxy):
    name, node = site.name("data"), site.cluster.node_id("n1")
    site.host(node_id=node, constraint={"attribute": "${meta.rack}", "value": "r9"})
    refusal = f'could not place volume "{name}": node {node} is not feasible for volume'.encode()
    proxy.before = lambda request: (500, refusal) if is_volume_write(request) else None
    result = site.apply().expect(1)
    assert (result[name]["cause"], len(proxy.volume_writes)) == ("no_node", 1)
    assert "does not meet the constraints" in result.words(name)


def test_a_misspelt_csi_plugin_gets_its_near_match_and_only_then_are_plugins_listed(site, proxy):
    site.csi()
    site.diff().expect(1)
    assert "plugins" not in [each.path for each in proxy.requests]
    site.csi(plugin_id="fodlers")
    site.csi("other", plugin_id="unlike-any")
    result = site.diff(NOMAD_TOKEN=site.token("diff")).expect(1)
    assert "did you mean folders?" in result.words("db")
    assert "did you mean" not in result.words("other")
    proxy.before = lambda request: (502, b"Bad Gateway") if request.path == "plugins" else None
    assert site.diff().expect(1)["db"]["reason"] == "plugin fodlers is not running"


@pytest.mark.parametrize(
    "how", [{}, {"node_id": "n0"}, {"settings": {"per_node": True}}], ids=["any", "named", "each"]
)
def test_a_misspelt_host_plugin_gets_its_near_match(how):
    model = Model()
    model.declare(spec("data", "host", plugin_id="P", **how))
    assert "plugin P (did you mean p?)" in model.diff().out
