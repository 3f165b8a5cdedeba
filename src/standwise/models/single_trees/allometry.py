"""Predict a detected tree's diameter and quantities, each with a standard error.

The diameter is a generalised linear model with a log link, which needs no correction for bias. Its
predictors are the tree's height, that height relative to its tallest neighbour's, the number of
its taller neighbours, and, if stems were matched to tops, the area of its crown.

A tree's *size* is the square of its predicted diameter times its height. Each *quantity*, such as
the volume, is the size times the ratio that the training trees of about that size have. So products
add up as they do in the field, and a small tree gets no sawlogs.

The standard errors are the scatter of training trees of about that size, when their diameters were
predicted without their own plots.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import GammaRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict

from standwise.models.frame import Floats

MIN_PLOTS, MIN_TREES = 5, 50
"""The fewest plots and trees to learn from."""
MAX_FOLDS = 10
PENALTY = 1e-4
"""This ridge penalty only steadies predictors that hardly vary, as among trees of one height."""
MAX_TALLER = 8
"""No more taller neighbours are counted. The lidar misses many of the trees below that rank."""
SIZE_STEPS = 60
"""The ratios are tabulated at this many sizes."""
MIN_BANDWIDTH = 0.15
"""The least standard deviation of the kernel over log size. It is 5% of a tree's dimensions."""
NEAREST_SHARE = 0.03
"""Where trees are few, the kernel is as wide as it takes to reach this share of them."""

TreeColumns: TypeAlias = Mapping[str, NDArray] | pd.DataFrame


@dataclass(frozen=True)
class TreeAllometry:
    """A fitted model of the diameters and quantities of detected trees."""

    diameter: GammaRegressor
    ranges: dict[str, tuple[float, float]]
    """The least and the greatest value of each predictor among the training trees."""
    log_sizes: Floats
    """The sizes at which the next two are tabulated."""
    ratios: dict[str, Floats]
    """Each quantity divided by size."""
    scatter: dict[str, Floats]
    """The standard error of each ratio for one tree, and the relative one of ``dbh_cm``."""

    @classmethod
    def fit(cls, trees: pd.DataFrame, quantities: Sequence[str]) -> Self:
        """Learn from a table that ``training`` made. A quantity that no tree has is left out."""
        measures = _measures(trees, uses_crowns="crown_area_m2" in trees)
        ranges = {name: (values.min(), values.max()) for name, values in measures.items()}
        predictors, dbh_cm = _predictors(measures, ranges), trees["dbh_cm"].to_numpy()
        # The weights undo any design that samples thick trees more often than thin ones.
        weight = (trees["trees_per_ha"] / trees["trees_per_ha"].mean()).to_numpy()
        diameter = GammaRegressor(alpha=PENALTY, solver="newton-cholesky")
        held_out_cm = cross_val_predict(
            diameter,
            predictors,
            dbh_cm,
            groups=trees["plot_id"],
            cv=GroupKFold(min(MAX_FOLDS, trees["plot_id"].nunique())),
            params={"sample_weight": weight},
        )
        size = held_out_cm**2 * trees["height_m"].to_numpy()
        log_sizes = np.linspace(np.log(size.min()), np.log(size.max()), SIZE_STEPS)
        kernel = _kernel(log_sizes, np.log(size), weight)
        scatter = {"dbh_cm": np.sqrt(kernel @ (dbh_cm / held_out_cm - 1) ** 2)}
        ratios = {}
        for name in quantities:
            ratio = trees[name].to_numpy(float) / size
            if (is_known := np.isfinite(ratio)).any():
                if is_known.all():
                    known_kernel = kernel
                else:
                    known_kernel = _kernel(log_sizes, np.log(size[is_known]), weight[is_known])
                ratios[name] = known_kernel @ ratio[is_known]
                variance = known_kernel @ ratio[is_known] ** 2 - ratios[name] ** 2
                scatter[name] = np.sqrt(variance.clip(min=0))
        diameter.fit(predictors, dbh_cm, sample_weight=weight)
        return cls(diameter, ranges, log_sizes, ratios, scatter)

    def predict(self, trees: TreeColumns) -> dict[str, Floats]:
        """Return ``dbh_cm`` and each quantity, each followed by its standard error."""
        measures = _measures(trees, uses_crowns="log_crown_area" in self.ranges)
        linear = _predictors(measures, self.ranges) @ self.diameter.coef_
        # Beyond the training trees' heights, the diameter goes on in proportion to the height.
        beyond = measures["log_height"] - measures["log_height"].clip(*self.ranges["log_height"])
        dbh_cm = np.exp(self.diameter.intercept_ + linear + beyond)
        size = dbh_cm**2 * np.asarray(trees["height_m"])

        def at_size(table: Floats) -> Floats:
            return np.interp(np.log(size), self.log_sizes, table)

        predicted = {"dbh_cm": dbh_cm, "dbh_cm_se": dbh_cm * at_size(self.scatter["dbh_cm"])}
        for name, ratio in self.ratios.items():
            predicted[name] = size * at_size(ratio)
            predicted[f"{name}_se"] = size * at_size(self.scatter[name])
        return predicted

    def is_extrapolated(self, height_m: Floats) -> NDArray[np.bool_]:
        """Return whether each tree is shorter or taller than all the training trees."""
        lowest, highest = self.ranges["log_height"]
        return (np.log(height_m) < lowest) | (np.log(height_m) > highest)


def is_enough(trees: pd.DataFrame) -> bool:
    """Return whether there are enough training trees to learn from."""
    return len(trees) >= MIN_TREES and trees["plot_id"].nunique() >= MIN_PLOTS


def _measures(trees: TreeColumns, uses_crowns: bool) -> dict[str, Floats]:
    """Return what is known of each tree, on the scales on which it predicts log diameter."""
    height_m = np.asarray(trees["height_m"], float)
    measures = {
        "log_height": np.log(height_m),
        "relative_height": height_m / np.asarray(trees["tallest_near_m"], float),
        "log_rank": np.log1p(np.asarray(trees["taller_near"], float).clip(max=MAX_TALLER)),
    }
    if uses_crowns:
        measures["log_crown_area"] = np.log(np.asarray(trees["crown_area_m2"], float))
        measures["is_overtopped"] = np.asarray(trees["is_overtopped"], float)
    return measures


def _predictors(measures: dict[str, Floats], ranges: dict[str, tuple[float, float]]) -> Floats:
    """Return trees by predictors, with each measure held within the training trees' range."""
    held = {name: values.clip(*ranges[name]) for name, values in measures.items()}
    centred = held["log_height"] - np.mean(ranges["log_height"])
    return np.column_stack([*held.values(), centred**2, (1 - held["relative_height"]) ** 2])


def _kernel(log_sizes: Floats, of_trees: Floats, weight: Floats) -> Floats:
    """Return sizes by trees: the weights of a Gaussian kernel, which add up to one in each row."""
    distance = np.abs(log_sizes[:, None] - of_trees)
    share = min(1, max(NEAREST_SHARE, MIN_TREES / 2 / len(of_trees)))
    bandwidth = np.quantile(distance, share, axis=1, keepdims=True).clip(min=MIN_BANDWIDTH)
    kernel = weight * np.exp(-((distance / bandwidth) ** 2) / 2)
    return kernel / kernel.sum(axis=1, keepdims=True)
