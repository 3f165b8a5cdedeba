"""Finding a species in FIA's table, by its number, PLANTS symbol, or Latin or common name."""

import difflib
import re
from functools import cache

from standwise.io.sheets.names import key
from standwise.io.us_tables import fia_species

_ANY_SPECIES = re.compile(r"[ _]spp?\.?$", re.IGNORECASE)


def fia_number(name: str) -> int | None:
    """None unless the name is that of just one species, or of a genus that FIA lists as such.

    >>> [fia_number(name) for name in ("0202", "psme", "Douglas fir", "Quercus sp.", "white pine")]
    [202, 202, 202, 800, None]
    """
    if number := re.fullmatch(r"(\d{1,5})(\.0*)?", name):
        return int(number[1]) if int(number[1]) in fia_species().index else None
    found = _numbers().get(key(_ANY_SPECIES.sub(" spp", name)), [])
    # What follows a Latin name is its author, or a variety that FIA does not tell apart.
    found = found or _binomials().get(key("".join(name.replace("_", " ").split()[:2])), [])
    return found[0] if len(found) == 1 else None


def common_name(number: int) -> str:
    return str(fia_species().at[number, "COMMON_NAME"])


def is_softwood(name: str) -> bool | None:
    """By the species, or else by the genus that a Latin name begins with; None if not known.

    >>> [is_softwood(name) for name in ("PIAB", "Abies borisii-regis", "oak", "Fichte")]
    [True, True, False, None]
    """
    number = fia_number(name)
    genus = re.split("[ _]", name)[0] if number is None else fia_species().at[number, "GENUS"]
    if genus == "Tree" and number:
        return bool(fia_species().at[number, "SFTWD_HRDWD"] == "S")
    return _softwood_genera().get(genus.casefold())


def candidates(name: str) -> list[int]:
    """The few species that an unknown name comes nearest to."""
    numbers, word = _numbers(), key(name)
    within = [own for own in numbers if len(word) > 3 and word in own]
    close = within or difflib.get_close_matches(word, numbers, cutoff=0.8)
    return sorted({number for own in close for number in numbers[own]})[:3]


@cache
def _numbers() -> dict[str, list[int]]:
    symbols, full, short = {}, dict[str, list[int]](), dict[str, list[int]]()
    for row in fia_species().itertuples():
        symbols[key(row.SPECIES_SYMBOL)] = [row.Index]
        latin = f"{row.GENUS} {row.SPECIES}"
        ranks = [f"{rank} {row.VARIETY}{row.SUBSPECIES}" for rank in ("", "var", "ssp", "subsp")]
        latins = [f"{latin} {rank}" for rank in ranks] if row.VARIETY or row.SUBSPECIES else [latin]
        for word in {key(name) for name in (row.COMMON_NAME, *latins)}:
            full.setdefault(word, []).append(row.Index)
        names = (*re.split(",|/| and ", row.COMMON_NAME), latin)
        for word in {key(_ANY_SPECIES.sub("", name)) for name in names}:
            short.setdefault(word, []).append(row.Index)
    return short | full | symbols


@cache
def _binomials() -> dict[str, list[int]]:
    species = fia_species()
    return {word: _numbers().get(word, []) for word in map(key, species.GENUS + species.SPECIES)}


@cache
def _softwood_genera() -> dict[str, bool]:
    """The table classes a few pines as hardwoods, so a genus is decided by any of its species."""
    species = fia_species().query("GENUS != 'Tree'")
    return (species["SFTWD_HRDWD"] == "S").groupby(species["GENUS"].str.casefold()).any().to_dict()
