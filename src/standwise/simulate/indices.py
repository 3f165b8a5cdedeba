"""How the index H answers to bin width and to errors in diameters (Strunk et al. 2017).

The paper does not give its population. Ours is a mixture of two normals in which each plot has its
own share of the smaller trees. It was chosen to resemble the paper's curves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.diameters import diameter_densities, index_h, index_i

MEANS_CM = (12.0, 22.0)
SDS_CM = (2.5, 3.5)
SHARE_BETA = (2.0, 2.0)
"""The beta distribution of a plot's share of the smaller trees."""
ERRORS_CM = ((0.0, 1.0), (1.0, 1.0), (0.0, 2.0), (2.0, 2.0))
"""The bias and standard deviation of each kind of prediction error."""
BIN_WIDTHS_CM = tuple(np.arange(1, 17) / 2)
EXAMPLE_ERRORS_CM = ((0.0, 0.5), (0.0, 1.5), (1.0, 1.5), (1.5, 2.0), (2.0, 2.0), (3.0, 2.5))


@dataclass(frozen=True)
class Example:
    """One level of error, shown by the plot whose own error is the median of all plots'."""

    bias_cm: float
    sd_cm: float
    h: float
    densities: pd.DataFrame
    """By bin centre: ``observed`` and ``predicted`` on that plot, and the ``mean`` of all plots."""


def draw_diameters(plots: int, trees: int, random: np.random.Generator) -> NDArray[np.float64]:
    """Plots by trees."""
    if plots < 2 or trees < 1 or plots * trees > 1_000_000:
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
    """A row per error and bin width: ``H`` and ``I`` averaged over repetitions, and ``H_sd``."""
    if repetitions < 1 or seed < 0:
        raise InputError(
            f"repetitions is {repetitions} and seed is {seed}. They must be at least 1 and 0."
        )
    random, rows = np.random.default_rng(seed), []
    for _ in range(repetitions):
        dbh = draw_diameters(plots, trees, random)
        guesses = {error: dbh + random.normal(*error, dbh.shape) for error in ERRORS_CM}
        for width in bin_widths_cm:
            observed = _densities(dbh, width, smoothing)
            for error, guess in guesses.items():
                pair = observed, _densities(guess, width, smoothing)
                rows.append((*error, width, index_h(*pair), index_i(*pair)))
    runs = pd.DataFrame(rows, columns=["bias_cm", "sd_cm", "bin_cm", "H", "I"])
    by_case = runs.groupby(["bias_cm", "sd_cm", "bin_cm"], as_index=False)
    return by_case.agg(H=("H", "mean"), H_sd=("H", "std"), I=("I", "mean"))


def index_examples(
    plots: int = 100, trees: int = 50, smoothing: int = 3, seed: int = 0, bin_cm: float = 2.54
) -> list[Example]:
    """What ever lower values of H look like on a typical plot."""
    random = np.random.default_rng(seed)
    dbh = draw_diameters(plots, trees, random)
    examples = []
    for bias, sd in EXAMPLE_ERRORS_CM:
        guess = _densities(dbh + random.normal(bias, sd, dbh.shape), bin_cm, smoothing)
        observed, predicted = _densities(dbh, bin_cm, smoothing).align(guess, fill_value=0)
        plot = np.argsort(((predicted - observed) ** 2).sum(axis=1).to_numpy())[plots // 2]
        shown = {
            "observed": observed.iloc[plot],
            "predicted": predicted.iloc[plot],
            "mean": observed.mean(),
        }
        examples.append(Example(bias, sd, index_h(observed, predicted), pd.DataFrame(shown)))
    return examples


def _densities(dbh: NDArray[np.float64], bin_cm: float, smoothing: int) -> pd.DataFrame:
    plot = np.repeat(np.arange(len(dbh)), dbh.shape[1])
    trees = pd.DataFrame({"plot_id": plot, "dbh_cm": dbh.ravel().clip(0)})
    return diameter_densities(trees, None, bin_cm, smoothing)
