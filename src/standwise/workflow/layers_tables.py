"""Plots' fitted mixtures, as a table and as profiles to draw."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from standwise.lidar.layers import DEFAULT_PAIR, find_pair
from standwise.lidar.layers.fits import SUMMARY, Mixture, Sample, fit_sample, unit_samples
from standwise.lidar.layers.mixture import MIN_RETURNS
from standwise.report.content import Profile
from standwise.returns import Returns
from standwise.units import LAYERS

DRAWN_BIN_M = 0.5


def plot_layer_fits(
    returns: Returns,
    plot_ids: Iterable[str],
    cutoff_m: float = 1.5,
    families: Sequence[str] | None = None,
    status: Iterable[str] | None = None,
) -> tuple[pd.DataFrame, list[Profile]]:
    """The table of ``plot_fits.csv``, and the profile of each fitted plot that has a canopy.

    ``status`` is what the lidar said of each plot. Plots that are not ``ok`` keep it, unfitted.
    Profiles are in metres and shares per metre.
    """
    pair, ids = find_pair(families or DEFAULT_PAIR), pd.Index(plot_ids, name="plot_id")
    states, rows, profiles = ["ok"] * len(ids) if status is None else status, [], []
    for plot_id, sample, state in zip(ids, unit_samples(returns, cutoff_m), states, strict=True):
        mixture = fit_sample(sample, pair) if state == "ok" else None
        rows.append(_record(sample, mixture) if state == "ok" else {"status": state})
        if state == "ok" and len(sample.heights):
            profiles.append(_profile(plot_id, sample, mixture, cutoff_m))
    parameters = max(pair.first.parameter_names, pair.second.parameter_names, key=len)
    of_layers = [f"{layer}_{name}" for layer in LAYERS for name in (*SUMMARY, *parameters)]
    columns = ["status", "returns", "strays", "deviance", "aic", "converged", *of_layers]
    table = pd.DataFrame(rows, ids, columns)
    return table.astype({"returns": "Int64", "strays": "Int64", "converged": "boolean"}), profiles


def _record(sample: Sample, mixture: Mixture | None) -> dict[str, object]:
    counts = {"returns": sample.returns, "strays": len(sample.strays)}
    if mixture is not None:
        return {"status": "ok", **counts, **mixture.record()}
    is_sparse = sample.counts.sum() < MIN_RETURNS
    return {"status": "too few canopy returns" if is_sparse else "no second component", **counts}


def _profile(plot_id: str, sample: Sample, mixture: Mixture | None, cutoff_m: float) -> Profile:
    bins = int((sample.heights[-1] - cutoff_m) / DRAWN_BIN_M) + 3
    edges = cutoff_m + DRAWN_BIN_M * np.arange(bins + 1)
    density = np.histogram(sample.heights, edges, weights=sample.counts, density=True)[0]
    heights = edges[:-1] + DRAWN_BIN_M / 2
    layers = {name: getattr(mixture, name).density(heights) for name in LAYERS if mixture}
    return Profile(plot_id, heights, density, layers)
