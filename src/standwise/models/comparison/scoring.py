"""Score the cross-validated predictions of many models, and test which could be the best.

The *criterion* is the score that ranks the models. It is the *index H*, the share of the variation
in the plots' diameter distributions that a model explains, or else the mean R² of the attributes.
A plot's *loss* is what it takes away from the criterion. A *set of trees* is a species, a group of
species, or ``all``.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from standwise.field.diameters import BinnedTreeSet, bin_tree_sets, permutation_p_value
from standwise.models.frame import Floats
from standwise.models.scores import score

SIGN_FLIPS = 1000
"""The number of random draws in the permutation test."""
CONFIDENCE = 0.95
"""The confidence with which ``within_noise`` rules a model out."""
ROUNDING_ERROR = 1e-9


class Scored(NamedTuple):
    """One model's scores by name, and the loss on each plot."""

    scores: dict[str, float]
    losses: Floats
    """The losses add up in proportion to one minus the criterion, so lower is better."""


class PlotScorer:
    """Scores cross-validated predictions of the plots.

    ``attributes`` holds the observed values, indexed by plot. With ``trees``, models are ranked by
    the index H of diameter densities. Without, they are ranked by R² averaged over the attributes.
    """

    def __init__(
        self,
        attributes: pd.DataFrame,
        trees: pd.DataFrame | None = None,
        groups: Mapping[str, Sequence[str]] | None = None,
        bin_cm: float = 2.54,
        smoothing: int = 3,
    ) -> None:
        self.attributes = attributes
        self.tree_sets: dict[str, BinnedTreeSet] = {}
        if trees is not None:
            # The moved trees of a list may be thicker than any on the plots.
            reach_cm = 2 * trees["dbh_cm"].to_numpy(float).max(initial=0)
            self.tree_sets = bin_tree_sets(
                trees, attributes.index, groups, bin_cm, smoothing, reach_cm
            )

    @property
    def criterion(self) -> str:
        """The name of the score that ranks the models."""
        return "H" if "all" in self.tree_sets else "mean_r2"

    def occurrences(self) -> dict[str, int]:
        """Return the number of plots on which each set of trees grows."""
        return {name: int(tree_set.occurs.sum()) for name, tree_set in self.tree_sets.items()}

    def scores(self, held_out: Any, trees: str = "all", with_p_value: bool = False) -> Scored:
        """Score one model's diameters for a set of ``trees``. With "all", score attributes too.

        ``held_out`` has the plots' cross-validated predictions: the attributes' ``mean`` and
        ``se``, the tree lists' weights ``trees``, and their diameters ``dbh_cm``. None stands for
        the baseline, which predicts the plots' mean diameter density.
        """
        scores: dict[str, float] = {"n": len(self.attributes)}
        losses = np.zeros(len(self.attributes))
        if held_out is not None and trees == "all":
            attribute_scores, losses = self._attribute_scores(held_out.mean, held_out.se)
            scores |= attribute_scores
        if trees not in self.tree_sets:
            return Scored(scores, losses)

        tree_set = self.tree_sets[trees]
        observed, occurs = tree_set.observed, tree_set.occurs
        if held_out is None:
            predicted = np.tile(observed[occurs].mean(axis=0), (len(observed), 1))
        else:
            predicted = tree_set.densities(held_out.trees, held_out.dbh_cm)
            if with_p_value:
                scores["p_value"] = permutation_p_value(observed, predicted)
        losses = occurs * np.square(predicted - observed).sum(axis=1)
        return Scored(scores | tree_set.scores(predicted), losses)

    def _attribute_scores(self, mean: pd.DataFrame, se: pd.DataFrame) -> Scored:
        """Score each attribute, and share out 1 - mean R² among the plots as their losses."""
        scores: dict[str, float] = {}
        losses = []
        for name, observed in self.attributes.items():
            result = score(observed, mean[name], se[name])
            scores |= {f"{name}_{kind}": value for kind, value in result.items() if kind != "n"}
            if np.isfinite(result["r2"]):
                squares = np.nan_to_num((mean[name] - observed).to_numpy() ** 2)
                losses.append(squares / (squares.sum() or 1) * (1 - result["r2"]))
        if not losses:
            return Scored(scores | {"mean_r2": np.nan}, np.zeros(len(self.attributes)))
        mean_losses = np.mean(losses, axis=0)
        return Scored(scores | {"mean_r2": float(1 - mean_losses.sum())}, mean_losses)


def within_noise(
    losses: Floats, groups: ArrayLike | None = None, seed: int = 0
) -> NDArray[np.bool_]:
    """Return which models could be the best, given ``losses`` with shape (models, plots).

    This is a paired sign-flip permutation test on the maximum statistic. For each model, its losses
    minus a rival's are summed by group of plots, and the total is standardised. The model is ruled
    out if the largest such statistic over all rivals exceeds the largest that random signs give, at
    95% confidence. Taking the largest allows for the best model being picked afterwards.
    """
    if groups is not None:
        losses = pd.DataFrame(losses.T).groupby(np.asarray(groups)).sum().to_numpy().T
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (losses.shape[1], SIGN_FLIPS))
    flipped_totals = losses @ signs
    could_be_best = np.ones(len(losses), bool)
    for model, model_losses in enumerate(losses):
        excess = model_losses - losses
        scale = np.linalg.norm(excess, axis=1)
        # The model is not compared with itself, or with a rival that has the same losses.
        differs = scale > ROUNDING_ERROR * np.linalg.norm(model_losses)
        if differs.any():
            largest_statistic = (excess.sum(axis=1)[differs] / scale[differs]).max()
            flipped_excess = flipped_totals[model] - flipped_totals[differs]
            by_chance = (flipped_excess / scale[differs, None]).max(axis=0)
            p_value = np.mean(by_chance >= largest_statistic - ROUNDING_ERROR)
            could_be_best[model] = largest_statistic <= 0 or p_value > 1 - CONFIDENCE
    return could_be_best
