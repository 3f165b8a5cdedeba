"""The columns of the plots and stands that a project names, as numbers or as labels.

Columns are found whatever their case and punctuation. One that cannot serve is an ``InputError``.

A *label* is a column of text that groups plots, such as their stratum. A stand may be made of
several *features*, which are the rows of the stand file.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.layout import Column
from standwise.io.sheets.missing_codes import ask_about_nines
from standwise.io.sheets.names import did_you_mean, find_name
from standwise.io.sheets.plots import PlotSheet
from standwise.io.sheets.sheet import Sheet, unify_spelling
from standwise.io.sheets.stands import StandSheet, common_values
from standwise.notes import Findings, listing
from standwise.sources.columns import stands_at

_WHOLE_NUMBER = r"0|-?[1-9]\d{0,14}"
"""A whole number with no leading zero, and with at most the 15 digits that a spreadsheet keeps."""


@dataclass(frozen=True)
class NamedColumns:
    """The plot sheet and the stand file, in which columns are looked up by name."""

    plots: PlotSheet
    stands: StandSheet | None

    @property
    def headers(self) -> list[str]:
        """The headers of all the columns of both."""
        return [*self.plots.sheet.cells, *(self.stands.sheet.cells if self.stands else ())]

    def of_plots(self, name: str) -> Column | None:
        """Return the column of the plot sheet that has this name or meaning, if any."""
        sheet = self.plots.sheet
        header = find_name(name, sheet.cells.columns)
        return sheet.columns.get(name) or (Column(header) if header else None)

    def headers_of(self, names: Iterable[str]) -> set[str]:
        """Return the headers of those of these columns that the plot sheet has."""
        return {column.header for name in names if (column := self.of_plots(name))}

    def numbers(self, name: str) -> pd.Series:
        """Return each plot's number in a column, or where it has none, that of its stand.

        Empty cells are missing, and anything else that is not a number is an error that names its
        rows. A standard attribute that the sheet spells with a unit comes in metric units.
        """
        values = pd.Series(float("nan"), self.plots.plots.index)
        if column := self.of_plots(name):
            values = self.plots.by_plot(_numbers(self.plots.sheet, column.header))
            values *= column.factor or 1.0
        if stand_header(self.stands, name) and values.isna().any():
            values = values.fillna(self.at_plots(stand_numbers(self.stands, name)))
        return self._require_values(name, values)

    def labels(self, name: str) -> tuple[pd.Series, pd.Series | None]:
        """Return a column as text for the plots, and for the stands if they have it too.

        Labels stay text, so that 1.10 is not 1.1, and are spelled alike in both files. A plot
        without a label takes that of its stand.
        """
        plot_column, header = self.of_plots(name), stand_header(self.stands, name)
        texts = {}
        if plot_column:
            texts["plots"] = self.plots.sheet.cells[plot_column.header]
        if header and self.stands:
            texts["stands"] = self.stands.sheet.cells[header]
        labels, of_stands = pd.Series(None, self.plots.plots.index, dtype=str), None
        if texts:
            # Both files are respelled together, so that "Pine" in one matches "pine" in the other.
            spelled = unify_spelling(pd.concat(texts)).replace("", None)
            if plot_column:
                labels = self.plots.by_plot(spelled["plots"])
            if header and self.stands:
                of_stands = self.stands.by_stand(spelled["stands"].rename(header))
                labels = labels.fillna(self.at_plots(of_stands))
        return self._require_values(name, labels), of_stands

    def at_plots(self, by_stand: pd.Series) -> pd.Series:
        """Return the value of each plot's stand, from values in the order of the stands."""
        positions = self._stand_positions  # No stand has the position -1, which so gives NaN.
        return by_stand.reset_index(drop=True).reindex(positions).set_axis(positions.index)

    @cached_property
    def _stand_positions(self) -> pd.Series:
        """The position of the stand in which each plot lies, or -1."""
        return stands_at(self.stands.stands if self.stands else None, self.plots.plots)

    def _require_values(self, name: str, values: pd.Series) -> pd.Series:
        """Return the plots' values, or raise an error that says why no plot has one."""
        if values.notna().any():
            return values.rename(name)
        sheet = self.plots.sheet.name
        if self.of_plots(name):
            raise InputError(
                f"{sheet}: the column '{name}' is empty. Fill it in, or do without it."
            )
        if stand_header(self.stands, name):
            raise InputError(
                f"No plot lies in a stand that has a value of '{name}'. Add that column to {sheet}."
            )
        raise InputError(
            f"{sheet} has no column '{name}', which the project file needs."
            f"{did_you_mean(name, self.headers)} There are {listing(self.headers, 40)}."
        )


def stand_header(stands: StandSheet | None, name: str) -> str | None:
    """Return the header of the stand file's column with this name, if it has one."""
    if stands is None:
        return None
    return stands.ids.name if name == "stand_id" else find_name(name, stands.sheet.cells.columns)


def stand_texts(stands: StandSheet | None, name: str) -> pd.Series:
    """Return the text of each feature in a column that cells take from their stands."""
    if stands is None or not (header := stand_header(stands, name)):
        raise InputError(
            f"Cells take '{name}' from their stands, and there is no stand column of that name. "
            "Give stands with that column, or use a model without it."
        )
    return stands.sheet.cells[header]


def stand_numbers(stands: StandSheet | None, name: str) -> pd.Series:
    """Return the number of each stand in a column, by ``stand_id`` and in the stands' order."""
    header = stand_texts(stands, name).name
    assert stands is not None
    return stands.by_stand(_numbers(stands.sheet, header))


def client_columns(stands: StandSheet) -> pd.DataFrame:
    """Return the stand file's columns, to be handed back with the results.

    Codes such as 007 stay text. A value is missing where the features of one stand differ in it.
    """
    cells = stands.sheet.cells.drop(columns=[stands.ids.name, "fid"], errors="ignore")
    columns = {}
    for header, texts in cells.mask(cells == "").items():
        filled = texts.dropna()
        is_whole_number = filled.str.fullmatch(_WHOLE_NUMBER)
        is_stored_as_number = filled.isin(stands.sheet.stored)
        is_numeric = (is_whole_number | is_stored_as_number).all()
        columns[header] = pd.to_numeric(texts).convert_dtypes() if is_numeric else texts
    return common_values(pd.DataFrame(columns, cells.index), stands.ids).reset_index(drop=True)


def _numbers(sheet: Sheet, header: str) -> pd.Series:
    """Read a column as numbers, and raise one error for all that is wrong with it."""
    findings = Findings()
    values = sheet.column_numbers(header, findings)
    if sheet.layout.section == "plots":
        findings.errors += ask_about_nines(sheet, header)
    if findings.errors:
        raise InputError(" ".join(findings.errors))
    return values
