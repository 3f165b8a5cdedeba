"""Work out which column of a sheet holds which quantity, and in what unit.

A *quantity* is something that Standwise expects of a sheet, such as ``dbh_cm``. A *header* is the
name of a column as the user's file has it. A *spelling* is a header that is known to mean a
quantity, such as ``dbh_in``. Its *factor* converts the values to the quantity's metric unit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from standwise.errors import InputError
from standwise.io.sheets.conventions import Convention
from standwise.io.sheets.names import as_list, did_you_mean, find_name, name_key

Spellings = dict[str, float | None]
"""A quantity's spellings in order of preference, each with its factor.

The factor is None for a spelling that needs a unit and states none, such as a bare ``dbh``."""
ColumnMapping = Mapping[str, str | Sequence[str]]
"""The setting ``columns``: for a spelling, the user's header or headers, or "" for no column."""


class _Meaning(NamedTuple):
    """What a spelling stands for."""

    quantity: str
    factor: float | None


@dataclass(frozen=True)
class Column:
    """A sheet's header, and the factor that makes its values metric, or None if it has no unit."""

    header: str
    factor: float | None = 1.0


@dataclass(frozen=True)
class SheetLayout:
    """The columns that one kind of sheet, such as the tree sheet, is expected to have."""

    section: str
    """The section of the project file that describes the sheet."""
    quantities: dict[str, Spellings]
    required: tuple[str, ...]
    """The quantities that the sheet must have."""
    max_rows: int
    conventions: tuple[Convention, ...] = ()
    """The tables of inventory programmes, such as FIA, that are recognised as this kind."""

    @cached_property
    def _meaning_by_key(self) -> dict[str, _Meaning]:
        return {
            name_key(spelling): _Meaning(quantity, factor)
            for quantity, spellings in self.quantities.items()
            for spelling, factor in spellings.items()
        }

    def convention(self, headers: Iterable[str]) -> Convention | None:
        """Return the convention of the programme whose table has these headers, if any has."""
        keys = set(map(name_key, headers))
        for convention in self.conventions:
            if any(keys.issuperset(words.split()) for words in convention.signatures):
                return convention
        return None

    def declared(self, headers: Iterable[str], mapping: ColumnMapping) -> dict[str, list[Column]]:
        """Return the columns that the user's mapping gives to each quantity that it mentions.

        The list is empty for a quantity that is mapped to "", or to a header that is not there.
        """
        names = list(headers)
        columns = {}
        for spelling, user_names in mapping.items():
            quantity, factor = self._meaning(spelling)
            matches = [find_name(name, names) for name in as_list(user_names)]
            columns[quantity] = [Column(header, factor) for header in matches if header]
        return columns

    def match(self, headers: Iterable[str], mapping: ColumnMapping) -> dict[str, list[Column]]:
        """Return the columns that could hold each quantity, with the best first.

        The user's mapping overrules everything. Next come the known spellings. A programme's own
        header is used where those give no column that states a unit.
        """
        names = [name for name in headers if name]
        declared = self.declared(names, mapping)
        convention = self.convention(names)
        taken = {column.header for columns in declared.values() for column in columns}
        if convention:
            taken |= {find_name(name, names) or "" for name in convention.design}
        free_headers: dict[str, list[str]] = {}
        for name in names:
            if name not in taken:
                free_headers.setdefault(name_key(name), []).append(name)

        matches: dict[str, list[Column]] = {}
        for spelling_key, (quantity, factor) in self._meaning_by_key.items():
            for name in free_headers.get(spelling_key, []):
                matches.setdefault(quantity, []).append(Column(name, factor))
        if convention:
            for spelling, programme_header in convention.columns.items():
                quantity, factor = self._meaning(spelling)
                candidates = free_headers.get(name_key(programme_header))
                if candidates and not any(column.factor for column in matches.get(quantity, [])):
                    matches[quantity] = [Column(candidates[0], factor)]
        return {quantity: columns for quantity, columns in (matches | declared).items() if columns}

    def _meaning(self, spelling: str) -> _Meaning:
        """Return what a spelling stands for, or raise an error that lists the expected columns."""
        if name_key(spelling) not in self._meaning_by_key:
            known = [name for spellings in self.quantities.values() for name in spellings]
            raise InputError(
                f"In [{self.section}] columns, '{spelling}' is not an expected column."
                f"{did_you_mean(spelling, known)} Write the expected name on the left and the "
                "sheet's own on the right. The expected columns are "
                f"{', '.join(self.quantities)}."
            )
        return self._meaning_by_key[name_key(spelling)]

    def with_unit_row(
        self, columns: Mapping[str, Column], units: Mapping[str, str]
    ) -> dict[str, Column] | None:
        """Return the columns with the factors that a row of units, keyed by header, gives them.

        The result is None if a cell is not a unit of its quantity, or contradicts its header.
        For example, "in" below ``dbh`` gives the factor 2.54, and "in" below ``dbh_cm`` gives None.
        """
        converted = dict(columns)
        for quantity, column in columns.items():
            unit = name_key(units[column.header])
            spellings = self.quantities[quantity]
            bare_spellings = [spelling for spelling in spellings if spellings[spelling] is None]
            if not (unit and bare_spellings):
                continue
            if column.factor:  # The header states a unit too, and the two must agree.
                factors = [self._factor(spelling, unit) for spelling in bare_spellings]
                factor = column.factor if column.factor in factors else None
            else:
                factor = self._factor(column.header, unit)
            if factor is None:
                return None
            converted[quantity] = Column(column.header, factor)
        return converted

    def _factor(self, bare_name: str, unit: str) -> float | None:
        """Return the factor of a name followed by a unit, or None if that is no known spelling."""
        meaning = self._meaning_by_key.get(name_key(bare_name) + unit)
        return meaning.factor if meaning else None

    def with_units(self, quantity: str) -> list[str]:
        """Return a spelling of the quantity for each of its three commonest units."""
        by_factor: dict[float | None, str] = {}
        for spelling, factor in self.quantities[quantity].items():
            by_factor.setdefault(factor, spelling)
        return [spelling for factor, spelling in by_factor.items() if factor][:3]
