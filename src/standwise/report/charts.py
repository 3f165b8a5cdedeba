"""Draw the report's charts. Each is one small SVG panel, so that the page can reflow them."""

import io
from dataclasses import dataclass

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from standwise.notes import counted
from standwise.report.content import Content, Densities, Profile
from standwise.report.maps import data_uri
from standwise.report.numbers import ShownAttribute, number, percent
from standwise.report.style import BLUE, GREEN, GREY, MUTED, ORANGE, styled

_MAX_PANELS = 8
_MAX_PROFILE_BARS = 45
_MAX_VECTOR_POINTS = 1500
"""A scatter chart with more points is drawn as pixels, to keep the page small."""
_MAX_DIAMETER_CLASSES = 60
_MIN_VISIBLE_SHARE = 0.004
"""A density below this share of its peak is too thin to see."""
_DIGIT_INCHES = 0.075
"""The width of a digit in a tick label."""
_MAX_TICK_INTERVALS = 5
"""An axis is divided into at most this many steps."""
_CROWDED_TICK_INTERVALS = 3
"""The most steps on an x axis whose labels would otherwise not fit."""
_OBSERVED_COLOUR = "#c9d2ca"
_LAYER_COLOURS = {"understorey": ORANGE, "overstorey": GREEN}


@dataclass(frozen=True)
class Chart:
    """A chart's caption, as a title and a detail, and its image as a data URI."""

    title: str
    detail: str
    image: str


@styled()
def scatter_chart(predictions: pd.DataFrame, attribute: ShownAttribute) -> str:
    """Draw the test plots' observed values against their predictions, and return the image."""
    pairs = predictions.loc[predictions["attribute"] == attribute.name, ["predicted", "observed"]]
    values = pairs.dropna().to_numpy(dtype=float)
    unit = f" ({attribute.unit})" if attribute.unit else ""
    axes = _panel(f"Predicted{unit}", f"Observed{unit}", width=3.1, height=2.95)
    # Both axes have one range, which includes zero and is never empty.
    low, high = values.min(initial=0), values.max(initial=0) or 1
    limits = (low - 0.03 * (high - low), high + 0.05 * (high - low))
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
    is_crowded = len(values) > _MAX_VECTOR_POINTS
    size = 4 if is_crowded else 17
    x, y = values.T
    axes.scatter(x, y, s=size, color=GREEN, alpha=0.6, linewidths=0, rasterized=is_crowded)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
    return _as_image(axes)


@styled()
def density_charts(content: Content) -> list[Chart]:
    """Draw the mean observed and predicted diameter distributions.

    There is a chart for all trees, then for each group of species, and then for the commonest
    species. Each caption gives the indices H (higher is better) and I (lower is better), which
    ``field.diameters`` defines.
    """
    scores = content.validation_diameters
    if scores is None:
        return []
    scores = scores[scores["model"] == "delivered"].set_index("trees")
    names = [name for name in content.densities if name in scores.index]
    stems = {} if content.trees is None else content.trees.groupby("species")["stems"].sum()
    # A group has no entry among the stems, so infinity puts it before every single species.
    names.sort(key=lambda name: (name != "all", -stems.get(name, np.inf)))
    return [
        Chart(
            "All trees" if name == "all" else name,
            f"H {number(scores['H'][name], 2)} · I {number(scores['I'][name], 3)}",
            _density_image(content, content.densities[name], slice(None)),
        )
        for name in names[:_MAX_PANELS]
        if len(content.densities[name].observed)
    ]


@styled()
def example_charts(content: Content) -> list[Chart]:
    """Draw the diameter distributions of four plots, from the best predicted to the worst.

    A mean over the plots would hide their errors.
    """
    densities = content.densities.get("all")
    quantiles = {"Best": 0, "Better than most": 0.25, "Typical": 0.5, "Worst": 1}
    if densities is None or len(densities.observed) < len(quantiles):
        return []
    squared_errors = (densities.predicted.to_numpy() - densities.observed.to_numpy()) ** 2
    ranked = np.argsort(squared_errors.sum(axis=1))
    rows = {
        title: ranked[round(quantile * (len(ranked) - 1))] for title, quantile in quantiles.items()
    }
    return [
        Chart(
            title,
            f"plot {densities.observed.index[row]}",
            _density_image(content, densities, [row]),
        )
        for title, row in rows.items()
    ]


@styled()
def species_charts(content: Content) -> list[Chart]:
    """Draw the plots' stems by diameter class, for each of the commonest species."""
    trees = content.trees
    if trees is None or trees.empty:
        return []
    width = max(content.class_width, trees["dbh"].max() / _MAX_DIAMETER_CLASSES)
    # From the smallest tree, since a class that the caliper limit cuts would look half empty.
    edges = np.arange(trees["dbh"].min(), trees["dbh"].max() + 2 * width, width)
    stems = trees.groupby("species")["stems"].sum()
    charts = []
    for species, total in stems.nlargest(_MAX_PANELS).items():
        records = trees[trees["species"] == species]
        counts, _ = np.histogram(
            records["dbh"], edges, weights=records["stems"] / len(content.used_plots)
        )
        axes = _panel(_diameter_label(content), f"Stems {content.measures['stems'].unit}")
        axes.stairs(counts, edges, fill=True, color=GREEN, alpha=0.85)
        axes.set_xlim(0, edges[-1])
        detail = f"{percent(100 * total / stems.sum())} of stems · {counted(len(records), 'tree')}"
        charts.append(Chart(str(species) or "Species not recorded", detail, _as_image(axes)))
    return charts


