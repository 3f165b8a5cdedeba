"""Guessing what a column of the plot sheet holds, from its name.

All the words and abbreviations that are recognised are listed here. They answer four questions,
each with as much caution as a wrong answer calls for:

1. What kind of attribute is a column that the user asked for, and what is its unit?
   ``plot_column`` goes by any one word of the name.
2. Is a column one of the usual attributes, counted over all trees? ``explained_columns`` and
   ``whole_amounts`` need the whole name to be a usual one, with a metric unit.
3. Failing that, which column best tells the growing stock in any unit? ``unitless_stock`` needs a
   name with no sign of a species, product or size.
4. Which column is the volume with which the report opens? ``main_volume_column`` needs the same.

The *stock* is how much wood stands on a plot, as its basal area, volume or biomass. It is needed to
find plots whose field data contradict the lidar. *Amount* and *tree mean* are defined in
``standwise/attributes.py``.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from standwise.attributes import Attribute, Kind
from standwise.field.unitless import UnitlessStock
from standwise.io.sheets.names import unaccented_key, words_of

# Units, as the words of a name spell them.
_LENGTH_UNITS = ("m", "cm", "mm", "ft", "in")
_AREA_UNITS = {"ha": "ha", "tph": "ha", "ac": "acre", "acre": "acre", "tpa": "acre"}
_AMOUNT_UNITS = {
    "m2": "m²",
    "m3": "m³",
    "ft2": "ft²",
    "ft3": "ft³",
    "t": "t",
    "mg": "t",
    "kg": "kg",
}
_PER_AREA = re.compile(rf"\s*(/|\bper\b)?\s*\b({'|'.join(_AREA_UNITS)})(\b|⁻).*", re.I)
"""The end of a unit that names its area, such as "/ha", "per acre" or "ha⁻¹"."""
_PER_HA = "(per)?ha"
MAX_UNIT_WORDS = 3
"""A unit at the end of a name has at most this many words, as in "m3 per ha"."""

# Single words, for the first question.
_TREE_MEAN_WORD = re.compile(r"height|ht|hdom|domh|lorey\w*|dbh|diam\w*|qmd|dg|hauteur|h[öo]e?he")
_STOCK_WORD = re.compile(r"basal.*|volum.*|biomass.*|ba|g|v|vol|agb")
_TIMBER_WORD = re.compile(r".*merch.*|saw(log|timber).*|pulp(wood)?|[gn]mv")
_AMOUNT_WORD = re.compile(r"stems?|trees|n|nb|count|dens\w*|basal\w*|ba|g|vol\w*|v|biomass\w*|agb")


@dataclass(frozen=True)
class _UsualColumn:
    """An attribute that plot sheets often hold, with the names that foresters give it."""

    pattern: str
    """A regular expression that must match the whole name, without its case, accents, spaces and
    punctuation."""
    label: str
    kind: Kind
    unit: str
    median_range: tuple[float, float]
    """The limits of a likely median over the plots."""
    stock: str | None = None
    """The name of the standard attribute, if this measures the growing stock of all trees."""

    def is_named_by(self, header: str) -> bool:
        """Return whether a header is one of the usual names of this column."""
        return bool(re.fullmatch(self.pattern, unaccented_key(header)))


# Whole names, for the second question.
_USUAL_COLUMNS = (
    _UsualColumn(
        rf"(ba|g|basalarea)(m2)?{_PER_HA}",
        "Basal area", "amount", "m²/ha", median_range=(1, 90), stock="basal_area",
    ),
    _UsualColumn(
        rf"(v|vol|volume)(tot|total)?(m3)?{_PER_HA}",
        "Volume", "amount", "m³/ha", median_range=(1, 2000), stock="volume",
    ),
    _UsualColumn(
        rf"((v|vol|volume)merch|merch(antable)?(v|vol|volume))(m3)?{_PER_HA}",
        "Merchantable volume", "amount", "m³/ha", median_range=(0, 2000),
    ),
    _UsualColumn(
        rf"(agb|biomass)(t|mg)?{_PER_HA}",
        "Biomass above ground", "amount", "t/ha", median_range=(1, 1500), stock="biomass",
    ),
    _UsualColumn(
        rf"((stem|tree)s?)?dens(ity)?({_PER_HA})?",
        "Stems", "amount", "per ha", median_range=(100, 20_000),
    ),
    _UsualColumn(
        r"(lor|lorey|loreys|hl|hlor|hlorey)(height|ht)?m?",
        "Lorey's height", "size", "m", median_range=(1, 60),
    ),
    _UsualColumn(
        r"((top|dom|dominant)(height|ht|h)|h(top|dom))m?",
        "Top height", "size", "m", median_range=(1, 70),
    ),
    _UsualColumn(
        r"(qmd|qmdbh|dg|dq)(cm)?",
        "Quadratic mean diameter", "size", "cm", median_range=(2, 100),
    ),
)  # fmt: skip
MIN_STEMS_VARIATION = 0.25
"""The least coefficient of variation of a "density" of stems. That of wood or canopy is lower."""

# Pieces of names in many languages, for the third question.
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
"""Pieces that do not narrow down which trees are counted, such as units and years."""
_NAME_OF_STOCK = re.compile(rf"({_NEUTRAL})*({_STOCK})({_NEUTRAL}|{_STOCK})*")
"""A name with a word for stock and nothing that narrows it, such as "total_volume_m3_ha"."""
_NAME_OF_TIMBER = re.compile(rf"({_NEUTRAL}|{_STOCK})*({_TIMBER})({_NEUTRAL}|{_STOCK}|{_TIMBER})*")
"""The same with a word for timber, such as "net_volume". Timber is only most of the stock."""
_SIGN_OF_A_PART = re.compile(
    r"dead|snag|totholz|mort|cwd|saw|pulp|log|veneer|board|mbf|regen|sapl|seedl|shrub|under|large"
    r"|small|harvest|remov|ingrow|softw|hardw|conif|decid|broadl|nadel|laub|resin|feuill|spruce|pine"
    r"|fir|oak|beech|birch|larch|cedar|maple|aspen|fichte|kiefer|tanne|buche|eiche|epicea|sapin"
    r"|hetre|chene|pino|roble|kuusi|manty|koivu"
)
"""Pieces of names that tell of only some trees: the dead, a product, a size or a species."""
_VOLUME_WORD = re.compile(
    r"v|v(tot|merch)\w*|vol(um\w*|ym|tot\w*|merch\w*|ha)?|(tot|total|merch|net)vol\w*|[gn]mv|gsv"
    r"|\w*vorrat|vfm|existencias|provvigione|tilavuus|voorraad|zasoba|zasobnosc|запас|蓄積|材積"
)
"""A word for volume, for the fourth question."""
MAX_NAME_LENGTH = 40
"""Longer names are cut before they are matched, which keeps the repeating patterns quick."""


def plot_column(name: str, kind: Kind | None = None, unit: str | None = None) -> Attribute:
    """Return the attribute for a user's own column of the plot sheet.

    A kind or unit that is not given is taken from the other, or from the name, if these tell it.

    >>> columns = map(plot_column, ["G (m2/ha)", "TPA", "H100 (m)", "lor"])
    >>> [(column.kind, column.unit) for column in columns]
    [('amount', 'm²/ha'), ('amount', 'per acre'), ('size', 'm'), (None, '')]
    """
    words = _split_words(name)
    # A given unit is read as if it ended a name. The word before it is a filler, needed because a
    # name of one word is never taken for a unit.
    unit_words = _split_words(f"_ in {unit}") if unit else words
    length_unit = _final_length_unit(unit_words)
    # In "stems_dbh_10" or "BA over 20 cm", the diameter only says which trees are counted.
    starts_as_amount = not unit and _AMOUNT_WORD.fullmatch(words[0])
    if not kind and unit_words[-1] in _AREA_UNITS:
        kind = "amount"
    elif not kind and (length_unit or names_a_tree_mean(name)) and not starts_as_amount:
        kind = "size"
    return Attribute(
        name=name,
        label=name,
        kind=kind,
        unit=_unit_of_amount(words, unit_words, unit) if kind == "amount" else unit or length_unit,
        is_stock=kind == "amount" and any(map(_STOCK_WORD.fullmatch, words)),
        is_timber=kind != "size" and any(map(_TIMBER_WORD.fullmatch, words)),
        is_converted=False,
    )


def names_a_tree_mean(name: str) -> bool:
    """Return whether a name has a word for a height or a diameter, or ends in a unit of length."""
    words = _split_words(name)
    return any(map(_TREE_MEAN_WORD.fullmatch, words)) or bool(_final_length_unit(words))


def _split_words(name: str) -> list[str]:
    """Return the words of a name in lower case, with "m²" as "m2" and "ha-1" as "ha"."""
    lower = name.lower().replace("²", "2").replace("³", "3")
    return re.findall(r"[^\W_]+", re.sub(r"(ha|ac|acre)(-1|⁻¹)", r"\1", lower)) or [""]


def _final_length_unit(words: list[str]) -> str:
    """Return the unit of length that ends a name of several words, or an empty string."""
    return words[-1] if len(words) > 1 and words[-1] in _LENGTH_UNITS else ""


def _unit_of_amount(name_words: list[str], unit_words: list[str], given_unit: str | None) -> str:
    """Return an amount's unit in its usual spelling. It is per hectare unless acres are named.

    The name ``vol_m3_ha`` gives "m³/ha", and ``TPA`` gives "per acre". ``unit_words`` are the words
    of ``given_unit`` if there is one, and otherwise those of the name.
    """
    if given_unit:
        numerator = _PER_AREA.sub("", given_unit.replace("_", " "))
        numerator = _AMOUNT_UNITS.get(" ".join(_split_words(numerator)), numerator)
    else:
        last_words = name_words[-MAX_UNIT_WORDS:]
        numerators = [_AMOUNT_UNITS[word] for word in last_words if word in _AMOUNT_UNITS]
        numerator = numerators[0] if numerators else ""
    area = _AREA_UNITS.get(unit_words[-1]) or _AREA_UNITS.get(name_words[-1], "ha")
    return f"{numerator}/{area}" if numerator else f"per {area}"


def explained_columns(numbers: pd.DataFrame, headers: list[str]) -> dict[str, dict[str, str]]:
    """Return a draft of ``[attributes]``, for the columns whose name and values agree.

    ``numbers`` holds the candidate columns. None is explained unless ``headers``, which are those
    of the whole sheet, show that the sheet is metric.
    """
    endings = {re.split(r"[\W_]+", header.lower().strip(")] "))[-1] for header in headers}
    has_metric_units = bool(endings & {"ha", "m", "cm", "m2"})
    has_us_units = bool(endings & {"ac", "acre", "ft", "in"})
    if has_us_units or not has_metric_units:
        return {}
    drafts: dict[str, dict[str, str]] = {}
    for header, values in numbers.items():
        for usual in _USUAL_COLUMNS:
            if usual.is_named_by(header) and _has_likely_values(usual, values):
                drafts[header] = {"kind": usual.kind, "unit": usual.unit, "label": usual.label}
    basal_areas = [header for header, draft in drafts.items() if draft["label"] == "Basal area"]
    for draft in drafts.values():
        if draft["label"] == "Lorey's height" and basal_areas:
            draft["weight"] = basal_areas[0]
    return drafts


def _has_likely_values(usual: _UsualColumn, values: pd.Series) -> bool:
    """Return whether a column's values are those of the usual attribute that it is named like."""
    lowest, highest = usual.median_range
    varies_enough = usual.label != "Stems" or values.std() > MIN_STEMS_VARIATION * values.mean()
    return lowest <= values.median() <= highest and varies_enough


