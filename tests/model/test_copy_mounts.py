"""Where a copy job runs and how it mounts, as Nomad is asked, on the model cluster."""

import dataclasses

import pytest
from msgspec.structs import replace

from support.model import Model, data, spec
from volward.cluster import copy_spec
from volward.model.live import Live, Plugin
from volward.model.usage import Mount
from volward.model.volume import Capability
from volward.plan.inputs import Policy
from volward.plan.rules import copy_mounts

RESTARTS = {"restart_jobs": ("app",)}
PODMAN, BOTH = frozenset({"podman"}), frozenset({"podman", "docker"})
IPV6 = {"attr.unique.network.ip-address": "2001:db8::1"}


def cluster(nodes=2):
    """Its plugin cannot copy, and is on every node."""
    model = Model(nodes)
    model.plugin = Plugin("p", can_create=True, nodes={node: {} for node in model.nodes})
    model.policy = Policy(copy_image="i")
    return model


def edit_csi(model, old="", new="", **block):
    """Runs a job with this `volume` block, and edits its volume, whose fs_type may change."""
    model.settle(spec(settings=RESTARTS, parameters={"v": "0"}, fs_type=old))
    app = model.run(volumes=(Mount("m", "csi", "db", **block),))
    model.declare(spec(settings=RESTARTS, parameters={"v": "1"}, fs_type=new))
    return app


def move_host(model):
    model.settle(data(RESTARTS, node_id="n0"))
    app = model.submit()
    model.declare(data(RESTARTS, node_id="n1"))
    return app


def submitted(model):
    """Applies, and gives each job that was started, with its group and its task merged in."""
    model.apply()
    jobs = map(copy_spec.encode, model.started)
    return [job | job["TaskGroups"][0] | job["TaskGroups"][0]["Tasks"][0] for job in jobs]


def options(job, side):
    return tuple((job["Volumes"][f"volward-{side}"]["MountOptions"] or {}).values())


@pytest.mark.parametrize(
    ("files", "block", "source", "target"),
    [
        (("", ""), {}, (), ()),
        (("", ""), {"fs_type": "xfs"}, ("xfs", None), ("xfs", None)),
        (("ext4", "ext4"), {"fs_type": "xfs"}, ("xfs", None), ("xfs", None)),
        (("ext4", "xfs"), {"mount_flags": ("noatime",)}, ("", ("noatime",)), ("", ("noatime",))),
        (("", ""), {"mount_flags": ("ro", "sync")}, ("", ("ro", "sync")), ("", ("rw", "sync"))),
    ],
)
def test_the_copy_job_mounts_as_the_job_does(files, block, source, target):
    model = cluster()
    edit_csi(model, *files, **block)
    trial, copy = submitted(model)
    assert (options(copy, "source"), options(copy, "target")) == (source, target)
    assert options(trial, "target") == target


@pytest.mark.parametrize("settings", [RESTARTS, {}, RESTARTS | {"recreate": "discard"}])
def test_an_fs_type_that_a_running_job_contradicts_is_blocked(settings):
    model = cluster()
    app = edit_csi(model, "ext4", "xfs", fs_type="ext4")
    model.declare(spec(settings=settings, parameters={"v": "0"}, fs_type="xfs"))
    model.apply()
    decision = model.decision()
    assert (decision.state, app.stops, len(model.disks)) == ("blocked", 0, 1)
    assert "job app mounts it as ext4" in decision.reason


def test_after_a_stop_by_hand_the_new_disk_gets_the_files_fs_type():
    model = cluster()
    edit_csi(model, "ext4", "xfs", fs_type="ext4")
    model.stop()
    assert 'need fs_type = "xfs"' in " ".join(model.decision().notes)
    (copy,) = submitted(model)
    assert (options(copy, "source"), options(copy, "target")) == (("ext4", None), ())


def test_a_password_among_the_jobs_mount_flags_is_in_no_failure():
    model = cluster()
    edit_csi(model, mount_flags=("user=me,password=hunter22",))
    model.trials_end = "running"
    for _ in range(3):
        model.apply()
        for key, run in model.runs.items():
            model.runs[key] = replace(run, state="failed", trouble="mount -o password=hunter22: no")
    model.apply()
    assert "mount -o password=[REDACTED]" in model.decision().reason


