"""The history in Nomad: a ring of Variables, or pages, of which the oldest is overwritten."""

import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from volward.cluster.client import in_parallel
from volward.cluster.variables import Variables
from volward.model.history import Begun, Event
from volward.model.volume import Key, digest
from volward.state import parts
from volward.state.format import Format, with_format
from volward.state.shards import Shards

PAGES = 100
PAGE_BYTES = 60_000


class HistoryStore:
    def __init__(self, variables: Variables) -> None:
        def advice(path: str) -> str:
            return f"Drop it: nomad var purge -namespace={variables.namespace} {path}"

        self._variables = variables
        self._format = Format("the history", Event, advice)
        self._pattern = re.compile(re.escape(variables.path("history")) + "/([0-9]+)")
        self._texts: dict[tuple[int, int], list[str]] = {}  # by page and index
        self._begun = Shards[Key, Begun](
            variables,
            "history/begun",
            Format("the history", Begun, advice),
            key=lambda begun: begun.key,
            label=lambda key: digest(key, length=16),
        )

    def begun(self, listing: Mapping[str, int]) -> Mapping[Key, Begun]:
        """Return the events that have begun: the same object for as long as nothing changes."""
        self._begun.load(listing, must_persist=False)
        return self._begun.records

    def read(self, listing: Mapping[str, int]) -> Iterator[Event]:
        """Yield every event, oldest first. Raise if the token may not read the history."""
        pages = self._pages(listing)
        if not pages:
            self._variables.read(self._path(0))  # Nomad answers a forbidden list with []
        for (number, _), texts in zip(pages, self._load(pages), strict=True):
            yield from (self._format.decode(self._path(number), text) for text in texts)

    def save(
        self, listing: Mapping[str, int], events: Sequence[Event], begun: Mapping[Key, Begun | None]
    ) -> list[Event]:
        """Append the events and return the new ones. They go before `begun`, so none is lost."""
        new = self._append(listing, events) if events else []
        self._begun.save(begun)
        return new

    def _append(self, listing: Mapping[str, int], events: Sequence[Event]) -> list[Event]:
        pages = self._pages(listing)
        # A begun event can already be on a page only if that page is newer than its record.
        newest = max(self._begun.listed(listing).values(), default=0)
        recent = [page for page in pages if page[1] > newest or page == pages[-1]]
        loaded = self._load(recent)
        known = "".join(text for texts in loaded for text in texts)
        new = [each for each in events if f'"serial":"{each.serial}"' not in known]
        indexes = dict(pages)
        number, texts = (pages[-1][0], list(loaded[-1])) if pages else (0, [])
        weight, is_changed = sum(len(text.encode()) + 5 for text in texts), False
        for text in (msgspec.json.encode(each).decode() for each in new):
            if texts and weight + len(text.encode()) > PAGE_BYTES:
                if is_changed:
                    indexes[number] = self._write(number, texts, indexes.get(number, 0))
                number, texts, weight = (number + 1) % PAGES, [], 0
            texts.append(text)
            weight, is_changed = weight + len(text.encode()) + 5, True
        if is_changed:
            self._write(number, texts, indexes.get(number, 0))
        return new

    def _pages(self, listing: Mapping[str, int]) -> list[tuple[int, int]]:
        """Return each page's number and index, in the order in which the pages were written."""
        found = ((self._pattern.fullmatch(path), index) for path, index in listing.items())
        return sorted(
            ((int(match[1]), index) for match, index in found if match), key=lambda p: p[1]
        )

    def _load(self, pages: Sequence[tuple[int, int]]) -> list[list[str]]:
        unread = [page for page in pages if page not in self._texts]
        known = self._texts | dict(zip(unread, in_parallel(self._read, unread), strict=True))
        self._texts = {page: known[page] for page in pages}
        return list(self._texts.values())

    def _read(self, page: tuple[int, int]) -> list[str]:
        path = self._path(page[0])
        variable = parts.read(self._variables, path)
        texts = self._format.texts(path, variable.items) if variable else {}
        return [texts[label] for label in sorted(texts)]

    def _write(self, number: int, texts: list[str], expected: int) -> int:
        items = with_format({f"{at:05}": text for at, text in enumerate(texts)})
        index = parts.write(self._variables, self._path(number), items, expected)
        self._texts = {(number, index): texts}
        return index

    def _path(self, number: int) -> str:
        return self._variables.path("history", str(number))
