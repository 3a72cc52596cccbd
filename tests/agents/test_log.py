"""A `diff` on a cluster does not load the log's library."""

from support.command import imported_by


def test_diff_does_not_load_structlog(site):
    site.csi()
    modules = imported_by("diff", site.folder, env=site.env)
    assert modules & {"volward.report.text", "structlog", "rich"} == {"volward.report.text"}
