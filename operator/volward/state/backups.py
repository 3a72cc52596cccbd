"""The storage of what volward knows of backups.

The record of each series and each run is always loaded. The list of a volume's backups has a
Variable of its own, which is read only while a plan or a command needs it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import cast

import msgspec

from volward.cluster.client import in_parallel
from volward.cluster.errors import NomadError
from volward.cluster.variables import ROOT, Variables
from volward.model.backup import Backup, Series, SetName
from volward.model.backup_run import Run
from volward.model.errors import Fault, VolwardError
from volward.model.ops import BackupRecordOp, RecordBackups, RecordRun, RecordSeries
from volward.model.volume import Key, digest
from volward.state import parts
from volward.state.format import Format, with_format
from volward.state.shards import Shards

# Under the folder of the snapshots, which the policies for reading already allow.
_FOLDER = "snapshots/backups"
_LISTS = f"/{_FOLDER}/lists/"
_Version = tuple[str, int]  # a Variable's path and index


class BackupStore:
    def __init__(
        self, variables: Variables, or_drop: Callable[[str], Callable[[str], str]]
    ) -> None:
        self._variables = variables
        self._series = Shards[Key, Series](
            variables,
            f"{_FOLDER}/series",
            Format("the record of backups", Series, or_drop("keep spares the backups so far")),
            key=lambda series: series.volume,
            label=lambda key: " ".join(key),
        )
        self._runs = Shards[str, Run](
            variables,
            f"{_FOLDER}/runs",
            Format(
                "the list of backups under way",
                cast("type[Run]", Run),
                or_drop("purge their jobs by hand"),
            ),
            key=lambda run: run.name,
            label=str,
        )
        self._list = Format(
            "a list of backups", list[Backup], or_drop("the next backup lists them again")
        )
        self._read: dict[_Version, list[Backup]] = {}

    @property
    def series(self) -> Mapping[Key, Series]:
        return self._series.records

    @property
    def runs(self) -> Mapping[str, Run]:
        return self._runs.records

    def load(self, listing: Mapping[str, int], *, needed: bool, must_persist: bool) -> None:
        """Load the series and the runs. Unless they are `needed`, the token may lack access."""
        if needed:  # guard: forbidden-backups-are-not-absent
            self._series.check_access(listing)
        self._series.load(listing, must_persist=must_persist)
        self._runs.load(listing, must_persist=must_persist)

    def lists(
        self, listing: Mapping[str, int], sets: Collection[SetName], of_others: Collection[SetName]
    ) -> dict[SetName, Sequence[Backup]]:
        """Return the backups of these sets, and of all sets that share a point with them.

        For the sets in `of_others`, the lists of ledgers with another `--name` count too.
        """
        known, self._read = self._read, {}
        versions = _by_set(listing) if sets else {}
        found: dict[SetName, Sequence[Backup]] = {}
        to_read = {name: name in of_others for name in sets}
        while to_read:
            own = {
                name: [
                    v for v in versions.get(_folder(name), ()) if with_others or self._is_own(v[0])
                ]
                for name, with_others in to_read.items()
            }
            unread = [version for each in own.values() for version in each if version not in known]
            known |= zip(unread, in_parallel(self._read_version, unread), strict=True)
            self._read |= {version: known[version] for each in own.values() for version in each}
            for name, each in own.items():
                found[name] = list({b.name: b for v in each for b in known[v]}.values())
            mates = {
                mate: to_read[name] for name in to_read for b in found[name] for mate in b.mates
            }
            to_read = {
                name: with_others for name, with_others in mates.items() if name not in found
            }
        return found

    def every_backup(self, listing: Mapping[str, int]) -> list[Backup]:
        own = [v for each in _by_set(listing).values() for v in each if self._is_own(v[0])]
        return [backup for each in in_parallel(self._read_version, own) for backup in each]

    def save(self, records: Iterable[BackupRecordOp]) -> None:
        """Write the records. Runs go last, so that after a kill a run repeats the other writes."""
        records = list(records)
        in_parallel(self._save_list, _by_path(self._path, records))
        if series := {op.volume: op.series for op in records if isinstance(op, RecordSeries)}:
            self._series.save(series)
        if runs := {op.name: op.run for op in records if isinstance(op, RecordRun)}:
            self._runs.save(runs)

    def _save_list(self, changes: tuple[str, list[RecordBackups]]) -> None:
        path, ops = changes
        index, before = self._read_list(path)
        after = before
        for op in ops:
            after = op.applied_to(after)
        if after != before:
            items = with_format({"backups": msgspec.json.encode(after).decode()})
            parts.write(self._variables, path, items, index)

    def _read_list(self, path: str) -> tuple[int, list[Backup]]:
        variable = parts.read(self._variables, path)
        if variable is None:
            return 0, []
        text = self._list.texts(path, variable.items).get("backups", "")
        return variable.modify_index, self._list.decode(path, text)

    def _read_version(self, version: _Version) -> list[Backup]:
        """Read one list of backups. Another ledger's damaged, forbidden or newer list is empty."""
        try:
            return self._read_list(version[0])[1]
        except VolwardError as error:
            is_unreachable = isinstance(error, NomadError) and error.fault is not Fault.DENIED
            if is_unreachable or self._is_own(version[0]):
                raise
            return []

    def _is_own(self, path: str) -> bool:
        return path.startswith(f"{ROOT}/{self._variables.name}/")

    def _path(self, volume: Key) -> str:
        member = digest(volume.id, volume.node)
        return self._variables.path(_FOLDER, "lists", _folder(SetName.of(volume)), member)


def _folder(name: SetName) -> str:
    return digest(name, length=12)


def _by_set(listing: Mapping[str, int]) -> dict[str, list[_Version]]:
    found = defaultdict(list)
    for path, index in listing.items():
        folder, *member = path.partition(_LISTS)[2].split("/")
        if len(member) == 1:
            found[folder].append((path, index))
    return found


def _by_path(
    path: Callable[[Key], str], records: Iterable[BackupRecordOp]
) -> list[tuple[str, list[RecordBackups]]]:
    found = defaultdict(list)
    for op in records:
        if isinstance(op, RecordBackups):
            found[path(op.volume)].append(op)
    return list(found.items())
