"""All that is known of one volume, for `show` and for its page."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from volward.model import history as events
from volward.model.backup import Backup
from volward.model.backup_run import Backups
from volward.model.copy_job import JobKey
from volward.model.decision import HIDDEN_FIELDS, Change
from volward.model.history import Event
from volward.model.live import Live
from volward.model.secrets import masked
from volward.model.snapshot import Catalog, Snapshot, unspent_line
from volward.model.spec import Spec
from volward.model.status import RetiredDisk, Row
from volward.model.units import moment, size
from volward.model.volume import Key, Volume
from volward.plan import fields
from volward.plan.inputs import PlanInputs
from volward.report import backups, history, rows, snapshots, text
from volward.report.phrases import printable

LAST_CHANGES = 10
_USAGE = (
    "used_bytes",
    "available_bytes",
    "used_percent",
    "inodes_used_percent",
    "measured_at",
    "is_shared",
    "counted_at",
)


class Field(NamedTuple):
    name: str
    file: str
    live: str
    differs: bool  # and the plan changes the field


class User(NamedTuple):
    job: str
    state: str


class Detail(Struct, frozen=True):
    row: Row
    is_declared: bool  # if not, `fields` has the file as it was last applied
    fields: list[Field]
    disk: str
    jobs: list[User]
    retired: list[RetiredDisk]
    snapshots: Sequence[Snapshot]
    history: Sequence[Event]  # the latest events, oldest first
    catalog: Catalog
    notes: list[str]
    backups: Sequence[Backup] = ()
    known: Backups = Backups()
    unread: str = ""  # why Nomad could not be asked about the volume
    no_history: str = ""  # why the history could not be read


def detail(inputs: PlanInputs, key: Key, row: Row, past: Iterable[Event]) -> Detail:
    spec, entry = inputs.specs.get(key), inputs.ledger.entries.get(key)
    found = inputs.cluster.observed(key)
    node = key.node or row.node
    lives = found if isinstance(found, tuple) else ()
    live = next((e for e in lives if key.type == "csi" or node in ("", e.volume.node_id)), None)
    file = masked(spec.volume) if spec else entry.applied if entry else None
    have = live.volume if live else None
    retired = inputs.retired_from(key) if key.type == "csi" else inputs.retired_hosts_named(key.id)
    own = (each for each in events.about(past, str(key)) if each.volume.type == key.type)
    return Detail(
        row,
        spec is not None or bool(row.changes),
        _side_by_side(file, have, row.changes, has_file=spec is not None),
        (have.external_id or have.host_path) if have else "",
        _users(inputs, key, live),
        [RetiredDisk.of(each) for each in retired if each.key.namespace == key.namespace],
        inputs.snapshots.of(key),
        list(own)[-LAST_CHANGES:],
        inputs.snapshots,
        [*snapshots.troubles(inputs.snapshots, key), *(_spent_lines(inputs, spec) if spec else ())],
        inputs.backups_of(key),
        inputs.backups,
    )


def _spent_lines(inputs: PlanInputs, spec: Spec) -> list[str]:
    """Return a note for each spent `restore_from`. In a plan it would read as advice to restore."""
    entry = inputs.entry(spec.key)
    spent = entry.restored_from if entry else ()
    in_file = (line for line in spent if line in spec.settings.restore_from)
    return [snapshots.spent(line, unspent_line(line, spent)) for line in in_file]


def _side_by_side(
    file: Volume | None, live: Volume | None, changes: Sequence[Change], *, has_file: bool
) -> list[Field]:
    """Pair the file's fields with Nomad's. A standby has no files, so it uses the changes."""
    asked, had = (dict(_fields(each)) if each else {} for each in (file, live))
    changing = {change.field for change in changes}
    for change in () if has_file else changes:
        if change.field not in HIDDEN_FIELDS:
            asked[change.field] = (
                size(change.new) if isinstance(change.new, int) else change.new or ""
            )
    new_size = next((each.new for each in changes if each.field == "capacity_min"), None)
    if has_file and file and isinstance(new_size, int) and new_size > file.capacity_min:
        # The `grow` block asks for more than the file's own line.
        asked["capacity_min"] = f"{asked['capacity_min'] or 'none'}, grows to {size(new_size)}"
    return [
        Field(name, asked.get(name, ""), had.get(name, ""), name in changing)
        for name in asked | had
        if asked.get(name) or had.get(name)
    ]


def _fields(volume: Volume) -> Iterator[tuple[str, str]]:
    for name in ("name", "plugin_id", "external_id", "node_id", "node_pool", "host_path"):
        yield name, getattr(volume, name)
    for name in ("capacity_min", "capacity_max", "capacity"):
        yield name, size(count) if (count := getattr(volume, name)) else ""
    yield "capability", ", ".join(map(str, volume.capabilities))
    yield "mount_options.fs_type", volume.fs_type
    yield "mount_options.mount_flags", "(set)" if volume.mount_flags else ""
    yield "secrets", ", ".join(sorted(volume.secrets))
    yield "constraint", ", ".join(" ".join(each) for each in fields.own_constraints(volume))
    if request := volume.topology_request:
        wishes = {"required": request.required, "preferred": request.preferred}
        yield "topology_request", json.dumps({k: v for k, v in wishes.items() if v})
    for name in ("parameters", "context"):
        yield from ((f"{name}.{key}", value) for key, value in getattr(volume, name).items())


def _users(inputs: PlanInputs, key: Key, live: Live | None) -> list[User]:
    usage = inputs.usage(key.namespace)
    holders = usage.holders(live.volume, live.allocations) if live else []
    states = {job.id: "names it, and has no allocation on it" for job in usage.jobs_naming(key)}
    for job in usage.jobs.values():
        if not job.active and any(
            (m.type, name) == (key.type, key.id) for m, name in job.requests()
        ):
            is_own = job.is_restarting or inputs.stop_of(JobKey(job.namespace, job.id))
            states[job.id] = "stopped by volward" if is_own else "stopped"
    for job_id in {claim.job for claim in holders}:
        allocations = ", ".join(claim.id[:8] for claim in holders if claim.job == job_id)
        states[job_id or "unknown"] = f"has it, in allocation {allocations}"
    return [User(*each) for each in sorted(states.items())]


def data(shown: Detail) -> dict[str, object]:
    row = shown.row
    return {
        "type": row.type,
        "namespace": row.namespace,
        "id": row.id,
        "file": row.file,
        "state": row.state,
        "action": row.action,
        "cause": row.cause,
        "reason": row.reason,
        "disk": shown.disk,
        "node": row.node,
        "node_name": row.node_name,
        **{name: getattr(row, name) for name in _USAGE},
        "fields": [each._asdict() for each in shown.fields],
        "jobs": [each._asdict() for each in shown.jobs],
        "retired": shown.retired,
        "snapshots": [snapshots.fields(shown.catalog, each) for each in shown.snapshots],
        "backups": [backups.fields(shown.known, each) for each in shown.backups],
        "notes": shown.notes,
        "history": list(map(history.fields, shown.history)),
    }


def lines(shown: Detail, now: float) -> list[str]:
    row = shown.row
    node = f"{row.node_name} ({row.node[:8]})" if row.node else ""
    nodes = {row.node: row.node_name} if row.node_name != row.node else {}
    first, *more = list(rows.lines(row)) or [""]
    facts = [
        ("Volume", f"{row.type} {row.namespace}/{row.id}"),
        ("State", rows.state(row)),
        ("Reason", first),
        *(("", each) for each in more),
        ("File", row.file),
        ("Disk", shown.disk or "none in Nomad"),
        ("Used", rows.usage(row, now) or "not known"),
        ("Node", node),
        *(("Note", each) for each in shown.notes),
    ]
    head = "", "FIELD", "FILE" if shown.is_declared else "LAST APPLIED", "LIVE"
    cells = [("~" * each.differs, each.name, each.file, each.live) for each in shown.fields]
    retired = [
        (r.id, r.disk, size(r.size) if r.size else "", moment(r.since), r.kept_until)
        for r in shown.retired
    ]
    sections: tuple[Sequence[str], ...] = (
        text.table([fact for fact in facts if fact[1]]),
        text.table([head, *cells]) if cells else [],
        text.table([("JOB", "STATE"), *shown.jobs]) if shown.jobs else [],
        text.table([("RETIRED", "DISK", "SIZE", "SINCE", "KEPT UNTIL"), *retired])
        if retired
        else [],
        snapshots.table(shown.snapshots),
        backups.table(shown.known, shown.backups),
        ["LAST CHANGES", *history.lines(shown.history, nodes)] if shown.history else [],
    )
    return [printable(line) for section in sections if section for line in ("", *section)][1:]
