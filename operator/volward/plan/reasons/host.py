"""The reasons that only a host volume can have."""

import json
import shlex
from collections.abc import Iterable, Sequence

from volward.model.decision import Cause, Reason
from volward.model.entry import Refusal
from volward.model.intent import Intent
from volward.model.live import Live, Node
from volward.model.ops import OpFailure
from volward.model.spec import Settings, Spec
from volward.model.spelling import hint
from volward.model.units import size
from volward.model.volume import Key, Volume

# Create and register


def created(want: Volume, node: str, nodes: Sequence[str]) -> Reason:
    """`node` is the name of the first of the `nodes` that will be tried."""
    where = f"node {node}"
    if want.constraints and not want.node_id:
        where = f"{where}, if it meets" if len(nodes) == 1 else "a node that meets"
        where += " the constraints"
    amount = f"{size(want.capacity_min)} " if want.capacity_min else ""
    return Reason("ready", "new", f"{amount}with {want.plugin_id} on {where}")


def registered(want: Volume, node: str) -> Reason:
    return Reason("ready", "new", f"{want.host_path} on node {node}")


def arrived(node: str, *, recreated: bool) -> Reason:
    return Reason("ready", "edited" if recreated else "new", f"on node {node}")


def no_folder(want: Volume, node: str) -> Reason:
    advice = "Make the folder, or change host_path."
    return Reason("blocked", "disk_lost", f"node {node} has no {want.host_path}", advice)


def unlisted_volume(node: Node, name: str) -> Reason:
    text = f"node {node.name} has a volume of this name that the servers do not list"
    advice = (
        f"Its data is under the client's host_volumes_dir, in {node.volumes[name]}. "
        "Save it and clear the client's state. Until then nothing is made on another node."
    )
    return Reason("blocked", "name_taken", text, advice)


# Placement


def beside(other: Key) -> Reason:
    return Reason("ready", "in_turn", f"on the node of {other}")


def after_member_before(want: Volume) -> Reason:
    return Reason("ready", "in_turn", f"on plugin {want.plugin_id}, after the member before it")


def plugin_among(want: Volume, nodes: Iterable[Node]) -> str:
    """Return the plugin's name, with a near match if none of these nodes has the plugin."""
    plugin = want.plugin_id or "default"
    return plugin + hint(plugin, (name for node in nodes for name in node.plugins))


def no_node(want: Volume, nodes: Iterable[Node], settings: Settings) -> Reason:
    pool = f" in pool {want.node_pool}" if want.node_pool else ""
    pool += " outside avoid_nodes" if settings.avoid_nodes else ""
    fit = " meets the constraints," if want.constraints else ""
    text = f"no ready node{pool}{fit} has plugin {plugin_among(want, nodes)} and has this name free"
    advice = "See which nodes are ready: nomad node status"
    return Reason("waiting", "no_node", text, advice)


NO_NODE_OF_ITS_OWN = Reason(
    "waiting",
    "no_node",
    "its job has distinct_hosts, and each node that fits has another member of the set",
    "Add a node that fits, and the volume moves there.",
)


def node_is_avoided(node: Node, want: Volume) -> Reason:
    text = f"its place is node {node.name}, which is in avoid_nodes"
    advice = "Take node_id out of the file, or name another node there."
    if not want.node_id:
        advice = "Give all host volumes of its job the same avoid_nodes."
    return Reason("blocked", "no_node", text, advice)


def unknown_node(name: str, nodes: Iterable[Node]) -> str:
    near = hint(name, (node.name for node in nodes))
    return f"avoid_nodes has {name[:64]}{near}, and the cluster has no such node"


def node_not_ready(node: str) -> Reason:
    return Reason("waiting", "no_node", f"node {node} is not ready")


def node_lacks_plugin(node: Node, want: Volume) -> Reason:
    text = f"node {node.name} has no plugin {plugin_among(want, [node])}"
    return Reason("waiting", "no_node", text)


