"""The attributes that an inventory estimates, such as basal area or Lorey's height.

An attribute is of one of two kinds. An *amount* is a sum over trees for each hectare, such as
volume. A *tree mean* is an average over trees, such as the quadratic mean diameter (QMD). Settings
and saved models call the second kind ``"size"``.

``ATTRIBUTES`` holds the standard attributes. A project can also name a *part* of one, which counts
only some trees, as in ``stems:softwood:26-36`` or ``understorey_volume``. The standard attribute is
then the part's *root*, and each text after a colon is a *selector*. A name is parsed once, into an
``Attribute``, and all later steps read that record.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from standwise.errors import InputError
from standwise.units import LAYERS, Measure, measure_in

Kind = Literal["amount", "size"]

CO2_PER_CARBON = 44 / 12
"""The weight of carbon dioxide that holds a unit weight of carbon."""


@dataclass(frozen=True)
class TreeSet:
    """The trees that an attribute counts. By default, these are all live trees."""

    species: tuple[str, ...] | None = None
    """The species' codes, or None for every species."""
    dbh_cm: tuple[float, float] = (0.0, float("inf"))
    """The range of diameters. It includes its lower limit, and excludes its upper limit."""
    layer: str | None = None
    """The canopy layer, or None for every layer."""
    live: bool = True
    """True for live trees, and False for snags."""


@dataclass(frozen=True)
class Attribute:
    """A quantity to estimate, with how it follows from the trees and relates to the others."""

    name: str
    """The name in settings, and in the columns and files of the results."""
    label: str
    """The name in the report and in figures."""
    kind: Kind | None
    """``"amount"`` is per unit of area, and so is zero on open ground. ``"size"`` is a tree mean,
    which is missing where there are no trees. None marks a plot column whose kind is unknown, and
    which therefore cannot be mapped."""
    unit: str = ""
    """The metric unit, or for a user's own plot column, the unit that it came in."""
    per_tree: str | None = None
    """The column of the tree table that an amount sums, or that a tree mean averages. It is None
    if the attribute is read from a column of the plot sheet."""
    weight: str | None = None
    """For a tree mean: the amount that weights it, as basal area weights Lorey's height. Without
    one, trees are weighted by their number per hectare, and places by their stems or area."""
    power: int = 1
    """For a tree mean: 1 for the arithmetic mean, and 2 for the quadratic mean."""
    is_stock: bool = False
    """Whether this measures the growing stock, which is small wherever there is no canopy. Basal
    area and volume do. The number of stems does not, since saplings can be many."""
    trees: TreeSet = field(default_factory=TreeSet)
    """The trees that are counted."""
    whole: str | None = None
    """The name of the amount that this is a part of, and so cannot exceed."""
    split: str | None = None
    """The way in which the whole is divided, such as ``"layers"`` or ``"products"``. The parts
    that have the same whole and the same split add up to that whole."""
    is_converted: bool = True
    """Whether results are converted when US units are asked for. A user's own column is not."""
    is_timber: bool = False
    """Whether only trees of merchantable size contribute, so that a young stand has none."""
    thickest: float | None = None
    """For a tree mean: how many trees per hectare it averages, taken from the thickest down. It is
    100 for top height, and None for a mean of all trees."""

    @property
    def is_size(self) -> bool:
        """Whether this is a tree mean, and not an amount."""
        return self.kind == "size"

    @property
    def needs_tall_trees(self) -> bool:
        """Whether a low canopy holds none of it, as with sawlogs or a class of thick trees."""
        min_dbh_cm, _ = self.trees.dbh_cm
        return self.is_timber or min_dbh_cm > 0

    @property
    def is_narrowed(self) -> bool:
        """Whether this counts only some species, some diameters, one layer or snags."""
        return self.trees != TreeSet()

    def measure(self, system: str) -> Measure:
        """Return the label, units and conversion factors of this attribute in a system of units.

        The total of stems is a number of trees, even if they are read from a plot column.

        >>> replace(ATTRIBUTES["stems"], per_tree=None).measure("us").total_unit
        'trees'
        """
        is_stems = root_of(self.name, ATTRIBUTES) is ATTRIBUTES["stems"]
        shown_system = system if self.is_converted else "metric"
        return measure_in(shown_system, self.label, self.unit, counts="trees" if is_stems else "")


