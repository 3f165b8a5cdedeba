"""Making the record of each species from its code in the sheet and what the project says of it.

A *code* is what the tree sheet calls a species. In ``[trees.species]``, the project may give it a
``name``, which says what the species is, and ``like``, another species whose equations it borrows.
A species' *keys* are the words by which tables of prices or coefficients can name it. A *kind* is
one of the few species that a small set of equations has, such as Finland's birch. ``flora.py``
explains FIA, FVS and its variants.
"""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from standwise.field.species import Species
from standwise.io.fvs_codes import METRIC_VARIANTS, code_of_number, is_known, variant_species
from standwise.io.us_tables import extra_common_names, fia_species, is_woodland
from standwise.project.equations import SpeciesSettings
from standwise.project.field import TreeSettings
from standwise.workflow.inputs.timber import fia
from standwise.workflow.inputs.timber.flora import MAINLAND, Flora

WOODS = ("softwood", "hardwood")


def folded(name: str) -> str:
    """Return a name without its case, and with one space between its words.

    >>> folded("Picea_abies"), folded("PICE.MAR"), folded("1.10")
    ('picea abies', 'pice mar', '1 10')
    """
    return " ".join(re.split(r"[\s_.-]+", unicodedata.normalize("NFKC", name).casefold())).strip()


