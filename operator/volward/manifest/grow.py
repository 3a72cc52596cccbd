"""The `grow` block."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from volward.manifest import values
from volward.manifest.document import Document
from volward.manifest.syntax import Item
from volward.model.fullness import Grow
from volward.model.spec import Spec

_PERCENT = re.compile(r"([0-9]{1,4}(?:\.[0-9]{1,3})?) ?%")
_MOST_ABOVE, _MOST_BY, _MAX_REST_DAYS = 99, 1000, 366


def read(doc: Document, block: Item) -> Grow | None:
    """Return None for an empty block, which opts out of the growth that a volward.hcl asks for."""
    items = values.single_values(doc, block, ("above", "by", "rest"))
    rule = Grow()
    if "above" in items:
        rule = replace(rule, above=_percent(doc, items["above"], _MOST_ABOVE))
    if "by" in items and "%" in values.verbatim(doc, items["by"]):
        rule = replace(rule, by_percent=_percent(doc, items["by"], _MOST_BY))
    elif "by" in items:
        rule = replace(rule, by_bytes=_step(doc, items["by"]))
    if "rest" in items:
        rule = replace(rule, rest=values.duration(_MAX_REST_DAYS, doc, items["rest"]))
    return rule if items else None


def check(doc: Document, spec: Spec, own: Mapping[str, int], elsewhere: int) -> None:
    """Report a `grow` block that has no ceiling, or that could never grow the volume.

    `own` has the offsets of the file's own settings. A problem with a block inherited from a
    volward.hcl is reported at the offset `elsewhere`.
    """
    settings, volume, at = spec.settings, spec.volume, own.get("grow", elsewhere)
    if not settings.grow:
        return
    if not settings.max_capacity:
        doc.error(at, 'grow needs a ceiling; add one to the volward block: max_capacity = "2TiB"')
    elif "capacity_min" in settings.ignore:
        doc.warn(at, "grow does nothing while ignore has capacity_min")
    elif 0 < volume.capacity_max <= volume.capacity_min:
        doc.warn(at, "grow never goes past capacity_max, which is no more than capacity_min")


def _percent(doc: Document, item: Item, most: int) -> float:
    found = _PERCENT.fullmatch(values.verbatim(doc, item).strip())
    if not (found and 1 <= float(found[1]) <= most):
        doc.error(item.offset, f'{item.key} is a percentage from "1%" to "{most}%"')
    return float(found[1]) if found else 0.0


def _step(doc: Document, item: Item) -> int:
    problems_before, step = len(doc.problems), values.size(doc, item)
    if step < 1000**2 and len(doc.problems) == problems_before:
        doc.error(item.offset, 'by needs its unit, as in "25%" or "10GiB"')
    return step
