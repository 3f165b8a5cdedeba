"""Deciding which species a name or code stands for, given where the forest grows.

The same code can mean different species, so the one that most surely grows in the region is taken.
That is judged from the species lists of FIA (see ``fia``), and from the species of the regional
*variants* of the Forest Vegetation Simulator (FVS). "Abroad" means outside the US.

A PLANTS *symbol* is a code from the USDA's database of plants, such as ``PSME`` for Douglas-fir. A
flora with no ``lists`` is one abroad. The variants ``ON`` and ``BC`` are those of Ontario and
British Columbia.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

from standwise.io.fvs_codes import EASTERN_VARIANTS, METRIC_VARIANTS, variant_species
from standwise.io.us_tables import fia_species
from standwise.workflow.inputs.timber import fia

MAINLAND = ("EAST", "WEST")
"""The names of FIA's lists of the species in the two halves of the mainland."""
ISLANDS = ("CARIBBEAN", "PACIFIC")
"""The names of FIA's lists of the species on the tropical islands."""
_AMBIGUOUS_EASTERN_CODES = ("BB", "BE", "PO", "WB")
"""Eastern crews mean black birch, beech, poplar and white birch by these, and FVS does not."""


MAX_CANDIDATES = 3
"""At most this many species are suggested for a name that is unclear."""
MAX_CODE_LENGTH = 4
"""A name that is no longer than this is a code, for which a near spelling means nothing."""


class Presence(IntEnum):
    """How surely a species grows in a region. A lower value is surer."""

    MODELLED = 0
    """An FVS variant of the region grows it."""
    LISTED = 1
    """FIA lists it for that part of the country."""
    POSSIBLE = 2
    """A species that is of another part of the mainland, or is planted."""
    TROPICAL = 3
    """FIA lists it only for the Caribbean or Pacific islands."""


