"""The attributes of a forest, and the units that deliverables give them in."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

FOOT_M = 0.3048
INCH_CM = 2.54
BREAST_HEIGHT_M = 1.3
ACRE_HA = 0.40468564224

LAYERS = ("understorey", "overstorey")


@dataclass(frozen=True)
class Measure:
    """How one quantity is shown: ``factor`` times its SI value, in ``unit``."""

    label: str
    unit: str = ""
    factor: float = 1.0
    total_unit: str | None = None
    """The unit of its total over an area. Only quantities per unit area have one."""


UNIT_SYSTEMS: dict[str, dict[str, Measure]] = {
    "metric": {
        "stems": Measure("Stems", "per ha", 1.0, "trees"),
        "basal_area": Measure("Basal area", "m²/ha", 1.0, "m²"),
        "qmd": Measure("Quadratic mean diameter", "cm"),
        "lorey_height": Measure("Lorey's height", "m"),
        "volume": Measure("Volume", "m³/ha", 1.0, "m³"),
        "area": Measure("Area", "ha"),
        "dbh": Measure("Diameter", "cm"),
        "height": Measure("Height", "m"),
        "tree_volume": Measure("Tree volume", "m³"),
    },
    "us": {
        "stems": Measure("Stems", "per acre", ACRE_HA, "trees"),
        "basal_area": Measure("Basal area", "ft²/acre", ACRE_HA / FOOT_M**2, "ft²"),
        "qmd": Measure("Quadratic mean diameter", "in", 1 / INCH_CM),
        "lorey_height": Measure("Lorey's height", "ft", 1 / FOOT_M),
        "volume": Measure("Volume", "ft³/acre", ACRE_HA / FOOT_M**3, "ft³"),
        "area": Measure("Area", "acres", 1 / ACRE_HA),
        "dbh": Measure("Diameter", "in", 1 / INCH_CM),
        "height": Measure("Height", "ft", 1 / FOOT_M),
        "tree_volume": Measure("Tree volume", "ft³", 1 / FOOT_M**3),
    },
}

STANDARD_ATTRIBUTES = ("stems", "basal_area", "qmd", "lorey_height", "volume")

_LENGTH_UNITS = {"m", "cm", "mm", "ft", "in"}
_SIZE_WORDS = re.compile(r"height|ht|hdom|domh|lorey\w*|dbh|diam\w*|qmd|dg|hauteur|h[öo]e?he")
_HECTARES = {"ha": 1.0, "tph": 1.0} | dict.fromkeys(["ac", "acre", "tpa"], 1 / ACRE_HA)


def standard_of(attribute: str) -> str | None:
    """The standard attribute that this one is, or is a part of.

    >>> standard_of("understorey_volume"), standard_of("stems:softwood:26-36"), standard_of("age")
    ('volume', 'stems', None)
    """
    name = attribute.split(":")[0]
    for layer in LAYERS:
        name = name.removeprefix(f"{layer}_")
    return name if name in STANDARD_ATTRIBUTES else None


def total_per_hectare(attribute: str, per_hectare: Collection[str] = ()) -> float | None:
    """What turns the attribute's mean times hectares into a total; None if it has no total.

    >>> [total_per_hectare(name) for name in ("G (m2/ha)", "TPH", "age")]
    [1.0, 1.0, None]
    """
    if standard_of(attribute) in ("stems", "basal_area", "volume") or attribute in per_hectare:
        return 1.0
    return _HECTARES.get(_words(attribute)[-1])


def is_size(attribute: str) -> bool:
    """Whether it is a height or diameter of the trees, which does not exist without them.

    >>> [is_size(name) for name in ("qmd", "Hdom", "H100 (m)", "G_m2_ha", "Total_BA")]
    [True, True, True, False, False]
    """
    if total_per_hectare(attribute):
        return False
    words = _words(attribute)
    has_length_unit = len(words) > 1 and words[-1] in _LENGTH_UNITS
    return bool(standard_of(attribute)) or has_length_unit or any(map(_SIZE_WORDS.fullmatch, words))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower()) or [""]


def measure_of(attribute: str, units: str, per_hectare: Collection[str] = ()) -> Measure:
    """How to show an attribute. A user's own column keeps its name and its units."""
    standard = standard_of(attribute)
    if standard is None:
        return Measure(
            attribute, total_unit="" if total_per_hectare(attribute, per_hectare) else None
        )
    measure = UNIT_SYSTEMS[units][standard]
    name, *parts = attribute.split(":")
    parts += [layer for layer in LAYERS if name.startswith(layer)]
    return replace(measure, label=f"{measure.label} ({', '.join(parts)})") if parts else measure
