"""Which commit last changed a file."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import IO

from volward.model.history import Commit
from volward.source.commits import MAX_PATHSPECS
from volward.source.git import GitError, Repository
from volward.source.tree import valid_text

_MOST_COMMITS = 10_000
_LONGEST = 100


def last_edits(
    repo: Repository, prefix: str, revision: str, paths: Collection[str], word: str
) -> dict[str, Commit]:
    """Return the commit that last changed each path, leaving out those that git cannot find.

    `prefix` is what precedes the repository's own path in each of `paths`.
    """
    wanted = {path.removeprefix(prefix): path for path in paths if path.startswith(prefix)}
    found: dict[str, Commit] = {}
    options = "-z", "--no-renames", "--no-show-signature", "--name-only", "--format=/%H %aN%n%s"
    pickaxe = [f"-G{word}"] if word else []
    only = list(wanted) if len(wanted) <= MAX_PATHSPECS else []
    # A partial clone lacks the blob of a .mailmap.
    log = (
        "-c",
        "mailmap.blob=",
        "log",
        *options,
        *pickaxe,
        f"--max-count={_MOST_COMMITS}",
        "--end-of-options",
        revision,
        "--",
        *only,
    )
    with suppress(GitError), repo.start("--literal-pathspecs", *log) as process:
        assert process.stdout
        commit = Commit("")
        for field in _fields(process.stdout):
            if field.startswith("/"):  # a commit's header: no path starts with a slash
                head, _, subject = field[1:].partition("\n")
                commit_id, _, author = head.partition(" ")
                commit = Commit(commit_id, author[:_LONGEST], subject[:_LONGEST])
            elif path := wanted.pop(field.removeprefix("\n"), None):
                found[path] = commit
            if not wanted:
                break
        process.kill()
    return found


def _fields(stream: IO[bytes]) -> Iterator[str]:
    rest = b""
    while chunk := os.read(stream.fileno(), 1 << 16):
        *fields, rest = (rest + chunk).split(b"\0")
        yield from (valid_text(os.fsdecode(each)) for each in fields)
