"""The model cluster with a history, which must tell once of each disk that jobs could mount."""

from collections import Counter

from support.watched_changes import Watched
from volward.plan import history

_TICK = 0.001  # no two plans have the same time


class KeepsHistory:
    """For a model: saves the history before the steps of each plan, as a reconciler does."""

    def __init__(self, *arguments):
        self.begun = {}
        self.batches = []  # the events that each plan has ended
        self.saves = 0
        super().__init__(*arguments)

    @property
    def events(self):
        return [each for batch in self.batches for each in batch]

    def plan_to_carry_out(self, inputs):
        plan = super().plan_to_carry_out(inputs)
        news = history.advance(inputs, plan, self.begun, (), "model")
        self.begun = {key: each for key, each in (self.begun | news.begun).items() if each}
        self.batches += [[each.event for each in news.ended]] if news.ended else []
        self.saves += bool(news.begun) + bool(news.ended)
        self.now += _TICK
        return plan


class WatchedWithHistory(KeepsHistory, Watched):
    def __init__(self):
        self._arrivals = []  # a volume's name, and the ID of a disk that it has got
        super().__init__()

    def _enters_service(self, name, disk):
        super()._enters_service(name, disk)
        named = (each for each in self.volumes.values() if each.key.id == name)
        self._arrivals += [(name, v.disk_id) for v in named if self.disks[v.storage[1]] is disk]

    def expect_each_disk_told_once(self):
        made = [e for e in self.events if e.action in ("create", "recreate")]
        done = Counter((e.volume.id, e.disk) for e in made if e.state == "done")
        assert done == Counter(self._arrivals), "\n".join(map(str, self.events))
