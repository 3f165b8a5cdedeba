"""The results that a command returns, and its record in ``run.json``."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import pandas as pd

from standwise import __version__
from standwise.dates import DateRange
from standwise.errors import StandwiseError
from standwise.estimation.inventory_dates import InventoryDates
from standwise.io.files import fingerprint
from standwise.io.manifests import with_manifest
from standwise.io.outputs import read_back
from standwise.notes import Note
from standwise.sources.source import Lidar


@dataclass(frozen=True)
class TableFile:
    """A result table that is too long to keep in memory, and the time when its file was written."""

    path: Path
    written_ns: int

    def read(self) -> pd.DataFrame:
        """Read the table, or raise an error if its file has changed since it was written."""
        if not self.path.is_file() or self.path.stat().st_mtime_ns != self.written_ns:
            raise StandwiseError(
                f"{self.path} has been changed or removed since this run, and the table was too "
                "long to keep in memory. Take it from the results of the latest run."
            )
        return read_back(self.path, ("stand_id", "area", "level", "species", "size", "attribute"))


class ResultTables(Mapping[str, pd.DataFrame]):
    """The result tables by name. A long one is read from its file each time it is asked for."""

    def __init__(self, tables: Mapping[str, pd.DataFrame | TableFile]) -> None:
        self._tables = tables

    def __getitem__(self, name: str) -> pd.DataFrame:
        table = self._tables[name]
        return table.read() if isinstance(table, TableFile) else table

    def __contains__(self, name: object) -> bool:
        return name in self._tables

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)


@dataclass(frozen=True)
class Results:
    """What ``run``, ``validate``, ``apply``, ``estimate``, ``plan`` and ``delineate`` return.

    Attributes
    ----------
    folder
        The output folder. It is None if ``estimate`` was given none.
    tables
        The tables that were written, as data frames named like their files, without ``.csv``.
    notes
        Sentences on what was left out, assumed or odd.
    cautions
        The notes that bear on the totals.
    as_of
        The year that the figures describe, or None if it is unknown.
    field_dates, lidar_dates
        The ``first`` and ``last`` day of the field work and of the flight, or None if unknown.
    """

    folder: Path | None
    tables: Mapping[str, pd.DataFrame] = field(repr=False)
    notes: tuple[str, ...]
    cautions: tuple[str, ...] = ()
    dates: InventoryDates = field(default_factory=InventoryDates, repr=False)

    @classmethod
    def of(
        cls,
        folder: Path | None,
        tables: Mapping[str, pd.DataFrame | TableFile],
        notes: Iterable[Note],
        dates: InventoryDates,
    ) -> Self:
        """Return the results with these tables, and with each distinct note as text."""
        notes = list(dict.fromkeys(notes))
        cautions = tuple(str(note) for note in notes if note.is_caution)
        return cls(folder, ResultTables(tables), tuple(map(str, notes)), cautions, dates)

    @property
    def as_of(self) -> int | None:
        """The year that the figures describe."""
        return self.dates.as_of

    @property
    def field_dates(self) -> DateRange | None:
        """The days of the field work."""
        return self.dates.field_dates

    @property
    def lidar_dates(self) -> DateRange | None:
        """The days of the flight."""
        return self.dates.lidar_dates

    @property
    def validation(self) -> pd.DataFrame:
        """The table of ``validation.csv``: the scores of each model and attribute."""
        return self.tables["validation"]

    @property
    def totals(self) -> pd.DataFrame:
        """The table of ``totals.csv``: the means and totals of the whole area and of each group."""
        return self.tables["totals"]

    @property
    def stands(self) -> pd.DataFrame:
        """The table of ``stands.csv``, with a row for each stand."""
        return self.tables["stands"]

    @property
    def change(self) -> pd.DataFrame:
        """The table of ``change.csv``: the change of every area since the earlier flight."""
        return self.tables["change"]

    @property
    def report(self) -> Path:
        """The path of ``report.html``."""
        if self.folder is None:
            raise StandwiseError("No report was written. Give estimate a folder as `out`.")
        return self.folder / "report.html"


class Stopwatch:
    """The time when a command started, and the seconds that each of its steps took."""

    def __init__(self) -> None:
        self.started = datetime.now(UTC)
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, step: str) -> None:
        """Credit the time since the last lap to this step."""
        now = time.perf_counter()
        self.seconds[step], self._last = round(now - self._last, 3), now


def write_record(
    path: Path,
    settings: Mapping[str, Any],
    files: Iterable[Path],
    lidar: Lidar | None,
    watch: Stopwatch,
    dates: InventoryDates,
    notes: Iterable[str],
    equations: Iterable[str],
    equation_particulars: Iterable[Mapping[str, Any]] = (),
    fingerprints: Mapping[Path, str] | None = None,
    earlier: Lidar | None = None,
    change: Mapping[str, Any] | None = None,
) -> None:
    """Write ``run.json``. It comes last, as it has the checksums of the files beside it.

    ``fingerprints`` has those of the ``files`` that were taken before, as that may be slow.
    ``change`` has the facts of a comparison with the ``earlier`` flight.
    """
    known = fingerprints or {}
    record: dict[str, Any] = {
        "version": __version__,
        "started": watch.started.isoformat(timespec="seconds"),
        **dates.record,
        "settings": settings,
        "inputs": {str(file): known.get(file) or fingerprint(file) for file in files}
        | dict(lidar.info.fingerprints if lidar else {})
        | dict(earlier.info.fingerprints if earlier else {}),
        **({"change": change} if change else {}),
        "equations": list(equations),
        "equation_particulars": list(equation_particulars),
        "timings": watch.seconds,
        "notes": list(notes),
    }
    record = with_manifest(record, path.parent)
    path.write_text(json.dumps(record, indent=2, default=str) + "\n", encoding="utf-8")
