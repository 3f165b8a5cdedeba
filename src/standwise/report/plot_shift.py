"""Draw the figures of co-registration: where each plot's stem map best matches the canopy."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection

from standwise.field.coregistration import Registration
from standwise.field.stem_maps import PIXEL_M, Raster, StemMap
from standwise.report.style import INK, MUTED, new_figure, styled

_RECORDED_COLOUR, _LIKELIEST_COLOUR = "#1a56db", "#d6331f"
_SCORE_RANGE = (-3, 9)
"""The match scores that are drawn as white and as black, the same for every plot."""


@styled()
def save_shifts(
    paths: Mapping[str, Path],
    registration: Registration,
    stems: Mapping[str, StemMap],
    surfaces: Mapping[str, Raster],
) -> None:
    """Save a figure for each of the moved plots in ``paths``.

    The left panel shows the plot's crowns on the canopy height model. The right one shows how well
    the two match at every shift that was tried.
    """
    # One figure with fixed margins and no ticks is drawn again and again: a survey has hundreds.
    figure = new_figure(6.4, 4.4)
    figure.set_layout_engine("none")
    canopy_axes = figure.add_axes((0.02, 0.09, 0.53, 0.77))
    score_axes = figure.add_axes((0.58, 0.28, 0.4, 0.58))
    title = figure.text(0.02, 0.94, "", fontsize=11, weight="bold")
    subtitle = figure.text(0.02, 0.89, "", color=INK)
    canopy_caption = figure.text(0.02, 0.08, "", color=MUTED, va="top")
    score_caption = figure.text(0.58, 0.27, "", color=MUTED, va="top")
    figure.text(0.58, 0.14, "+ recorded centre", color=_RECORDED_COLOUR)
    figure.text(0.58, 0.10, "× likeliest centre", color=_LIKELIEST_COLOUR)
    for axes in (canopy_axes, score_axes):
        axes.set_axis_off()
    for plot, path in paths.items():
        shift = registration.shifts.loc[plot]
        surface, score = surfaces[plot], registration.scores[plot]
        top_m = np.nanmax(surface, initial=1)
        _draw_raster(canopy_axes, surface, "YlGn", (0, top_m), shift)
        _draw_raster(score_axes, score, "Greys", _SCORE_RANGE, shift)
        _draw_crowns(canopy_axes, stems[plot].turned(registration.compass_deg), shift)
        title.set_text(textwrap.wrap(f"Plot {plot}", 60, max_lines=1, placeholder="…")[0])
        subtitle.set_text(_describe_shift(shift))
        canopy_caption.set_text(
            f"Crowns as placed, on the canopy (darkest at {top_m:.0f} m).\n"
            f"{len(surface) * PIXEL_M:.0f} m across; north is up."
        )
        score_caption.set_text(
            f"The match at each shift up to {len(score) // 2 * PIXEL_M:g} m.\nDarker is better."
        )
        figure.savefig(path, dpi=100, pil_kwargs={"compress_level": 1})
        # Clear the panels for the next plot.
        for axes in (canopy_axes, score_axes):
            for artist in [*axes.images, *axes.lines, *axes.collections]:
                artist.remove()


def _draw_raster(
    axes: Axes, raster: Raster, colours: str, span: tuple[float, float], shift: pd.Series
) -> None:
    """Draw a raster centred on the recorded plot centre, and mark that and the likeliest centre."""
    half = len(raster) * PIXEL_M / 2
    extent = (-half, half, -half, half)
    axes.imshow(raster, colours, clim=span, origin="lower", extent=extent, interpolation="nearest")
    axes.plot(0, 0, "+", color=_RECORDED_COLOUR, markersize=11, markeredgewidth=2)
    axes.plot(
        shift["east_m"],
        shift["north_m"],
        "x",
        color=_LIKELIEST_COLOUR,
        markersize=8,
        markeredgewidth=2,
    )
    axes.set(xlim=extent[:2], ylim=extent[2:])


def _draw_crowns(axes: Axes, stems: StemMap, shift: pd.Series) -> None:
    """Draw each tree's crown as a circle, moved by the shift."""
    places = np.column_stack([stems.east_m + shift["east_m"], stems.north_m + shift["north_m"]])
    widths = 2 * stems.crown_m
    crowns = EllipseCollection(
        widths, widths, 0, units="xy", offsets=places, offset_transform=axes.transData
    )
    # Big trees, which the lidar sees, stand out.
    crowns.set(facecolor="none", edgecolor=INK, linewidth=1.2 * (widths / widths.max()) ** 2)
    axes.add_collection(crowns, autolim=False)


def _describe_shift(shift: pd.Series) -> str:
    """Return a sentence on how far the plot was moved, and with what confidence."""
    distance_m = np.hypot(shift["east_m"], shift["north_m"])
    evidence = f"{distance_m:.1f} m away, with confidence {shift['confidence']:.2f}"
    return f"Moved to the likeliest centre, {evidence}."
