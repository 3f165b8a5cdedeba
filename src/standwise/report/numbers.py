"""Numbers and intervals as the report prints them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from standwise.estimation.diagnostics import interval_90, margin_90
from standwise.report.content import Content
from standwise.units import Measure

MISSING = "–"
_MOST_LEADING, _FEWEST_LEADING = 6, 5
_VOLUMES = ("volume", "merchantable_volume", "net_volume")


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


def size_in_words(size: str, unit: str) -> str:
    """A size of the stock table, which holds its lower limit.

    >>> [size_in_words(size, "in") for size in ("<7", "7-11", ">11")]
    ['under 7 in', '7 to 11 in', 'from 11 in']
    """
    return f"{size.replace('<', 'under ').replace('>', 'from ').replace('-', ' to ')} {unit}"


def with_margins(values: ArrayLike, errors: ArrayLike, decimals: ArrayLike) -> list[str]:
    """Values with the 90% margins of their standard errors, which the page sets apart.

    >>> with_margins([1234.5, -2, float("nan")], [10, float("nan"), 1], [0, 1, 1])
    ['1,234±16', '−2.0', '–']
    """
    columns = np.broadcast_arrays(
        np.asarray(values, float), margin_90(np.asarray(errors)), decimals
    )
    return [
        f"{value:z,.{digits}f}±{margin:,.{digits}f}".replace("-", "−")
        if math.isfinite(value + margin)
        else number(value, digits)
        for value, margin, digits in zip(*(it.ravel().tolist() for it in columns), strict=True)
    ]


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
    def has_total(self) -> bool:
        return self.measure.total_unit is not None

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

    def total_decimals(self, totals: ArrayLike) -> NDArray[np.int64]:
        """For three significant digits, but no more than its means have."""
        digits = np.floor(np.log10(np.fmax(np.abs(np.asarray(totals, dtype=float)), 1e-9)))
        return np.clip(2 - digits, 0, self.decimals).astype(int)

    def total_texts(self, totals: ArrayLike, errors: ArrayLike) -> list[str]:
        return with_margins(totals, errors, self.total_decimals(totals))

    def interval(self, value: float, se: float) -> str:
        """The 90% interval, as "12.1 to 14.3"."""
        if not math.isfinite(value + se):
            return MISSING
        low, high = interval_90(value, se, self.lowest)
        return f"{self.text(low)} to {self.text(high)}"


def attributes_of(content: Content) -> list[ShownAttribute]:
    """The attributes, with timber, carbon and value first, as those are what an owner looks for."""
    observed = dict(list(content.plot_predictions.groupby("attribute")["observed"]))
    usual = [*_VOLUMES, *content.products, "biomass", "carbon", "value", "basal_area"]
    names = [
        name for name in dict.fromkeys([*usual, *content.attributes]) if name in content.attributes
    ]
    return [
        ShownAttribute(
            name,
            content.attributes[name],
            decimals_for(observed.get(name, [])),
            -math.inf if np.any(np.asarray(observed.get(name, [])) < 0) else 0.0,
        )
        for name in names
    ]


def leading_attributes(content: Content, attributes: list[ShownAttribute]) -> list[ShownAttribute]:
    """The few that open the report: timber, carbon and value, and then whatever else there is."""
    names = [one.name for one in attributes]
    kinds = (_VOLUMES, ("carbon", "biomass"), ("value",))
    chosen = [own[0] for kind in kinds if (own := [name for name in kind if name in names])]
    chosen += content.products[: _MOST_LEADING - len(chosen)]
    others = [name for name in names if name not in (*chosen, *_VOLUMES, "biomass")]
    chosen += others[: max(_FEWEST_LEADING - len(chosen), 0)]
    return [one for one in attributes if one.name in chosen]
