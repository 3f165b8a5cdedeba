"""The report's charts. Each is one small panel, so that the page can reflow them."""

import io
from dataclasses import dataclass

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from standwise.notes import counted
from standwise.report.content import Content, Densities, Profile
from standwise.report.maps import data_uri
from standwise.report.numbers import ShownAttribute, number, percent
from standwise.report.style import BLUE, GREEN, GREY, MUTED, ORANGE, styled

_MOST_PANELS = 8
_MOST_BARS = 45
_MOST_POINTS = 1500
_DIGIT_INCHES = 0.075
_MEASURED = "#c9d2ca"
_LAYER_COLOURS = {"understorey": ORANGE, "overstorey": GREEN}


@dataclass(frozen=True)
class Chart:
    title: str
    detail: str
    image: str


@styled()
def scatter_chart(predictions: pd.DataFrame, attribute: ShownAttribute) -> str:
    """Observed against held-out predicted values, as an image."""
    pairs = predictions.loc[predictions["attribute"] == attribute.name, ["predicted", "observed"]]
    values = pairs.dropna().to_numpy(dtype=float)
    unit = f" ({attribute.unit})" if attribute.unit else ""
    axes = _panel(f"Predicted{unit}", f"Observed{unit}", width=3.1, height=2.95)
    low, high = values.min(initial=0), values.max(initial=0) or 1
    limits = (low - 0.03 * (high - low), high + 0.05 * (high - low))
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
    is_crowded = len(values) > _MOST_POINTS
    size = 4 if is_crowded else 17
    x, y = values.T
    axes.scatter(x, y, s=size, color=GREEN, alpha=0.6, linewidths=0, rasterized=is_crowded)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
    return _as_image(axes)


@styled()
def density_charts(content: Content) -> list[Chart]:
    """The mean observed and predicted distribution of all trees, groups and common species."""
    scores = content.validation_diameters
    if scores is None:
        return []
    scores = scores[scores["model"] == "delivered"].set_index("trees")
    names = [name for name in content.densities if name in scores.index]
    stems = {} if content.trees is None else content.trees.groupby("species")["stems"].sum()
    names.sort(key=lambda name: (name != "all", -stems.get(name, np.inf)))
    return [
        Chart(
            "All trees" if name == "all" else name,
            f"H {number(scores['H'][name], 2)} · I {number(scores['I'][name], 3)}",
            _density_image(content, content.densities[name], slice(None)),
        )
        for name in names[:_MOST_PANELS]
        if len(content.densities[name].observed)
    ]


@styled()
def example_charts(content: Content) -> list[Chart]:
    """Single plots from good to bad, since a mean over plots hides their errors."""
    densities = content.densities.get("all")
    if densities is None or len(densities.observed) < 4:
        return []
    squares = (densities.predicted.to_numpy() - densities.observed.to_numpy()) ** 2
    ranked = np.argsort(squares.sum(axis=1))
    shares = {"Best": 0, "Better than most": 0.25, "Typical": 0.5, "Worst": 1}
    rows = {title: ranked[round(share * (len(ranked) - 1))] for title, share in shares.items()}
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
    """Stems by diameter class on the plots, for the commonest species."""
    trees = content.trees
    if trees is None or trees.empty:
        return []
    width = max(content.class_width, trees["dbh"].max() / 60)
    # From the smallest tree, since a class that the caliper limit cuts would look half empty.
    edges = np.arange(trees["dbh"].min(), trees["dbh"].max() + 2 * width, width)
    stems = trees.groupby("species")["stems"].sum()
    charts = []
    for species, total in stems.nlargest(_MOST_PANELS).items():
        own = trees[trees["species"] == species]
        counts, _ = np.histogram(own["dbh"], edges, weights=own["stems"] / len(content.used_plots))
        axes = _panel(_diameter_label(content), f"Stems {content.measures['stems'].unit}")
        axes.stairs(counts, edges, fill=True, color=GREEN, alpha=0.85)
        axes.set_xlim(0, edges[-1])
        detail = f"{percent(100 * total / stems.sum())} of stems · {counted(len(own), 'tree')}"
        charts.append(Chart(str(species) or "Species not recorded", detail, _as_image(axes)))
    return charts


