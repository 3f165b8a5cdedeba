"""The units that deliverables are given in."""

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
"""Those that a plot sheet may give under any of their usual names and units."""

_US_UNITS = {
    "cm": ("in", 1 / INCH_CM),
    "m": ("ft", 1 / FOOT_M),
    "ha": ("acres", 1 / ACRE_HA),
    "m²": ("ft²", FOOT_M**-2),
    "m³": ("ft³", FOOT_M**-3),
    "t": ("tons", 1 / SHORT_TON_T),
}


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
        """What turns a shown mean times hectares into a total."""
        if self.total_unit is None:
            return float("nan")
        return 1 / ACRE_HA if self.unit.endswith("acre") else 1.0


def measure_in(system: str, label: str, unit: str, counts: str = "") -> Measure:
    """A metric unit in either system. ``counts`` is what "per ha" counts.

    >>> shown = measure_in("us", "Basal area", "m²/ha")
    >>> shown.unit, round(shown.factor, 3), shown.total_unit
    ('ft²/acre', 4.356, 'ft²')
    """
    ends = [end for end in ("/ha", "per ha", "/acre", "per acre") if unit.endswith(end)]
    amount, per, factor = unit.removesuffix(ends[0] if ends else ""), "".join(ends), 1.0
    if system == "us":
        amount, factor = _US_UNITS.get(amount, (amount, 1.0))
        per, factor = per.replace("ha", "acre"), factor * (ACRE_HA if "ha" in per else 1.0)
    return Measure(label, amount + per, factor, (amount.strip() or counts) if per else None)


def basic_measures(system: str) -> dict[str, Measure]:
    """How areas and single trees are shown."""
    return {
        "area": measure_in(system, "Area", "ha"),
        "dbh": measure_in(system, "Diameter", "cm"),
        "height": measure_in(system, "Height", "m"),
        "stems": measure_in(system, "Stems", "per ha", "trees"),
        "basal_area": measure_in(system, "Basal area", "m²/ha"),
    }
