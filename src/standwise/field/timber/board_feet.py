"""Board feet of logs, by the International 1/4 inch, Scribner and Doyle rules."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from standwise.units import FOOT_M, INCH_CM

LOGS_FT = np.arange(8, 17, 2)[:, None]
TRIM_FT = 0.3


def international(inches: NDArray, feet: NDArray | int) -> NDArray[np.float64]:
    """Each 4 ft section is half an inch thicker than the one above it.

    >>> international(np.array([10.0, 20.0]), 16).round()
    array([ 65., 290.])
    """
    total = np.zeros(inches.shape)
    for above in range(0, np.max(feet), 4):
        diameter, sections = inches + above / 8, np.clip(feet - above, 0, 4) / 4
        total += 0.905 * sections * (0.22 * diameter - 0.71) * diameter
    return total.clip(min=0)


def scribner(inches: NDArray, feet: NDArray | int) -> NDArray[np.float64]:
    """The formula that smooths Scribner's table."""
    return (0.79 * inches**2 - 2 * inches - 4).clip(min=0) * feet / 16


def doyle(inches: NDArray, feet: NDArray | int) -> NDArray[np.float64]:
    return (inches - 4).clip(min=0) ** 2 * feet / 16


LOG_RULES = {"international": international, "scribner": scribner, "doyle": doyle}


def board_feet(
    start_m: NDArray, end_m: NDArray, diameter_cm: Callable[[NDArray, NDArray], NDArray]
) -> dict[str, NDArray[np.float64]]:
    """By each rule, of the logs between two heights. ``diameter_cm(rows, heights)`` is the wood's.

    Logs are 16 ft from the start up, and the last is as short as 8 ft. A rule can give a log less
    than a part of it, so each counts as the best length within it.
    """
    butt, end = start_m / FOOT_M, end_m / FOOT_M
    total = np.zeros((len(LOG_RULES), len(butt)))
    rows = np.arange(len(butt))
    while len(rows := rows[end[rows] - butt[rows] >= LOGS_FT[0] + TRIM_FT]):
        tops = butt[rows] + LOGS_FT + TRIM_FT
        inches = diameter_cm(rows, tops * FOOT_M) / INCH_CM
        fits = tops <= end[rows]
        total[:, rows] += [(fits * rule(inches, LOGS_FT)).max(0) for rule in LOG_RULES.values()]
        butt[rows] = tops[-1]
    return dict(zip(LOG_RULES, total, strict=True))
