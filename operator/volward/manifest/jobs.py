"""Finds the volumes that a job file mounts. Job files are HCL2, so python-hcl2 reads them as is.

A file that cannot be parsed is skipped, and so is any value that is an expression.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from volward.manifest.document import JOB, Document
from volward.model.spec import MAX_MEMBERS, Problem
from volward.model.usage import Group, Job, Mount
from volward.model.volume import Capability
from volward.source.tree import File

MAX_CHARACTERS = 128 * 1024  # the parser takes 300 bytes of memory for each character
_VOLUME_BLOCK = re.compile(r'^[ \t]*volume[ \t]+"([^"\n]*)"', re.M)
_JOB_BLOCK = re.compile(r'^[ \t]*job[ \t]+"([^"\n]*)"', re.M)
_ID = re.compile(r'(?:"ID"[ \t]*:|\bid[ \t]*=)[ \t]*"([^"\n]*)"')
_STICKY = "Nomad refuses per_alloc with sticky; drop sticky: each index keeps its own volume"
_CANARY = "Nomad refuses per_alloc with canaries; set canary = 0 and roll with max_parallel"
Body = dict[str, Any]


class JobFile(NamedTuple):
    job: Job
    lines: dict[Mount, int]
    problems: list[Problem]
    actions: dict[str, set[str] | None]  # by group; None where blocks are generated


def read(file: File, namespace: str) -> JobFile | None:
    try:
        doc = Document(file.shown, file.read())
    except OSError:
        return None
    if (
        len(doc.text) > MAX_CHARACTERS
        or not JOB.search(doc.text)
        or not _VOLUME_BLOCK.search(doc.text)
    ):
        return None
    name, body = next(_blocks(_parse(doc.text), "job"), ("", {}))
    namespace = body.get("namespace", namespace)
    if not _is_plain(namespace):
        return None
    offsets: dict[str, list[int]] = {}
    for found in _VOLUME_BLOCK.finditer(doc.text):
        offsets.setdefault(found[1], []).append(found.start())
    groups, lines, actions = [], {}, {}
    for group_name, group in _blocks(body, "group"):
        mounts = []
        for label, block in _blocks(group, "volume"):
            offset = (offsets.get(label) or [0]).pop(0)
            if mount := _mount(label, block):
                mounts.append(mount)
                lines[mount] = doc.line(offset)
                for refused, message in (
                    (mount.sticky, _STICKY),
                    (_has_canaries(body, group), _CANARY),
                ):
                    if mount.per_alloc and refused:
                        doc.warn(offset, message)
        tasks = [task for _, task in _blocks(group, "task")]
        is_generated = any("dynamic" in each for each in (group, *tasks))
        declared = {action for task in tasks for action, _ in _blocks(task, "action")}
        actions[group_name] = None if is_generated else declared
        count = group.get("count", 1)
        groups.append(
            Group(
                group_name,
                min(count, MAX_MEMBERS + 1) if isinstance(count, int) else 1,
                tuple(mounts),
            )
        )
    return JobFile(Job(namespace, name, tuple(groups)), lines, doc.problems, actions)


def names(file: File) -> list[str]:
    """Return the job IDs that a job file may declare, even if the file cannot be parsed."""
    try:
        text = Document(file.shown, file.read()).text
    except OSError:
        return []
    if found := _JOB_BLOCK.findall(text):
        return [*found, *_ID.findall(text)]
    return _ID.findall(text) if '"TaskGroups"' in text else []


def _parse(text: str) -> Body:
    import hcl2

    options = hcl2.SerializationOptions(
        strip_string_quotes=True, explicit_blocks=False, with_comments=False
    )
    try:
        parsed: Body = hcl2.loads(text + "\n", serialization_options=options)
    except Exception:  # the parser raises many kinds, and their messages quote the file
        return {}
    return parsed


def _bodies(parent: Body, kind: str) -> list[Body]:
    found = parent.get(kind)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _blocks(parent: Body, kind: str) -> Iterator[tuple[str, Body]]:
    for block in _bodies(parent, kind):
        yield from ((label, body) for label, body in block.items() if isinstance(body, dict))


def _is_plain(value: object) -> bool:
    return isinstance(value, str) and "${" not in value and "[[" not in value


def _mount(label: str, block: Body) -> Mount | None:
    kind, source, per_alloc = (
        block.get("type", "host"),
        block.get("source"),
        block.get("per_alloc", False),
    )
    if not (_is_plain(kind) and _is_plain(source) and isinstance(per_alloc, bool)):
        return None
    modes = (block.get(key) for key in ("access_mode", "attachment_mode"))
    capability = Capability(*(str(mode) if _is_plain(mode) else "" for mode in modes))
    return Mount(label, kind, str(source), per_alloc, block.get("sticky") is True, capability)


def _has_canaries(job: Body, group: Body) -> bool:
    counts = [
        u["canary"] for u in (*_bodies(job, "update"), *_bodies(group, "update")) if "canary" in u
    ]
    return bool(counts) and isinstance(counts[-1], int) and counts[-1] > 0
