"""The sheet's species, and which entry of a table by species, group or ``other`` each takes."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.timber import finland
from standwise.io.sheets.names import toml_text
from standwise.notes import Findings, listing
from standwise.project.field import TreeSettings
from standwise.workflow.inputs.timber import fia

WOODS = ("softwood", "hardwood")


def folded(name: str) -> str:
    """A name without its case, and with one space between its words.

    >>> folded("Picea_abies"), folded("PICE.MAR"), folded("1.10")
    ('picea abies', 'pice mar', '1 10')
    """
    return " ".join(re.split(r"[\s_.-]+", unicodedata.normalize("NFKC", name).casefold())).strip()


_FINNISH = {
    folded(name): kind
    for kind, names in finland.SPECIES.items()
    for name in (kind, *names.split(", "))
}


@dataclass
class SheetSpecies:
    """Arrays by species follow the order of ``names``."""

    names: pd.Index
    is_live: NDArray[np.bool_]
    """By species: whether it has a live tree. Nothing is asked about the others."""
    settings: TreeSettings
    classed: dict[str, str | None] = field(default_factory=dict)
    """The species that had to be looked up as softwood or hardwood, and the answers."""

    def meant(self, name: str) -> str:
        return self._meanings.get(folded(name), name)

    def finnish(self, name: str) -> str | None:
        return _FINNISH.get(folded(self.meant(name)))

    def choose(self, keys: Iterable[str]) -> list[str | None]:
        """For each species the key that names it, or else its first group, or else ``other``."""
        known = {word: key for key in keys for word in self._spellings(key)}
        return [
            next((known[word] for word in self._keys(name, known) if word in known), None)
            for name in self.names
        ]

    def numbers(self, table: Mapping[str, float]) -> NDArray[np.float64]:
        return np.array([np.nan if key is None else table[key] for key in self.choose(table)])

    def unused(self, keys: Iterable[str]) -> list[str]:
        """The keys that are neither a species of the sheet nor a group."""
        known = {"other", *WOODS, *self._groups}.union(*self._own.values())
        return [key for key in keys if known.isdisjoint(self._spellings(key))]

    def live_among(self, chosen: Iterable[bool]) -> list[str]:
        return self.names[self.is_live & np.fromiter(chosen, bool)].tolist()

    def report_classes(self, findings: Findings) -> None:
        live = set(self.names[self.is_live])
        softwoods, hardwoods, unknown = (
            [name for name, own in self.classed.items() if own == wood and name in live]
            for wood in (*WOODS, None)
        )
        if unknown:
            findings.errors.append(
                f"It is not known whether these species are softwood or hardwood: "
                f"{listing(unknown, 40)}. In [trees], add those that are softwoods to groups = "
                f"{{ softwood = [{', '.join(map(toml_text, softwoods))}] }}, or give Latin names, "
                f'as in species = {{ {toml_text(unknown[0])} = "Picea abies" }}.'
            )
        elif self.classed and self.settings.equations != "us":
            findings.advise(
                f"Taken as softwood: {listing(softwoods, 40) or 'none'}. "
                f"Taken as hardwood: {listing(hardwoods, 40) or 'none'}."
            )

    @cached_property
    def _meanings(self) -> dict[str, str]:
        return {folded(code): name for code, name in self.settings.species.items()}

    @cached_property
    def _groups(self) -> dict[str, set[str]]:
        return {
            folded(group): {word for member in members for word in self._spellings(member)}
            for group, members in self.settings.groups.items()
        }

    @cached_property
    def _own(self) -> dict[str, list[str]]:
        """What names each species: its code first, and then what that stands for."""
        own = {name: [folded(name), *self._spellings(self.meant(name))] for name in self.names}
        if self.settings.equations == "finland":
            return {name: [*words, self.finnish(name) or words[0]] for name, words in own.items()}
        return own

    def _spellings(self, name: str) -> list[str]:
        number = fia.fia_number(name) if self.settings.equations == "us" else None
        return [folded(name), *([f"FIA {number}"] if number else [])]

    def _keys(self, name: str, wanted: Mapping[str, str]) -> Iterator[str]:
        own = self._own[name]
        yield from own
        yield from (group for group, members in self._groups.items() if members.intersection(own))
        if any(wood in wanted and wood not in self._groups for wood in WOODS):
            yield self._wood(name) or ""
        yield "other"

    def _wood(self, name: str) -> str | None:
        """The user's group of either name decides, and what is not in it is the other."""
        for wood, opposite in (WOODS, WOODS[::-1]):
            if wood in self._groups:
                return wood if self._groups[wood].intersection(self._own[name]) else opposite
        meant = self.meant(name)
        if self.settings.equations == "finland" and (kind := self.finnish(name)):
            is_softwood: bool | None = kind != "birch"
        elif self.settings.equations == "us" or not meant[:1].isdigit():
            is_softwood = fia.is_softwood(meant)
        else:
            is_softwood = None  # Other countries number their species too.
        self.classed[name] = None if is_softwood is None else WOODS[not is_softwood]
        return self.classed[name]
