"""Reads cases on standard input, and writes each with the results of the planner beside it.

To add a case to `released.jsonl`, run this at the commit that brought that file, whose planner is
the release's. docs/testing.md has the commands.
"""

import json
import sys

import msgspec

from support.recorded import Inputs, plain, shown, steps


def record(name, inputs):
    result = inputs.plan()
    case = {"name": name, "inputs": plain(inputs), "plan": shown(result), "steps": steps(result)}
    return json.dumps(case, separators=(",", ":"))


if __name__ == "__main__":
    for case in map(json.loads, sys.stdin):
        print(record(case["name"], msgspec.convert(case["inputs"], Inputs)))
