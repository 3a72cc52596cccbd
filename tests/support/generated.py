"""Generated volumes and files, and what volward and the real CLI each make of one."""

import json
import re
import subprocess

from hypothesis import strategies as st

from sandbox import binary
from support.proxy import Proxy
from volward.manifest.loader import Loader
from volward.model.spec import Origin
from volward.model.volume import Capability, Constraint, TopologyRequest, Volume
from volward.source.tree import File, Tree

_TRICKY = [
    "${",
    "}",
    "$",
    "${a}",
    '"',
    "\\",
    "\n",
    "\r\n",
    "\0",
    "\ufffd",
    "true",
    "<<E",
    "#",
    "/*",
]
text = st.lists(st.sampled_from(_TRICKY) | st.text(max_size=4), max_size=4).map("".join)
_word = text.filter(bool)
_map = st.dictionaries(text, text, max_size=3)
_size = st.integers(0, 1 << 50)
_topologies = st.lists(_map.filter(bool), max_size=2).map(tuple)


def volumes():
    capabilities = st.lists(st.builds(Capability, _word, _word), max_size=2).map(tuple)
    shared = {"name": text, "namespace": text, "plugin_id": text, "parameters": _map}
    shared |= {"capacity_min": _size, "capacity_max": _size, "capabilities": capabilities}
    request = st.none() | st.builds(TopologyRequest, _topologies, _topologies)
    constraint = st.builds(Constraint, text, st.sampled_from(["=", "regexp", ">="]), text)
    csi = {"id": text, "external_id": text, "context": _map, "fs_type": text}
    host = {"node_id": text, "constraints": st.lists(constraint, max_size=2).map(tuple)}
    return st.builds(
        Volume, type=st.just("csi"), topology_request=request, **csi, **shared
    ) | st.builds(Volume, type=st.just("host"), **host, **shared)


def decoded(data, *, lint=False, environment=""):
    file = File("v.hcl", "v.hcl", 0, lambda: data, named=True)
    return Loader("default", lint=lint, environment=environment).load(Tree((file,), Origin("", ())))


def check_any_bytes(data):
    """In each environment, either a spec, which may be skipped, or an error at a place."""
    base = decoded(data, lint=True)
    _check(base, data)
    for name in base.environments:
        _check(decoded(data, lint=True, environment=name), data)


def _check(desired, data):
    is_skipped = not desired.paths
    assert (bool(desired.specs) or is_skipped) != desired.has_errors
    for problem in desired.problems:
        assert (problem.file, problem.line >= 1, problem.column >= 1) == ("v.hcl", True, True)
        assert problem.line <= len(re.findall(rb"\r\n?|\n", data)) + 1


def sent_by_cli(file):
    """The volume that `nomad volume create` sends to a recorder, or None if it refuses the file."""
    with Proxy("") as recorder:
        recorder.before = lambda request: (500, b"recorded")
        command = [binary.nomad(), "volume", "create", file]
        subprocess.run(command, env={"NOMAD_ADDR": recorder.address}, capture_output=True)
    body = json.loads(recorder.writes[0].body) if recorder.writes else {"Volume": None}
    return body["Volumes"][0] if "Volumes" in body else body["Volume"]
