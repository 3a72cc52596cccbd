"""Carries out the backup, restore or upkeep order that Nomad put into the task's secrets folder."""

import os
from pathlib import Path
from typing import assert_never, cast

import msgspec

from volward.copier.restic import backup, restore, tend
from volward.copier.restic.program import Restic
from volward.model.backup_order import BackUp, Order, Restore, Tend


def carry_out(secrets: Path, work: Path, volume: str | None, *, is_host_volume: bool) -> None:
    order = msgspec.json.decode((secrets / "order").read_bytes(), type=cast("type[Order]", Order))
    credentials = msgspec.json.decode((secrets / "credentials").read_bytes(), type=dict[str, str])
    restic = Restic(order.repository.url, credentials, secrets, work)
    restic.check_version()
    folder = os.path.realpath(volume or work)
    match order:
        case BackUp():
            backup.back_up(restic, order, folder, secrets / "signal")
        case Restore():
            restore.restore(restic, order, folder, shares_its_disk=is_host_volume)
        case Tend():
            tend.tend(restic, order)
        case _:
            assert_never(order)
