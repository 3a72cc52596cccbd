"""The events of the history, for people and for programs."""

from collections.abc import Iterator, Mapping, Sequence

from volward.model.history import Event, JobStop
from volward.model.restart import stopped_part
from volward.model.units import duration, moment
from volward.report import phrases
from volward.report.phrases import printable

_DATA = {
    ("copied", "clone"): "the data was copied by the plugin's clone",
    ("copied", "snapshot"): "the data was copied by way of a snapshot",
    ("copied", "job"): "the data was copied by a job, and verified",
    ("retired", "snapshot"): "the data is as in the snapshot",
    ("retired", "job"): "the data is as in the backup",
}


def fields(event: Event) -> dict[str, object]:
    return {
        "time": event.time,
        "type": event.volume.type,
        "namespace": event.volume.namespace,
        "id": event.volume.id,
        "action": event.action,
        "state": event.state,
        "cause": event.cause,
        "revision": event.revision,
        "author": event.author,
        "subject": event.subject,
        "by": event.by,
        "began": event.began,
        "changes": [each.as_json() for each in event.changes],
        "reason": event.reason,
        "data": event.data,
        "means": event.means,
        "files": event.copied and event.copied.files,
        "bytes": event.copied and event.copied.size,
        "disk": event.disk,
        "old_disk": event.old_disk,
        "retired_as": event.retired_as,
        "purged": event.purged,
        "stops": [_stop(each) for each in event.stops],
    }


def outcome(event: Event) -> str:
    if (
        event.state == "done"
        and event.action == "delete"
        and (event.purged or event.data == "retired")
    ):
        return "old disk purged" if event.purged else "retired"
    if event.state == "done":
        return phrases.past(event.action)
    return f"{event.action} {'undone' if event.state == 'in_sync' else event.state}"


def details(event: Event) -> Iterator[str]:
    """Yield what changed, what became of the data and the jobs, and who asked for the change."""
    is_by_grow = (event.action, event.cause) == ("expand", "full")
    yield from () if is_by_grow else map(phrases.change, event.changes)
    is_copy = (event.action, event.data) == ("recreate", "copied")
    is_said_below = (event.action == "expand" and not is_by_grow) or is_copy or event.purged
    if event.reason and not (is_said_below and event.state == "done"):
        yield event.reason
    yield from _consequences(event)
    if event.retired_as:
        yield f"the old disk {event.old_disk} was kept as {event.retired_as}"
    if event.author:
        yield f"commit {event.revision[:12]} by {event.author}: {event.subject}"
    at = f" at commit {event.revision[:12]}" if event.revision and not event.author else ""
    if event.by:
        yield f"begun by {event.by}{at}"


def line(event: Event) -> str:
    """Return an event as one short line, for a notification."""
    what = ", ".join(map(phrases.change, event.changes)) or ("" if event.purged else event.reason)
    what = event.reason if (event.cause, event.state) == ("full", "done") else what
    who = [f"{event.revision[:7]} by {event.author}"] if event.author else []
    told = "; ".join(filter(None, (what[:90], *_consequences(event), *who)))
    return f"{event.volume} {outcome(event)}: {told}"


def _consequences(event: Event) -> Iterator[str]:
    if event.purged:
        yield f"{event.purged} is deleted for good" if event.state == "done" else event.purged
    elif told := _DATA.get((event.data, event.means)):
        yield f"{told}: {event.copied}" if event.copied else told
    elif event.data == "erased":
        yield "the data is GONE"
    elif event.data == "retired" and event.action != "delete":
        yield "it started EMPTY"
    for each in event.stops:
        took = duration(max(1, round(each.seconds)))
        yield f"job {stopped_part(each.job, each.member)} was down for {took}"


def _stop(stop: JobStop) -> dict[str, object]:
    member = {"member": stopped_part(stop.job, stop.member)} if stop.member else {}
    return {"job": stop.job, **member, "since": stop.since, "seconds": stop.seconds}


def lines(events: Sequence[Event], nodes: Mapping[str, str]) -> list[str]:
    found = []
    for event in events:
        name = phrases.name(event.volume, nodes)
        found.append(f"{moment(event.time)}  {outcome(event)}  {event.volume.type} {name}")
        found += (f"    {each}" for each in details(event))
    return list(map(printable, found))
