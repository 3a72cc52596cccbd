"""A database with its data and its log on two CSI volumes, which are of use only from one day."""

import re
from collections import defaultdict

from sandbox import jobs
from support import drivers
from support.service import RESTARTS, expect_no_trace, stops
from support.snapshots import ABLE, data_in

STEMS = "db", "wal"
_ALLOCATION = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class TwoVolumes:
    """`db` and `wal` hold "friday", with snapshots of "monday". With `members` each is a set."""

    def __init__(self, site, members=0, run=None):
        """`run` runs a command of volward with JSON output, if not in this process."""
        self.site, self._members = site, members
        self.plugin_id = drivers.plugin_for(site, abilities=ABLE)
        run = run or (lambda *arguments: site.run(*arguments, "--format=json"))
        indexes = [f"[{index}]" for index in range(members)] or [""]
        self.ids = [stem + index for stem in STEMS for index in indexes]
        self.declare(*STEMS)
        run("apply", site.folder).expect(0)
        self._write("monday")
        taken = {stem: run("snapshot", "create", stem, site.folder).expect(0) for stem in STEMS}
        self.monday = {stem: [each["name"] for each in taken[stem].json] for stem in STEMS}
        self._write("friday")

    def _write(self, text):
        for each in self.ids:
            (self.site.disk(each).folder / "data").write_text(text)

    def declare(self, *stems, **settings):
        settings |= {"per_alloc": {"count": self._members}} if self._members else {}
        for stem in stems:
            self.site.csi(stem, plugin_id=self.plugin_id, volward=RESTARTS | settings)

    def go_back(self, *stems):
        for stem in stems or STEMS:
            self.declare(stem, restore_from=self.monday[stem])

    def submit(self):
        mounts = {stem: jobs.mount(stem, PerAlloc=bool(self._members)) for stem in STEMS}
        self.site.cluster.submit(jobs.user("app", mounts, count=self._members or 1), self.site.ns)

    def start(self):
        self.submit()
        self.site.running(count=self._members or 1)
        return self

    @property
    def days(self):
        return {data_in(self.site.disk(each)) for each in self.ids}

    @property
    def stops(self):
        return stops(self.site)

    def expect_running_on(self, day):
        """The job runs on that day's disks, and no allocation has ever mounted two days."""
        site = self.site
        assert self.days == {day}, f"the volumes hold {self.days}"
        site.running(count=self._members or 1)
        assert {data_in(disk) for disk in site.disks() if disk.mounts} == {day}
        by_name, mounted = {disk.name: data_in(disk) for disk in site.disks()}, defaultdict(set)
        for call in site.calls("NodePublishVolume"):
            mounted[_ALLOCATION.findall(call.request.target_path)[-1]].add(by_name[call.disk])
        assert mounted
        assert all(len(days) == 1 for days in mounted.values()), "an allocation has run on a mix"
        expect_no_trace(site)