def node_in_other_pool(node: Node) -> Reason:
    text = f"node {node.name} is in pool {node.pool}, and the file has another node_pool"
    return Reason("blocked", "no_node", text, "Remove node_pool, or name a node of that pool.")


def shadows_static(node: Node) -> Reason:
    text = f"it would shadow the static host volume of that name on node {node.name}"
    return Reason("blocked", "name_taken", text, "Choose another name.")


def name_taken(node: Node) -> Reason:
    text = f"another volume has that name on node {node.name}"
    return Reason("blocked", "name_taken", text, "Choose another name.")


def name_was_retired(node: Node, retired: Key) -> Reason:
    text = f"a retired volume had that name on node {node.name}"
    advice = f"Choose another name or node, or delete that data: {_purge(retired)}"
    return Reason("blocked", "name_taken", text, advice)


def _purge(retired: Key) -> str:
    return f"volward retired purge {shlex.quote(str(retired))}"


def retired_by_another(node: Node, retired: Key, owner: str) -> Reason:
    whose = f"the volward named {owner}" if owner else "another volward, or a ledger that was lost"
    text = f"{retired.id} had that name on node {node.name}, and was retired by {whose}"
    purge = f"{_purge(retired)} --name {owner or 'NAME'}"
    advice = f"Choose another name or node. Or, once its owner can spare that data, run: {purge}"
    return Reason("blocked", "name_taken", text, advice)


# Update and recreate

SET_UP_AGAIN = Reason("ready", "unavailable", "unavailable, so set up again")
SEVERAL_TO_RECREATE = Reason(
    "blocked",
    "ambiguous",
    "this cannot change in place, and several volumes have the name",
    "Revert the edit, or give each its own file with node_id.",
)


def not_ready(live: Live, until: float) -> Reason:
    text = f"{live.state} on its node"
    return Reason("waiting", "unavailable", text, until=until, settling=live.state == "pending")


REGISTERED_ANEW = Reason("ready", "edited", "registered again")


JUDGED_FIRST = "it stays as it is unless Nomad finds a node that meets the constraints"


def fits_nowhere(want: Volume) -> Reason:
    text = f"no ready node with plugin {want.plugin_id} meets the constraints, so it stays as it is"
    return Reason("waiting", "no_node", text, "Change the constraints, or add such a node.")


# Another plugin takes over

TAKEOVER_OFFER = (
    'To have the new plugin take over the same folder, add:\nvolward { copy = "in-place" }'
)
TAKEOVER_WOULD_KEEP = 'with copy = "in-place" the new plugin takes it over, with its data'
TAKEOVER_DOES_NOT_FIT = 'copy = "in-place" does not apply: it is for an edit of plugin_id alone'


def taken_over(new: Volume) -> Reason:
    return Reason("ready", "edited", f"plugin {new.plugin_id} takes it over in place")


def other_path(old: Volume, new: Volume) -> str:
    return f"plugin {new.plugin_id} gave it {new.host_path}, and the data is in {old.host_path}"


def put_back(old: Volume, why: str) -> Reason:
    return Reason("ready", "undone", f"{why}; it goes back to plugin {old.plugin_id}")


def not_taken_over(why: str) -> Reason:
    advice = (
        "Revert the edit, or give the plugin parameters with which it keeps the path. "
        'Without copy = "in-place" the plan tells how to start empty. '
        "What the new plugin made is still on the node."
    )
    return Reason("blocked", "cannot_copy", f"{why}, so its old plugin has it again", advice)


# Lost nodes and volumes

REGISTERED_AGAIN = Reason("ready", "vanished", "it vanished from Nomad, and is registered again")


def give_up_advice(have: Volume) -> str:
    drop = f"nomad volume delete -type=host -force -namespace={have.namespace} {have.id}"
    return f"Bring the node back, or give it up: {drop}"


def stranded(have: Volume, node: Node | None, advice: str = "") -> Reason:
    fate = f"{node.name} is down" if node else f"{have.node_id} is gone"
    return Reason("waiting", "stranded", f"stranded: node {fate}", advice)


