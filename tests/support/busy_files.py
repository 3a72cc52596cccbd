"""A job that keeps writing to one file of its volume, and the time for which it was down."""

from sandbox import jobs
from sandbox.cluster import eventually

_REWRITES = """
cd "$NOMAD_ALLOC_DIR/disk"
trap exit INT TERM
while :; do
  dd if=/dev/urandom of=hot bs=1M count="$0" conv=notrunc status=none
  sleep 1 & wait
done
"""


class BusyFiles:
    """The job `app`, which rewrites the file `hot` of so many MiB each second."""

    def __init__(self, site, kind, mib):
        self._site = site
        volume = jobs.mount(site.name("db") if kind == "host" else "db", kind)
        self.spec = jobs.on_volume("app", volume, _REWRITES, str(mib))

    def start(self):
        self._site.cluster.submit(self.spec, self._site.ns)
        self.await_ready()

    def stop(self):
        self._site.release()

    def await_ready(self):
        def has_started():
            return self._events()[-1].keys() & {"Started", "Killing"} == {"Started"}

        eventually(has_started, "the task's start")

    def last_outage(self):
        """Return the seconds from Nomad's signal to the last task until the start of this one."""
        self.await_ready()
        *_, earlier, present = self._events()
        return (present["Started"] - earlier["Killing"]) / 1e9

    def _events(self):
        """For each allocation, oldest first, the time of its task's first event of each type."""
        every = sorted(self._site.get("job/app/allocations"), key=lambda a: a["CreateIndex"])
        tasks = ((each["TaskStates"] or {}).get("app", {}) for each in every)
        return [{e["Type"]: e["Time"] for e in reversed(t.get("Events") or ())} for t in tasks] or [
            {}
        ]
