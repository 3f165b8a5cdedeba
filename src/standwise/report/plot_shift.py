"""The figures of where each plot's stems were found in the lidar's canopy."""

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

_RECORDED, _FOUND = "#1a56db", "#d6331f"
_SCORES = (-3, 9)


@styled()
def save_shifts(
    paths: Mapping[str, Path],
    registration: Registration,
    stems: Mapping[str, StemMap],
    surfaces: Mapping[str, Raster],
) -> None:
    """A picture for each plot: its crowns on the canopy where it was measured, and every match."""
    # One figure with fixed margins and no ticks is drawn again and again: a survey has hundreds.
    figure = new_figure(6.4, 4.4)
    figure.set_layout_engine("none")
    canopy, scores = (
        figure.add_axes(box) for box in ((0.02, 0.09, 0.53, 0.77), (0.58, 0.28, 0.4, 0.58))
    )
    title = figure.text(0.02, 0.94, "", fontsize=11, weight="bold")
    verdict = figure.text(0.02, 0.89, "", color=INK)
    captions = [
        figure.text(x, y, "", color=MUTED, va="top") for x, y in ((0.02, 0.08), (0.58, 0.27))
    ]
    figure.text(0.58, 0.14, "+ recorded centre", color=_RECORDED)
    figure.text(0.58, 0.10, "× likeliest centre", color=_FOUND)
    for axes in (canopy, scores):
        axes.set_axis_off()
    for plot, path in paths.items():
        shift, surface, score = (
            registration.shifts.loc[plot],
            surfaces[plot],
            registration.scores[plot],
        )
        top_m = np.nanmax(surface, initial=1)
        _draw(canopy, surface, "YlGn", (0, top_m), shift)
        _draw(scores, score, "Greys", _SCORES, shift)
        _draw_crowns(canopy, stems[plot].turned(registration.compass_deg), shift)
        title.set_text(textwrap.wrap(f"Plot {plot}", 60, max_lines=1, placeholder="…")[0])
        verdict.set_text(_verdict(shift))
        captions[0].set_text(
            f"Crowns as placed, on the canopy (darkest at {top_m:.0f} m).\n"
            f"{len(surface) * PIXEL_M:.0f} m across; north is up."
        )
        captions[1].set_text(
            f"The match at each shift up to {len(score) // 2 * PIXEL_M:g} m.\nDarker is better."
        )
        figure.savefig(path, dpi=100, pil_kwargs={"compress_level": 1})
        for axes in (canopy, scores):
            for artist in [*axes.images, *axes.lines, *axes.collections]:
                artist.remove()


def _draw(
    axes: Axes, raster: Raster, colours: str, span: tuple[float, float], shift: pd.Series
) -> None:
    half = len(raster) * PIXEL_M / 2
    extent = (-half, half, -half, half)
    axes.imshow(raster, colours, clim=span, origin="lower", extent=extent, interpolation="nearest")
    axes.plot(0, 0, "+", color=_RECORDED, markersize=11, markeredgewidth=2)
    axes.plot(shift["east_m"], shift["north_m"], "x", color=_FOUND, markersize=8, markeredgewidth=2)
    axes.set(xlim=extent[:2], ylim=extent[2:])


def _draw_crowns(axes: Axes, stems: StemMap, shift: pd.Series) -> None:
    places = np.column_stack([stems.east_m, stems.north_m])
    if shift["applied"]:
        places += [shift["east_m"], shift["north_m"]]
    across = 2 * stems.crown_m
    crowns = EllipseCollection(
        across, across, 0, units="xy", offsets=places, offset_transform=axes.transData
    )
    # Big trees, which the lidar sees, stand out.
    crowns.set(facecolor="none", edgecolor=INK, linewidth=1.2 * (across / across.max()) ** 2)
    axes.add_collection(crowns, autolim=False)


def _verdict(shift: pd.Series) -> str:
    distance_m = np.hypot(shift["east_m"], shift["north_m"])
    evidence = f"{distance_m:.1f} m away, with confidence {shift['confidence']:.2f}"
    if shift["applied"]:
        return f"Moved to the likeliest centre, {evidence}."
    return f"Not moved: {shift['reason']}. The likeliest centre is {evidence}."