def ineligible(node: Node, spec: Spec | None) -> Reason:
    text = f"node {node.name} is drained or ineligible, so no job can start with this volume"
    advice = (
        f"Once any drain has ended, run: nomad node eligibility -enable {node.id}\n"
        "If the node is leaving, then move the data off before you drain it again: "
    )
    if spec is None:
        advice += "declare the volume in a file first."
    elif spec.key.node and not spec.settings.per_node:
        advice += "give the file another node_id."
    else:
        names = json.dumps([*spec.settings.avoid_nodes, node.name], ensure_ascii=False)
        advice += f"merge into volward.hcl\nvolward {{ avoid_nodes = {names} }}"
    return Reason("waiting", "ineligible", text, advice)


def given_up(have: Volume, node: Node | None) -> Reason:
    return Reason("ready", "stranded", f"{stranded(have, node).text}; starts empty on another")


def vanished(disk: Volume) -> Reason:
    text = f"it vanished from Nomad; {disk.host_path} comes back, if it is still there"
    return Reason("ready", "vanished", text)


def folder_gone(disk: Volume) -> Reason:
    advice = 'Bring the folder back, or remove recreate = "never" to get an empty one.'
    return Reason("blocked", "disk_lost", f"it vanished, and so did {disk.host_path}", advice)


# Removal

REMOVAL_STRANDED = Reason("waiting", "stranded", "stranded: its node is down or gone")
SEVERAL_TO_REMOVE = Reason(
    "blocked",
    "ambiguous",
    "several volumes have this name",
    "Delete them by hand; it then leaves the ledger.",
)


DEREGISTERED = Reason("ready", "removed", "the folder is not touched")


# Changing names

SEVERAL_TO_REPLACE = Reason(
    "blocked",
    "ambiguous",
    "several volumes have this name",
    "Delete all but one, or give each its own file with node_id.",
)


def swap(intent: Intent) -> Reason:
    kept = f"is kept as {intent.retired_id}"
    if intent.action == "delete":
        return Reason("ready", "removed", f"it {kept} until its grace ends, then deleted")
    if intent.action == "restore":
        text = f"a retired volume comes back; the one in its place {kept}"
        return Reason("ready", "restored", text)
    if intent.backup:
        present = f"; the present one {kept}" if intent.retired_id else ""
        return Reason("ready", "edited", f"a new volume from the backup{present}")
    if intent.vacant:
        return Reason("ready", "new", f"a copy of {intent.old.key}")
    if intent.discard and intent.mode == "register":
        return Reason(
            "ready", "edited", f"registered anew; the old volume {kept} until its grace ends"
        )
    if intent.discard:
        text = f"starts empty; the old volume {kept} until its grace ends"
        return Reason("ready", "edited", text)
    return Reason("ready", "edited", f"a copy with the data; the old volume {kept}")


def purged_first(intent: Intent, until: float) -> Reason:
    text = f"the new volume is made once {intent.retired_id} is purged, since it may get its folder"
    return Reason("waiting", "in_turn", text, until=until, settling=True)


def path_follows_name(have: Volume) -> str:
    return f"plugin {have.plugin_id} gives a volume another folder when its name changes"


def not_renamed(failure: OpFailure) -> str:
    is_locked = "already exists on this node" in failure.message
    way_on = "; the node forgets a deleted volume's name when its client restarts" * is_locked
    return f"the new volume could not take the name: {failure.message}{way_on}"


def name_back_taken(node: Node, have: Volume) -> Reason:
    text = f"its data is in {have.name}, and another volume has its name on node {node.name}"
    return Reason("blocked", "name_taken", text, "Delete or rename that other volume.")


# Moves and clones

NOT_COPIED = "a host volume cannot be copied"
PURGE_FIRST = 'With grace = "0s", the old volume is purged first, and the new one made after it.'
MOVES_UNLESS_MET = Reason("ready", "edited", "a copy with the data, on a node that fits")
NEW_ONE_IS_GONE = "somebody has deleted it; the old volume is kept under its retired name"
MAY_BE_THE_LAST_COPY = "its source was out of reach, so it is kept until purged; it may lack data"


