"""Rank pairs of distribution families for a forest, without fitting every possible pair.

The elimination has two steps. The first, from Jaskierniak et al. (2011), tries every family as the
overstorey above a normal understorey. The second tries every family as the understorey below the
best overstoreys. The second step, and the ranking by AIC, are Standwise's own.

A ``Sample`` (see ``fits``) holds the canopy heights of one plot, and a ``Pair`` (see ``mixture``)
is the two families of a mixture.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.lidar.layers.families import FAMILIES, Family
from standwise.lidar.layers.fits import Sample, unit_samples
from standwise.lidar.layers.mixture import MIN_RETURNS, Pair
from standwise.lidar.layers.names import find_family, find_pair
from standwise.progress import track
from standwise.returns import Returns

OVERSTOREYS_IN_STEP_2 = 5
MAX_PLOTS = 200


@dataclass(frozen=True)
class _PairTrial:
    """The results of fitting one pair of families to every plot."""

    pair: Pair
    step: int
    aic: list[float]
    """The AIC on each plot, which is NaN where the pair has no fit."""
    converged: int
    """The number of plots on which the fit converged."""


def rank_pairs(
    returns: Returns,
    cutoff_m: float = 1.5,
    pool: Sequence[str] = tuple(FAMILIES),
    beside: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Rank pairs of families by their AIC, summed over the plots.

    Step 1 tries every family of the pool above a normal understorey. Step 2 tries every family
    below each of the five best overstoreys.

    Parameters
    ----------
    returns
        The lidar returns, grouped by plot. Of more than 200 plots, 200 evenly spaced ones are used.
    cutoff_m
        Only the returns above this height are fitted.
    pool
        The names of the families to try.
    beside
        The names of a further pair to rank. It is listed as step 0 if neither step tries it.

    Returns
    -------
    pandas.DataFrame
        The table of ``family_ranking.csv``, with a row for each pair that was tried, best first.
    """
    families = list(dict.fromkeys(map(find_family, pool)))
    if not families:
        raise InputError("The pool of families to rank is empty. Name at least one.")
    normal = FAMILIES["normal"]
    samples = _select_samples(unit_samples(returns, cutoff_m), Pair(normal, normal))
    first_pairs = [(normal, family) for family in families]
    trials = _fit_new_pairs(first_pairs, samples, step=1, earlier=[])
    # The first trials are in the order of ``families``, so a trial's position names its overstorey.
    best = np.argsort(_aic_table(trials).sum(axis=1), kind="stable")[:OVERSTOREYS_IN_STEP_2]
    second_pairs = [(understorey, families[i]) for i in best for understorey in families]
    trials += _fit_new_pairs(second_pairs, samples, step=2, earlier=trials)
    if beside is not None:
        pair = find_pair(beside)
        trials += _fit_new_pairs([(pair.first, pair.second)], samples, step=0, earlier=trials)
    return _ranking_table(trials)


def _select_samples(samples: list[Sample], pair: Pair) -> list[Sample]:
    """Return up to ``MAX_PLOTS`` evenly spaced samples of those that the pair can be fitted to."""
    usable = [sample for sample in samples if sample.fit(pair)]
    if not usable:
        raise InputError(
            f"No plot has the {MIN_RETURNS} returns at varied heights above the cut-off that a "
            "mixture needs, so families cannot be ranked. Check the plots' positions."
        )
    chosen = np.linspace(0, len(usable) - 1, min(len(usable), MAX_PLOTS)).round().astype(int)
    return [usable[position] for position in chosen]


def _fit_new_pairs(
    candidates: list[tuple[Family, Family]],
    samples: list[Sample],
    step: int,
    earlier: list[_PairTrial],
) -> list[_PairTrial]:
    """Fit each (understorey, overstorey) candidate that no earlier trial has fitted."""
    tried = {trial.pair for trial in earlier}
    pairs = [Pair(understorey, overstorey, ordered=True) for understorey, overstorey in candidates]
    new_pairs = [pair for pair in pairs if pair not in tried]
    if step == 0:  # a single pair needs no progress bar
        return [_fit_pair(pair, step, samples) for pair in new_pairs]
    description = f"Ranking families, step {step} of 2"
    return [_fit_pair(pair, step, samples) for pair in track(new_pairs, description)]


def _fit_pair(pair: Pair, step: int, samples: list[Sample]) -> _PairTrial:
    """Fit one pair to every sample."""
    fits = [sample.fit(pair) for sample in samples]
    aic = [
        # AIC is the deviance plus twice the number of parameters.
        sample.deviance(pair, fit) + 2 * pair.size if fit else np.nan
        for sample, fit in zip(samples, fits, strict=True)
    ]
    return _PairTrial(pair, step, aic, sum(fit.converged for fit in fits if fit))


def _aic_table(trials: list[_PairTrial]) -> np.ndarray:
    """Return the AICs, with shape (pairs, plots).

    A pair that has no fit on a plot takes the worst AIC that any pair has there.
    """
    aic = pd.DataFrame([trial.aic for trial in trials])
    aic = aic.fillna(aic.max())
    return aic.fillna(0).to_numpy()  # A plot that no pair fits counts for nothing.


def _ranking_table(trials: list[_PairTrial]) -> pd.DataFrame:
    """Return a row of scores for each trial, from the lowest summed AIC upwards."""
    aic = _aic_table(trials)
    total = aic.sum(axis=1)
    table = pd.DataFrame(
        {
            "understorey": [trial.pair.first.name for trial in trials],
            "overstorey": [trial.pair.second.name for trial in trials],
            "step": [trial.step for trial in trials],
            "parameters": [trial.pair.size for trial in trials],
            "aic": total,
            "delta_aic": total - total.min(),
            "mean_rank": pd.DataFrame(aic).rank().mean(axis=1),
            "plots_best": np.bincount(aic.argmin(axis=0), minlength=len(trials)),
            "plots_converged": [trial.converged for trial in trials],
            "plots": aic.shape[1],
        }
    ).sort_values("aic", kind="stable", ignore_index=True)
    table.insert(0, "rank", table.index + 1)
    return table