def whole_amounts(plots: pd.DataFrame, attributes: Iterable[Attribute]) -> dict[str, pd.Series]:
    """Return the plot columns that hold the basal area, volume or biomass of all trees.

    They are keyed by those standard names. Both a column's name and its unit must show what it is,
    since the stock of one species or product may well be zero under a closed canopy.
    """
    columns = {}
    for attribute in attributes:
        if attribute.per_tree or attribute.is_timber:
            continue
        for usual in _USUAL_COLUMNS:
            is_match = attribute.unit == usual.unit and usual.is_named_by(attribute.name)
            if is_match and usual.stock and usual.stock not in plots:
                columns[usual.stock] = plots[attribute.name]
    return columns


def unitless_stock(plots: pd.DataFrame, attributes: Iterable[Attribute]) -> UnitlessStock | None:
    """Return the plot column that best tells the stock of all trees, if any could.

    A column of one species or product is never taken, as it may be zero under any canopy. A zero
    is made missing on a plot where another column shows trees.

    The candidates are the first of these three groups that has any column:

    - names of the whole stock, such as ``total_volume``;
    - names of timber, such as ``net_volume``;
    - any other amounts whose names show no species, product or limit of size.
    """
    amounts = [
        attribute.name
        for attribute in attributes
        if attribute.name in plots and not (attribute.per_tree or attribute.is_size)
    ]
    of_stock = [name for name in amounts if _NAME_OF_STOCK.fullmatch(_joined_words(name))]
    of_timber = [name for name in amounts if _NAME_OF_TIMBER.fullmatch(_joined_words(name))]
    others = [name for name in amounts if not _names_a_part(name)]
    candidates = of_stock or of_timber or others
    if not candidates:
        return None
    # The column that is above zero on the most plots is the likeliest to count all trees.
    best = max(candidates, key=lambda name: (plots[name] > 0).sum())
    numbers = plots.select_dtypes("number")
    signs_of_trees = [
        header for header in numbers if header in (*amounts, "stems") or _has_stock_word(header)
    ]
    is_false_zero = (plots[best] == 0) & (numbers[signs_of_trees] > 0).any(axis=1)
    return UnitlessStock(plots[best].mask(is_false_zero), is_whole=bool(of_stock))


