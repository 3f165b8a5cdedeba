"""The attributes of a forest, and the units that deliverables give them in."""

from dataclasses import dataclass

FOOT_M = 0.3048
INCH_CM = 2.54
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
