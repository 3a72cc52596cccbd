"""The JSON output. Later releases only add keys."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from volward.model.decision import Decision, Plan
from volward.model.progress import Progress

FORMAT_VERSION = 1


def dumps(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=2)


def document(**keys: object) -> str:
    return dumps({"format_version": FORMAT_VERSION, **keys})


def plan(shown: Plan) -> str:
    volumes = [_volume(decision, shown.node_names) for decision in shown.decisions]
    return document(
        plan_id=shown.id,
        revision=shown.revision,
        volumes=volumes,
        problems=shown.problems,
        freeze=shown.freeze,
    )


def _volume(decision: Decision, node_names: Mapping[str, str]) -> dict[str, Any]:
    key = decision.key
    node = {"node": decision.node, "node_name": node_names.get(decision.node, "")}
    return {
        "type": key.type,
        "namespace": key.namespace,
        "id": key.id,
        **(node if key.type == "host" else {}),
        "file": decision.file,
        "mode": decision.mode,
        "action": decision.action,
        "state": decision.state,
        "cause": decision.cause,
        "data": decision.data,
        "means": decision.means,
        **({"progress": _progress(decision.progress)} if decision.progress else {}),
        "reason": decision.explanation,
        "notes": decision.notes,
        "changes": [each.as_json() for each in decision.changes],
        "jobs": decision.jobs,
        "stops": decision.stops,
        **({"rolls": sorted(decision.rolls)} if decision.rolls else {}),
    }


def _progress(told: Progress) -> dict[str, Any]:
    return {"phase": told.phase, "done": told.done, "total": told.total, "seconds_left": told.left}