@pytest.mark.parametrize(
    ("privilege", "config"),
    [("", {}), ("sys_admin", {"cap_add": ["SYS_ADMIN"]}), ("privileged", {"privileged": True})],
)
def test_the_copy_job_has_the_privilege_of_the_job_and_no_more(privilege, config):
    model = cluster()
    edit_csi(model, privilege=privilege)
    granted = [
        {key: value for key, value in job["Config"].items() if key in ("cap_add", "privileged")}
        for job in submitted(model)
    ]
    assert granted == [config] * 2


def test_each_job_takes_the_driver_and_the_pool_of_its_node():
    model = cluster()
    model.set_node("n0", drivers=BOTH)
    model.set_node("n1", drivers=PODMAN, pool="storage")
    model.settle(data(node_id="n0"))
    model.declare(data(node_id="n1"))
    found = [(j["Driver"], j["NodePool"], j["Constraints"][0]["RTarget"]) for j in submitted(model)]
    assert found == [("docker", "default", "n0"), ("podman", "storage", "n1")]


def test_the_copy_goes_where_the_trial_has_pulled_the_image():
    model = cluster(nodes=3)
    model.set_node("n0", eligible=False)
    edit_csi(model)
    trial, copy = submitted(model)
    assert trial["Constraints"][0]["RTarget"] == "n1,n2"
    assert (copy["Constraints"], copy["Affinities"][0]["RTarget"]) == (None, "n1")


def test_a_trial_asks_for_little_only_on_the_node_of_the_running_job():
    model = cluster()
    model.has_room_for_first_pass = False
    move_host(model)
    memory = [job["Resources"]["MemoryMB"] for job in submitted(model)]
    assert memory == [512, 128, 512, 512, 512]


@pytest.mark.parametrize(
    ("edit", "lacking", "words"),
    [
        (edit_csi, "n0 n1", "no node of plugin p can"),
        (move_host, "n0", "node n0 cannot"),
        (move_host, "n1", "node n1 cannot"),
    ],
)
def test_without_docker_or_podman_nothing_is_built_or_stopped(edit, lacking, words):
    model = cluster()
    for node in model.nodes:
        drivers = frozenset({"exec"}) if node in lacking else PODMAN
        model.set_node(node, name=node, drivers=drivers)
    app = edit(model)
    model.apply()
    (decision,) = model.plan().decisions
    assert (decision.cause, app.stops, len(model.disks)) == ("no_node", 0, 1)
    assert words in decision.reason


def test_an_ipv6_address_is_served_and_reached_from_the_hosts_network():
    model = cluster()
    model.set_node("n0", attributes=IPV6)
    move_host(model)
    serve, pull, *_ = (job["Config"] for job in submitted(model))
    assert (serve["network_mode"], "ports" in serve, "network_mode" in pull) == (
        "host",
        False,
        False,
    )
    to_ipv6 = copy_spec.encode(replace(model.started[1], address="[2001:db8::1]:20000"))
    assert to_ipv6["TaskGroups"][0]["Tasks"][0]["Config"]["network_mode"] == "host"


def mode(name):
    return Capability(name, "file-system")


@pytest.mark.parametrize(
    ("kind", "offered", "used", "claim"),
    [
        ("csi", "single-node-writer multi-node-multi-writer", "single-node-writer", None),
        (
            "csi",
            "multi-node-single-writer",
            "multi-node-single-writer",
            ("multi-node-single-writer", True),
        ),
        ("host", "single-node-writer", "single-node-writer", ("single-node-writer", False)),
        ("host", "single-node-single-writer single-node-writer", "single-node-single-writer", None),
        (
            "host",
            "single-node-single-writer single-node-reader-only",
            "single-node-single-writer",
            ("single-node-reader-only", True),
        ),
    ],
)
def test_a_trial_mounts_the_source_only_where_that_holds_no_job_up(kind, offered, used, claim):
    model = cluster()
    model.settle(spec(kind=kind, capabilities=tuple(map(mode, offered.split()))))
    model.run(volumes=(Mount("m", kind, "db", capability=mode(used)),))
    found = copy_mounts.beside_its_writer(
        model.world(), Live(model.live("db"), in_use_as=mode(used))
    )
    assert (found and (found.capability.access_mode, found.read_only)) == claim


def test_a_new_login_tries_a_failed_copy_again_at_once():
    model = cluster()
    edit_csi(model)
    model.trials_end = "failed"
    model.apply()
    assert model.decision().state == "failed"
    model.policy = dataclasses.replace(model.policy, copy_image_auth="storage/registry")
    assert model.decision().state == "ready"
