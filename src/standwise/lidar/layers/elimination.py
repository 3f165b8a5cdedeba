"""Choose a pair of families for a forest without fitting every pair.

The first step is Jaskierniak et al.'s (2011). The second, and the ranking by AIC, are ours.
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

KEPT_OVERSTOREYS = 5
MOST_PLOTS = 200


@dataclass(frozen=True)
class _Trial:
    pair: Pair
    step: int
    aic: list[float]
    """For each plot; NaN where the pair has no fit."""
    converged: int


def rank_pairs(
    returns: Returns,
    cutoff_m: float = 1.5,
    pool: Sequence[str] = tuple(FAMILIES),
    beside: Sequence[str] | None = None,
) -> pd.DataFrame:
    """The pairs that the elimination tried on these plots, from the lowest summed AIC up.

    Step 1 tries every family of the pool above a normal understorey. Step 2 tries every family
    below each of the best five. The pair ``beside`` is ranked too, as step 0, if neither step
    reaches it. Of more than 200 plots, 200 evenly spaced ones are used.
    """
    families = list(dict.fromkeys(map(find_family, pool)))
    if not families:
        raise InputError("The pool of families to rank is empty. Name at least one.")
    normal = FAMILIES["normal"]
    samples = _usable(unit_samples(returns, cutoff_m), Pair(normal, normal))
    trials = _try([(normal, family) for family in families], 1, samples, [])
    best = np.argsort(_aic(trials).sum(axis=1), kind="stable")[:KEPT_OVERSTOREYS]
    trials += _try([(below, families[i]) for i in best for below in families], 2, samples, trials)
    if beside is not None:
        pair = find_pair(beside)
        trials += _try([(pair.first, pair.second)], 0, samples, trials)
    return _ranking(trials)


def _usable(samples: list[Sample], pair: Pair) -> list[Sample]:
    usable = [sample for sample in samples if sample.fit(pair)]
    if not usable:
        raise InputError(
            f"No plot has the {MIN_RETURNS} returns at varied heights above the cut-off that a "
            "mixture needs, so families cannot be ranked. Check the plots' positions."
        )
    chosen = np.linspace(0, len(usable) - 1, min(len(usable), MOST_PLOTS)).round().astype(int)
    return [usable[position] for position in chosen]


def _try(
    wanted: list[tuple[Family, Family]], step: int, samples: list[Sample], done: list[_Trial]
) -> list[_Trial]:
    tried = {trial.pair for trial in done}
    pairs = [pair for families in wanted if (pair := Pair(*families, ordered=True)) not in tried]
    if step:
        pairs_in_turn = track(pairs, f"Ranking families, step {step} of 2", len(pairs))
        return [_trial(pair, step, samples) for pair in pairs_in_turn]
    return [_trial(pair, step, samples) for pair in pairs]


def _trial(pair: Pair, step: int, samples: list[Sample]) -> _Trial:
    fits = [sample.fit(pair) for sample in samples]
    aic = [
        sample.deviance(pair, fit) + 2 * pair.size if fit else np.nan
        for sample, fit in zip(samples, fits, strict=True)
    ]
    return _Trial(pair, step, aic, sum(fit.converged for fit in fits if fit))


def _aic(trials: list[_Trial]) -> np.ndarray:
    """Pairs by plots. A pair with no fit on a plot takes the worst AIC that any pair has there."""
    aic = pd.DataFrame([trial.aic for trial in trials])
    return aic.fillna(aic.max()).fillna(0).to_numpy()


def _ranking(trials: list[_Trial]) -> pd.DataFrame:
    aic = _aic(trials)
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