def timber(name: str, label: str, whole: str | None = None, split: str | None = None) -> Attribute:
    """Return the attribute for a volume of timber, which sums the trees' column ``NAME_m3``."""
    return Attribute(
        name,
        label,
        kind="amount",
        unit="m³/ha",
        per_tree=f"{name}_m3",
        whole=whole,
        split=split,
        is_timber=True,
    )


def _board_feet(log_rule: str) -> Attribute:
    """Return the attribute for the board feet that one log rule gives."""
    name = f"board_feet_{log_rule.lower()}"
    label = f"Board feet, {log_rule}"
    return Attribute(name, label, "amount", "bd ft/ha", per_tree=name, is_timber=True)


ATTRIBUTES: dict[str, Attribute] = {
    attribute.name: attribute
    for attribute in (
        Attribute("stems", "Stems", "amount", "per ha", per_tree="stem"),
        Attribute(
            "basal_area", "Basal area", "amount", "m²/ha", per_tree="basal_area_m2", is_stock=True
        ),
        Attribute("qmd", "Quadratic mean diameter", "size", "cm", per_tree="dbh_cm", power=2),
        Attribute(
            "lorey_height", "Lorey's height", "size", "m", per_tree="height_m", weight="basal_area"
        ),
        Attribute("top_height", "Top height", "size", "m", per_tree="height_m", thickest=100.0),
        Attribute("volume", "Volume", "amount", "m³/ha", per_tree="volume_m3", is_stock=True),
        timber("merchantable_volume", "Merchantable volume", whole="volume"),
        timber("net_volume", "Net merchantable volume", whole="merchantable_volume"),
        _board_feet("International"),
        _board_feet("Scribner"),
        _board_feet("Doyle"),
        Attribute("biomass", "Biomass", "amount", "t/ha", per_tree="biomass_t", is_stock=True),
        Attribute("carbon", "Carbon", "amount", "t/ha", per_tree="carbon_t", whole="biomass"),
        Attribute("co2e", "CO₂ equivalent", "amount", "t/ha", per_tree="co2e_t"),
        Attribute("root_biomass", "Root biomass", "amount", "t/ha", per_tree="root_biomass_t"),
        Attribute(
            "snag_biomass",
            "Snag biomass",
            "amount",
            "t/ha",
            per_tree="snag_biomass_t",
            trees=TreeSet(live=False),
        ),
        Attribute("value", "Value", "amount", "per ha", per_tree="value", is_timber=True),
    )
}
"""The standard attributes, by name. Each is estimated by default if the trees have its column."""

_NUMBER = r"(\d+(?:\.\d+)?)"
_RANGE_FORMS = (
    rf"{_NUMBER}-{_NUMBER}",  # 26-36
    rf">=?{_NUMBER}",  # >41
    rf"{_NUMBER}[-+]",  # 41+ or 41-
    rf"[<-]{_NUMBER}",  # <10 or -10
)
_DIAMETER_RANGE = re.compile("|".join(_RANGE_FORMS))


def root_of(name: str, table: Mapping[str, Attribute]) -> Attribute | None:
    """Return the attribute in ``table`` that has this name, or of which the name is a part.

    >>> [root_of(name, ATTRIBUTES).name for name in ("understorey_volume", "stems:softwood:26-36")]
    ['volume', 'stems']
    """
    before_selectors = name.split(":")[0].strip()
    without_layer = re.sub(f"^({'|'.join(LAYERS)})_", "", before_selectors)
    return table.get(before_selectors) or table.get(without_layer)


