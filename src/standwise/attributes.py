"""What an inventory estimates. A name is parsed once, and from then on the record says it all."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from standwise.errors import InputError
from standwise.units import LAYERS, Measure, measure_in

Kind = Literal["amount", "size"]


@dataclass(frozen=True)
class TreeSet:
    """Which trees count. By default, all that live."""

    species: tuple[str, ...] | None = None
    dbh_cm: tuple[float, float] = (0.0, float("inf"))
    """From the first up to, but without, the second."""
    layer: str | None = None
    live: bool = True


@dataclass(frozen=True)
class Attribute:
    name: str
    label: str
    kind: Kind | None
    """An amount is per area, and open ground dilutes it. A size is of the trees, and absent
    without them. None is a plot column that nobody has explained, and that cannot be mapped."""
    unit: str = ""
    per_tree: str | None = None
    """The column of the trees that an amount sums, or a size averages. None for a plot column."""
    weight: str | None = None
    """The amount that weights a size, among trees and among places. By default, stems or area."""
    power: int = 1
    """2 makes a size the quadratic mean."""
    is_stock: bool = False
    """Like basal area, and unlike stems, it is slight where there is no canopy."""
    trees: TreeSet = field(default_factory=TreeSet)
    whole: str | None = None
    """The amount that this is a part of."""
    split: str | None = None
    """Parts of one whole with the same split, such as its layers, add up to it."""
    is_converted: bool = True
    """A user's own column keeps its unit in either system."""
    is_timber: bool = False
    """Only trees of some size hold it, so regeneration has none."""
    thickest: float | None = None
    """For a size: the number of trees per hectare, from the thickest down, that it averages."""

    @property
    def is_size(self) -> bool:
        return self.kind == "size"

    @property
    def is_narrowed(self) -> bool:
        """Whether it is of some species, diameters or layer, or of snags, and not of all trees."""
        return self.trees != TreeSet()

    def measure(self, system: str) -> Measure:
        """Stems count trees, also where they are a plot column.

        >>> replace(ATTRIBUTES["stems"], per_tree=None).measure("us").total_unit
        'trees'
        """
        counts = "trees" if root_of(self.name, ATTRIBUTES) is ATTRIBUTES["stems"] else ""
        return measure_in(system if self.is_converted else "metric", self.label, self.unit, counts)


def timber(name: str, label: str, whole: str | None = None, split: str | None = None) -> Attribute:
    """A volume that is cut from the stems."""
    return Attribute(
        name, label, "amount", "m³/ha", f"{name}_m3", whole=whole, split=split, is_timber=True
    )


ATTRIBUTES: dict[str, Attribute] = {
    row.name: row
    for row in (
        Attribute("stems", "Stems", "amount", "per ha", "stem"),
        Attribute("basal_area", "Basal area", "amount", "m²/ha", "basal_area_m2", is_stock=True),
        Attribute("qmd", "Quadratic mean diameter", "size", "cm", "dbh_cm", power=2),
        Attribute("lorey_height", "Lorey's height", "size", "m", "height_m", "basal_area"),
        Attribute("top_height", "Top height", "size", "m", "height_m", thickest=100.0),
        Attribute("volume", "Volume", "amount", "m³/ha", "volume_m3", is_stock=True),
        timber("merchantable_volume", "Merchantable volume", "volume"),
        timber("net_volume", "Net merchantable volume", "merchantable_volume"),
        *(
            Attribute(name, f"Board feet, {rule}", "amount", "bd ft/ha", name, is_timber=True)
            for rule in ("International", "Scribner", "Doyle")
            for name in [f"board_feet_{rule.lower()}"]
        ),
        Attribute("biomass", "Biomass", "amount", "t/ha", "biomass_t", is_stock=True),
        Attribute("carbon", "Carbon", "amount", "t/ha", "carbon_t", whole="biomass"),
        Attribute("value", "Value", "amount", "per ha", "value", is_timber=True),
    )
}
"""Each is a default wherever the trees have its column."""

_NUMBER = r"(\d+(?:\.\d+)?)"
_RANGE = re.compile(rf"{_NUMBER}-{_NUMBER}|>=?{_NUMBER}|{_NUMBER}[-+]|[<-]{_NUMBER}")
_SIZE_WORDS = re.compile(r"height|ht|hdom|domh|lorey\w*|dbh|diam\w*|qmd|dg|hauteur|h[öo]e?he")
_STOCK_WORDS = re.compile(r"basal.*|volum.*|biomass.*|ba|g|v|vol|agb")
_TIMBER_WORDS = re.compile(r".*merch.*|saw(log|timber).*|pulp(wood)?|[gn]mv")
_COUNTED = re.compile(r"stems?|trees|n|nb|count|dens\w*|basal\w*|ba|g|vol\w*|v|biomass\w*|agb")
_LENGTHS = ("m", "cm", "mm", "ft", "in")
_AREAS = {"ha": "ha", "tph": "ha", "ac": "acre", "acre": "acre", "tpa": "acre"}
_PER_AREA = re.compile(rf"\s*(/|\bper\b)?\s*\b({'|'.join(_AREAS)})(\b|⁻).*", re.I)
_AMOUNTS = {"m2": "m²", "m3": "m³", "ft2": "ft²", "ft3": "ft³", "t": "t", "mg": "t", "kg": "kg"}


