"""The log's two forms, its levels, and which commands load its library."""

import re
import subprocess

from support.command import PROGRAM


def imported_by(*arguments, env=None):
    command = [PROGRAM[0], "-X", "importtime", *PROGRAM[1:], *arguments]
    report = subprocess.run(command, env=env, capture_output=True, text=True).stderr
    return set(re.findall(r"\| +([\w.]+)$", report, re.M))


def test_diff_does_not_load_structlog(site):
    site.csi()
    modules = imported_by("diff", site.folder, env=site.env)
    assert modules & {"volward.report.text", "structlog", "rich"} == {"volward.report.text"}
