"""Format numbers, margins and intervals, and choose the order in which attributes are shown.

A *margin* is half the width of a 90% interval. The *leading* attributes are the few that open the
report.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from standwise.estimation.diagnostics import interval_90, margin_90
from standwise.report.content import Content
from standwise.report.intervals import MISSING, interval_texts
from standwise.units import Measure

_MIN_LEADING_ATTRIBUTES = 5
_MAX_LEADING_ATTRIBUTES = 6
_SIGNIFICANT_DIGITS = 3
_MAX_DECIMALS = 6


def decimals_for(values: ArrayLike) -> int:
    """Return the number of decimals that gives a typical value three significant digits."""
    magnitudes = np.abs(np.asarray(values, dtype=float))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    if not magnitudes.size:
        return 0
    # Round first, so that 99.97 counts as 100.
    typical = float(f"{magnitudes.mean():.{_SIGNIFICANT_DIGITS}g}")
    whole_digits = math.floor(math.log10(typical)) + 1
    return min(max(_SIGNIFICANT_DIGITS - whole_digits, 0), _MAX_DECIMALS)


def number(value: float, decimals: int | None = None) -> str:
    """Format a number with thousands separators and a true minus sign.

    >>> number(12345.6), number(-0.02871), number(-0.001, 1), number(float("nan"))
    ('12,346', '−0.0287', '0.0', '–')
    """
    if not math.isfinite(value):
        return MISSING
    digits = decimals_for([value]) if decimals is None else decimals
    return f"{value:z,.{digits}f}".replace("-", "−")


def percent(value: float, decimals: int = 0) -> str:
    """Format a percentage, so that rounding does not turn it into 0% or 100%.

    >>> percent(12.3), percent(0.2), percent(99.8), percent(100)
    ('12%', '<1%', '>99%', '100%')
    """
    if not math.isfinite(value):
        return MISSING
    # Within 0.01 of either end, the difference is taken for rounding error.
    if decimals == 0 and 0.01 < value <= 0.5:
        return "<1%"
    if decimals == 0 and 99.5 <= value < 99.99:
        return ">99%"
    return f"{number(value, decimals)}%"


def size_in_words(size: str, unit: str) -> str:
    """Put a size class of the stock table into words. A class includes its lower limit.

    >>> [size_in_words(size, "in") for size in ("<7", "7-11", ">11")]
    ['under 7 in', '7 to 11 in', 'from 11 in']
    """
    return f"{size.replace('<', 'under ').replace('>', 'from ').replace('-', ' to ')} {unit}"


def with_margins(values: ArrayLike, errors: ArrayLike, decimals: ArrayLike) -> list[str]:
    """Format the predictions of plots with the 90% margins of their standard errors.

    The page later splits each text at the "±", to set the margin in smaller type.

    >>> with_margins([1234.5, -2, float("nan")], [10, float("nan"), 1], [0, 1, 1])
    ['1,234±16', '−2.0', '–']
    """
    margins = margin_90(np.asarray(errors))
    arrays = np.broadcast_arrays(np.asarray(values, float), margins, decimals)
    columns = [array.ravel().tolist() for array in arrays]
    texts = []
    for value, margin, digits in zip(*columns, strict=True):
        if math.isfinite(value) and math.isfinite(margin):
            texts.append(f"{value:z,.{digits}f}±{margin:,.{digits}f}".replace("-", "−"))
        else:
            texts.append(number(value, digits))
    return texts


@dataclass(frozen=True)
class ShownAttribute:
    """A predicted attribute, printed with the same precision wherever it appears."""

    name: str
    measure: Measure
    decimals: int
    lowest: float
    """Where its intervals stop: zero, unless the plots show that it can be negative."""

    @property
    def label(self) -> str:
        """The attribute's name in the report."""
        return self.measure.label

    @property
    def unit(self) -> str:
        """The unit in which the attribute is shown."""
        return self.measure.unit

    @property
    def has_total(self) -> bool:
        """Whether the attribute is an amount per area, and not a tree mean such as QMD."""
        return self.measure.total_unit is not None

    @property
    def heading(self) -> str:
        """The label with the unit, for a column or a legend."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def total_heading(self) -> str:
        """The label with the unit of the total."""
        return f"{self.label} ({self.measure.total_unit or 'total'})"

    @property
    def in_sentence(self) -> str:
        """The label in mid-sentence. Users' own names, Lorey's and CO₂ keep their capitals."""
        is_name = self.label == self.name or self.label.startswith(("Lorey", "CO₂"))
        return self.label if is_name else self.label[0].lower() + self.label[1:]

    def text(self, value: float) -> str:
        """Format a value with the attribute's number of decimals."""
        return number(value, self.decimals)

    def with_unit(self, value: float) -> str:
        """Format a value, followed by the attribute's unit."""
        return f"{self.text(value)} {self.unit}".rstrip()

    def total_decimals(self, totals: ArrayLike) -> NDArray[np.int64]:
        """Return each total's decimals: enough for three digits, but no more than a mean has.

        If means have one decimal, a total of 1,234 gets none, and 12.34 and 1.234 both get one.
        """
        # fmax replaces zero and NaN, which have no logarithm.
        magnitudes = np.fmax(np.abs(np.asarray(totals, dtype=float)), 1e-9)
        whole_digits = np.floor(np.log10(magnitudes)) + 1
        return np.clip(_SIGNIFICANT_DIGITS - whole_digits, 0, self.decimals).astype(int)

    def total_texts(self, table: pd.DataFrame | pd.Series) -> list[str]:
        """Format the ``total`` of a table or of one row, with its 90% limits."""
        return interval_texts(table, "total", self.total_decimals(table["total"]))

    def mean_texts(self, table: pd.DataFrame | pd.Series) -> list[str]:
        """Format the ``mean`` of a table or of one row, with its 90% limits."""
        return interval_texts(table, "mean", self.decimals)

    def interval(self, value: float, se: float) -> str:
        """Format the 90% interval, as in "12.1 to 14.3"."""
        if not (math.isfinite(value) and math.isfinite(se)):
            return MISSING
        low, high = interval_90(value, se, self.lowest)
        return f"{self.text(low)} to {self.text(high)}"


