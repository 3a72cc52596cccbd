"""What a file's sizes ask of a live volume. Nothing here ever shrinks a volume."""

from typing import NamedTuple

from volward.model.decision import Reason
from volward.model.live import Plugin
from volward.model.units import size
from volward.model.volume import Volume
from volward.plan import reasons


class Sizing(NamedTuple):
    sizes: tuple[int, int]  # to send with any update
    grows: bool = False
    too_large: bool = False  # the disk is above capacity_max
    note: str = ""
    trouble: Reason | None = None


def csi(want: Volume, have: Volume, plugin: Plugin) -> Sizing:
    least, most = want.sizes
    if want.sizes in ((0, 0), have.sizes):
        return Sizing(have.sizes, trouble=_undersized(want, have))
    if 0 < most < have.capacity:
        return Sizing(have.sizes, too_large=True)
    if least <= have.capacity:
        return Sizing(want.sizes, note=_stays(have))
    if not plugin.can_expand and not plugin.trouble:
        if not have.capacity:
            return Sizing(
                have.sizes, note=f"plugin {plugin.id} has no sizes, so they are not applied"
            )
        return Sizing(have.sizes, trouble=reasons.cannot_expand(plugin.id, have))
    if least <= have.capacity_min and not have.capacity:
        # Nomad would take any new pair for a growth, and the real size is not known.
        return Sizing(have.sizes, note=_stays(have))
    return Sizing(want.sizes, grows=True)


def host(want: Volume, have: Volume, applied: Volume | None) -> Sizing:
    # Every update runs the plugin again, and a minimum below the real size would shrink the volume.
    floor = have.capacity or have.capacity_min
    kept = max(have.capacity_min, floor), max(have.capacity_max, floor)
    least, most = want.sizes
    lowest = max(least, floor)  # guard: host-never-shrinks
    raised = lowest, max(most, floor)
    if want.sizes in ((0, 0), have.sizes):
        return Sizing(kept, trouble=_undersized(want, have))
    if raised == have.sizes and applied and applied.sizes == want.sizes:
        return Sizing(kept, note=_stays(have))
    if most < have.capacity:
        return Sizing(kept, too_large=True)
    if least > floor:
        return Sizing(want.sizes, grows=True)
    return Sizing(raised, note=_stays(have))


def _undersized(want: Volume, have: Volume) -> Reason | None:
    return reasons.undersized(want, have) if 0 < have.capacity < want.capacity_min else None


def _stays(have: Volume) -> str:
    now = f": it stays at {size(have.capacity)}" if have.capacity else ""
    return f"nothing grows or shrinks{now}"
