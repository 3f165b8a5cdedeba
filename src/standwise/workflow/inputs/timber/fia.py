"""Looking up species in FIA's table, by each way in which a species is named.

FIA is the Forest Inventory and Analysis programme of the US Forest Service, and a species is
returned as its FIA number. A PLANTS symbol is a code such as ``PSME``, from the USDA's database of
plants. A Latin name is a genus and an *epithet*, such as Acer and macrophyllum, which together are
its *binomial*. Names are compared without their case, spaces and punctuation.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from standwise.io.sheets.names import name_key
from standwise.io.us_tables import extra_common_names, fia_species, latin_synonyms, other_names

_ANY_SPECIES = re.compile(r"[ _]spp?\.?$", re.IGNORECASE)
"""The ending "sp." or "spp.", which stands for any species of a genus."""
_RANKS = ("var", "ssp", "subsp")
"""The words that introduce a variety or a subspecies in a Latin name."""
_ABBREVIATIONS = ((2, 2), (3, 3), (4, 3), (4, 4), (1, 99))
"""The letters that codes take from genus and epithet: ACMA, ACEMAC, ACER.MAC, A. macrophyllum."""

MIN_NAME_SIMILARITY = 0.88
"""A name is a misspelling of another if they are this alike, on difflib's scale of 0 to 1."""
MIN_EPITHET_SIMILARITY = 0.8
"""Within a known genus there are few names to confuse, so less likeness is enough."""

Index = dict[str, list[int]]
"""The numbers of all the species that each name can mean."""


def by_number(name: str) -> int | None:
    """Return the species of a number such as ``202``, ``0202`` or ``202.0``."""
    number = re.fullmatch(r"(\d{1,5})(\.0*)?", name)
    return int(number[1]) if number and int(number[1]) in fia_species().index else None


def by_symbol(name: str) -> int | None:
    """Return the species of a PLANTS symbol."""
    return _symbols().get(name_key(name))


def by_latin_name(name: str) -> int | None:
    """Return the species of a Latin name or a synonym, with or without its authors.

    >>> by_latin_name("Quercus montana Willd."), by_latin_name("Quercus sp.")
    (832, 800)
    >>> by_latin_name("Populus balsamifera L. ssp. trichocarpa (Torr. & A. Gray) Brayshaw")
    747
    """
    words = [name_key(word) for word in re.split(r"[\s_.]+", name)]
    words = [word for word in words if word not in ("", "x", *_RANKS)] or [""]
    genus, *others = words
    if others in ([], ["sp"], ["spp"], ["species"]):
        return _latin_names().get(f"{genus}spp")
    epithet, *further_words = others
    binomial = genus + epithet
    # Any further word may be a variety or an author, so each is tried as a variety. A variety that
    # repeats the epithet is the species itself, whatever FIA lists under it.
    varieties = [binomial + word for word in further_words if word != epithet]
    names = _latin_names()
    spellings = (*varieties, binomial, name_key(name))
    return next((names[spelling] for spelling in spellings if spelling in names), None)


def by_common_name(name: str) -> list[int]:
    """Return all species of a common name, which may be inverted, as in ``oak, northern red``."""
    names = _common_names()
    inverted = " ".join(reversed(name.split(",")))
    return names.get(name_key(name)) or names.get(name_key(_ANY_SPECIES.sub("", inverted)), [])


def by_abbreviation(name: str) -> list[int]:
    """Return all species whose Latin name a code could be short for.

    >>> by_abbreviation("PICE.MAR"), by_abbreviation("Q. rubra")
    ([95], [833])
    """
    return _abbreviations().get(name_key(name), [])


def by_last_words(name: str) -> list[int]:
    """Return all species whose common name ends in these words, as many end in ``white pine``."""
    return _endings().get(name_key(name), [])


def by_near_spelling(name: str) -> list[int]:
    """Return the species of which a name could be a misspelling, or else its genus."""
    genus = genus_of(name)
    latin = {word: [number] for word, number in _latin_names().items()}
    if genus:
        epithets = {
            word.removeprefix(genus): latin[word] for word in latin if word.startswith(genus)
        }
        close = difflib.get_close_matches(
            name_key(name).removeprefix(genus), epithets, 1, cutoff=MIN_EPITHET_SIMILARITY
        )
        return epithets[close[0]] if close else latin.get(f"{genus}spp", [])
    names = _common_names() | latin
    close = difflib.get_close_matches(name_key(name), names, 1, cutoff=MIN_NAME_SIMILARITY)
    return names[close[0]] if close else []


