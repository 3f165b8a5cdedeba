"""The scores of held-out predictions, and which models cannot be told from the best."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from standwise.field import diameters
from standwise.models.frame import Floats
from standwise.models.scores import score

SIGN_FLIPS = 1000
CONFIDENCE = 0.95


class PlotScorer:
    """Scores predictions of the plots: by H where there are trees, and otherwise by mean R²."""

    def __init__(
        self,
        attributes: pd.DataFrame,
        trees: pd.DataFrame | None = None,
        groups: Mapping[str, Sequence[str]] | None = None,
        bin_cm: float = 2.54,
        smoothing: int = 3,
    ) -> None:
        self.attributes = attributes
        self.bins: dict[str, sparse.csr_array] = {}
        self.stems: dict[str, Floats] = {}
        if trees is not None:
            observed_tree_weights = diameters.observed_tree_weights(trees, attributes.index)
            _, bins = diameters.tree_bins(trees["dbh_cm"], bin_cm, smoothing)
            for name, members in diameters.tree_sets(trees, groups).items():
                self.bins[name] = sparse.diags_array(members.astype(float)) @ bins
                self.stems[name] = (observed_tree_weights @ self.bins[name]).toarray()

    @property
    def criterion(self) -> str:
        return "H" if "all" in self.stems else "mean_r2"

    def occurrences(self) -> dict[str, int]:
        """The number of plots on which each set of trees grows."""
        return {name: int(table.any(axis=1).sum()) for name, table in self.stems.items()}

    def scores(
        self, held_out: Any, trees: str = "all", with_p_value: bool = False
    ) -> tuple[dict[str, float], Floats]:
        """The scores, and each plot's part in what the criterion falls short of one.

        ``held_out`` has the ``mean``, the ``se``, and as ``trees`` the weights on the first so many
        trees. None stands for the plots' own mean density.
        """
        scores: dict[str, float] = {"n": len(self.attributes)}
        losses = np.zeros(len(self.attributes))
        if held_out is not None and trees == "all":
            by_attribute, losses = self._attribute_scores(held_out.mean, held_out.se)
            scores |= by_attribute
        if trees not in self.stems:
            return scores, losses
        observed = diameters.as_proportions(self.stems[trees])
        occurs = observed.any(axis=1)
        if held_out is None:
            predicted = np.tile(observed[occurs].mean(axis=0), (len(observed), 1))
        else:
            stems = held_out.trees @ self.bins[trees][: held_out.trees.shape[1]]
            predicted = diameters.as_proportions(stems.toarray())
            if with_p_value:
                scores["p_value"] = diameters.permutation_p_value(observed, predicted)
        scores |= {
            "n": int(occurs.sum()),
            "H": diameters.index_h(observed, predicted),
            "I": diameters.index_i(observed, predicted),
        }
        return scores, occurs * np.square(predicted - observed).sum(axis=1)

    def _attribute_scores(
        self, mean: pd.DataFrame, se: pd.DataFrame
    ) -> tuple[dict[str, float], Floats]:
        scores: dict[str, float] = {}
        losses = []
        for name, observed in self.attributes.items():
            own = score(observed, mean[name], se[name])
            scores |= {f"{name}_{kind}": value for kind, value in own.items() if kind != "n"}
            if np.isfinite(own["r2"]):
                squares = np.nan_to_num((mean[name] - observed).to_numpy() ** 2)
                losses.append(squares / (squares.sum() or 1) * (1 - own["r2"]))
        if not losses:
            return scores | {"mean_r2": np.nan}, np.zeros(len(self.attributes))
        loss = np.mean(losses, axis=0)
        return scores | {"mean_r2": float(1 - loss.sum())}, loss


def within_noise(
    losses: Floats, groups: ArrayLike | None = None, seed: int = 0
) -> NDArray[np.bool_]:
    """Which models could be the best, given a row of per-plot losses for each.

    A model is ruled out when some rival beats it by more than any of its rivals would by chance,
    at 95% confidence. Differences are paired by plot and summed by group, and chance is flipping
    their signs. Taking the most extreme rival allows for the best having been picked afterwards.
    """
    if groups is not None:
        losses = pd.DataFrame(losses.T).groupby(np.asarray(groups)).sum().to_numpy().T
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (losses.shape[1], SIGN_FLIPS))
    flipped = losses @ signs
    stays = np.ones(len(losses), bool)
    for model, own in enumerate(losses):
        excess = own - losses
        scale = np.linalg.norm(excess, axis=1)
        differs = scale > 1e-9 * np.linalg.norm(own)
        if differs.any():
            worst = (excess.sum(axis=1)[differs] / scale[differs]).max()
            by_chance = ((flipped[model] - flipped[differs]) / scale[differs, None]).max(axis=0)
            stays[model] = worst <= 0 or np.mean(by_chance >= worst - 1e-9) > 1 - CONFIDENCE
    return stays
