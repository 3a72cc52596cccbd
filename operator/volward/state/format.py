"""The stored format's number, and the errors for a Variable that cannot be read as records."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from volward.cluster.variables import Items
from volward.model.errors import VolwardError
from volward.state import migration, parts

V = TypeVar("V")
FORMAT = 5  # of every Variable that holds records
OLDER_FORMATS = tuple(str(number) for number in range(1, FORMAT))


class DamagedError(VolwardError):
    pass


def with_format(texts: Items) -> Items:
    return {"format": str(FORMAT)} | texts


@dataclass(frozen=True)
class Format(Generic[V]):
    """How the items of a Variable are read. Each error says that nothing was written."""

    what: str
    shape: type[V]
    advice: Callable[[str], str]  # for damage at a path
    compact: Callable[[V], V] = lambda record: record  # for records that come in thousands

    def texts(self, path: str, items: Items | None) -> Items:
        """Return the text of each record, in the present format."""
        texts = dict(items or {})
        version = texts.pop("format", "")
        if version.isdecimal() and len(version) < 9 and int(version) > FORMAT:
            raise VolwardError(
                f"{self.what} at {path} has format {version}, from a newer volward; this one "
                f"reads up to {FORMAT}. Nothing was written. Upgrade volward"
            )
        if version not in (str(FORMAT), *OLDER_FORMATS):  # guard: damaged-ledger
            raise self._damaged(path, "it has no format version")
        if version == str(FORMAT):
            return texts
        try:
            return {label: migration.upgrade_item(self.shape, t) for label, t in texts.items()}
        except msgspec.DecodeError as error:
            raise self._damaged(path, str(error)) from None

    def decode(self, path: str, text: str) -> V:
        try:
            return self.compact(msgspec.json.decode(text, type=self.shape))
        except msgspec.DecodeError as error:
            if parts.is_reference(text):
                cause = f"a Variable under {path}/part/ is missing or altered"
                raise self._damaged(path, cause) from None
            if "unknown field" in str(error):
                message = f"{self.what} at {path} may be from a newer volward ({error})"
                raise VolwardError(f"{message}. Nothing was written. Upgrade volward") from None
            raise self._damaged(path, str(error)) from None

    def vanished(self, path: str) -> VolwardError:
        return VolwardError(
            f"{self.what} at {path} vanished while volward was at work, so it stopped"
        )

    def _damaged(self, path: str, cause: str) -> DamagedError:
        return DamagedError(
            f"{self.what} at {path} is damaged ({cause}). Nothing was written. {self.advice(path)}"
        )