def fixed_multiples(attributes: Sequence[Attribute]) -> dict[str, tuple[str, float]]:
    """Return each attribute that is a fixed multiple of another of them, with that and the factor.

    >>> fixed_multiples([ATTRIBUTES["carbon"], ATTRIBUTES["co2e"]])
    {'co2e': ('carbon', 3.6666666666666665)}
    """
    carbon = {other.trees: other.name for other in attributes if other.per_tree == "carbon_t"}
    return {
        attribute.name: (carbon[attribute.trees], CO2_PER_CARBON)
        for attribute in attributes
        # A user's own formula has a column under its own name.
        if attribute.per_tree == "co2e_t" != attribute.name and attribute.trees in carbon
    }


def codes_among(wanted: Iterable[str], species: Iterable[str]) -> tuple[str, ...]:
    """Return the codes in ``species`` that match a wanted code, ignoring case.

    >>> codes_among(["piab", "LADE"], ["FASY", "PIAB"])
    ('PIAB',)
    """
    folded = {str(code).strip().casefold() for code in wanted}
    return tuple(code for code in species if str(code).strip().casefold() in folded)


def part_named(
    name: str, root: Attribute, species: Collection[str], groups: Mapping[str, Sequence[str]]
) -> Attribute:
    """Return the part of ``root`` that a name describes, or ``root`` itself if it names no part.

    The name is ``LAYER_ATTRIBUTE`` or ``ATTRIBUTE[:TREES][:RANGE]``. ``TREES`` is ``all``,
    ``snags``, one of the ``groups`` or one of the ``species``. ``RANGE`` is a range of diameters in
    centimetres, such as ``26-36``, ``>41`` or ``<10``.

    >>> part = part_named("stems:piab:26-36", ATTRIBUTES["stems"], ["PIAB", "FASY"], {})
    >>> part.label, part.trees.species, part.trees.dbh_cm
    ('Stems (piab, 26-36)', ('PIAB',), (26.0, 36.0))
    """
    before_selectors, *selectors = (part.strip() for part in name.split(":"))
    layer = before_selectors.removesuffix(root.name).rstrip("_") or None
    if not (layer or selectors):
        return root
    if len(selectors) > 2:
        raise InputError(
            f"'{name}' is not understood. After {root.name}, write at most a species or group and "
            "a range of diameters in centimetres, as in 'basal_area:softwood:26-36' or 'stems:>41'."
        )
    trees = replace(root.trees, layer=layer)
    for selector in selectors:
        trees = _apply_selector(trees, selector, name, species, groups)
    return replace(
        root,
        name=name,
        label=f"{root.label} ({', '.join(filter(None, [*selectors, layer]))})",
        # The Lorey's height of some trees is weighted by the basal area of the same trees.
        weight=name.replace(root.name, root.weight, 1) if root.weight else None,
        is_stock=False,
        trees=trees,
        # Snags are no part of the live trees' amount, and a part's tree mean may exceed the root's.
        whole=root.name if trees.live == root.trees.live and not root.is_size else None,
        # The two layers add up to the whole, which freely chosen selectors need not do.
        split=None if selectors else "layers",
    )


def _apply_selector(
    trees: TreeSet,
    selector: str,
    name: str,
    species: Collection[str],
    groups: Mapping[str, Sequence[str]],
) -> TreeSet:
    """Return the trees that remain after one selector, which is a piece of ``name``."""
    codes = groups.get(selector, [selector])
    if selector == "all":
        return trees
    if selector in groups or codes_among(codes, species):
        remaining = species if trees.species is None else trees.species
        return replace(trees, species=codes_among(codes, remaining))
    if selector == "snags":
        return replace(trees, live=False)
    if match := _DIAMETER_RANGE.fullmatch(selector.replace(" ", "")):
        start, end, greater_than, and_over, less_than = match.groups()
        lower = float(start or greater_than or and_over or 0)
        upper = float(end or less_than or "inf")
        if lower >= upper:
            raise InputError(f"In '{name}', write the smaller diameter first.")
        earlier_lower, earlier_upper = trees.dbh_cm
        return replace(trees, dbh_cm=(max(lower, earlier_lower), min(upper, earlier_upper)))
    raise InputError(
        f"In '{name}', '{selector}' is not a species, a group under [trees.groups], or a range "
        f"such as 26-36, >41 or <10. The plots have: "
        f"{', '.join(['all', *groups, *sorted(filter(None, species))])}."
    )
