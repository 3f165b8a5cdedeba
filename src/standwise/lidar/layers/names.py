"""Look up distribution families, and pairs of them, by the names that users type."""

import difflib
import re
from collections.abc import Sequence

from standwise.errors import InputError
from standwise.lidar.layers.families import FAMILIES, Family
from standwise.lidar.layers.mixture import Pair

SCIPY_PREFIX = re.compile(r"scipy(\.stats)?[.:]")


def _normalise_spelling(name: str) -> str:
    """Return the name in lower case and British spelling, without spaces or punctuation."""
    return re.sub(r"[\s_'-]", "", name).casefold().replace("ized", "ised")


_SPELLINGS = {
    _normalise_spelling(spelling): family
    for family in FAMILIES.values()
    for spelling in (family.name, str(family.gamlss))
}


def find_family(name: str) -> Family:
    """Return a compiled family by its name or gamlss code, or else one of ``scipy.stats``.

    Where both have the name, the prefix ``scipy.`` asks for SciPy's.

    >>> find_family("Log-normal").name, find_family("WEI").name
    ('lognormal', 'weibull')
    """
    if _normalise_spelling(name) in _SPELLINGS:
        return _SPELLINGS[_normalise_spelling(name)]
    from standwise.lidar.layers.scipy_families import scipy_family

    if family := scipy_family(SCIPY_PREFIX.sub("", name.strip())):
        return family
    nearest = " or ".join(map(repr, difflib.get_close_matches(name.casefold(), FAMILIES, n=2)))
    hint = f" Did you mean {nearest}?" if nearest else ""
    raise InputError(
        f"{name!r} is not a distribution family.{hint} The families are {', '.join(FAMILIES)}, "
        "and on plots any continuous distribution of scipy.stats."
    )


def find_pair(names: Sequence[str], compiled: bool = False) -> Pair:
    """Return the pair of two named families.

    With ``compiled``, families from SciPy are refused, because they are too slow for maps.
    """
    if isinstance(names, str) or len(names) != 2:
        raise InputError(
            f"A mixture needs two families, not {names!r}. Give a pair such as normal and weibull."
        )
    pair = Pair(find_family(names[0]), find_family(names[1]))
    if compiled and not pair.compiled:
        slow = pair.second if pair.first.compiled else pair.first
        raise InputError(
            f"The family {slow.name!r} comes from SciPy, which is too slow for every cell of a "
            f"map. Use it on plots, and map with two of {', '.join(FAMILIES)}."
        )
    return pair
