"""The `backup` block."""

import re

from volward.manifest import schedule, values
from volward.manifest.document import Document
from volward.manifest.syntax import Item
from volward.model.backup import BackupRule, Keep, Verify

_FLAGS = ("allow_changes", "stop_jobs")
_KEYS = ("repository", "credentials", *schedule.KEYS, *_FLAGS)
_BACKENDS = ("s3", "rest", "sftp", "b2", "azure", "gs", "swift", "rclone")
_HAS_PASSWORD = re.compile(r"[a-z0-9]+:(?:[a-z]+:)?(?://)?(?!//)[^/@:]*:(?!//)[^@]*@")
_VARIABLE = re.compile(r"[A-Za-z0-9_~-]+(/[A-Za-z0-9_~-]+)*")
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*")
_MAX_URL, _MAX_VARIABLE, _MAX_IMAGE, _MAX_COMMAND = 500, 128, 255, 4096
_MAX_KEEP, _MAX_DAYS = 1000, 3650


def read(doc: Document, block: Item) -> BackupRule | None:
    """Return None for an empty block, which opts out of the backups that a volward.hcl asks for."""
    problems_before = len(doc.problems)
    items = values.single_values(doc, block, _KEYS, others=("keep", "verify"))
    if not items:
        return None
    rule = BackupRule(
        _repository(doc, items["repository"]) if "repository" in items else "",
        _credentials(doc, items["credentials"]) if "credentials" in items else "",
        schedule.read(doc, items),
        _keep(doc, items["keep"]) if "keep" in items else None,
        _verify(doc, items["verify"]) if "verify" in items else Verify(),
        *(name in items and values.boolean(doc, items[name]) for name in _FLAGS),
    )
    if len(doc.problems) > problems_before:
        return rule  # a key that seems to be missing may only be misspelt
    if not rule.url:
        doc.error(block.offset, 'backup needs a repository, such as "s3:https://HOST/BUCKET"')
    elif not rule.credentials:
        advice = "the path of a Nomad Variable with the item RESTIC_PASSWORD"
        doc.error(block.offset, f"backup needs credentials: {advice}")
    elif rule.keep and not rule.schedule:
        doc.warn(items["keep"].offset, "keep deletes only scheduled backups; add cron or every")
    return rule


def _repository(doc: Document, item: Item) -> str:
    """Return the repository's URL. No message repeats the URL, since it may hold a password."""
    url = values.verbatim(doc, item).strip()
    backend, _, place = url.partition(":")
    if _HAS_PASSWORD.match(url):
        advice = "move it to the credentials, as RESTIC_REST_PASSWORD for a REST server"
        doc.error(item.offset, f"repository holds a password; {advice}")
    elif backend == "local" or url.startswith(("/", ".", "~")):
        advice = "serve the folder with rest-server or over sftp"
        doc.error(item.offset, f"a folder as repository would vanish with the job; {advice}")
    elif backend not in _BACKENDS or not place:
        doc.error(item.offset, f"repository begins with one of {':, '.join(_BACKENDS)}:")
    elif len(url) > _MAX_URL or not url.isprintable() or "${" in url:
        doc.error(item.offset, f"repository is plain text of up to {_MAX_URL} characters")
    else:
        return url.rstrip("/")
    return ""


def _credentials(doc: Document, item: Item) -> str:
    path = values.verbatim(doc, item)
    if not _VARIABLE.fullmatch(path) or len(path) > _MAX_VARIABLE:
        doc.error(item.offset, 'credentials takes the path of a Variable, as in "storage/backup"')
    elif path.startswith(("volward/", "nomad/")):
        doc.error(item.offset, "credentials cannot be a Variable under volward/ or nomad/")
    return path


def _keep(doc: Document, block: Item) -> Keep | None:
    if not values.is_block(block):
        doc.error(block.offset, "keep is a block here; write keep { last = 7 } or { daily = 7 }")
        return None
    items = values.single_values(doc, block, Keep.__struct_fields__)
    counts = {name: values.count(_MAX_KEEP, doc, item) for name, item in items.items()}
    return Keep(**counts) if counts else None


def _verify(doc: Document, block: Item) -> Verify:
    items = values.single_values(doc, block, ("every", "image"), others=("command",))
    every = values.duration(_MAX_DAYS, doc, items["every"]) if "every" in items else 0.0
    image = values.verbatim(doc, items["image"]) if "image" in items else ""
    command = values.strings(doc, items["command"]) if "command" in items else ()
    if "image" in items and not (_IMAGE.fullmatch(image) and len(image) <= _MAX_IMAGE):
        doc.error(items["image"].offset, 'image takes a container image, as in "db-tools:1"')
    elif image and "command" not in items:
        doc.error(items["image"].offset, 'image needs a command, as in ["check", "/data"]')
    if command and (not command[0] or sum(map(len, command)) > _MAX_COMMAND):
        advice = f"a program and its arguments, of up to {_MAX_COMMAND:,} characters in all"
        doc.error(items["command"].offset, f"command takes {advice}")
    elif "command" in items and items["command"].value == []:
        doc.error(items["command"].offset, "command is empty; name a program, or remove it")
    return Verify(every, image, command)