def attributes_of(content: Content) -> list[ShownAttribute]:
    """Return the attributes in the report's order.

    Timber, carbon and value come first, as those are what an owner looks for.
    """
    observed_by_name = dict(list(content.plot_predictions.groupby("attribute")["observed"]))
    first_names = [
        *_volumes(content),
        *content.products,
        "biomass",
        "carbon",
        "co2e",
        "root_biomass",
        "snag_biomass",
        "value",
        "basal_area",
    ]
    attributes = []
    for name in dict.fromkeys([*first_names, *content.attributes]):
        if name in content.attributes:
            observed = np.asarray(observed_by_name.get(name, []))
            lowest = -math.inf if np.any(observed < 0) else 0.0
            measure = content.attributes[name]
            attributes.append(ShownAttribute(name, measure, decimals_for(observed), lowest))
    return attributes


def leading_attributes(content: Content, attributes: list[ShownAttribute]) -> list[ShownAttribute]:
    """Return the few attributes that open the report.

    These are one volume, carbon or else biomass, value and the products. If that makes too few,
    other attributes are added.
    """
    names = [attribute.name for attribute in attributes]
    chosen, volumes = [], _volumes(content)
    for alternatives in (volumes, ("carbon", "biomass"), ("value",)):
        if available := [name for name in alternatives if name in names]:
            chosen.append(available[0])
    chosen += content.products[: _MAX_LEADING_ATTRIBUTES - len(chosen)]
    others = [name for name in names if name not in (*chosen, *volumes, "biomass", "co2e")]
    chosen += others[: max(_MIN_LEADING_ATTRIBUTES - len(chosen), 0)]
    return [attribute for attribute in attributes if attribute.name in chosen]


def _volumes(content: Content) -> tuple[str, ...]:
    """Return the names of the volumes that can open the report, in order of preference."""
    if content.volume_column and "volume" not in content.attributes:
        return (content.volume_column, "merchantable_volume", "net_volume")
    return ("volume", "merchantable_volume", "net_volume")