@styled()
def profile_charts(content: Content) -> list[Chart]:
    """Draw the canopy profiles of a few plots, spread from the lowest canopy to the tallest."""
    # A histogram without returns is NaN in every bin and is left out, so no sort key is NaN.
    profiles = [profile for profile in content.profiles if np.nansum(profile.density) > 0]
    profiles.sort(key=lambda profile: np.average(profile.heights, weights=profile.density))
    picks = np.linspace(0, len(profiles) - 1, min(len(profiles), _MAX_PANELS)).round()
    chosen = [profiles[int(pick)] for pick in picks]
    top = max((profile.heights.max() for profile in chosen), default=0)
    unit = content.measures["height"].unit
    return [
        Chart(f"Plot {profile.plot_id}", "", _profile_image(profile, top, unit))
        for profile in chosen
    ]


def _profile_image(profile: Profile, top: float, unit: str) -> str:
    """Draw a height profile as bars, with a curve for each layer, up to the height ``top``."""
    axes = _panel("Share of returns", f"Height ({unit})", height=2.3)
    bars = pd.DataFrame({"height": profile.heights, "density": profile.density})
    bins_per_bar = len(bars) // _MAX_PROFILE_BARS + 1
    bars = bars.groupby(bars.index // bins_per_bar).mean()
    axes.fill_betweenx(
        bars["height"], bars["density"], step="mid", color=_OBSERVED_COLOUR, linewidth=0
    )
    for name, density in profile.layers.items():
        axes.plot(density, profile.heights, color=_LAYER_COLOURS.get(name, BLUE))
    axes.set(xlim=(0, None), ylim=(0, 1.05 * top), xticks=[])
    return _as_image(axes)


def _density_image(content: Content, densities: Densities, rows: slice | list) -> str:
    """Draw the observed and predicted distributions, averaged over the plots in ``rows``."""
    observed, predicted = (
        100 * frame.iloc[rows].mean().to_numpy()
        for frame in (densities.observed, densities.predicted)
    )
    axes = _panel(_diameter_label(content), "Share of stems (%)")
    axes.fill_between(densities.centres, observed, step="mid", color=_OBSERVED_COLOUR, linewidth=0)
    axes.plot(densities.centres, predicted, color=GREEN)
    axes.set(xlim=(0, diameter_axis_end(densities.centres, observed + predicted)), ylim=(0, None))
    return _as_image(axes)


def diameter_axis_end(centres: NDArray, density: NDArray) -> float:
    """Return a diameter just beyond where a distribution's tail becomes too thin to see."""
    visible = centres[density > _MIN_VISIBLE_SHARE * density.max()]
    return 1.1 * (visible if visible.size else centres).max()


def _diameter_label(content: Content) -> str:
    return f"Diameter ({content.measures['dbh'].unit})"


def _panel(x_label: str, y_label: str, width: float = 2.7, height: float = 1.9) -> Axes:
    """Return the empty axes of a new chart of this size in inches."""
    matplotlib.rcParams["font.family"] = "sans-serif"
    matplotlib.rcParams["font.sans-serif"] = ["Arial", "Liberation Sans", "DejaVu Sans"]
    axes = Figure(figsize=(width, height)).add_subplot()
    axes.set_xlabel(x_label, color=MUTED)
    axes.set_ylabel(y_label, color=MUTED)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(_MAX_TICK_INTERVALS, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_tick_label))
    return axes


def _set_margins(figure: Figure, axes: Axes) -> None:
    """Set margins that fit the longest tick labels.

    Unlike a layout engine, this gives all panels with short labels the same margins, so that they
    line up. The numbers are in inches.
    """
    width, height = figure.get_size_inches()
    x_inches, y_inches = _longest_label_inches(axes.xaxis), _longest_label_inches(axes.yaxis)
    # The left margin holds the axis title and the y labels. The right holds half the last x label.
    left, right, bottom = max(0.58, 0.36 + y_inches), max(0.1, x_inches / 2), 0.44
    figure.subplots_adjust(
        left=left / width, bottom=bottom / height, right=1 - right / width, top=0.96
    )
    x_labels_inches = _MAX_TICK_INTERVALS * (x_inches + _DIGIT_INCHES)
    if x_labels_inches > width - left - right:
        axes.locator_params(axis="x", nbins=_CROWDED_TICK_INTERVALS)


def _longest_label_inches(axis: Axis) -> float:
    """Return the width of an axis's longest tick label."""
    lengths = [len(_tick_label(tick)) for tick in axis.get_majorticklocs()]
    return _DIGIT_INCHES * max(lengths, default=0)


def _tick_label(value: float, _: int | None = None) -> str:
    return f"{value:,.10g}".replace("-", "−")


def _as_image(axes: Axes) -> str:
    """Return the chart as the data URI of an SVG image."""
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    _set_margins(figure, axes)
    # Without a date or other metadata, the same chart always gives the same bytes.
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return data_uri("image/svg+xml", buffer.getvalue())
