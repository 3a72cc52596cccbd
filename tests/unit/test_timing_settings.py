"""How `restart_jobs`, `window` and `max_capacity` are read, and what `validate` says of them."""

import pytest

from support import command
from support.files import csi_file
from volward.manifest.loader import Loader
from volward.model.schedule import Schedule, Window
from volward.source import folder

LINE = csi_file().count("\n") + 2


def write(tmp_path, body):
    (tmp_path / "db.hcl").write_text(f"{csi_file()}volward {{\n{body}\n}}\n")


def settings(tmp_path):
    (spec,) = Loader("default").load(folder.read([str(tmp_path)])).specs
    return spec.settings


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('window { cron = "0 2 * *"  duration = "4h" }', "cron takes five fields"),
        ('window { cron = "0 25 * * 6"  duration = "4h" }', "bad hour"),
        ('window { cron = "0 2 30 2 *"  duration = "4h" }', "never comes"),
        ('window { cron = "0 2 * * 6"  duration = "4 hours" }', "duration is not a duration"),
        ('window { cron = "0 2 * * 6"  duration = 4 }', "duration is not a duration"),
        ('window { cron = "0 2 * * 6"  duration = "0" }', "duration is at least"),
        ('window { cron = "0 2 * * 6" }', "window needs two keys"),
        ('window { duration = "4h" }', "window needs two keys"),
        ('window { every = "1d"  duration = "4h" }', "unknown key every"),
        ('window { cron = "@daily"  duration = "4h"  time_zone = "Berlin" }', "Europe/Berlin?"),
        ('window = "0 2 * * 6"', "window is a block"),
        ('max_capacity = "2 terabytes"', "is not a size"),
        ("max_capacity = 2", "with its unit"),
        ('max_capacity = ""', "with its unit"),
        ('restart_jobs = ["prod/postgres"]', "without a /"),
        ('restart_jobs = "postgres, backup"', "takes the IDs of jobs"),
        ("restart_jobs = true", "takes the IDs of jobs"),
        ('restart_job = ["postgres"]', "did you mean restart_jobs?"),
    ],
)
def test_a_bad_value_is_an_error_with_file_and_line(tmp_path, body, words):
    write(tmp_path, body)
    (problem,) = command.run("validate", tmp_path, "--format=json").expect(2).json["problems"]
    assert (problem["file"].endswith("db.hcl"), problem["line"]) == (True, LINE)
    assert words in problem["message"]


def test_a_file_overrides_or_lifts_what_its_folder_sets(tmp_path):
    window = 'window { cron = "0 2 * * 6"  duration = "4h"  time_zone = "Europe/Berlin" }'
    defaults = f'volward {{\n{window}\nmax_capacity = "2TiB"\nrestart_jobs = "a"\n}}\n'
    (tmp_path / "volward.hcl").write_text(defaults)
    write(tmp_path, "")
    found = settings(tmp_path)
    weekly = Window(Schedule("0 2 * * 6", time_zone="Europe/Berlin"), 4 * 3600, inherited=True)
    assert (found.window, found.max_capacity, found.restart_jobs) == (weekly, 2 << 40, ("a",))

    write(tmp_path, 'window {}\nmax_capacity = "4TiB"\nrestart_jobs = []')
    found = settings(tmp_path)
    assert (found.window, found.max_capacity, found.restart_jobs) == (None, 4 << 40, ())


@pytest.mark.parametrize(
    ("job_file", "warning"),
    [
        ('job "postgres" {\n}\n', None),
        ('job "db" {\n  id = "postgres"\n  broken {\n', None),
        ('{"Job": {"ID": "postgres", "TaskGroups": []}}', None),
        ('job "postgress" {\n}\n', "postgres (did you mean postgress?), which no job file"),
        ('job "web" {\n}\n', "postgres, which no job file here has"),
        ("", None),  # the job files are kept elsewhere
    ],
)
def test_validate_warns_of_a_name_that_no_job_file_has(tmp_path, job_file, warning):
    write(tmp_path, 'restart_jobs = ["postgres"]')
    (tmp_path / ("job.json" if job_file.startswith("{") else "job.nomad.hcl")).write_text(job_file)
    problems = command.run("validate", tmp_path, "--format=json").expect(0).json["problems"]
    assert [(p["line"], warning in p["message"]) for p in problems] == [(LINE, True)] * bool(
        warning
    )