def main_volume_column(attributes: Iterable[Attribute]) -> str | None:
    """Return the plot column that holds the volume of all trees, or else that of their timber.

    A volume is known by its unit, or by a word of its name or label.

    >>> names = ["ba_ha", "spruce_m3_ha", "Vmerch_ha", "V_ha"]
    >>> [main_volume_column(map(plot_column, names[:count])) for count in (2, 3, 4)]
    [None, 'Vmerch_ha', 'V_ha']
    """
    volumes = [
        attribute
        for attribute in attributes
        if attribute.kind == "amount" and not attribute.per_tree and _is_volume(attribute)
    ]
    for is_wanted in (_NAME_OF_STOCK.fullmatch, _NAME_OF_TIMBER.fullmatch):
        for attribute in volumes:
            if is_wanted(_joined_words(attribute.label)):
                return attribute.name
    return next((volume.name for volume in volumes if not _names_a_part(volume.label)), None)


def _is_volume(attribute: Attribute) -> bool:
    """Return whether an amount's unit, name or label says that it is a volume."""
    words = words_of(f"{attribute.name} {attribute.label}")
    return attribute.unit.startswith(("m³", "ft³")) or any(map(_VOLUME_WORD.fullmatch, words))


def _joined_words(header: str) -> str:
    """Return a header's words run together, as the patterns of whole names expect them."""
    return "".join(words_of(header))[:MAX_NAME_LENGTH]


def _has_stock_word(header: str) -> bool:
    """Return whether any word of a header means basal area, volume or biomass."""
    return any(re.fullmatch(_STOCK, word) for word in words_of(header))


def _names_a_part(header: str) -> bool:
    """Return whether a name tells of only some trees, by a word or by a limit on their size."""
    # A number of four digits is a year, and not a diameter.
    has_limit = any(word.isdigit() and len(word) < 4 for word in words_of(header))
    return has_limit or bool(_SIGN_OF_A_PART.search(_joined_words(header)))
