"""Units of measurement, and the conversion of results from metric to US units.

A constant such as ``FOOT_M`` is the first unit expressed in the second: one foot in metres.
"""

from dataclasses import dataclass

FOOT_M = 0.3048
INCH_CM = 2.54
BREAST_HEIGHT_M = 1.3
ACRE_HA = 0.40468564224
POUND_T = 0.00045359237
SHORT_TON_T = 2000 * POUND_T

LAYERS = ("understorey", "overstorey")
UNIT_SYSTEMS = ("metric", "us")
STANDARD_ATTRIBUTES = ("stems", "basal_area", "qmd", "lorey_height", "volume")
"""The attributes that a plot sheet may give under any of their usual names and units."""

_US_UNITS = {
    "cm": ("in", 1 / INCH_CM),
    "m": ("ft", 1 / FOOT_M),
    "ha": ("acres", 1 / ACRE_HA),
    "m²": ("ft²", FOOT_M**-2),
    "m³": ("ft³", FOOT_M**-3),
    "t": ("tons", 1 / SHORT_TON_T),
}
"""The US counterpart of each metric unit, and the factor that converts to it."""


@dataclass(frozen=True)
class Measure:
    """How one quantity is shown: ``factor`` times its SI value, in ``unit``."""

    label: str
    unit: str = ""
    factor: float = 1.0
    total_unit: str | None = None
    """The unit of its total over an area. Only quantities per unit area have one."""

    @property
    def areas_per_ha(self) -> float:
        """The units of area in a hectare. A shown mean, times this and hectares, is a total.

        It is NaN for a tree mean, so that its total comes out as missing.
        """
        if self.total_unit is None:
            return float("nan")
        return 1 / ACRE_HA if self.unit.endswith("acre") else 1.0


def measure_in(system: str, label: str, unit: str, counts: str = "") -> Measure:
    """Return how a quantity with a metric ``unit`` is shown in the system ``metric`` or ``us``.

    ``counts`` names what is counted if the unit is only "per ha", as in "trees".

    >>> shown = measure_in("us", "Basal area", "m²/ha")
    >>> shown.unit, round(shown.factor, 3), shown.total_unit
    ('ft²/acre', 4.356, 'ft²')
    """
    suffixes = ("/ha", "per ha", "/acre", "per acre")
    per_area = next((suffix for suffix in suffixes if unit.endswith(suffix)), "")
    amount, factor = unit.removesuffix(per_area), 1.0
    if system == "us":
        amount, factor = _US_UNITS.get(amount, (amount, 1.0))
        if "ha" in per_area:
            per_area = per_area.replace("ha", "acre")
            factor *= ACRE_HA
    total_unit = (amount.strip() or counts) if per_area else None
    return Measure(label, amount + per_area, factor, total_unit)


def basic_measures(system: str) -> dict[str, Measure]:
    """Return how areas, the sizes of single trees, stems and basal area are shown."""
    return {
        "area": measure_in(system, "Area", "ha"),
        "dbh": measure_in(system, "Diameter", "cm"),
        "height": measure_in(system, "Height", "m"),
        "stems": measure_in(system, "Stems", "per ha", "trees"),
        "basal_area": measure_in(system, "Basal area", "m²/ha"),
    }
