"""Growing a free CSI disk under a second ID, which no job names.

After an expansion, Nomad writes back the record that it read before it, and so drops any claim
that was made meanwhile. Once the disk has its size, the call on the real ID returns at once.
A claimed volume grows under its own ID, since only that call can grow the mounted file system.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.live import Live
from volward.model.ops import Deregister, Register, Update
from volward.model.volume import GROWTH_PREFIX, Key, Volume, digest, readable
from volward.plan.backends.csi import drivers
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules.sizes import Sizing


def real_size(inputs: PlanInputs, have: Volume) -> int:
    """Return a disk's size, counting a growth under its second ID that its own record lacks."""
    second = _grown_second(inputs, have)
    return second.capacity if second else have.capacity


def sizing(inputs: PlanInputs, have: Volume, asked: Sizing) -> Sizing:
    """Carry a growth under the second ID over to the real ID, even if the edit is reverted."""
    second = None if asked.grows else _grown_second(inputs, have)
    return Sizing(second.sizes, grows=True) if second else asked  # guard: grown-is-recorded


def step_before(ctx: VolumeContext, live: Live, growth: Update) -> Register | Update | None:
    """Return the step under the second ID, or None if the growth itself is to be sent now."""
    have, key = live.volume, _second_key(ctx.key)
    if live.allocations or not drivers.takes_a_repeated_growth(ctx.inputs.plugin(have.plugin_id)):
        return None
    grow = replace(growth, volume=replace(growth.volume, id=key.id, mount_flags=()))
    register = Register(replace(have, id=key.id, secrets=grow.volume.secrets, mount_flags=()))
    if ctx.failure(growth, *Fault) or ctx.failure(register, *Fault):
        return None
    second = ctx.inputs.cluster.one(key)
    if second is None and not ctx.failure(grow, *Fault):
        return register
    return None if second and second.volume.sizes == grow.volume.sizes else grow


def leftovers(inputs: PlanInputs, decisions: Iterable[Decision]) -> Iterator[Proposal]:
    """Drop each second ID whose growth has ended, or has not begun and cannot now."""
    listed = {v.key: v for v in inputs.cluster.csi.volumes if v.id.startswith(GROWTH_PREFIX)}
    if not listed:
        return
    growing = {each.key for each in decisions if any(isinstance(op, Update) for op in each.ops)}
    growing.update(call.key for call in inputs.open_calls)
    owners = [owner_on_its_disk(inputs, second) for second in listed.values()]
    # A second ID whose volume has left its disk can be matched only by trying every entry.
    entries = inputs.ledger.entries.keys()
    for key in (entries & owners if all(owners) else entries) - growing:
        second, live = listed.get(_second_key(key)), inputs.cluster.one(key)
        if second and not (live and key in inputs.specs and _grown_second(inputs, live.volume)):
            yield Proposal(second.key, ops=(Deregister(second, "listed"),))


def owner_on_its_disk(inputs: PlanInputs, volume: Volume) -> Key | None:
    """Return the volume on the same disk whose second ID this volume is, if it is one."""
    others = (each.key for each in inputs.cluster.csi.holding(volume.storage))
    return next((key for key in others if _second_key(key) == volume.key), None)


def _grown_second(inputs: PlanInputs, have: Volume) -> Volume | None:
    """Return the disk's record under its second ID, if that is larger than its own record."""
    if len(inputs.cluster.csi.holding(have.storage)) < 2:
        return None
    live = inputs.cluster.one(_second_key(have.key))
    is_grown = live and live.volume.storage == have.storage and live.volume.capacity > have.capacity
    return live.volume if live and is_grown else None


def _second_key(key: Key) -> Key:
    return key._replace(id=f"{GROWTH_PREFIX}{readable(key.id)}-{digest(key)}")
