"""The simulated species and forest types.

The numbers are ours, chosen to look like a Central European upland forest. They are not published
equations, and are not for use on real trees.
"""

from typing import NamedTuple

import pandas as pd


class SimulatedSpecies(NamedTuple):
    """The traits of a simulated species."""

    stature: float
    """Height relative to spruce on the same site."""
    girth: float
    """Diameter relative to spruce of the same height."""
    form: float
    """The form factor: stem volume divided by the product of basal area and height."""
    crown_spread: float
    """Metres of crown radius gained for each centimetre of diameter."""
    crown_ratio: float
    """The share of the tree's height that is crown."""
    crown_shape: float
    """The crown's surface falls from its top as this power of the radius: 1 is a cone, 3 a dome."""
    foliage: float
    """The chance per metre of crown that a pulse is intercepted."""
    reflectance: float
    """The relative intensity of the foliage's returns."""


# The traits are in the order of the fields above, from stature to reflectance.
SPECIES = pd.DataFrame.from_dict(
    {
        "Spruce": SimulatedSpecies(1.00, 1.00, 0.47, 0.052, 0.50, 1.2, 0.60, 0.42),
        "Fir": SimulatedSpecies(1.00, 1.08, 0.49, 0.056, 0.48, 1.5, 0.65, 0.46),
        "Pine": SimulatedSpecies(0.90, 1.10, 0.45, 0.058, 0.30, 2.0, 0.35, 0.36),
        "Beech": SimulatedSpecies(0.94, 0.98, 0.50, 0.092, 0.50, 2.8, 0.70, 0.66),
        "Oak": SimulatedSpecies(0.88, 1.15, 0.52, 0.085, 0.42, 3.0, 0.50, 0.60),
        "Birch": SimulatedSpecies(0.88, 0.80, 0.42, 0.075, 0.45, 2.2, 0.30, 0.56),
    },
    orient="index",
)
BROADLEAVED = ("Beech", "Oak", "Birch")


class ForestType(NamedTuple):
    """A kind of stand, with its density and its mix of species."""

    frequency: float
    """The chance that a stand is of this type."""
    density_index: float
    """Stems per hectare of a fully stocked stand with a mean diameter of 25 cm (Reineke 1933)."""
    mix: dict[str, float]
    """The expected share of the stems that each species has."""


UNEVEN_AGED = "uneven-aged"
CLEARCUT = "clearcut"
FOREST_TYPES = {
    "spruce": ForestType(0.32, 950, {"Spruce": 0.85, "Fir": 0.08, "Birch": 0.07}),
    "pine": ForestType(0.18, 780, {"Pine": 0.8, "Birch": 0.1, "Oak": 0.1}),
    "broadleaved": ForestType(0.2, 660, {"Beech": 0.65, "Oak": 0.28, "Birch": 0.07}),
    "mixed": ForestType(0.18, 820, {"Spruce": 0.4, "Beech": 0.35, "Fir": 0.15, "Pine": 0.1}),
    UNEVEN_AGED: ForestType(0.12, 800, {"Fir": 0.45, "Spruce": 0.3, "Beech": 0.25}),
}
UNDERSTOREY_MIX = {"Beech": 0.55, "Fir": 0.3, "Spruce": 0.15}
