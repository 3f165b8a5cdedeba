"""Scott's (1979) board-foot equations for the northeastern US, which FIA uses there.

Scott, C. T. 1979. Northeastern forest survey board-foot volume equations. Research Note NE-271.
"""

import numpy as np
from numpy.typing import NDArray

REGIONS = ("210", "211", "M210", "M211", "220", "221", "M220", "M221")
"""The divisions and provinces that cover FIA's northeastern states."""

_COEFFICIENTS = {
    "white and red pine": (-12.25, -0.02418, 2.6865, 0.0961, 2.2281, 0.4222),
    "spruce": (-13.03, -0.05197, 2.5248, 0.12, 2.1999, 0.4227),
    "fir": (-12.29, -0.08212, 2.5641, 0.1416, 2.2657, 0.3744),
    "hemlock": (-8.36, -0.01433, 2.7878, 0.0771, 2.2593, 0.4202),
    "cedar": (-8.89, -0.07324, 2.4556, 0.1216, 2.2382, 0.3249),
    "other softwoods": (-6.78, -0.00841, 2.7001, 0.0645, 2.1938, 0.4713),
    "sugar maple": (3.73, -0.00182, 3.3766, 0.0262, 2.4291, 0.6139),
    "soft maple and yellow-poplar": (2.84, -0.00557, 3.1808, 0.0296, 2.4606, 0.5771),
    "ash and aspen": (9.2, 0.00052, 3.0, 0.0193, 2.2165, 0.8043),
    "black cherry": (1.58, -0.00151, 3.3878, 0.0287, 2.3875, 0.6356),
    "birch": (8.23, 0.00039, 3.0, 0.0206, 2.2116, 0.8019),
    "beech": (-0.84, -0.01207, 3.0043, 0.0419, 2.3951, 0.5912),
    "basswood": (2.66, -0.00313, 3.278, 0.0282, 2.4416, 0.594),
    "red oak and gum": (1.01, -0.00192, 3.3188, 0.0246, 2.4268, 0.6),
    "chestnut oak": (4.46, -0.00061, 3.5972, 0.0182, 2.4804, 0.5922),
    "hickory": (-1.24, -0.00385, 3.1648, 0.0312, 2.3888, 0.6067),
    "other hardwoods": (0.03, -0.00196, 3.3236, 0.0263, 2.4162, 0.6012),
}
"""The coefficients b0 to b5 of each group of species."""
_RED_OAKS = (806, 809, 812, 813, 817, 827, 830, 831, 833, 834, 837)
_FIA_NUMBERS = {
    "white and red pine": (125, 129),
    "spruce": (90, 94, 95, 97),
    "fir": (10, 12, 16),
    "hemlock": (260, 261, 262),
    "cedar": (43, 57, 68, 241),
    "sugar maple": (314, 318),
    "soft maple and yellow-poplar": (316, 317, 621),
    "ash and aspen": (*range(540, 550), *range(740, 747)),
    "black cherry": (762,),
    "birch": range(370, 380),
    "beech": (531,),
    "basswood": range(950, 954),
    "red oak and gum": (*_RED_OAKS, 611, 693),
    "chestnut oak": (832,),
    "hickory": range(400, 414),
}
_GROUPS = {number: group for group, numbers in _FIA_NUMBERS.items() for number in numbers}


def coefficients(fia_number: int, is_hardwood: bool) -> tuple[float, ...]:
    """Return the six coefficients of the group that a species belongs to."""
    default_group = "other hardwoods" if is_hardwood else "other softwoods"
    return _COEFFICIENTS[_GROUPS.get(fia_number, default_group)]


def international(b: NDArray, dbh_in: NDArray, sawlog_height_ft: NDArray) -> NDArray[np.float64]:
    """Return the International 1/4 inch board feet of trees, each with its row of coefficients."""
    b0, b1, b2, b3, b4, b5 = b.T
    return (b0 + b1 * dbh_in**b2 + b3 * dbh_in**b4 * sawlog_height_ft**b5).clip(min=0)
