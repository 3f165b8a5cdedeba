"""Board feet of logs, by the International 1/4 inch, Scribner and Doyle log rules.

A log rule estimates the lumber that can be sawn from a log, and applying it is called *scaling* the
log. Each rule takes the diameter inside the bark at the small end in ``inches``, and the length in
``feet``.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from standwise.units import FOOT_M, INCH_CM

LOG_LENGTHS_FT = np.arange(8, 17, 2)[:, None]
"""The lengths to which logs are cut, as a column with the shortest first."""
TRIM_FT = 0.3
"""The extra length that is cut with each log, and is not scaled."""


def international(inches: NDArray, feet: NDArray | int) -> NDArray[np.float64]:
    """Return the board feet of logs by the International 1/4 inch rule.

    The rule sums sections of 4 ft, each of which is half an inch thicker than the one above it.

    >>> international(np.array([10.0, 20.0]), 16).round()
    array([ 65., 290.])
    """
    total = np.zeros(inches.shape)
    for feet_above in range(0, np.max(feet), 4):
        diameter = inches + feet_above / 8
        # The last section of a log may be only part of 4 ft.
        sections = np.clip(feet - feet_above, 0, 4) / 4
        # The formula is for a saw kerf of 1/8 inch, and 0.905 converts it to 1/4 inch.
        total += 0.905 * sections * (0.22 * diameter - 0.71) * diameter
    return total.clip(min=0)


def scribner(inches: NDArray, feet: NDArray | int) -> NDArray[np.float64]:
    """Return the board feet of logs by the formula that smooths Scribner's table."""
    return (0.79 * inches**2 - 2 * inches - 4).clip(min=0) * feet / 16


def doyle(inches: NDArray, feet: NDArray | int) -> NDArray[np.float64]:
    """Return the board feet of logs by the Doyle rule."""
    return (inches - 4).clip(min=0) ** 2 * feet / 16


LOG_RULES = {"international": international, "scribner": scribner, "doyle": doyle}


def board_feet(
    start_m: NDArray, end_m: NDArray, diameter_cm: Callable[[NDArray, NDArray], NDArray]
) -> dict[str, NDArray[np.float64]]:
    """Return the board feet of each stem between two heights, by each log rule.

    ``diameter_cm(rows, heights_m)`` returns the diameters inside the bark of some of the stems.
    Logs are 16 ft long from the start up, and the last may be as short as 8 ft. A rule can give a
    whole log less than a part of it, so each log is scaled at the length that gives the most.
    """
    butt_ft, end_ft = start_m / FOOT_M, end_m / FOOT_M
    total = np.zeros((len(LOG_RULES), len(butt_ft)))
    rows = np.arange(len(butt_ft))
    while True:
        # Each round cuts one log from every stem that is still long enough.
        rows = rows[end_ft[rows] - butt_ft[rows] >= LOG_LENGTHS_FT[0] + TRIM_FT]
        if not len(rows):
            return dict(zip(LOG_RULES, total, strict=True))
        tops_ft = butt_ft[rows] + LOG_LENGTHS_FT + TRIM_FT
        inches = diameter_cm(rows, tops_ft * FOOT_M) / INCH_CM
        fits = tops_ft <= end_ft[rows]
        total[:, rows] += [
            (fits * rule(inches, LOG_LENGTHS_FT)).max(axis=0) for rule in LOG_RULES.values()
        ]
        butt_ft[rows] = tops_ft[-1]  # The next log starts above the longest length.
