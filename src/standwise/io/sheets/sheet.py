"""A table of text cells that knows its rows' numbers, so that every complaint can name them."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.conventions import Convention
from standwise.io.sheets.layout import Column, ColumnMapping, SheetLayout
from standwise.io.sheets.names import did_you_mean, find_name, toml_text
from standwise.io.sheets.numerals import (
    MISSING,
    could_be_code,
    decimal_marks,
    doubtful_mark,
    read_number,
    without_zero_decimals,
)
from standwise.notes import Findings, listing

if TYPE_CHECKING:
    from geopandas import GeoSeries

ROWS_NAMED = 25
TABLES_NAMED = 5
MOST_CODES = 3
"""A crew has only a few codes for a missing value."""


@dataclass(frozen=True)
class SheetFile:
    """A file, and what the user has said about reading it."""

    path: Path
    columns: ColumnMapping = field(default_factory=dict)
    part: str | Sequence[str] | None = None
    """The worksheets or layers."""
    encoding: str | None = None
    decimal: str | None = None
    crs: str | None = None
    """Overrules the file's own."""
    separator: str | None = None
    where: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """The rows to use, by the values of their columns."""
    further: Sequence[Path] = ()
    """More files of the same sheet."""
    class_unit: str | None = None
    """Of the diameter classes that head the columns of a tally."""
    missing: Sequence[str] = ()
    """Further codes for a missing value."""

    @property
    def title(self) -> str:
        """The name of the one worksheet or layer, or else of the file."""
        return self.part if isinstance(self.part, str) else self.path.stem


