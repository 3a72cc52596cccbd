"""What single commands log on a cluster."""

import json

from support.command import imported_by


def test_diff_does_not_load_structlog(site):
    site.csi()
    modules = imported_by("diff", site.folder, env=site.env)
    assert modules & {"volward.report.text", "structlog", "rich"} == {"volward.report.text"}


def test_a_single_command_logs_json_only_when_given_a_level(site):
    site.csi()
    assert site.apply().expect(0).err == ""
    site.csi("second")
    logged = map(json.loads, site.apply("--log-level=info").expect(0).err.splitlines())
    assert "volume.step" in {each["event"] for each in logged}


def test_an_apply_with_no_warning_does_not_load_structlog(site):
    site.csi()
    modules = imported_by("apply", site.folder, env=site.env)
    assert (site.ids(), "structlog" in modules) == (["db"], False)