def genus_of(name: str) -> str | None:
    """Return the genus, in lower case, that a Latin name begins with."""
    genus = re.split(r"[\s_.]", name.strip())[0].casefold()
    known_genera = _is_softwood_by_genus().keys()
    return genus if genus in known_genera else None


def common_name(number: int) -> str:
    """Return the first common name of a species."""
    row = fia_species().loc[number]
    listed = re.split("[,/]", row["COMMON_NAME"])[0]
    return extra_common_names().get(f"{row['GENUS']} {row['SPECIES']}", listed)


def is_softwood(number: int) -> bool:
    """Return whether a species is a softwood, by its genus if that is known."""
    genus, listed = fia_species().loc[number, ["GENUS", "SFTWD_HRDWD"]]
    return _is_softwood_by_genus().get(genus.casefold(), listed == "S")


def is_softwood_genus(genus: str) -> bool:
    """Return whether a genus, as ``genus_of`` gives it, is of softwoods."""
    return _is_softwood_by_genus()[genus]


def _index(pairs: Iterable[tuple[str, int]]) -> Index:
    """Return the numbers of all species that have each name, from pairs of name and number."""
    numbers = defaultdict[str, set[int]](set)
    for name, number in pairs:
        numbers[name_key(name)].add(number)
    return {word: sorted(species) for word, species in numbers.items() if word}


@cache
def _latin_words() -> list[tuple[list[str], int]]:
    """Return the genus, epithet and any variety of each name, with the plain species first."""
    species = fia_species()
    names = species.GENUS + " " + species.SPECIES + " " + species.VARIETY + species.SUBSPECIES
    pairs = [*zip(names, species.index, strict=True), *latin_synonyms().items()]
    words = [
        ([name_key(word) for word in name.split() if name_key(word) not in ("x", *_RANKS)], number)
        for name, number in pairs
    ]
    return sorted(words, key=lambda pair: len(pair[0]))


@cache
def _latin_names() -> dict[str, int]:
    """Return the species of each Latin name, whose words are run together."""
    names: dict[str, int] = {}
    for words, number in _latin_words():
        names.setdefault("".join(words), number)
        # FIA lists a few species only as one of their varieties.
        names.setdefault("".join(words[:2]), number)
    return names


@cache
def _abbreviations() -> Index:
    """Return the species that each abbreviation of a Latin name could stand for."""
    pairs = []
    for words, _ in _latin_words():
        if len(words) > 1:
            genus, epithet, *_varieties = words
            number = _latin_names()[genus + epithet]
            for genus_letters, epithet_letters in _ABBREVIATIONS:
                pairs.append((genus[:genus_letters] + epithet[:epithet_letters], number))
    return _index(pairs)


@cache
def _symbols() -> dict[str, int]:
    """Return the species of each PLANTS symbol."""
    return {name_key(symbol): number for number, symbol in fia_species()["SPECIES_SYMBOL"].items()}


def _listed_common_names() -> list[tuple[str, int]]:
    """Return pairs of common name and species. An entry of the table may list several names."""
    return [
        (_ANY_SPECIES.sub("", part), number)
        for number, name in fia_species()["COMMON_NAME"].items()
        for part in re.split(",|/| and ", name)
    ]


@cache
def _common_names() -> Index:
    """Return the species of each common name, including names that FIA's table lacks."""
    whole = _index((name, number) for number, name in fia_species()["COMMON_NAME"].items())
    return _index(_listed_common_names()) | whole | _index(other_names().items())


@cache
def _endings() -> Index:
    """Return the species whose common names end in each run of words."""
    # FIA writes "redcedar" as one word, which must be found by "cedar" too.
    names = [(re.split("[ -]|(?=cedar)", name), number) for name, number in _listed_common_names()]
    return _index(
        ("".join(words[start:]), number) for words, number in names for start in range(len(words))
    )


@cache
def _is_softwood_by_genus() -> dict[str, bool]:
    """Return whether each genus is of softwoods.

    The table classes a few pines as hardwoods, so a genus is softwood if any of its species is.
    """
    species = fia_species().query("GENUS != 'Tree'")
    is_listed_soft = species["SFTWD_HRDWD"] == "S"
    genera = is_listed_soft.groupby(species["GENUS"].str.casefold()).any().to_dict()
    for name, number in latin_synonyms().items():
        genera.setdefault(name.split()[0].casefold(), bool(is_listed_soft[number]))
    return genera
