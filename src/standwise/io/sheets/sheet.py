"""The sheet: a table of text cells that can name its rows as the user sees them.

Cells stay text until a number is asked for, so that ids such as ``007`` are not changed, and a
message can quote what was typed. A column is reached in one of two ways:

- by its *quantity*, if it is one that Standwise expects, such as ``dbh_cm``. ``text``, ``filled``,
  ``numbers`` and ``positive`` take a quantity, and the last two convert to metric units.
- by its *header*, as the file has it. ``column_text``, ``column_numbers``, ``as_numbers`` and
  ``numbers_or_none`` take a header, and convert no units.

Three more words are used throughout this package. A quantity is *declared* if the user has named
its column in the setting ``columns``. A column is *unread* if it holds no expected quantity. A cell
is *stored* if its file holds it as a number, and *typed* if the file holds it as text.
"""

import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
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
    from geopandas import GeoDataFrame, GeoSeries

MAX_ROWS_NAMED = 25
"""A message names this many rows of a table, and counts the rest."""
MAX_TABLES_NAMED = 5
"""A message names this many tables, and counts the rest."""
MAX_MISSING_CODES = 3
"""A crew has only a few codes for a missing value."""


@dataclass(frozen=True)
class SheetFile:
    """A file, and what the user has said about reading it."""

    path: Path
    columns: ColumnMapping = field(default_factory=dict)
    part: str | Sequence[str] | None = None
    """The worksheets, database tables or layers to read."""
    encoding: str | None = None
    decimal: str | None = None
    crs: str | None = None
    """A CRS that overrules the one in the file."""
    separator: str | None = None
    where: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """The rows to use, by the values of their columns."""
    further: Sequence[Path] = ()
    """Further files that belong to the same sheet."""
    class_unit: str | None = None
    """The unit of the diameter classes that head the columns, if the trees are counted so."""
    missing: Sequence[str] = ()
    """Further codes for a missing value."""
    as_of: int | None = None
    """The year to which a plot's visit should be nearest. Without one, the latest is taken."""
    frame: "GeoDataFrame | None" = field(default=None, compare=False)
    """A layer that is already in memory. The path then only names it in messages."""

    @property
    def title(self) -> str:
        """The name of the one worksheet or layer, or else of the file."""
        return self.part if isinstance(self.part, str) else self.path.stem


