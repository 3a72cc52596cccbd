"""Plans, plan IDs, tokens and writes stay what they were in the first release.

The planner of commit e4167b8 made `plans/released.jsonl`, from histories on a model cluster. A line
holds one round's inputs and that planner's results. Never record it with a later planner: people
have reviewed these IDs, and have these tokens in their files. A result that is meant to change is
listed in CORRECTED.
"""

import difflib
import json
from functools import cache
from pathlib import Path

import msgspec
import pytest

from support.recorded import Inputs, shown, steps

# Why a result differs on purpose, and for which cases: a list of their names, each of which must
# differ, or a function of a `Case`, of whose matches at least one must.
CORRECTED = {
    "a host volume's new plugin could take it over, and the plan says so": [
        "host-recreate-blocked-1045.7",
        "host-recreate-blocked-646.11",
        "host-recreate-blocked-793.8",
        "host-recreate-claimed-after-its-intent",
        "host-recreate-paused-38.9",
        "host-recreate-paused-723.5",
        "host-recreate-ready-588.7",
        "host-recreate-waiting-715.11",
        "host-recreate-waiting-918.12",
    ],
    "Nomad judges the constraints before a host volume is erased": [
        "host-recreate-ready-1021.9",
        "host-recreate-ready-852.9",
        "host-recreate-waiting-1021.7",
    ],
    "a stricter on_remove or grace is recorded whatever else goes on": [
        "csi-rename-ready-1040.16",
        "csi-restore-ready-385.13",
        "csi-restore-ready-385.14",
        "host-restore-ready-389.14",
    ],
    "a disk is not handed out while its delete may still land": ["purge-withdrawn"],
    "a mode that stays names the way out": lambda case: "mode stays" in json.dumps(case.plan),
    "NotFound alone does not prove that a disk is gone": [
        "csi-restore-ready-406.20",
        "csi-restore-ready-949.17",
    ],
    "a recreate that has not taken the ID yet builds first": ["csi-recreate-waiting-1071.10"],
    "a swap under the former ID ends, and the rename waits for that": [
        "csi-rename-blocked-649.15",
        "csi-rename-blocked-676.11",
    ],
    "a file that is gone is named, also without --prune": [
        "host-intent-without-file-or-prune",
        "no-decision-1024.29",
    ],
    "a growth that has failed is not said to go ahead": [
        "csi-recreate-failed-997.12",
        "host-recreate-failed-233.16",
    ],
    "a host volume that comes back tells what follows": ["host-restore-ready-606.10"],
    "a note names what it updates": ["host-recreate-blocked-670.15"],
    "a removal that begins forgets an earlier refusal, as a recreate does": [
        "csi-delete-ready-73.11"
    ],
    "a host volume is retired, and never erased at once": [
        "host-create-ready-607.9",
        "host-delete-failed-1188.20",
        "host-delete-ready-607.8",
        "host-recreate-blocked-1086.17",
        "host-recreate-blocked-233.14",
        "host-recreate-ready-1021.14",
        "host-recreate-ready-1167.12",
        "host-recreate-ready-243.6",
        "host-recreate-ready-264.8",
        "host-recreate-ready-341.7",
        "host-recreate-ready-852.10",
        "host-recreate-waiting-122.15",
    ],
    "a disk that was replaced outside volward is blocked": [
        "csi-none-in_sync-150.7",
        "host-none-waiting-120.14",
        "host-recreate-blocked-120.12",
    ],
    "a purged job cannot be stopped": ["host-recreate-waiting-1114.10"],
    "the advice for a shared disk suits the volume's type": [
        "csi-create-ready-898.4",
        "csi-recreate-blocked-702.12",
        "csi-rename-waiting-994.22",
        "host-create-ready-291.12",
        "host-recreate-blocked-671.7",
    ],
}
# The same for the writes alone. These plans, with their IDs and tokens, must be as released.
OTHER_WRITES = {
    "a create is recorded first, so that its disk can be checked": lambda case: any(
        each["action"] == "create" and each["state"] == "ready" and each["type"] == "csi"
        for each in case.plan["volumes"]
    ),
    "so is a rename's new ID, so that a revert can drop it": lambda case: any(
        each["action"] == "rename" and each["state"] == "ready" for each in case.plan["volumes"]
    ),
    "a recreate's intent has a staging ID, and a name that no earlier attempt had": [
        "csi-recreate-ready-1093.9",
        "csi-recreate-ready-22.4",
        "csi-recreate-ready-239.15",
        "csi-recreate-ready-316.5",
        "csi-recreate-ready-394.9",
        "csi-recreate-ready-486.15",
        "csi-recreate-ready-687.13",
        "csi-recreate-ready-82.11",
        "csi-recreate-ready-82.8",
        "fresh-name-taken",
    ],
    "a second ID that is refused fails the swap, which is then undone like any other": [
        "csi-delete-ready-73.8",
        "csi-restore-ready-316.10",
    ],
    "a free disk grows under a second ID first": [
        "csi-expand-ready-1073.11",
        "csi-expand-ready-385.15",
        "csi-expand-ready-410.11",
        "csi-expand-ready-575.17",
        "csi-recreate-blocked-997.13",
        "ignored-flags-and-growth",
    ],
    "volward notes its own register, to tell it from somebody else's create": [
        "csi-restore-ready-273.7",
        "csi-restore-ready-506.9",
        "csi-restore-ready-674.13",
        "csi-restore-ready-795.9",
        "csi-restore-ready-923.11",
        "csi-restore-ready-93.17",
        "rename-from-a-removed-volume.2",
    ],
    "a first pin says that a file in error has not been checked against git's history": [
        "csi-expand-waiting-1054.12",
        "host-none-waiting-130.11",
    ],
}
# Sentences that now tell more, each with what it said before.
REWORDED = {
    '\nTo have volward stop and start it, add:\nvolward { restart_jobs = ["app"] }': "",
    'To hand it over, give its file there on_remove = "retain", and apply that. '
    "Then remove that file, and apply with": "Remove it from those files, and apply them with",
    ", or an empty one if the plugin has lost it": "",
    "Give --copy-image, revert the edit": "Revert the edit",
    ", and no copy job can run until --copy-image names volward's own image": "",
    ', or add copy = "job" to move the files': "",
    "Nomad cannot clone a host volume": "a host volume cannot be copied",
    "a clone cannot change its": "a copy cannot change its",
    "neither a clone nor a snapshot can go between": "no disk can be copied between",
}