def moves_only_if_unmet(node: str) -> str:
    return f"it is on {node}, and moves only if that node fails the constraints"


def moves_to(node: str, *, is_sure: bool) -> str:
    otherwise = "" if is_sure else ", or else to the next that Nomad finds to meet the constraints"
    return f"it moves to node {node}{otherwise}"


def will_share(node: str, members: Sequence[str]) -> str:
    others = ", ".join(members[:5])
    return f"it will share node {node} with {others}, so a loss of that node takes them all"


def member_is_misplaced(node: str) -> str:
    return f"its node {node} does not meet the constraints; to move it, put the node in avoid_nodes"


def no_clone(why: str) -> str:
    return f"Nomad cannot clone a host volume, and {why}"


def stays(node: str) -> Reason:
    return Reason("ready", "edited", f"node {node} meets the constraints, so it stays there")


def takes_no_job(node: Node) -> Reason:
    text = f"node {node.name} is drained or ineligible, so the copy job cannot run there"
    advice = f"Run once any drain has ended: nomad node eligibility -enable {node.id}"
    return Reason("waiting", "ineligible", text, advice)


def companion_stays(other: Key, node: str) -> Reason:
    text = f"a job mounts it together with {other}, which stays on node {node}"
    return Reason(
        "blocked", "no_node", text, "Make the same edit in that volume's file, or revert this edit."
    )


def companion_goes_elsewhere(other: Key, node: str) -> Reason:
    text = f"a job mounts it together with {other}, whose place is node {node}"
    return Reason("blocked", "no_node", text, "Give both volumes the same node.")


def shares_a_node(other: Key) -> str:
    return f"its job needs distinct hosts, and the only node that fits has {other}"


def after_companion(other: Key, *, settling: bool) -> Reason:
    return Reason("waiting", "in_turn", f"goes to the node that {other} gets", settling=settling)


def answered_with(have: Volume, other: str) -> str:
    return f"plugin {have.plugin_id} gave the new volume {have.host_path}, which {other} uses"


def not_built(refusal: Refusal, offer: str) -> Reason:
    advice = f"Revert the edit, or use a plugin that keys its folders by DHV_VOLUME_ID. {offer}"
    cause: Cause = "shared_disk" if refusal.obstacle == "not_new" else "cannot_copy"
    return Reason("blocked", cause, refusal.message, advice.strip())


def new_one_not_ready(staged: Live, until: float) -> Reason:
    text = f"the new volume is {staged.state} on its node"
    return Reason("waiting", "unavailable", text, until=until, settling=staged.state == "pending")


def never_ready(staged: Live) -> str:
    return f"the new volume was still {staged.state} after --copy-timeout"


def several_to_clone(source: Key) -> Reason:
    text = f"clone_from: several volumes are named {source}"
    return Reason("blocked", "ambiguous", text, "Name a volume that exists on only one node.")


def source_is_changing(source: Key) -> Reason:
    return Reason("waiting", "in_turn", f"after the change to {source}, which it is a copy of")


# Retired volumes


def forgotten(disk: Volume) -> Reason:
    return Reason("ready", "retired", f"no longer in Nomad; {disk.host_path} is left as it is")


def retired_is_gone(disk: Volume) -> Reason:
    text = f"Nomad no longer has the retired volume; its data was in {disk.host_path}"
    return Reason("blocked", "disk_lost", text, "If that is still there, copy it back by hand.")


def changed_by_hand(retired: Key) -> Reason:
    text = "it was given capabilities or another path since it was set aside"
    advice = (
        f"Delete it by hand, or keep it and run: volward state forget {shlex.quote(str(retired))}"
    )
    return Reason("blocked", "ambiguous", text, advice)


def purge_stranded_advice(have: Volume, retired: Key) -> str:
    return f"{give_up_advice(have)}; {_purge(retired)}"