@dataclass(frozen=True)
class Sheet:
    """Trimmed text under unique headers, with a unique index."""

    source: SheetFile
    layout: SheetLayout
    name: str
    cells: pd.DataFrame
    columns: dict[str, Column]
    """Where the expected quantities are."""
    separator: str | None = None
    """Of a text file."""
    geometry: "GeoSeries | None" = None
    stored: frozenset[str] = frozenset()
    """Cells that the file stores as numbers. Their point is ours, and says nothing of the rest."""
    origins: Mapping[str | None, pd.DataFrame] = field(default_factory=dict)
    """The ``table`` and ``row`` where the user sees each record, if that is not its index: under
    None, and under its own header for a column that was joined from another table."""
    left_out: pd.DataFrame | None = None
    """The cells of the rows that are not to be used."""
    id_parts: tuple[str, ...] = ()
    """The columns that the plot's id was made of, if several."""
    consulted: set[str] = field(default_factory=set, compare=False)
    """The headers that were asked for by name so far. Sheets made from this one share the set."""

    @cached_property
    def convention(self) -> Convention | None:
        return self.layout.convention(self.cells.columns)

    @cached_property
    def declared(self) -> dict[str, list[Column]]:
        """The columns of each quantity that the user has named or declined."""
        return self.layout.declared(self.cells.columns, self.source.columns)

    @property
    def unread(self) -> list[str]:
        """The headers of the columns that hold no expected quantity."""
        read = {column.header for column in self.columns.values()} | set(self.id_parts)
        read |= {column.header for columns in self.declared.values() for column in columns}
        return [header for header in self.cells.columns if header not in read]

    @property
    def shapes(self) -> pd.Series:
        """A layer's geometry, without its CRS."""
        assert self.geometry is not None
        return pd.Series(self.geometry.to_numpy(), index=self.cells.index)

    def column_text(self, name: str) -> pd.Series:
        """Any column, whatever its case and punctuation; empty text if the sheet lacks it."""
        if header := find_name(name, self.cells.columns):
            self.consulted.add(header)
            return self.cells[header]
        return pd.Series("", index=self.cells.index, dtype=str)

    def header(self, name: str, setting: str) -> str:
        """The column that a setting names, which must be there."""
        if header := find_name(name, self.cells.columns):
            return header
        raise InputError(
            f"{self.name} has no column '{name}'.{did_you_mean(name, self.cells.columns)} Set "
            f"{setting} to one of its columns: {listing(self.cells.columns, 40)}."
        )

    def keep_rows(self, kept: pd.Series) -> "Sheet":
        """The sheet with only these rows."""
        if kept.all():
            return self
        geometry = None if self.geometry is None else self.geometry[kept]
        left_out = pd.concat([self.left_out, self.cells[~kept]])
        return replace(self, cells=self.cells[kept], geometry=geometry, left_out=left_out)

    def with_quantity(self, quantity: str, header: str, factor: float | None = 1.0) -> "Sheet":
        """The sheet with this column as an expected quantity."""
        return replace(self, columns=self.columns | {quantity: Column(header, factor)})

    def with_numbers(self, quantity: str, header: str, values: pd.Series) -> "Sheet":
        """The sheet with a further column, which holds an expected quantity in SI units."""
        # So many decimals cannot be taken for thousands.
        texts = {value: f"{value:.10f}" for value in values.dropna().unique()}
        cells = self.cells.assign(**{header: values.map(texts).fillna("").astype(str)})
        stored = self.stored | set(texts.values())
        return replace(self, cells=cells, stored=stored).with_quantity(quantity, header)

    def origin(self, header: str | None = None) -> pd.DataFrame:
        """The ``table`` and ``row`` in which the user finds the cells of a column."""
        index = self.cells.index
        if None not in self.origins:
            return pd.DataFrame({"table": self.name, "row": index}, index=index)
        return self.origins.get(header, self.origins[None]).loc[index]

    def text(self, quantity: str) -> pd.Series:
        """An expected column as it is written; empty text if the sheet lacks it."""
        if quantity not in self.columns:
            return pd.Series("", index=self.cells.index, dtype=str)
        return self.cells[self.columns[quantity].header]

    def numbers(self, quantity: str, findings: Findings) -> pd.Series:
        """An expected column in SI units; missing where empty, unreadable or absent."""
        column = self.columns.get(quantity)
        if column and column.factor is not None:
            return self.column_numbers(column.header, findings) * column.factor
        if column and self.filled(quantity).any():
            findings.errors.append(self.unit_question(quantity))
        return pd.Series(math.nan, index=self.cells.index)

    def positive(self, quantity: str, findings: Findings, or_zero: bool = False) -> pd.Series:
        """The same, for a quantity that cannot be negative."""
        values = self.numbers(quantity, findings)
        wrong = values < 0 if or_zero else values <= 0
        rule = "cannot be negative" if or_zero else "must be above zero"
        cure = f"Correct it, or empty the cell.{self.missing_advice(wrong, quantity)}"
        findings.errors += self.row_messages(wrong, quantity, f"{rule}. {cure}")
        return values.mask(wrong)

    def filled(self, quantity: str) -> pd.Series:
        """Which rows say anything but 'no value' in an expected column."""
        return ~self.text(quantity).str.lower().isin(MISSING)

    def column_numbers(self, header: str, findings: Findings) -> pd.Series:
        """Any column as numbers, with an error for each cell that is neither one nor empty."""
        self.consulted.add(header)
        return self._parsed(header, findings)

    def _parsed(self, header: str, findings: Findings) -> pd.Series:
        cells = self.cells[header]
        texts = [text for text in cells.unique().tolist() if text.lower() not in MISSING]
        typed = [text for text in texts if text not in self.stored]
        doubtful = {mark for text in typed if (mark := doubtful_mark(text))}
        decimals = {mark: self._decimal(mark, typed) for mark in doubtful}
        read = {
            text: read_number(text, ".") if text in self.stored else _value(text, decimals)
            for text in texts
        }
        values = cells.map(read).astype(float)
        unread = values.isna() & cells.isin(texts)
        unsure = cells.isin([text for text in cells[unread].unique() if doubtful_mark(text)])
        findings.errors += self.row_messages(
            unsure,
            header,
            'could have decimals or thousands. Set decimal = "," or decimal = "." in '
            f"[{self.layout.section}].",
        )
        findings.errors += self.row_messages(
            unread & ~unsure,
            header,
            "is not a number. Write the number alone, without a unit or remark, or empty the cell."
            + self.missing_advice(unread & ~unsure, header),
        )
        return values.rename(header)

    def as_numbers(self, header: str) -> pd.Series:
        """Any column, missing wherever it does not hold a number."""
        return self._parsed(header, Findings())

    def numbers_or_none(self, header: str) -> pd.Series | None:
        """Any column as numbers, if every cell is one or is empty."""
        trial = Findings()
        numbers = self._parsed(header, trial)
        return None if trial.errors else numbers

    def typed(self, headers: Iterable[str]) -> pd.DataFrame:
        """These columns as numbers where every cell is one or is empty, and otherwise as text."""
        columns = {}
        for header in headers:
            numbers = self.numbers_or_none(header)
            columns[header] = self.cells[header] if numbers is None else numbers
        return pd.DataFrame(columns, index=self.cells.index)

    def _decimal(self, mark: str, column: list[str]) -> str | None:
        """The decimal mark with which to read 1.234 or 1,234, or None if it stays in doubt."""
        if self.source.decimal:
            return self.source.decimal
        if proven := decimal_marks(column):
            # A format that groups thousands would have shown its decimals in this cell too.
            return mark if proven == {mark} else None
        if len(self._proven_marks) == 1:
            return next(iter(self._proven_marks))
        return mark if mark == ("," if self.separator == ";" else ".") else None

    @cached_property
    def _proven_marks(self) -> set[str]:
        ids = [self.columns[name].header for name in self.columns if name.endswith("_id")]
        return decimal_marks(set(self.cells.drop(columns=ids).to_numpy().ravel()) - self.stored)

    def row_messages(self, rows: pd.Series, column: str | None, text: str) -> list[str]:
        """One sentence on the chosen rows of a column (expected or own), or none without rows."""
        if not rows.any():
            return []
        header = self.columns[column].header if column and column in self.columns else column
        origins = self.origin(header).loc[rows.index[rows]].drop_duplicates()
        places = [
            f"{table}, {self._rows_named(found['row'], header)}"
            for table, found in origins.groupby("table", sort=False)
        ]
        more = f"; and {len(places) - TABLES_NAMED} more tables" * (len(places) > TABLES_NAMED)
        subject = f"{header} " if header else ""
        return [f"{'; '.join(places[:TABLES_NAMED])}{more}: {subject}{text}"]

    def refuse(self, rows: pd.Series, column: str | None, text: str) -> None:
        """Raise that sentence, for a fault past which nothing more can be checked."""
        if rows.any():
            raise InputError(self.row_messages(rows, column, text)[0])

    def _rows_named(self, numbers: pd.Series, header: str | None) -> str:
        named = [str(number) for number in numbers]
        if header in self.cells:
            for position, cell in enumerate(self.cells.loc[numbers.index[:ROWS_NAMED], header]):
                named[position] += f" ('{cell[:40]}')" if cell else ""
        word = ("row" if self.geometry is None else "feature") + "s" * (len(named) > 1)
        return f"{word} {listing(named, ROWS_NAMED)}"

    def unit_question(self, quantity: str) -> str:
        header = self.columns[quantity].header
        choices = self.layout.with_units(quantity)
        return (
            f"{self.name}: the column '{header}' does not state its unit. Rename it "
            f'{" or ".join(choices)}, or set columns = {{ {choices[0]} = "{header}" }} in '
            f"[{self.layout.section}], with the right unit."
        )

    def missing_advice(self, rows: pd.Series, column: str) -> str:
        """Return a sentence, after a space, with the line that makes these cells missing values.

        It is empty unless the cells could be codes: a few words, signs or round numbers.
        """
        if not rows.any():
            return ""
        header = self.columns[column].header if column in self.columns else column
        codes = (
            self.cells.loc[rows.index[rows], header].map(without_zero_decimals).unique().tolist()
        )
        if len(codes) > MOST_CODES or not all(map(could_be_code, codes)):
            return ""
        line = ", ".join(map(toml_text, [*self.source.missing, *codes]))
        return f" If that means not measured, set missing = [{line}] in [{self.layout.section}]."

    def how_to_ignore(self, quantity: str) -> str:
        return (
            f'set columns = {{ {quantity} = "" }} in [{self.layout.section}] to ignore the column'
        )


def _value(text: str, decimals: Mapping[str, str | None]) -> float:
    if mark := doubtful_mark(text):
        decimal = decimals[mark]
        return read_number(text, decimal) if decimal else math.nan
    value = read_number(text, ".")
    return read_number(text, ",") if math.isnan(value) else value


def unify_spelling(codes: pd.Series) -> pd.Series:
    """Codes that differ only in case or a final full stop, in their commonest spelling; 1.0 is 1.

    >>> unify_spelling(pd.Series(["PIAB", "piab.", "PIAB", "ULsp"])).tolist()
    ['PIAB', 'PIAB', 'PIAB', 'ULsp']
    """
    codes = codes.map({code: without_zero_decimals(code) for code in codes.unique()})
    counts = codes.value_counts()
    folded = {
        code: unicodedata.normalize("NFKC", code).casefold().rstrip(".") for code in counts.index
    }
    commonest: dict[str, str] = {}
    for code in sorted(folded, key=lambda code: (-counts[code], code)):
        commonest.setdefault(folded[code], code)
    return codes.map({code: commonest[folded[code]] for code in folded}).astype(str)