@dataclass(frozen=True)
class Sheet:
    """A table of trimmed text, with unique headers and a unique index."""

    source: SheetFile
    layout: SheetLayout
    name: str
    """What messages call the sheet, such as ``cruise.xlsx (Trees)``."""
    cells: pd.DataFrame
    columns: dict[str, Column]
    """The column of each expected quantity that the sheet has."""
    separator: str | None = None
    """The character between the cells, if the sheet came from a text file."""
    geometry: "GeoSeries | None" = None
    stored: frozenset[str] = frozenset()
    """The text of the cells that the file stores as numbers. Standwise wrote their decimal point,
    so they are never ambiguous, and say nothing about the decimal mark of typed cells."""
    origins: Mapping[str | None, pd.DataFrame] = field(default_factory=dict)
    """The ``table`` and ``row`` where the user sees each record. The key None holds those of the
    sheet as a whole, and a column that was joined from another table has an entry under its header.
    The mapping is empty if the index already gives the user's row numbers."""
    left_out: pd.DataFrame | None = None
    """The cells of the rows that are not to be used."""
    id_parts: tuple[str, ...] = ()
    """The columns that the plot's id was made of, if several."""
    unselected: "Sheet | None" = field(default=None, compare=False, repr=False)
    """The sheet as it was before any of its rows were left out, with all visits."""
    consulted: set[str] = field(default_factory=set, compare=False)
    """The headers that were asked for by name so far. Sheets made from this one share the set."""

    @cached_property
    def convention(self) -> Convention | None:
        """The convention of the programme, such as FIA, whose table this is, or None."""
        return self.layout.convention(self.cells.columns)

    @cached_property
    def declared(self) -> dict[str, list[Column]]:
        """The columns that the user has named for each quantity. Mapping it to "" gives none."""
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
        """Return a column by name, in any case and punctuation, or empty text if it is absent."""
        if header := find_name(name, self.cells.columns):
            self.consulted.add(header)
            return self.cells[header]
        return pd.Series("", index=self.cells.index, dtype=str)

    def header(self, name: str, setting: str) -> str:
        """Return the header of the column that a setting names, or raise an error if absent."""
        if header := find_name(name, self.cells.columns):
            return header
        raise InputError(
            f"{self.name} has no column '{name}'.{did_you_mean(name, self.cells.columns)} Set "
            f"{setting} to one of its columns: {listing(self.cells.columns, 40)}."
        )

    def keep_rows(self, kept: pd.Series) -> "Sheet":
        """Return the sheet with only these rows. The others are remembered in ``left_out``."""
        if kept.all():
            return self
        geometry = None if self.geometry is None else self.geometry[kept]
        left_out = pd.concat([self.left_out, self.cells[~kept]])
        return replace(self, cells=self.cells[kept], geometry=geometry, left_out=left_out)

    def with_left_out_rows(self) -> "Sheet":
        """Return the sheet with the rows that were left out put back, below those in use."""
        return replace(self, cells=pd.concat([self.cells, self.left_out]))

    def with_quantity(self, quantity: str, header: str, factor: float | None = 1.0) -> "Sheet":
        """Return the sheet with this column read as an expected quantity."""
        return replace(self, columns=self.columns | {quantity: Column(header, factor)})

    def with_numbers(self, quantity: str, header: str, values: pd.Series) -> "Sheet":
        """Return the sheet with a new column, which holds an expected quantity in metric units."""
        # With ten decimals, the point cannot be mistaken for a separator of thousands.
        texts = {value: f"{value:.10f}" for value in values.dropna().unique()}
        cells = self.cells.assign(**{header: values.map(texts).fillna("").astype(str)})
        stored = self.stored | set(texts.values())
        return replace(self, cells=cells, stored=stored).with_quantity(quantity, header)

    def origin(self, header: str | None = None) -> pd.DataFrame:
        """Return the ``table`` and ``row`` in which the user finds each cell of a column."""
        index = self.cells.index
        if None not in self.origins:  # The sheet is one table, whose index is the user's rows.
            return pd.DataFrame({"table": self.name, "row": index}, index=index)
        return self.origins.get(header, self.origins[None]).loc[index]

    def text(self, quantity: str) -> pd.Series:
        """Return an expected column as it is written, or empty text if the sheet lacks it."""
        if quantity not in self.columns:
            return pd.Series("", index=self.cells.index, dtype=str)
        return self.cells[self.columns[quantity].header]

    def numbers(self, quantity: str, findings: Findings) -> pd.Series:
        """Return an expected column in metric units, with NaN where it is empty or absent.

        A cell that is not a number, or a filled column without a unit, gives NaN and an error.
        """
        column = self.columns.get(quantity)
        if column and column.factor is not None:
            return self.column_numbers(column.header, findings) * column.factor
        if column and self.filled(quantity).any():
            findings.errors.append(self.unit_question(quantity))
        return pd.Series(math.nan, index=self.cells.index)

    def positive(self, quantity: str, findings: Findings, or_zero: bool = False) -> pd.Series:
        """Return an expected column in metric units, with an error for each value not above zero.

        ``or_zero`` allows zeros. The values that are refused become NaN.
        """
        values = self.numbers(quantity, findings)
        is_refused = values < 0 if or_zero else values <= 0
        rule = "cannot be negative" if or_zero else "must be above zero"
        cure = f"Correct it, or empty the cell.{self.missing_advice(is_refused, quantity)}"
        findings.errors += self.row_messages(is_refused, quantity, f"{rule}. {cure}")
        return values.mask(is_refused)

    def filled(self, quantity: str) -> pd.Series:
        """Return which rows have a value in an expected column, rather than a blank or "NA"."""
        if quantity not in self.columns:
            return pd.Series(False, index=self.cells.index)
        cells = self.text(quantity)
        return ~cells.isin([text for text in set(cells.to_numpy()) if text.lower() in MISSING])

    def column_numbers(self, header: str, findings: Findings) -> pd.Series:
        """Return a column as numbers, with an error for each filled cell that is not a number."""
        self.consulted.add(header)
        return self._parse_numbers(header, findings)

    def _parse_numbers(self, header: str, findings: Findings) -> pd.Series:
        """Read a column as numbers, without recording that it was consulted."""
        codes, distinct = pd.factorize(self.cells[header].to_numpy(), use_na_sentinel=False)
        texts = [text for text in distinct if text.lower() not in MISSING]
        typed_texts = [text for text in texts if text not in self.stored]
        # A mark is doubtful in a number such as 1,234. ``decimals`` settles how to read each one.
        doubtful_marks = {mark for text in typed_texts if (mark := doubtful_mark(text))}
        decimals = {mark: self._decimal_mark(mark, typed_texts) for mark in doubtful_marks}
        number_by_text = {text: read_number(text, ".") for text in texts if text in self.stored}
        number_by_text |= {text: _read_typed_number(text, decimals) for text in typed_texts}
        unread = {text for text, number in number_by_text.items() if math.isnan(number)}

        def by_row(of_distinct: list, dtype: type) -> pd.Series:
            return pd.Series(np.array(of_distinct, dtype)[codes], self.cells.index)

        values = by_row([number_by_text.get(text, math.nan) for text in distinct], float)
        is_unread = by_row([text in unread for text in distinct], bool)
        is_ambiguous = by_row([text in unread and doubtful_mark(text) for text in distinct], bool)
        is_not_number = is_unread & ~is_ambiguous
        findings.errors += self.row_messages(
            is_ambiguous,
            header,
            'could have decimals or thousands. Set decimal = "," or decimal = "." in '
            f"[{self.layout.section}].",
        )
        findings.errors += self.row_messages(
            is_not_number,
            header,
            "is not a number. Write the number alone, without a unit or remark, or empty the cell."
            + self.missing_advice(is_not_number, header),
        )
        return values.rename(header)

    def as_numbers(self, header: str) -> pd.Series:
        """Return a column as numbers, with NaN and no error wherever a cell is not a number."""
        return self._parse_numbers(header, Findings())

    def numbers_or_none(self, header: str) -> pd.Series | None:
        """Return a column as numbers, or None if any filled cell is not a number."""
        trial = Findings()
        numbers = self._parse_numbers(header, trial)
        return None if trial.errors else numbers

    def typed(self, headers: Iterable[str]) -> pd.DataFrame:
        """Return these columns, each as numbers if all its filled cells are, and else as text."""
        columns = {}
        for header in headers:
            numbers = self.numbers_or_none(header)
            columns[header] = self.cells[header] if numbers is None else numbers
        return pd.DataFrame(columns, index=self.cells.index)

    def _decimal_mark(self, mark: str, column: list[str]) -> str | None:
        """Return the decimal mark with which to read 1.234 or 1,234, or None if it is in doubt.

        ``mark`` is the point or comma in that number. The evidence is tried in this order: the
        user's setting, the column's other cells, the whole sheet, and the file's separator.
        """
        if self.source.decimal:
            return self.source.decimal
        if proven := decimal_marks(column):
            # Beside 12,5 the cell 1,234 has decimals. Beside 12.5 it stays in doubt, because a
            # format that groups thousands would have shown its decimals too, as in 1,234.0.
            return mark if proven == {mark} else None
        if len(self._proven_marks) == 1:
            return next(iter(self._proven_marks))
        # Spreadsheets separate cells by semicolons in the countries that use a decimal comma.
        usual_mark = "," if self.separator == ";" else "."
        return mark if mark == usual_mark else None

    @cached_property
    def _proven_marks(self) -> set[str]:
        """The decimal marks that the typed cells of the whole sheet, apart from ids, prove."""
        ids = [self.columns[name].header for name in self.columns if name.endswith("_id")]
        return decimal_marks(set(self.cells.drop(columns=ids).to_numpy().ravel()) - self.stored)

    def row_messages(self, rows: pd.Series, column: str | None, text: str) -> list[str]:
        """Return a list with one message about the marked rows, or an empty list if there are none.

        ``column`` is a quantity, a header, or None for whole rows. The message reads like
        "trees.csv, row 7 ('-3'): height_m cannot be negative.", where ``text`` is the ending.
        """
        if not rows.any():
            return []
        header = self.columns[column].header if column and column in self.columns else column
        origins = self.origin(header).loc[rows.index[rows]].drop_duplicates()
        places = [
            f"{table}, {self._name_rows(table_origins['row'], header)}"
            for table, table_origins in origins.groupby("table", sort=False)
        ]
        location = "; ".join(places[:MAX_TABLES_NAMED])
        if len(places) > MAX_TABLES_NAMED:
            location += f"; and {len(places) - MAX_TABLES_NAMED} more tables"
        subject = f"{header} " if header else ""
        return [f"{location}: {subject}{text}"]

    def refuse(self, rows: pd.Series, column: str | None, text: str) -> None:
        """Raise an error about any marked rows, for a fault after which nothing can be checked."""
        if rows.any():
            raise InputError(self.row_messages(rows, column, text)[0])

    def _name_rows(self, numbers: pd.Series, header: str | None) -> str:
        """Return text such as "rows 3 ('x'), 9 ('y')", which quotes the cells of the column."""
        labels = [str(number) for number in numbers]
        if header in self.cells:
            for position, cell in enumerate(self.cells.loc[numbers.index[:MAX_ROWS_NAMED], header]):
                if cell:
                    labels[position] += f" ('{cell[:40]}')"
        noun = "row" if self.geometry is None else "feature"
        plural = "s" if len(labels) > 1 else ""
        return f"{noun}{plural} {listing(labels, MAX_ROWS_NAMED)}"

    def unit_question(self, quantity: str) -> str:
        """Return the message that asks for the unit of a column whose header states none."""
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
        if len(codes) > MAX_MISSING_CODES or not all(map(could_be_code, codes)):
            return ""
        line = ", ".join(map(toml_text, [*self.source.missing, *codes]))
        return f" If that means not measured, set missing = [{line}] in [{self.layout.section}]."

    def how_to_ignore(self, quantity: str) -> str:
        """Return the clause of a message that tells how to do without an expected column."""
        return (
            f'set columns = {{ {quantity} = "" }} in [{self.layout.section}] to ignore the column'
        )


