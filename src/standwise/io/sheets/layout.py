"""Which header of a sheet holds which quantity, and in what unit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from standwise.errors import InputError
from standwise.io.sheets.conventions import Convention
from standwise.io.sheets.names import as_list, did_you_mean, find_name, name_key

Spellings = dict[str, float | None]
"""Headers in order of preference, each with its factor to SI; None where it states no unit."""
ColumnMapping = Mapping[str, str | Sequence[str]]
"""The user's headers by expected name: one, several, or empty text to do without."""


@dataclass(frozen=True)
class Column:
    """A sheet's header, and the factor that turns its values into SI; None if it has no unit."""

    header: str
    factor: float | None = 1.0


@dataclass(frozen=True)
class SheetLayout:
    """What one kind of sheet holds."""

    section: str
    """Its section of the project file."""
    quantities: dict[str, Spellings]
    required: tuple[str, ...]
    max_rows: int
    conventions: tuple[Convention, ...] = ()

    @cached_property
    def _by_key(self) -> dict[str, tuple[str, float | None]]:
        return {
            name_key(spelling): (quantity, factor)
            for quantity, spellings in self.quantities.items()
            for spelling, factor in spellings.items()
        }

    def convention(self, headers: Iterable[str]) -> Convention | None:
        """The programme whose table has these headers."""
        keys = set(map(name_key, headers))
        for convention in self.conventions:
            if any(keys.issuperset(words.split()) for words in convention.signatures):
                return convention
        return None

    def declared(self, headers: Iterable[str], mapping: ColumnMapping) -> dict[str, list[Column]]:
        """The columns that a mapping gives for each quantity that it mentions."""
        names = list(headers)
        columns = {}
        for spelling, own in mapping.items():
            quantity, factor = self._meaning(spelling)
            found = filter(None, (find_name(name, names) for name in as_list(own)))
            columns[quantity] = [Column(header, factor) for header in found]
        return columns

    def match(self, headers: Iterable[str], mapping: ColumnMapping) -> dict[str, list[Column]]:
        """The headers that hold each quantity, best first. The user's mapping overrules."""
        names = [name for name in headers if name]
        mapped = self.declared(names, mapping)
        taken = {column.header for columns in mapped.values() for column in columns}
        convention = self.convention(names)
        taken |= (
            {find_name(name, names) or "" for name in convention.design} if convention else set()
        )
        free: dict[str, list[str]] = {}
        for name in names:
            if name not in taken:
                free.setdefault(name_key(name), []).append(name)
        found: dict[str, list[Column]] = {}
        for spelling, (quantity, factor) in self._by_key.items():
            for name in free.get(spelling, []):
                found.setdefault(quantity, []).append(Column(name, factor))
        for spelling, own in convention.columns.items() if convention else ():
            quantity, factor = self._meaning(spelling)
            if name_key(own) in free and not any(other.factor for other in found.get(quantity, [])):
                found[quantity] = [Column(free[name_key(own)][0], factor)]
        return {quantity: columns for quantity, columns in (found | mapped).items() if columns}

    def _meaning(self, spelling: str) -> tuple[str, float | None]:
        if name_key(spelling) not in self._by_key:
            known = [name for spellings in self.quantities.values() for name in spellings]
            raise InputError(
                f"In [{self.section}] columns, '{spelling}' is not an expected column."
                f"{did_you_mean(spelling, known)} Write the expected name on the left and the "
                "sheet's own on the right. The expected columns are "
                f"{', '.join(self.quantities)}."
            )
        return self._by_key[name_key(spelling)]

    def with_unit_row(
        self, columns: Mapping[str, Column], units: Mapping[str, str]
    ) -> dict[str, Column] | None:
        """The columns, given a row of units by header; None if it is not one, or contradicts."""
        result = dict(columns)
        for quantity, column in columns.items():
            unit = name_key(units[column.header])
            words = [word for word, factor in self.quantities[quantity].items() if factor is None]
            if not (unit and words):
                continue
            stems = words if column.factor else [column.header]
            factors = [self._by_key.get(name_key(stem) + unit, (None, None))[1] for stem in stems]
            factor = column.factor or factors[0]
            if factor is None or factor not in factors:
                return None
            result[quantity] = Column(column.header, factor)
        return result

    def with_units(self, quantity: str) -> list[str]:
        """The commonest spellings of a quantity that state a unit, one for each unit."""
        by_factor: dict[float | None, str] = {}
        for spelling, factor in self.quantities[quantity].items():
            by_factor.setdefault(factor, spelling)
        return [spelling for factor, spelling in by_factor.items() if factor][:3]
