"""Telling from the ledger, without the rules, that a CSI volume is as its file left it.

This only saves time. Whatever it does not vouch for is planned in full.
"""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Entry, RemovalPolicy
from volward.model.secrets import masked
from volward.model.spec import Settings, Spec
from volward.model.volume import Volume
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.rules import source

_DEFAULTS = Settings()
# The settings that say nothing until the file is edited or removed.
_DORMANT = (
    "recreate",
    "discard_once",
    "copy",
    "on_remove",
    "grace",
    "restart_jobs",
    "discard_ephemeral_disk",
    "window",
    "max_capacity",
    "exclude",
)
_LEFT_OUT = {name: getattr(_DEFAULTS, name) for name in _DORMANT}


def decide(inputs: PlanInputs, spec: Spec) -> Decision | None:
    key, want = spec.key, spec.volume
    entry, live = inputs.ledger.entries.get(key), inputs.cluster.one(key)
    if key.type != "csi" or entry is None or live is None or not _is_met(want, live.volume):
        return None
    seal = inputs.secrets.seal(want)
    if seal is None or not _are_dormant(spec.settings, entry) or _is_in_doubt(inputs, spec):
        return None
    applied, policy = masked(want), RemovalPolicy.of(spec.settings)
    declared = Entry.new(key, entry.mode, applied).declared(key, spec.path, policy)
    expected = declared.synced(entry.mode, applied, seal, live)
    if entry.differs_from(expected):  # guard: unchanged-is-as-recorded
        return None
    return VolumeContext(inputs, spec, entry, live, entry.mode, seal).in_sync()


def _is_met(want: Volume, have: Volume) -> bool:
    """Nomad has the file's very values, besides what the plugin adds and what it never shows."""
    if 0 < have.capacity < want.capacity_min or bool(want.mount_flags) != bool(have.mount_flags):
        return False
    return want == replace(
        have,
        capacity=0,
        topologies=(),
        external_id=want.external_id and have.external_id,
        context=want.context and have.context,
        secrets=want.secrets,
        mount_flags=want.mount_flags,
    )


def _are_dormant(settings: Settings, entry: Entry) -> bool:
    is_same_mode = settings.mode in (None, entry.mode)
    return is_same_mode and replace(settings, mode=None, **_LEFT_OUT) == _DEFAULTS


def _is_in_doubt(inputs: PlanInputs, spec: Spec) -> bool:
    """Whether anything besides its file, its entry and its record could have a say."""
    return bool(
        inputs.plugin(spec.volume.plugin_id).trouble
        or spec.key.namespace in inputs.cluster.missing_namespaces
        or source.other_default_namespace(inputs, spec)
        or inputs.retired_from(spec.key)
        or inputs.snapshots.of(spec.key)
    )