def _read_typed_number(text: str, decimals: Mapping[str, str | None]) -> float:
    """Read a number with either decimal mark, or return NaN.

    ``decimals`` gives the decimal mark to use for the point or comma of a number such as 1,234.
    """
    if mark := doubtful_mark(text):
        decimal = decimals[mark]
        return read_number(text, decimal) if decimal else math.nan
    value = read_number(text, ".")
    return read_number(text, ",") if math.isnan(value) else value


def map_texts(cells: pd.Series, convert: Callable[[str], str | None]) -> pd.Series:
    """Return a column of text converted cell by cell. Each distinct text is converted only once."""
    codes, distinct = pd.factorize(cells.to_numpy(), use_na_sentinel=False)
    converted = pd.array([convert(text) for text in distinct], dtype=str)
    return pd.Series(converted.take(codes), cells.index, name=cells.name)


def unify_spelling(codes: pd.Series) -> pd.Series:
    """Give codes that differ only in case, a final full stop or ".0" their commonest spelling.

    >>> unify_spelling(pd.Series(["PIAB", "piab.", "PIAB", "ULsp"])).tolist()
    ['PIAB', 'PIAB', 'PIAB', 'ULsp']
    """
    codes = map_texts(codes, without_zero_decimals)
    counts = codes.value_counts()
    keys = {
        code: unicodedata.normalize("NFKC", code).casefold().rstrip(".") for code in counts.index
    }
    commonest: dict[str, str] = {}
    for code in sorted(keys, key=lambda code: (-counts[code], code)):
        commonest.setdefault(keys[code], code)
    return map_texts(codes, lambda code: commonest[keys[code]])