def root_of(name: str, table: Mapping[str, Attribute]) -> Attribute | None:
    """The row of the table that the name is, or is a part of.

    >>> [root_of(name, ATTRIBUTES).name for name in ("understorey_volume", "stems:softwood:26-36")]
    ['volume', 'stems']
    """
    root = name.split(":")[0].strip()
    return table.get(root) or table.get(re.sub(f"^({'|'.join(LAYERS)})_", "", root))


def codes_among(wanted: Iterable[str], species: Iterable[str]) -> tuple[str, ...]:
    """The species that a project's codes name, whatever their case.

    >>> codes_among(["piab", "LADE"], ["FASY", "PIAB"])
    ('PIAB',)
    """
    folded = {str(code).strip().casefold() for code in wanted}
    return tuple(code for code in species if str(code).strip().casefold() in folded)


def part_named(
    name: str, root: Attribute, species: Collection[str], groups: Mapping[str, Sequence[str]]
) -> Attribute:
    """``LAYER_ATTRIBUTE``, or ``ATTRIBUTE[:TREES][:RANGE]``, among these species and groups.

    ``TREES`` is ``all``, ``snags``, a group or a species. ``RANGE`` is ``26-36``, ``>41`` or
    ``<10``, in centimetres.

    >>> part = part_named("stems:piab:26-36", ATTRIBUTES["stems"], ["PIAB", "FASY"], {})
    >>> part.label, part.trees.species, part.trees.dbh_cm
    ('Stems (piab, 26-36)', ('PIAB',), (26.0, 36.0))
    """
    first, *selectors = (part.strip() for part in name.split(":"))
    layer = first.removesuffix(root.name).rstrip("_") or None
    if not (layer or selectors):
        return root
    if len(selectors) > 2:
        raise InputError(
            f"'{name}' is not understood. After {root.name}, write at most a species or group and "
            "a range of diameters in centimetres, as in 'basal_area:softwood:26-36' or 'stems:>41'."
        )
    trees = TreeSet(layer=layer)
    for selector in selectors:
        trees = _narrowed(trees, selector, name, species, groups)
    return replace(
        root,
        name=name,
        label=f"{root.label} ({', '.join(filter(None, [*selectors, layer]))})",
        weight=root.weight and name.replace(root.name, root.weight, 1),
        is_stock=False,
        trees=trees,
        whole=root.name if trees.live and not root.is_size else None,
        split=None if selectors else "layers",
    )


def _narrowed(
    trees: TreeSet,
    selector: str,
    name: str,
    species: Collection[str],
    groups: Mapping[str, Sequence[str]],
) -> TreeSet:
    codes = groups.get(selector, [selector])
    if selector == "all":
        return trees
    if selector in groups or codes_among(codes, species):
        among = species if trees.species is None else trees.species
        return replace(trees, species=codes_among(codes, among))
    if selector == "snags":
        return replace(trees, live=False)
    if match := _RANGE.fullmatch(selector.replace(" ", "")):
        lower = float(match[1] or match[3] or match[4] or 0)
        upper = float(match[2] or match[5] or "inf")
        if lower >= upper:
            raise InputError(f"In '{name}', write the smaller diameter first.")
        return replace(trees, dbh_cm=(max(lower, trees.dbh_cm[0]), min(upper, trees.dbh_cm[1])))
    raise InputError(
        f"In '{name}', '{selector}' is not a species, a group under [trees.groups], or a range "
        f"such as 26-36, >41 or <10. The plots have: "
        f"{', '.join(['all', *groups, *sorted(filter(None, species))])}."
    )


def plot_column(name: str, kind: Kind | None = None, unit: str | None = None) -> Attribute:
    """A user's own column. What is not given follows from its unit or its name, if either tells.

    >>> [(it.kind, it.unit) for it in map(plot_column, ["G (m2/ha)", "TPA", "H100 (m)", "lor"])]
    [('amount', 'm²/ha'), ('amount', 'per acre'), ('size', 'm'), (None, '')]
    """
    words = _words(name)
    stated = _words(f"_ in {unit}") if unit else words
    area, length = _AREAS.get(stated[-1]), stated[-1] if stated[1:] else ""
    # In "stems_dbh_10" or "BA over 20 cm", the size only says which trees are counted.
    is_limit = not unit and _COUNTED.fullmatch(words[0])
    is_size = (length in _LENGTHS or names_a_size(name)) and not is_limit
    kind = kind or ("amount" if area else "size" if is_size else None)
    amount = next((_AMOUNTS[word] for word in stated[-3:] if word in _AMOUNTS), "")
    if kind != "amount":
        unit = unit or (length if length in _LENGTHS else "")
    else:
        if unit:
            own = _PER_AREA.sub("", unit.replace("_", " "))
            amount = _AMOUNTS.get(" ".join(_words(own)), own)
        area = area or _AREAS.get(words[-1], "ha")
        unit = f"{amount}/{area}" if amount else f"per {area}"
    is_stock = kind == "amount" and any(map(_STOCK_WORDS.fullmatch, words))
    column = Attribute(name, name, kind, unit, is_stock=is_stock, is_converted=False)
    return replace(column, is_timber=kind != "size" and any(map(_TIMBER_WORDS.fullmatch, words)))


def names_a_size(name: str) -> bool:
    """Whether it has a word for a height or a diameter, or ends in a unit of length."""
    words = _words(name)
    return any(map(_SIZE_WORDS.fullmatch, words)) or (len(words) > 1 and words[-1] in _LENGTHS)


def _words(name: str) -> list[str]:
    plain = re.sub(r"(ha|ac|acre)(-1|⁻¹)", r"\1", name.lower().replace("²", "2").replace("³", "3"))
    return re.findall(r"[^\W_]+", plain) or [""]
