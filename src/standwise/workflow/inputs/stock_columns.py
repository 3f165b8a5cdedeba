"""Which plot column tells the growing stock, where none does so in a known unit."""

import re
from collections.abc import Iterable

import pandas as pd

from standwise.attributes import Attribute
from standwise.field.unitless import UnitlessStock
from standwise.io.sheets.names import words_of

_STOCK = (
    "volum(e|en|es)?|vol|v|basalarea|basal|ba|g|biomass[ae]?|biomasa|agb|agc|carbon[eo]?|stock|gsv"
    "|vorrat|vfm|grundflache|terriere|existencias|estoque|provvigione|volym|tilavuus|ppa|grundyta"
    "|voorraad|zasoba|zasobnosc|запас|蓄積|材積"
)
_TIMBER = r"timber|wood|holz|derbholz|bois|madera|madeira|merch(antable)?|[gn]mv|net|yield"
_NEUTRAL = (
    "tot|total[ea]?|all|sum|live|standing|growing|gross|stem|trees?|plot|field|observed|obs|measured"
    "|area|surface|above|ground|aboveground|gesamt|ob|ub|per|par|pro|por|ha|hectare|ac|acre"
    r"|m[23]|ft[23]|cuft|sqft|t|mg|kg|tons?|tonnes?|lbs?|(19|20)\d\d|(?<=ha)1"
)
_WHOLE = re.compile(rf"({_NEUTRAL})*({_STOCK})({_NEUTRAL}|{_STOCK})*")
_OF_TIMBER = re.compile(rf"({_NEUTRAL}|{_STOCK})*({_TIMBER})({_NEUTRAL}|{_STOCK}|{_TIMBER})*")
_PART = re.compile(
    r"dead|snag|totholz|mort|cwd|saw|pulp|log|veneer|board|mbf|regen|sapl|seedl|shrub|under|large"
    r"|small|harvest|remov|ingrow|softw|hardw|conif|decid|broadl|nadel|laub|resin|feuill|spruce|pine"
    r"|fir|oak|beech|birch|larch|cedar|maple|aspen|fichte|kiefer|tanne|buche|eiche|epicea|sapin"
    r"|hetre|chene|pino|roble|kuusi|manty|koivu"
)
_LONGEST_NAME = 40


def unitless_stock(plots: pd.DataFrame, attributes: Iterable[Attribute]) -> UnitlessStock | None:
    """Return the attribute that best tells the stock of all trees, if any could.

    A column of one species or product is never taken, as it may be zero under any canopy. Nor does
    a zero count on a plot where another column shows trees.
    """
    attributes = [one for one in attributes if not one.per_tree and one.name in plots]
    amounts = [one.name for one in attributes if not one.is_size]
    wholes = [name for name in amounts if _WHOLE.fullmatch(_name(name))]
    timber = [name for name in amounts if _OF_TIMBER.fullmatch(_name(name))]
    unexplained = [name for name in amounts if _is_unexplained(name)]
    if not (candidates := wholes or timber or unexplained):
        return None
    name = max(candidates, key=lambda name: (plots[name] > 0).sum())
    numbers = plots.select_dtypes("number")
    witnesses = [
        header
        for header in numbers
        if header in (*amounts, "stems") or any(map(_is_word_for_stock, words_of(header)))
    ]
    is_belied = (plots[name] == 0) & (numbers[witnesses] > 0).any(axis=1)
    return UnitlessStock(plots[name].mask(is_belied), is_whole=bool(wholes))


def _name(header: str) -> str:
    return "".join(words_of(header))[:_LONGEST_NAME]


def _is_word_for_stock(word: str) -> bool:
    return bool(re.fullmatch(_STOCK, word))


def _is_unexplained(header: str) -> bool:
    """Return whether a name neither tells a part of the trees nor limits their size."""
    has_limit = any(word.isdigit() and len(word) < 4 for word in words_of(header))
    return not (has_limit or _PART.search(_name(header)))
