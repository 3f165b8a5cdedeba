"""Numbers and intervals as the report prints them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from standwise.models.scores import Z90
from standwise.report.content import Content
from standwise.units import Measure

MISSING = "–"


def decimals_for(values: ArrayLike) -> int:
    """The decimals that give a typical one of these values three significant digits."""
    sizes = np.abs(np.asarray(values, dtype=float))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    typical = float(f"{sizes.mean():.3g}") if sizes.size else 100
    return min(max(2 - math.floor(math.log10(typical)), 0), 6)


def number(value: float, decimals: int | None = None) -> str:
    """A number with thousands separators and a true minus sign.

    >>> number(12345.6), number(-0.02871), number(-0.001, 1), number(float("nan"))
    ('12,346', '−0.0287', '0.0', '–')
    """
    if not math.isfinite(value):
        return MISSING
    digits = decimals_for([value]) if decimals is None else decimals
    return f"{value:z,.{digits}f}".replace("-", "−")


def percent(value: float, decimals: int = 0) -> str:
    """A percentage that rounding never turns into all or nothing.

    >>> percent(12.3), percent(0.2), percent(99.8), percent(100)
    ('12%', '<1%', '>99%', '100%')
    """
    if not math.isfinite(value):
        return MISSING
    if decimals == 0 and 0.01 < value <= 0.5:
        return "<1%"
    if decimals == 0 and 99.5 <= value < 99.99:
        return ">99%"
    return f"{number(value, decimals)}%"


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
        return self.measure.label

    @property
    def unit(self) -> str:
        return self.measure.unit

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def in_sentence(self) -> str:
        """The label in mid-sentence. Users' own names and Lorey's keep their capitals."""
        is_name = self.label == self.name or self.label.startswith("Lorey")
        return self.label if is_name else self.label[0].lower() + self.label[1:]

    def text(self, value: float) -> str:
        return number(value, self.decimals)

    def with_unit(self, value: float) -> str:
        return f"{self.text(value)} {self.unit}".rstrip()

    def interval(self, value: float, se: float, decimals: int | None = None) -> str:
        """The 90% interval, as "12.1 to 14.3"."""
        if not math.isfinite(value + se):
            return MISSING
        ends = max(value - Z90 * se, self.lowest), value + Z90 * se
        return " to ".join(number(e, self.decimals if decimals is None else decimals) for e in ends)


def attributes_of(content: Content) -> list[ShownAttribute]:
    """The attributes, with volume or basal area first, as that is what a reader looks for."""
    observed = dict(list(content.plot_predictions.groupby("attribute")["observed"]))
    names = sorted(content.attributes, key=lambda name: (name != "volume", name != "basal_area"))
    return [
        ShownAttribute(
            name,
            content.attributes[name],
            decimals_for(observed.get(name, [])),
            -math.inf if np.any(np.asarray(observed.get(name, [])) < 0) else 0.0,
        )
        for name in names
    ]