@dataclass(frozen=True)
class Flora:
    """The trees of a region, by which names are read. The default is a region outside the US."""

    lists: tuple[str, ...] = ()
    """The names of FIA's lists of species that apply to the region."""
    variants: tuple[str, ...] = ()
    """The FVS variants that cover the region."""
    variant: str | None = None
    """The variant that the project names. Its two-letter codes take precedence."""
    has_fia_numbers: bool = False
    """Whether a numeric code is FIA's number. Other countries number their species too."""
    has_plants_symbols: bool = False
    """Whether the sheet shows that its four-letter codes are PLANTS symbols."""

    def for_sheet(self, codes: Iterable[str], variant: str | None) -> Self:
        """Return the flora, knowing the FVS variant and the style of the sheet's codes."""
        # No crew invents a code such as ACMA3, so one that is a symbol shows that the others are.
        numbered = [code for code in codes if re.fullmatch(r"[A-Za-z]{4,5}\d+", code)]
        flora = replace(self, variant=variant, has_plants_symbols=any(map(fia.by_symbol, numbered)))
        if variant is None:
            return flora
        side = "EAST" if variant in (*EASTERN_VARIANTS, "ON") else "WEST"
        region_is_unknown = self.lists in ((), MAINLAND)
        if region_is_unknown:
            return replace(flora, lists=(side,), variants=(variant,))
        return replace(flora, variants=(variant, *self.variants))

    def find(self, name: str) -> int | None:
        """Return FIA's number of the species, or None unless the name means just one here.

        The name is tried in turn as FIA's number, a Latin name, a common name, a code of FVS, a
        PLANTS symbol and an abbreviation of a Latin name.

        >>> west = Flora(("WEST",), ("PN",), has_fia_numbers=True)
        >>> [west.find(name) for name in ("0202", "DF", "ACMA", "TABR", "POTR", "Douglas fir")]
        [202, 202, 312, 231, None, 202]
        """
        name = name.strip()
        if name[:1].isdigit():
            return (fia.by_number(name) or fia.by_symbol(name)) if self.has_fia_numbers else None
        if number := fia.by_latin_name(name):
            return number
        # Abroad, the name of a tree of the US islands may be a local word for another tree.
        named = fia.by_common_name(name)
        if not self.lists:
            named = self._without_tropical(named)
        if named:
            return _single(self._likeliest(named))
        if coded := self._by_fvs_code(name):
            return None if self._is_doubtful(name) else _single(coded)
        if re.fullmatch("[A-Za-z]{4}", name):
            return self._by_four_letters(name)
        # Abroad, Sapin is a fir, and not SAPIN, the symbol of the soapberries.
        is_foreign_word = not self.lists and name.isalpha() and name.istitle()
        if (number := fia.by_symbol(name)) and not is_foreign_word:
            return number
        if re.fullmatch(r"[A-Z]{5}\d*", name):
            # A fifth letter is a variety's, as in PSMEM.
            return self._by_four_letters(name[:4])
        return _single(self._likeliest(self._without_tropical(fia.by_abbreviation(name))))

    def candidates(self, name: str) -> list[int]:
        """Return up to three species that an unclear name could stand for, the likeliest first."""
        symbol = fia.by_symbol(name)
        by_code = [symbol] if symbol else []
        if self.lists:
            by_code += fia.by_abbreviation(re.sub(r"\d+$", "", name))
        numbers = self._by_fvs_code(name)
        if not numbers:
            numbers = self._without_tropical([*fia.by_last_words(name), *by_code])
        if not numbers and len(name) > MAX_CODE_LENGTH:
            numbers = fia.by_near_spelling(name)
        regional = [number for number in numbers if self.presence(number) <= Presence.LISTED]
        ranked = sorted(
            set(regional or numbers), key=lambda number: (self.presence(number), number)
        )
        return ranked[:MAX_CANDIDATES]

    def is_softwood(self, name: str) -> bool | None:
        """Return whether a name is a softwood's, or None if the name does not say.

        The species decides, or else the genus, or else a last word such as "pine".

        >>> [Flora().is_softwood(name) for name in ("PIAB", "Abies alba", "Beech", "Fichte")]
        [True, True, False, None]
        """
        if number := self.find(name):
            return fia.is_softwood(number)
        if genus := fia.genus_of(name):
            return fia.is_softwood_genus(genus)
        named = fia.by_last_words(name)
        woods = set(map(fia.is_softwood, named))
        # All the species of that name must agree, and one at least must be able to grow here.
        is_clear = len(woods) == 1 and self._without_tropical(named)
        return woods.pop() if is_clear else None

    def presence(self, number: int) -> Presence:
        """Return how surely a species grows in the region."""
        if number in self._modelled:
            return Presence.MODELLED
        if number in self._listed:
            return Presence.LISTED
        return Presence.TROPICAL if number in self._tropical else Presence.POSSIBLE

    def _by_four_letters(self, code: str) -> int | None:
        """Read a PLANTS symbol, or a crew's two letters each of the genus and the epithet.

        They often differ: ACMA is the symbol of a Caribbean acacia, and a crew's bigleaf maple.

        The cases, in order, are these. The symbol of a tropical tree from elsewhere counts as no
        symbol.

        - Off the mainland, only the symbol is read.
        - The symbol wins if no reading grows here more surely, or if the sheet is known to use
          symbols.
        - Otherwise the crew's reading wins, if it is a single species that grows here surely
          enough.
        """
        symbol = fia.by_symbol(code)
        if symbol and self.presence(symbol) == Presence.TROPICAL:
            symbol = None
        # Abroad, the species that a crew means may well be missing from FIA's table.
        if not set(self.lists) & set(MAINLAND):
            return symbol
        by_symbol = [symbol] if symbol else []
        likeliest = self._likeliest([*fia.by_abbreviation(code), *by_symbol])
        if symbol and (symbol in likeliest or self.has_plants_symbols):
            return symbol
        number = _single(likeliest)
        # To overrule a symbol, the crew's reading must be surer than it need be otherwise.
        required = Presence.MODELLED if symbol else Presence.LISTED
        return number if number and self.presence(number) <= required else None

    def _by_fvs_code(self, name: str) -> list[int]:
        """Return the species that a two-letter code means in the region's variants of FVS."""
        code = name.upper()
        if self.variant == "BC" and len(code) == 3:
            code = code[:2]  # The third letter is the variety's.
        if self.variant and code in variant_species(self.variant):
            return [variant_species(self.variant)[code]]
        # A Canadian crew's codes are not those of the neighbouring states.
        if self.variant in METRIC_VARIANTS:
            return []
        tables = map(variant_species, self.variants)
        return sorted({table[code] for table in tables if code in table})

    def _is_doubtful(self, code: str) -> bool:
        """Return whether the region's crews often use a code otherwise than FVS does."""
        if self.variant == "ON":
            return code.upper() == "CW"  # Cottonwood in FVS, and white cedar to Ontario's crews.
        return (
            self.variant is None
            and "EAST" in self.lists
            and code.upper() in _AMBIGUOUS_EASTERN_CODES
        )

    def _without_tropical(self, numbers: Iterable[int]) -> list[int]:
        """Return the species, leaving out those that grow only on tropical islands elsewhere."""
        return [number for number in numbers if self.presence(number) != Presence.TROPICAL]

    def _likeliest(self, numbers: Collection[int]) -> set[int]:
        """Return those of the species that most surely grow in the region."""
        best = min(map(self.presence, numbers), default=None)
        return {number for number in numbers if self.presence(number) == best}

    @cached_property
    def _modelled(self) -> set[int]:
        """The species that any FVS variant of the region grows."""
        return {number for variant in self.variants for number in variant_species(variant).values()}

    @cached_property
    def _listed(self) -> set[int]:
        """The species that FIA lists for the region."""
        return _on_lists(self.lists)

    @cached_property
    def _tropical(self) -> set[int]:
        """The species that FIA lists for the islands, and not for the mainland."""
        return _on_lists(ISLANDS) - _on_lists(MAINLAND)


def _on_lists(lists: Iterable[str]) -> set[int]:
    """Return the species of some of FIA's lists, each of which marks them with its initial."""
    species = fia_species()
    return {number for name in lists for number in species.index[species[name] == name[0]]}


def _single(numbers: Collection[int]) -> int | None:
    """Return the species if there is exactly one, and otherwise None."""
    return next(iter(numbers)) if len(numbers) == 1 else None
