"""A simulation of how the index H responds to bin width and to errors in predicted diameters.

It repeats the study of Strunk et al. (2017); ``field.diameters`` defines the indices H and I. The
paper does not give its population. Ours mixes two normal distributions of diameter, with each plot
having its own share of the smaller trees. It was chosen to resemble the paper's curves.

Both indices compare the predicted distribution of diameters on each plot with the observed one. H
works like R²: it is 1 for a perfect prediction, and 0 for one no better than the mean of all plots.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.diameters import diameter_densities, index_h, index_i

MEANS_CM = (12.0, 22.0)
"""The mean diameters of the smaller and of the larger trees."""
SDS_CM = (2.5, 3.5)
"""The standard deviations of the diameters of the smaller and of the larger trees."""
SHARE_BETA = (2.0, 2.0)
"""The parameters of the beta distribution of a plot's share of the smaller trees."""
ERRORS_CM = ((0.0, 1.0), (1.0, 1.0), (0.0, 2.0), (2.0, 2.0))
"""The bias and standard deviation of each kind of prediction error."""
BIN_WIDTHS_CM = tuple(np.arange(1, 17) / 2)
EXAMPLE_ERRORS_CM = ((0.0, 0.5), (0.0, 1.5), (1.0, 1.5), (1.5, 2.0), (2.0, 2.0), (3.0, 2.5))

MAX_TREES = 1_000_000


@dataclass(frozen=True)
class Example:
    """One level of error, illustrated by the plot that has the median error."""

    bias_cm: float
    sd_cm: float
    h: float
    densities: pd.DataFrame
    """A row per bin centre, with the plot's ``observed`` and ``predicted`` densities and the
    ``mean`` density of all plots."""


def draw_diameters(plots: int, trees: int, random: np.random.Generator) -> NDArray[np.float64]:
    """Return simulated diameters in centimetres, with shape (plots, trees)."""
    if plots < 2 or trees < 1 or plots * trees > MAX_TREES:
        raise InputError(
            f"The study was asked for {plots} plots of {trees} trees. It needs at least two plots "
            "of one tree, and takes at most a million trees in all."
        )
    is_large = random.random((plots, trees)) > random.beta(*SHARE_BETA, (plots, 1))
    return random.normal(np.take(MEANS_CM, is_large), np.take(SDS_CM, is_large))


def index_curves(
    plots: int = 100,
    trees: int = 50,
    repetitions: int = 20,
    smoothing: int = 3,
    seed: int = 0,
    bin_widths_cm: Sequence[float] = BIN_WIDTHS_CM,
) -> pd.DataFrame:
    """Return the indices for each kind of error and each bin width.

    ``H`` and ``I`` are means over the repetitions, and ``H_sd`` is H's standard deviation.
    """
    if repetitions < 1 or seed < 0:
        raise InputError(
            f"repetitions is {repetitions} and seed is {seed}. They must be at least 1 and 0."
        )
    random, rows = np.random.default_rng(seed), []
    for _ in range(repetitions):
        dbh = draw_diameters(plots, trees, random)
        predicted_dbh = {error: dbh + random.normal(*error, dbh.shape) for error in ERRORS_CM}
        for width in bin_widths_cm:
            observed = _densities(dbh, width, smoothing)
            for (bias, sd), diameters in predicted_dbh.items():
                predicted = _densities(diameters, width, smoothing)
                h, i = index_h(observed, predicted), index_i(observed, predicted)
                rows.append((bias, sd, width, h, i))
    runs = pd.DataFrame(rows, columns=["bias_cm", "sd_cm", "bin_cm", "H", "I"])
    by_case = runs.groupby(["bias_cm", "sd_cm", "bin_cm"], as_index=False)
    return by_case.agg(H=("H", "mean"), H_sd=("H", "std"), I=("I", "mean"))


def index_examples(
    plots: int = 100, trees: int = 50, smoothing: int = 3, seed: int = 0, bin_cm: float = 2.54
) -> list[Example]:
    """Return an example plot for each of several growing errors, to show what values of H mean."""
    random = np.random.default_rng(seed)
    dbh = draw_diameters(plots, trees, random)
    examples = []
    for bias, sd in EXAMPLE_ERRORS_CM:
        predicted = _densities(dbh + random.normal(bias, sd, dbh.shape), bin_cm, smoothing)
        observed, predicted = _densities(dbh, bin_cm, smoothing).align(predicted, fill_value=0)
        squared_errors = ((predicted - observed) ** 2).sum(axis=1).to_numpy()
        plot = np.argsort(squared_errors)[plots // 2]  # the plot with the median error
        densities = {
            "observed": observed.iloc[plot],
            "predicted": predicted.iloc[plot],
            "mean": observed.mean(),
        }
        examples.append(Example(bias, sd, index_h(observed, predicted), pd.DataFrame(densities)))
    return examples


def _densities(dbh: NDArray[np.float64], bin_cm: float, smoothing: int) -> pd.DataFrame:
    """Return the diameter densities of an array of diameters with a row per plot."""
    plot = np.repeat(np.arange(len(dbh)), dbh.shape[1])
    trees = pd.DataFrame({"plot_id": plot, "dbh_cm": dbh.ravel().clip(0)})
    return diameter_densities(trees, bin_cm=bin_cm, smoothing=smoothing)
