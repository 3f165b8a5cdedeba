"""The legends and column headings of the layers in QGIS, in the units of the deliverables."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from numpy.typing import ArrayLike

from standwise.io.qgis.layers import ColourClass
from standwise.report.maps import legend_for
from standwise.report.numbers import number
from standwise.units import Measure

MAX_LEGEND_VALUES = 100_000
"""The classes of a legend are chosen from at most this many of the values."""
_SHADE_RANGE = (0.05, 0.95)

_HEADINGS = {
    "stand_id": "Stand",
    "plot_id": "Plot",
    "area_ha": "Area (ha)",
    "area_acres": "Area (acres)",
    "mapped_pct": "Mapped (%)",
    "extrapolated_pct": "Unlike the plots (%)",
    "leading_species": "Leading species",
    "composition": "Species by basal area",
    "status": "Status",
    "flag": "Flag",
}
_STATISTICS = {
    "": "",
    "_se": ", standard error",
    "_low": ", lower 90% limit",
    "_high": ", upper 90% limit",
    "_observed": ", observed",
    "_predicted": ", predicted without the plot",
}
"""The words for each ending of an attribute's column."""


def heading(measure: Measure, ending: str = "") -> str:
    """Return the heading of an attribute's column that has this ending.

    >>> volume = Measure("Volume", "m³/ha", total_unit="m³")
    >>> heading(volume), heading(volume, "_total_se")
    ('Volume (m³/ha)', 'Volume, total, standard error (m³)')
    """
    is_total = ending.startswith("_total")
    words = measure.label + ", total" * is_total + _STATISTICS[ending.removeprefix("_total")]
    unit = measure.total_unit if is_total else measure.unit
    return f"{words} ({unit})" if unit else words


def column_headings(columns: Iterable[str], attributes: Mapping[str, Measure]) -> dict[str, str]:
    """Return the heading of each of the columns whose meaning is known."""
    endings = [*(f"_total{ending}" for ending in _STATISTICS), *reversed(_STATISTICS)]
    # The empty ending comes last, so that an attribute called height_low keeps its own heading.
    known = _HEADINGS | {
        name + ending: heading(measure, ending)
        for ending in endings
        for name, measure in attributes.items()
    }
    return {column: known[column] for column in columns if column in known}


def classes_of_values(values: ArrayLike, unit: str, colormap: str = "YlGn") -> list[ColourClass]:
    """Return classes with round breaks that span the values, as the report's maps have."""
    values = np.asarray(values)
    step = max(math.ceil(len(values) / MAX_LEGEND_VALUES), 1)
    legend = legend_for("", values[::step].astype(float), colormap)
    return colour_classes(legend.breaks, legend.colours, unit)


def classes_at_breaks(breaks: Sequence[float], unit: str, colormap: str) -> list[ColourClass]:
    """Return the classes below, between and above the breaks.

    >>> [entry.label for entry in classes_at_breaks([2.5, 1000], "m", "YlGn")]
    ['≤ 2.5 m', '2.5 – 1,000.0 m', '> 1,000.0 m']
    """
    shades = colormaps[colormap](np.linspace(*_SHADE_RANGE, len(breaks) + 1))
    return colour_classes(breaks, [to_hex(shade) for shade in shades], unit)


def colour_classes(breaks: Sequence[float], colours: Sequence[str], unit: str) -> list[ColourClass]:
    """Return the classes, whose labels all have the decimals that the most exact break needs."""
    decimals = max(len(f"{value:.10f}".rstrip("0").partition(".")[2]) for value in breaks)
    texts = [number(value, decimals) for value in breaks]
    # A dash between negative limits would be taken for a minus sign.
    between = "{} to {}" if breaks[0] < 0 else "{} – {}"
    ranges = [f"≤ {texts[0]}", *map(between.format, texts, texts[1:]), f"> {texts[-1]}"]
    lowers, uppers = [-math.inf, *breaks], [*breaks, math.inf]
    return [
        ColourClass(lower, upper, colour, f"{text} {unit}".rstrip())
        for lower, upper, colour, text in zip(lowers, uppers, colours, ranges, strict=True)
    ]
