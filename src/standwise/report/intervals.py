"""Put an estimate and its 90% limits into one short text, by one rule for the whole report.

A *margin* is half the width of the interval. The page sets all that follows the estimate in smaller
type: see ``estimate`` in ``parts.html`` and ``estimateNodes`` in ``page.js``.
"""

import math
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

MISSING = "–"
MAX_LOPSIDEDNESS = 0.25
"""The two sides of an interval that is shown as ± differ by at most this share of its margin.
Neither end is then missed more than 8 times in 100, if the errors are about normal."""
_PLAIN, _SYMMETRIC, _RANGE, _UP_TO = range(4)


def with_intervals(
    values: ArrayLike,
    lows: ArrayLike,
    highs: ArrayLike,
    decimals: ArrayLike,
    is_change: bool = False,
) -> list[str]:
    """Format estimates with their 90% limits.

    An interval is shown as ± if it is nearly symmetric, and otherwise as a range.

    >>> with_intervals([1234.5, 7, -3], [1219, 0, -9], [1251, 72, -1], 0)
    ['1,234±16', '7 (0–72)', '−3 (−9 to −1)']

    An estimate of nothing shows its upper limit. Limits that round to the estimate are left out.

    >>> with_intervals([0, 0.01, 2.5, math.nan], [0, 0, 2.49, 0], [4.2, 0.04, 2.52, 1], 1)
    ['up to 4.2', '0.0', '2.5', '–']

    A change has its sign, and is shown as ± only if that tells rightly whether it may be zero.

    >>> with_intervals([20, 20, -20], [10, -1, -41], [30, 37, -0.6], 0, is_change=True)
    ['+20±10', '+20 (−1 to +37)', '−20 (−41 to −1)']
    """
    *figures, places = (
        array.ravel() for array in np.broadcast_arrays(values, lows, highs, decimals)
    )
    value, low, high = np.array(figures, dtype=float)
    forms = _forms(value, low, high, places)
    if is_change:
        seems_to_hold_zero = np.abs(value) <= (high - low) / 2
        misleads = seems_to_hold_zero != includes_zero(low, high)
        forms[(forms == _UP_TO) | ((forms == _SYMMETRIC) & misleads)] = _RANGE
    text = partial(_text, is_change=is_change)
    return list(map(text, *(array.tolist() for array in (forms, value, low, high, places))))


def includes_zero(lows: ArrayLike, highs: ArrayLike) -> NDArray[np.bool_]:
    """Return whether each interval includes zero."""
    return (np.asarray(lows, float) <= 0) & (np.asarray(highs, float) >= 0)


def signed(value: float, decimals: int) -> str:
    """Format a change with its sign, unless it rounds to zero.

    >>> signed(1234.5, 0), signed(-0.26, 1), signed(0.04, 1)
    ('+1,234', '−0.3', '0.0')
    """
    sign = "+" if round(value, decimals) > 0 else ""
    return f"{sign}{value:z,.{decimals}f}".replace("-", "−")


def interval_texts(table: pd.DataFrame | pd.Series, figure: str, decimals: ArrayLike) -> list[str]:
    """Format a figure of a table or of one row, such as ``total``, with its limits."""
    return with_intervals(table[figure], table[f"{figure}_low"], table[f"{figure}_high"], decimals)


def relative_interval(below_pct: float, above_pct: float, decimals: int = 0) -> str:
    """Format how far the limits lie from an estimate, in percent of it.

    >>> relative_interval(7.0, 7.6, 1), relative_interval(60, 140)
    ('± 7.3%', '−60% to +140%')
    """
    if not math.isfinite(below_pct + above_pct):
        return MISSING
    if _is_nearly_symmetric(below_pct, above_pct):
        return f"± {(below_pct + above_pct) / 2:,.{decimals}f}%"
    return f"−{below_pct:z,.{decimals}f}% to +{above_pct:z,.{decimals}f}%"


def sides_pct(table: pd.DataFrame, figure: str = "mean") -> pd.DataFrame:
    """Return how far each row's limits lie ``below`` and ``above`` its figure, in percent of it."""
    value, low, high = (table[figure + end].astype(float) for end in ("", "_low", "_high"))
    sides = pd.DataFrame({"below": value - low, "above": high - value})
    return 100 * sides.div(value.abs().where(value != 0), axis=0)


def _is_nearly_symmetric(below: NDArray | float, above: NDArray | float) -> NDArray[np.bool_]:
    """Return whether an interval reaches about as far below its estimate as above it."""
    return np.abs(above - below) <= MAX_LOPSIDEDNESS * (above + below) / 2


def _forms(value: NDArray, low: NDArray, high: NDArray, decimals: NDArray) -> NDArray:
    """Return the form in which each estimate is shown."""
    is_nearly_symmetric = _is_nearly_symmetric(value - low, high - value)
    # From here on, the figures are counted in units of the last digit that is shown.
    value, low, high, margin = np.rint(
        np.array([value, low, high, (high - low) / 2]) * 10.0**decimals
    )
    gives_the_limits = (value - margin == low) & (value + margin == high)
    crosses_zero_falsely = (margin > value) & (low >= 0)
    return np.select(
        [
            ~np.isfinite(value + margin) | (low == high),
            (value == 0) & (low == 0),
            (is_nearly_symmetric | gives_the_limits) & (margin > 0) & ~crosses_zero_falsely,
        ],
        [_PLAIN, _UP_TO, _SYMMETRIC],
        default=_RANGE,
    )


def _text(form: int, value: float, low: float, high: float, decimals: int, is_change: bool) -> str:
    """Format one estimate in a given form."""
    style = f"z,.{decimals}f"
    estimate = signed(value, decimals) if is_change else f"{value:{style}}"
    if form == _SYMMETRIC:
        text = f"{estimate}±{(high - low) / 2:{style}}"
    elif form == _RANGE and is_change:
        text = f"{estimate} ({signed(low, decimals)} to {signed(high, decimals)})"
    elif form == _RANGE:
        # A dash between negative limits would be taken for a minus sign.
        text = f"{estimate} ({low:{style}}{' to ' if low < 0 else '–'}{high:{style}})"
    elif form == _UP_TO:
        text = f"up to {high:{style}}"
    else:
        text = estimate if math.isfinite(value) else MISSING
    return text.replace("-", "−")