@dataclass(frozen=True)
class SpeciesReader:
    """Reads the names of species, in the sheet and in the project's tables and groups alike."""

    settings: TreeSettings
    flora: Flora
    kinds: Mapping[str, tuple[str, ...]]
    """For a set of equations with only a few species: each of them, with its other names."""

    def given(self, code: str) -> SpeciesSettings:
        """Return what the project says of one of the sheet's codes."""
        return self._given.get(folded(code), SpeciesSettings())

    def record(self, code: str) -> Species:
        """Return all that is known of one of the sheet's codes.

        For example, the project may say ``XY = { name = "Abies alba", like = "spruce" }``. The code
        XY then has the keys of itself, of Abies alba and of spruce, in that order, so that a
        table's entry for the species itself is found before that for spruce.
        """
        given = self.given(code)
        name = given.name or code
        equation_species = given.like or name
        most_general_spelling = self.spellings(equation_species)[-1]
        kind = self._kind_of.get(folded(equation_species))
        kind = kind or self._kind_of.get(most_general_spelling)
        own_keys = [folded(code), *self.spellings(name)]
        keys = [*own_keys, *self.spellings(equation_species), *filter(None, [kind])]
        # A species does not join the groups of the one whose equations it borrows.
        members = own_keys if given.like else keys

        # FIA's woodland species, such as junipers, have no equations. The name that the project
        # gives to one is thus a stand-in's, and its label and FVS code follow the sheet's code.
        own_number = self.flora.find(code)
        name_is_stand_in = own_number and is_woodland(own_number) and not given.like
        identity = code if name_is_stand_in else name
        return Species(
            code=code,
            keys=tuple(dict.fromkeys(keys)),
            label=given.label or self._label(code, identity),
            wood=self._wood([name, equation_species, kind or ""]),
            fia_number=self.flora.find(equation_species),
            kind=kind,
            fvs_code=given.fvs or self._fvs_code(code, [identity, equation_species]),
            groups=tuple(
                group for group, words in self._groups.items() if words.intersection(members)
            ),
        )

    def spellings(self, name: str) -> list[str]:
        """Return the forms under which a name is looked up, from itself to the most general.

        The last form, such as ``FIA 202``, is shared by all names of the species.
        """
        if number := self.flora.find(name):
            return [folded(name), f"FIA {number}"]
        words = folded(name).split()
        if fia.genus_of(name) and len(words) > 1:
            # A Latin name that FIA lacks, as "abies alba mill", "abies alba" and "abie alb".
            genus, epithet, *_authors = words
            return [folded(name), f"{genus} {epithet}", f"{genus[:4]} {epithet[:3]}"]
        return [folded(name)]

    def _wood(self, names: list[str]) -> str | None:
        """Return ``softwood`` or ``hardwood``, by the first of the names that tells."""
        for name in names:
            if (is_softwood := self.flora.is_softwood(name)) is not None:
                return "softwood" if is_softwood else "hardwood"
        return None

    def _label(self, code: str, name: str) -> str:
        """Return the common name for a code or a Latin name. Other words are left as they are.

        ``name`` is what the project says that the species is, or else the code again. A Latin name
        in the sheet becomes the common name, a code gives a label such as "Douglas-fir (DF)", and a
        word such as "pine" stays.
        """
        is_latin_name = fia.genus_of(code) and len(folded(code).split()) > 1
        if is_latin_name:
            common = self._common_name(code)
            return common if common and not common.endswith(" spp.") else code
        is_code = (
            len(code) <= 2 or code.isupper() or re.search(r"\d", code) or fia.by_abbreviation(code)
        )
        # A word in capitals, such as PINE, only looks like a code.
        is_plain_word = folded(name) in self.kinds or fia.by_last_words(code)
        if is_plain_word or not is_code:
            return code
        # Abroad, a crew's code could happen to be the symbol of an American tree.
        if name == code and not self._is_american:
            return code
        common = self._common_name(name) or (name if fia.genus_of(name) else None)
        return f"{common} ({code})" if common else code

    def _common_name(self, name: str) -> str | None:
        """Return the capitalised English name of a species, if one is known."""
        number = self.flora.find(name)
        binomial = " ".join(folded(name).split()[:2]).capitalize()
        common = fia.common_name(number) if number else extra_common_names().get(binomial)
        return common and common[0].upper() + common[1:]

    def _fvs_code(self, code: str, names: list[str]) -> str | None:
        """Return FVS's code for the first name that it knows, unless the sheet's code will do."""
        if not self._is_american:
            return None
        variant = self.flora.variant
        for number in filter(None, map(self.flora.find, names)):
            if fvs_code := code_of_number(number, variant):
                return None if self._reads_as(code, number) else fvs_code
        return None

    def _reads_as(self, code: str, number: int) -> bool:
        """Return whether FVS takes the sheet's own code for this species."""
        variant = self.flora.variant
        if variant in METRIC_VARIANTS:
            # A Canadian code has two letters for the species, and may have a third for the variety.
            return len(code) <= 3 and variant_species(variant).get(code[:2].upper()) == number
        tables = map(variant_species, [variant] if variant else self.flora.variants)
        is_its_number = fia.by_number(code) == number
        is_its_fvs_code = any(table.get(code.upper()) == number for table in tables)
        is_its_symbol = code.upper() == fia_species().at[number, "SPECIES_SYMBOL"]
        return (
            is_its_number or is_its_fvs_code or (is_its_symbol and is_known(code.upper(), variant))
        )

    @property
    def _is_american(self) -> bool:
        """Whether the forest is known to be in the US or Canada."""
        return self.flora.has_fia_numbers or bool(set(self.flora.lists) & set(MAINLAND))

    @cached_property
    def _given(self) -> dict[str, SpeciesSettings]:
        """The settings of ``[trees.species]``, by folded code."""
        return {
            folded(code): SpeciesSettings(name=given) if isinstance(given, str) else given
            for code, given in self.settings.species.items()
        }

    @cached_property
    def _kind_of(self) -> dict[str, str]:
        """The one of ``kinds`` that each spelling stands for."""
        kind_of = {}
        for kind, other_names in self.kinds.items():
            kind_of[folded(kind)] = kind
            for name in other_names:
                kind_of |= dict.fromkeys(self.spellings(name), kind)
        return kind_of

    @cached_property
    def _groups(self) -> dict[str, set[str]]:
        """The spellings of the members of each of the project's groups."""
        return {
            group: {word for member in members for word in self.spellings(member)}
            for group, members in self.settings.groups.items()
        }
