"""What `validate` says of a `backup` block."""

import pytest

from support.command import run

GOOD = 'repository = "s3:https://s3.example.com/backups"\ncredentials = "storage/backup"'


@pytest.fixture
def validate(tmp_path):
    def validate(block):
        head = 'id = "db"\nname = "db"\ntype = "csi"\nplugin_id = "p"\ncapacity_min = "1GiB"\n'
        modes = 'access_mode = "single-node-writer"\nattachment_mode = "file-system"'
        settings = f"volward {{\nbackup {{\n{block}\n}}\n}}\n"
        (tmp_path / "db.hcl").write_text(f"{settings}{head}capability {{\n{modes}\n}}\n")
        return run("validate", tmp_path)

    return validate


def with_repository(url):
    return f'repository = "{url}"\ncredentials = "storage/backup"'


@pytest.mark.parametrize(
    "block",
    [
        "",
        f'{GOOD}\ncron = "0 3 * * *"\nkeep {{\ndaily = 7\nweekly = 4\n}}\nallow_changes = true',
        f'{GOOD}\nverify {{\nevery = "7d"\nimage = "db-tools:1"\ncommand = ["check", "/data"]\n}}',
        with_repository("sftp:backup@nas.example.com:/srv/restic"),
        with_repository("sftp://backup@nas.example.com:2222//srv/restic"),
        with_repository("rest:https://nas.example.com:8000/"),
    ],
)
def test_is_valid(validate, block):
    assert "warning" not in validate(block).expect(0).out


@pytest.mark.parametrize(
    ("block", "line", "words"),
    [
        ('credentials = "storage/backup"', 2, "needs a repository"),
        ('repository = "b2:bucket"', 2, "needs credentials"),
        (with_repository("rest:https://me:hunter2@nas.example.com/"), 3, "holds a password"),
        (with_repository("/srv/backups"), 3, "would vanish with the job"),
        (with_repository("https://s3.example.com/b"), 3, "begins with one of s3:"),
        ('repository = "b2:b"\ncredentials = "volward/default/key"', 4, "under volward/"),
        (f"{GOOD}\nkeep = 7", 5, "keep { last = 7 }"),
        (f"{GOOD}\nkeep {{ dayly = 7 }}", 5, "daily"),
        (f"{GOOD}\nkeep {{ daily = -1 }}", 5, "daily"),
        (f'{GOOD}\nverify {{ image = "db-tools:1" }}', 5, "needs a command"),
        (f"{GOOD}\nverify {{ command = [] }}", 5, "is empty"),
        (f'{GOOD}\ncron = "0 3 * *"', 5, "cron"),
    ],
)
def test_is_an_error_at_its_line(validate, block, line, words):
    result = validate(block).expect(2)
    said = result.out + result.err
    assert (f"db.hcl:{line}:" in said, words in said, "hunter2" in said) == (True, True, False), (
        said
    )