@styled()
def profile_charts(content: Content) -> list[Chart]:
    """Canopy profiles of plots spread from the lowest canopy to the tallest."""
    profiles = [profile for profile in content.profiles if np.nansum(profile.density) > 0]
    profiles.sort(key=lambda profile: np.average(profile.heights, weights=profile.density))
    picks = np.linspace(0, len(profiles) - 1, min(len(profiles), _MOST_PANELS)).round()
    chosen = [profiles[int(pick)] for pick in picks]
    top = max((profile.heights.max() for profile in chosen), default=0)
    unit = content.measures["height"].unit
    return [Chart(f"Plot {p.plot_id}", "", _profile_image(p, top, unit)) for p in chosen]


def _profile_image(profile: Profile, top: float, unit: str) -> str:
    axes = _panel("Share of returns", f"Height ({unit})", height=2.3)
    bars = pd.DataFrame({"height": profile.heights, "density": profile.density})
    bars = bars.groupby(bars.index // (len(bars) // _MOST_BARS + 1)).mean()
    axes.fill_betweenx(bars["height"], bars["density"], step="mid", color=_MEASURED, linewidth=0)
    for name, density in profile.layers.items():
        axes.plot(density, profile.heights, color=_LAYER_COLOURS.get(name, BLUE))
    axes.set(xlim=(0, None), ylim=(0, 1.05 * top), xticks=[])
    return _as_image(axes)


def _density_image(content: Content, densities: Densities, rows: slice | list) -> str:
    observed, predicted = (
        100 * frame.iloc[rows].mean().to_numpy()
        for frame in (densities.observed, densities.predicted)
    )
    axes = _panel(_diameter_label(content), "Share of stems (%)")
    axes.fill_between(densities.centres, observed, step="mid", color=_MEASURED, linewidth=0)
    axes.plot(densities.centres, predicted, color=GREEN)
    axes.set(xlim=(0, _last_seen(densities.centres, observed + predicted)), ylim=(0, None))
    return _as_image(axes)


def _last_seen(centres: NDArray, density: NDArray) -> float:
    """Where a distribution's tail becomes too thin to see."""
    visible = centres[density > 0.004 * density.max()]
    return 1.1 * (visible if visible.size else centres).max()


def _diameter_label(content: Content) -> str:
    return f"Diameter ({content.measures['dbh'].unit})"


def _panel(x_label: str, y_label: str, width: float = 2.7, height: float = 1.9) -> Axes:
    matplotlib.rcParams["font.family"] = "sans-serif"
    matplotlib.rcParams["font.sans-serif"] = ["Arial", "Liberation Sans", "DejaVu Sans"]
    axes = Figure(figsize=(width, height)).add_subplot()
    axes.set_xlabel(x_label, color=MUTED)
    axes.set_ylabel(y_label, color=MUTED)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_tick))
    return axes


def _make_room(figure: Figure, axes: Axes) -> None:
    """Margins for the longest ticks. Panels with short ones line up, as no layout engine's do."""
    width, height = figure.get_size_inches()
    x_inches, y_inches = (
        _DIGIT_INCHES * max((len(_tick(at)) for at in axis.get_majorticklocs()), default=0)
        for axis in (axes.xaxis, axes.yaxis)
    )
    left, right = max(0.58, 0.36 + y_inches), max(0.1, x_inches / 2)
    figure.subplots_adjust(left / width, 0.44 / height, 1 - right / width, 0.96)
    if 5 * (x_inches + _DIGIT_INCHES) > width - left - right:
        axes.locator_params(axis="x", nbins=3)


def _tick(value: float, _: int | None = None) -> str:
    return f"{value:,.10g}".replace("-", "−")


def _as_image(axes: Axes) -> str:
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    _make_room(figure, axes)
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return data_uri("image/svg+xml", buffer.getvalue())
