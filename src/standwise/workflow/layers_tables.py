"""Fit each plot's mixture, and return the fits as a table and as profiles to draw.

A plot's *profile* is the histogram of its canopy returns' heights, and its *mixture* is the sum of
two distributions, one for each layer, that is fitted to it. A ``Sample`` holds those heights in
rising order, with the count of returns at each. *Strays* are outliers far above the canopy.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from standwise.lidar.layers import DEFAULT_PAIR, find_pair
from standwise.lidar.layers.fits import COMPONENT_COLUMNS, Mixture, Sample, fit_sample, unit_samples
from standwise.lidar.layers.mixture import MIN_RETURNS
from standwise.report.content import Profile
from standwise.returns import Returns
from standwise.units import LAYERS

FIGURE_BIN_M = 0.5
"""The height of a bin in a profile's histogram."""
EMPTY_BINS_ON_TOP = 2
"""The histogram goes on for this many bins above the highest canopy return."""


def plot_layer_fits(
    returns: Returns,
    plot_ids: Iterable[str],
    cutoff_m: float = 1.5,
    families: Sequence[str] | None = None,
    status: Iterable[str] | None = None,
) -> tuple[pd.DataFrame, list[Profile]]:
    """Return the table of ``plot_fits.csv``, and a profile for each plot that has a canopy.

    ``status`` gives the outcome of reading each plot's lidar. A plot whose status is not ``ok``
    keeps that status, and gets neither a fit nor a profile. A profile's heights are in metres, and
    its densities are shares of the canopy returns per metre.
    """
    pair, ids = find_pair(families or DEFAULT_PAIR), pd.Index(plot_ids, name="plot_id")
    statuses = ["ok"] * len(ids) if status is None else status
    rows: list[dict[str, object]] = []
    profiles = []
    for plot_id, sample, plot_status in zip(
        ids, unit_samples(returns, cutoff_m), statuses, strict=True
    ):
        if plot_status != "ok":
            rows.append({"status": plot_status})
            continue
        mixture = fit_sample(sample, pair)
        rows.append(_table_row(sample, mixture))
        if len(sample.heights):
            profiles.append(_profile(plot_id, sample, mixture, cutoff_m))
    # Either family may turn out to be the upper layer, so both get the longer list of columns.
    parameters = max(pair.first.parameter_names, pair.second.parameter_names, key=len)
    layer_columns = [
        f"{layer}_{name}" for layer in LAYERS for name in (*COMPONENT_COLUMNS, *parameters)
    ]
    columns = ["status", "returns", "strays", "deviance", "aic", "converged", *layer_columns]
    table = pd.DataFrame(rows, ids, columns)
    return table.astype({"returns": "Int64", "strays": "Int64", "converged": "boolean"}), profiles


def _table_row(sample: Sample, mixture: Mixture | None) -> dict[str, object]:
    """Return one plot's row of the table. If there is no mixture, the status says why."""
    counts = {"returns": sample.returns, "strays": len(sample.strays)}
    if mixture is not None:
        return {"status": "ok", **counts, **mixture.record()}
    is_sparse = sample.counts.sum() < MIN_RETURNS
    return {"status": "too few canopy returns" if is_sparse else "no second component", **counts}


def _profile(plot_id: str, sample: Sample, mixture: Mixture | None, cutoff_m: float) -> Profile:
    """Return the histogram of a plot's canopy heights, with the fitted components' densities."""
    highest_m = sample.heights[-1]
    filled_bin_count = int((highest_m - cutoff_m) / FIGURE_BIN_M) + 1
    edges = cutoff_m + FIGURE_BIN_M * np.arange(filled_bin_count + EMPTY_BINS_ON_TOP + 1)
    density, _ = np.histogram(sample.heights, edges, weights=sample.counts, density=True)
    heights = edges[:-1] + FIGURE_BIN_M / 2
    layers = {name: getattr(mixture, name).density(heights) for name in LAYERS if mixture}
    return Profile(plot_id, heights, density, layers)