class Case(msgspec.Struct):
    name: str
    inputs: Inputs
    plan: dict
    steps: dict


CASES = {
    case.name: case
    for case in msgspec.json.Decoder(Case).decode_lines(
        (Path(__file__).parents[1] / "plans" / "released.jsonl").read_bytes()
    )
}


@cache
def planned(name):
    return CASES[name].inputs.plan()


def recorded_keys(now, then):
    """`now` without the keys that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: recorded_keys(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and then:
        return [recorded_keys(each, then[min(n, len(then) - 1)]) for n, each in enumerate(now)]
    return now


def difference(then, now):
    if then == now:
        return ""
    sides = (json.dumps(each, indent=1).splitlines() for each in (then, now))
    return "\n".join(difflib.unified_diff(*sides, "released", "now", lineterm="", n=6))


def plan_difference(case):
    now = recorded_keys(shown(planned(case.name)), case.plan)
    for volume in now["volumes"]:
        for words, before in REWORDED.items():
            volume["reason"] = volume["reason"].replace(words, before)
    return difference(case.plan, now)


def steps_difference(case):
    found = difference(case.steps, steps(planned(case.name)))
    return found and f"{found}\nnow, in full: {steps(planned(case.name), json.dumps)}"


def chosen(choice):
    return [name for name, case in CASES.items() if choice(case)] if callable(choice) else choice


def assert_unchanged(compare, corrections):
    excused = {name for choice in corrections.values() for name in chosen(choice)}
    changed = {
        name: found
        for name, case in CASES.items()
        if name not in excused and (found := compare(case))
    }
    if changed:
        first = "\n\n".join(f"{name}\n{found}" for name, found in list(changed.items())[:5])
        pytest.fail(f"{first}\n\n{len(changed)} cases differ: {list(changed)}", pytrace=False)


def test_plans_ids_and_tokens_are_as_released():
    assert_unchanged(plan_difference, CORRECTED)


def test_writes_are_as_released():
    assert_unchanged(steps_difference, CORRECTED | OTHER_WRITES)


def test_each_correction_still_changes_its_cases():
    needless = {}
    for cause, choice in (CORRECTED | OTHER_WRITES).items():
        names = chosen(choice)
        same = [n for n in names if not (plan_difference(CASES[n]) or steps_difference(CASES[n]))]
        if same == names or (same and not callable(choice)):
            needless[cause] = same
    assert needless == {}


def test_a_new_key_is_let_through_and_a_lost_key_or_volume_is_not():
    then = {"volumes": [{"id": "db", "state": "ready"}]}
    (volume,) = then["volumes"]
    assert recorded_keys({"volumes": [volume | {"cause": "new"}], "more": 1}, then) == then
    for volumes in ([{"id": "db"}], [], [volume, volume]):
        assert recorded_keys({"volumes": volumes}, then) != then
