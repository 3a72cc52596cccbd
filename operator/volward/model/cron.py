"""A cron expression as Nomad's `periodic` reads it, rewritten so that cronsim reads it alike.

cronsim follows Debian's cron, which differs from Nomad in the two fields for days.
"""

import re

SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_WEEKDAYS = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"]
_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_WEEKDAY_SPAN = re.compile(r"0*([0-7])(?:-0*([0-7]))?(/[0-9]+)?")
_RANGE_TO_SUNDAY = re.compile(r"(?!0-7)[0-7]-0*[07](/[0-9]+)?")


def plain_cron(cron: str) -> str:
    """Return the expression in cronsim's terms. Invalid parts are left for cronsim to refuse."""
    fields = _fields(cron)
    if len(fields) == 5:
        # Nomad joins the two fields with "or" unless one is `*`, and cronsim unless one starts so.
        fields[2] = fields[2].replace("*/", "1-31/")
        fields[4] = ",".join(map(_weekday_span, fields[4].replace("*/", "0/").split(",")))
    return " ".join(fields)


def has_range_to_sunday(cron: str) -> bool:
    """Whether a range of weekdays ends on Sunday, and so does not mean what it seems to."""
    return any(map(_RANGE_TO_SUNDAY.fullmatch, _fields(cron)[4].split(",")))


def has_padded_weekday(cron: str) -> bool:
    """Whether a weekday is one of 01 to 06, all of which Nomad takes for Sunday."""
    return bool(re.search(r"(^|[,-])0[1-6]", _fields(cron)[4]))


def _fields(cron: str) -> list[str]:
    """Split the expression, with numbers for names, and `*` for any list that has a wildcard."""
    written = SHORTHANDS.get(cron.strip().lower(), cron).lower().split()
    fields = ["*" if {"*", "?"} & set(each.split(",")) else each for each in written]
    if len(fields) == 5:
        fields[3:] = _numbered(fields[3], _MONTHS, 1), _numbered(fields[4], _WEEKDAYS, 0)
    return fields


def _numbered(field: str, names: list[str], first: int) -> str:
    for number, name in enumerate(names, first):
        field = re.sub(f"(?<![a-z0-9])({name}|{name[:3]})(?![0-9])", str(number), field)
    return field


def _weekday_span(entry: str) -> str:
    """Rewrite a range of weekdays as Nomad reads it: 7 is 0, and none goes past Saturday."""
    found = _WEEKDAY_SPAN.fullmatch(entry)
    if not found or not (found[2] or found[3]):
        return entry
    return f"{int(found[1]) % 7}-{int(found[2] or 0) % 7 or 6}{found[3] or ''}"
