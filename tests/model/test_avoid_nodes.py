"""Emptying a node, on the model cluster."""

import pytest

from support.model import Model, mount, spec
from volward.model.spec import PerAlloc
from volward.model.volume import Constraint
from volward.plan.inputs import Policy

SET = {"per_alloc": PerAlloc(3), "restart_jobs": ("app",)}
DISTINCT = (Constraint("", "distinct_hosts", "true"),)


def cluster(nodes):
    model = Model(nodes)
    model.policy = Policy(copy_image="i")
    for node in model.nodes:
        model.set_node(node, name=node.replace("n", "node"))
    return model


def replicas(nodes, **job):
    """Three members, on n0, n1 and n2."""
    model = cluster(nodes)
    model.settle(spec("db", "host", SET))
    model.run(volumes=[mount("db", "host", True)], count=3, **job)
    model.write("rows")
    return model


def avoid(model, *names, **settings):
    model.declare(spec("db", "host", SET | settings | {"avoid_nodes": names}))


def homes(model):
    return [model.live(f"db[{n}]").node_id for n in range(3)]


def actions(model):
    return [each.action for each in model.plan().decisions]


@pytest.mark.parametrize("name", ["node1", "n1"])
@pytest.mark.parametrize("recreate", ["safe", "discard"])
def test_only_the_member_on_that_node_moves_and_keeps_its_data(name, recreate):
    model = replicas(4)
    avoid(model, name, recreate=recreate)
    assert actions(model) == ["none", "recreate", "none"]
    assert "it moves to node node3" in model.decision("db[1]").notes
    model.settle()
    assert (homes(model), model.disk("db[1]").data) == (["n0", "n3", "n2"], "rows")


def test_members_go_to_the_nodes_that_the_plan_names_and_each_gets_its_own():
    model = replicas(6)
    avoid(model, "n0", "n1", "n2")
    named = [each.notes[0].removeprefix("it moves to node node") for each in model.plan().decisions]
    model.apply(rounds=150)
    assert (homes(model), sorted(named)) == ([f"n{each}" for each in named], ["3", "4", "5"])


def test_the_plan_says_when_two_members_will_share_a_node():
    model = replicas(3)
    avoid(model, "n1")
    assert "it will share node" in model.diff().words("db[1]")


def test_a_job_with_distinct_hosts_waits_for_a_further_node():
    model = replicas(4, constraints=DISTINCT)
    avoid(model, "n0", "n1")
    assert "distinct_hosts" in model.decision("db[1]").reason
    model.apply(rounds=150)
    assert homes(model) == ["n3", "n1", "n2"]


def test_a_member_goes_only_where_its_job_may_run():
    for barred, left in (("n3", "n4"), ("n4", "n3")):
        model = replicas(5, constraints=(Constraint("${node.unique.id}", "!=", barred),))
        avoid(model, "n1")
        model.settle()
        assert homes(model)[1] == left


def test_a_constraint_moves_the_one_member_whose_node_it_rules_out():
    model = replicas(4)
    allowed = Constraint("${node.unique.id}", "set_contains_any", "n0,n2,n3")
    model.declare(spec("db", "host", SET, constraints=(allowed,)))
    assert actions(model) == ["none", "recreate", "none"]
    model.settle()
    assert homes(model) == ["n0", "n3", "n2"]


def test_no_move_ends_on_an_avoided_node():
    model = cluster(2)
    model.settle(spec("db", "host", node_id="n0"))
    model.declare(spec("db", "host", {"avoid_nodes": ("node1",)}, node_id="n1"))
    model.apply()
    assert (model.decision("db").cause, model.live("db").node_id) == ("no_node", "n0")
    assert model.started == []


def test_nothing_is_made_on_an_avoided_node():
    model = cluster(3)
    settings = {"avoid_nodes": ("n0", "n2")}
    each_node = spec("logs", "host", settings | {"per_node": True})
    model.settle(spec("db", "host", SET | settings), spec("one", "host", settings), each_node)
    assert {each.node_id for each in model.volumes.values()} == {"n1"}


def test_a_volume_for_each_node_stays_on_an_avoided_node():
    model = cluster(2)
    model.settle(spec("logs", "host", {"per_node": True}))
    model.settle(spec("logs", "host", {"per_node": True, "avoid_nodes": ("n0",)}))
    assert sorted(each.node_id for each in model.volumes.values()) == ["n0", "n1"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_file_with_that_node_id_is_blocked(exists):
    model = cluster(2)
    if exists:
        model.settle(spec("db", "host", node_id="n0"))
    model.declare(spec("db", "host", {"avoid_nodes": ("n0",)}, node_id="n0"))
    model.apply()
    decision = model.decision()
    assert (decision.state, "node_id" in decision.advice) == ("blocked", True)
    assert len(model.volumes) == exists


@pytest.mark.parametrize(("names", "home"), [((), "n1"), (("n1", "n3"), "n4")])
def test_a_move_follows_an_edit_of_the_list_during_its_first_pass(names, home):
    model = replicas(4)
    model.trials_end = "running"
    avoid(model, "n1")
    model.apply()
    model.nodes |= {"n4": cluster(5).nodes["n4"]}
    model.trials_end = "succeeded"
    avoid(model, *names)
    model.settle()
    assert (homes(model)[1], model.disk("db[1]").data) == (home, "rows")


def test_a_name_that_no_node_has_gets_one_warning():
    model = replicas(3)
    avoid(model, "nod1")
    (problem,) = model.plan().problems
    assert (problem.severity, "node1" in problem.message) == ("warning", True)


def test_after_a_drain_the_way_on_is_avoid_nodes():
    model = replicas(4)
    model.set_node("n1", eligible=False)
    advice = model.decision("db[1]").advice
    assert ('avoid_nodes = ["node1"]' in advice, "node_id" in advice) == (True, False)
