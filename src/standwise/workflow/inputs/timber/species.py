"""The species of a tree sheet, and how each is looked up in the project's tables.

Limits, prices and equations are tables whose keys are species, groups, ``softwood``, ``hardwood``
or ``other``. A species takes the most specific key that fits it.

The word *key* is used in three ways:

- A table's keys are as the user wrote them. ``choose`` takes and returns these.
- ``Species.keys`` are the words by which one species can be named.
- ``_keys`` yields all that a species is looked up by: those words, its groups, ``softwood`` or
  ``hardwood``, and ``other``.

A ``Species`` is the *record* of one of the sheet's codes, which ``records.py`` makes. A *folded*
name is one without its case and separators.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.species import Species
from standwise.io.sheets.names import toml_text
from standwise.notes import Findings, listing
from standwise.workflow.inputs.timber.records import WOODS, SpeciesReader, folded


@dataclass
class SheetSpecies:
    """The species of a tree sheet. Arrays by species follow the order of ``records``."""

    records: tuple[Species, ...]
    is_live: NDArray[np.bool_]
    """Whether each species has a live tree. The user is not asked about those that have none."""
    reader: SpeciesReader
    wood_classes: dict[str, str | None] = field(default_factory=dict)
    """The species that had to be looked up as softwood or hardwood, and the answers."""

    @classmethod
    def of(cls, trees: pd.DataFrame, reader: SpeciesReader) -> Self:
        """Return the species of a tree table. Species with the same label get their codes added."""
        codes = pd.Index(trees["species"].unique())
        records = list(map(reader.record, codes))
        is_shared = pd.Index([record.label for record in records]).duplicated(keep=False)
        distinct = [
            replace(record, label=f"{record.label} ({record.code})") if shared else record
            for record, shared in zip(records, is_shared, strict=True)
        ]
        return cls(tuple(distinct), codes.isin(trees.loc[trees["live"], "species"]), reader)

    @cached_property
    def names(self) -> pd.Index:
        """The sheet's codes."""
        return pd.Index([record.code for record in self.records])

    def choose(self, keys: Iterable[str]) -> list[str | None]:
        """Return for each species the key that names it, or else its group, or else ``other``.

        With the keys "pine", "softwood" and "other", a pine takes "pine", a spruce "softwood" and a
        birch "other". A species that no key fits gets None.
        """
        keys = list(keys)
        key_by_spelling = {word: key for key in keys for word in self.reader.spellings(key)}
        # A key as it is written overrules another key that only means the same.
        key_by_spelling |= {folded(key): key for key in keys}

        def best_key(record: Species) -> str | None:
            for word in self._keys(record, key_by_spelling):
                if word in key_by_spelling:
                    return key_by_spelling[word]
            return None

        return [best_key(record) for record in self.records]

    def numbers(self, table: Mapping[str, float]) -> NDArray[np.float64]:
        """Return each species' value from a table by species, group or ``other``."""
        return np.array([np.nan if key is None else table[key] for key in self.choose(table)])

    def unused(self, keys: Iterable[str]) -> list[str]:
        """Return the keys that are neither a species of the sheet nor a group."""
        groups = {"other", *WOODS, *self._groups}
        return [key for key in self.absent(keys) if folded(key) not in groups]

    def absent(self, names: Iterable[str]) -> list[str]:
        """Return the names that are of no species of the sheet."""
        known = {word for record in self.records for word in record.keys}
        return [name for name in names if known.isdisjoint(self.reader.spellings(name))]

    def live_among(self, chosen: Iterable[bool]) -> list[str]:
        """Return the codes of the species that have live trees, among those that a mask chooses."""
        return self.names[self.is_live & np.fromiter(chosen, bool)].tolist()

    def report_wood_classes(self, findings: Findings) -> None:
        """Say which species were taken as softwood or hardwood, or ask about those not known."""
        live = set(self.names[self.is_live])
        woods = {code: wood for code, wood in self.wood_classes.items() if code in live}
        softwoods = [code for code, wood in woods.items() if wood == "softwood"]
        hardwoods = [code for code, wood in woods.items() if wood == "hardwood"]
        unknown = [code for code, wood in woods.items() if wood is None]
        if unknown:
            findings.errors.append(
                f"It is not known whether these species are softwood or hardwood: "
                f"{listing(unknown, 40)}. In [trees], add those that are softwoods to groups = "
                f"{{ softwood = [{', '.join(map(toml_text, softwoods))}] }}, or give each its "
                f"Latin name: species = {{ {self._with_latin_name(unknown[0])} }}."
            )
        # With the US equations, the user is already told which species each code is taken for.
        elif self.wood_classes and not self.reader.flora.has_fia_numbers:
            findings.advise(
                f"Taken as softwood: {listing(softwoods, 40) or 'none'}. "
                f"Taken as hardwood: {listing(hardwoods, 40) or 'none'}."
            )

    def _with_latin_name(self, code: str) -> str:
        """Return the entry to fill in, which keeps the row or equations that the code was given.

        For the code PX this is ``"PX" = "..."``, where the dots stand for the Latin name. If the
        code was given the row "pine", it is ``"PX" = { name = "...", like = "pine" }``.
        """
        given = self.reader.given(code)
        if row := given.like or given.name:
            return f'{toml_text(code)} = {{ name = "...", like = {toml_text(row)} }}'
        return f'{toml_text(code)} = "..."'

    @cached_property
    def _groups(self) -> set[str]:
        """The folded names of the project's groups of species."""
        return set(map(folded, self.reader.settings.groups))

    def _keys(self, record: Species, wanted: Mapping[str, str]) -> Iterator[str]:
        """Yield the keys that fit a species, the most specific first.

        Softwood or hardwood is looked up only if the table, ``wanted``, has such a key.
        """
        yield from record.keys
        yield from map(folded, record.groups)
        # The lookup is skipped otherwise, since ``_wood`` records its answers and the user is asked
        # about every live species whose wood is unknown. A key that is one of the user's own groups
        # needs no lookup either, as the line above has yielded it for the group's members.
        if any(wood in wanted and wood not in self._groups for wood in WOODS):
            yield self._wood(record) or ""
        yield "other"

    def _wood(self, record: Species) -> str | None:
        """Return whether a species counts as ``softwood`` or ``hardwood``, or None if unknown.

        If the user has a group of either name, it decides, and all other species are the opposite.
        Otherwise the species' name decides, and the answer is kept for ``report_wood_classes``.
        """
        for wood, opposite in (("softwood", "hardwood"), ("hardwood", "softwood")):
            if wood in self._groups:
                return wood if wood in map(folded, record.groups) else opposite
        self.wood_classes[record.code] = record.wood
        return record.wood
