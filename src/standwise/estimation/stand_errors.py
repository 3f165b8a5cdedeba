"""What the sampled cells of stands tell of their errors.

Whichever method made the maps, the errors come from the default model (a Gaussian process), fitted
to the same plots. ``joint_error`` puts these parts together, for stands and for any sums of them.

An *amount* is a per-hectare attribute, and a *tree mean* is a height or a diameter.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from standwise.estimation.extrapolation import Extrapolation
from standwise.inventory.model import Inventory
from standwise.io.checkpoints import Arrays
from standwise.models.areas.sample import AreaSample
from standwise.models.areas.sums import weights_of
from standwise.models.draws import Draws
from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process import AutoRegressor
from standwise.models.limits import MAX_AUTO_PLOTS


@dataclass(frozen=True)
class StandErrors:
    """Works out the parts of stands' errors, from samples of their cells."""

    model: Inventory
    """The model that made the maps, by any method."""
    default: Inventory
    """The default model, fitted to the same plots."""

    @classmethod
    def of(cls, model: Inventory) -> Self:
        """Return the errors of a fitted model, which come from the default model on its plots.

        A newly fitted default model without covariates is used again. Otherwise the default is
        fitted here, to a random sample if there are over ``MAX_AUTO_PLOTS`` plots.
        """
        is_usual = model.estimator.get_params() == AutoRegressor(model.seed).get_params()
        is_default = is_usual and type(model.estimator_) is AutoRegressor
        if is_default and (for_areas := model.estimator_.as_fit_for_areas()):
            kept = ("training_ids_", "open_ground_", "reconciliation_")
            fitted = {name: getattr(model, name) for name in kept}
            return cls.restored(model, fitted | {"estimator_": for_areas})
        default, rows = _unfitted_default(model)
        return cls(model, default.fit_values(model.plots_.iloc[rows], model.observed_.iloc[rows]))

    @classmethod
    def restored(cls, model: Inventory, fitted: Mapping[str, Any]) -> Self:
        """Return what ``of`` gave, from the saved attributes that it fitted to the plots."""
        default, rows = _unfitted_default(model)
        default.plots_, default.observed_ = model.plots_.iloc[rows], model.observed_.iloc[rows]
        default.responses_ = default.tree_lists_ = None
        for name, value in fitted.items():
            setattr(default, name, value)
        return cls(model, default)

    @property
    def correlation_root(self) -> Floats:
        """The matrix that turns independent draws into one for each attribute, correlated as the
        held-out errors are."""
        estimator, (modelled, _) = self.default.estimator_, self._modelled
        return getattr(estimator, "full_fit_", estimator).error_correlation_root_[modelled]

    @property
    def _modelled(self) -> tuple[Indices, Floats]:
        """For each attribute: the modelled one that it is a multiple of, and the factor.

        Nearly every attribute is modelled itself, and so has the factor 1.
        """
        names, multiples = self.model.observed_.columns, self.model.multiples
        sources, factors = zip(*(multiples.get(name, (name, 1.0)) for name in names), strict=True)
        return names.drop(list(multiples)).get_indexer(sources), np.array(factors)

    def arrays(self, sample: AreaSample, mapped: pd.DataFrame, beyond: Extrapolation) -> Arrays:
        """Return these arrays, each of which starts with stands by attributes.

        - ``draws``: the error of the default model's mean, apart from its noise.
        - ``noise_variance``: the variance of the errors that the stand shares with no other.
        - ``distance``: the default model's mean minus the map's.
        - The errors of ``Extrapolation.errors``.
        - ``outside_share``: that of ``AreaSample``, in a single column.

        ``mapped`` has the map's values in the sample's cells.
        """
        is_default = isinstance(self.model.estimator, AutoRegressor)
        values = mapped if is_default else self.default.predict(sample.cells)
        draws, noise_variance = self._model_errors(sample, values)
        distance = np.zeros(noise_variance.shape)
        if not is_default:
            distance = np.nan_to_num(self._means(sample, values) - self._means(sample, mapped))
        own: Arrays = {
            "draws": draws,
            "noise_variance": noise_variance,
            "distance": distance,
            "outside_share": sample.outside_share.round(9)[:, None],  # without rounding error
        }
        return own | beyond.errors(sample.weights, mapped)

    def _model_errors(self, sample: AreaSample, values: pd.DataFrame) -> tuple[Draws, Floats]:
        """Return the draws of the default model's error in each stand, and its noise variance."""
        weights = weights_of(values, self.model.attributes)  # a tree mean is a weighted one
        stand_weights = sample.weights @ weights.to_numpy()
        per_weight = 1 / np.where(stand_weights > 0, stand_weights, np.inf)
        cell_factors = weights * self._error_scales(values)
        parts = [
            fit.summed_errors(
                cells,
                sample.stand[rows],
                sample.weights[:, rows],
                values.iloc[rows],
                cell_factors.iloc[rows],
            )
            for fit, rows, cells in self.default.fits_for(sample.cells)
        ]
        draws, cell_variances = (reduce(np.add, arrays) for arrays in zip(*parts, strict=True))
        modelled, factors = self._modelled
        factors = factors * per_weight
        draws = draws.swapaxes(0, 1).take(modelled, axis=1)
        draws *= factors[:, :, None].astype(np.float32)
        # Values per hectare mean little on less ground than a cell, so a sliver counts as one.
        noise = cell_variances[modelled].T * factors**2 / np.maximum(sample.size, 1)[:, None]
        # The sample may miss the few trees of an open stand. Those may then be like any plot's.
        of_plots = self.model.observed_[values.columns].var().fillna(0).to_numpy()
        return draws, np.where(stand_weights > 0, noise, of_plots)

    def _error_scales(self, values: pd.DataFrame) -> Floats:
        """Return cells by attributes: the factor on the error that the Gaussian process gives.

        Open ground is known to have no trees, and has no error. What the lidar leaves unknown of a
        species is its share p of the whole basal area B. The process models sqrt(p B), so an error
        in sqrt(p) is multiplied by sqrt(B), here relative to the plots' mean B.
        """
        has_canopy = values.fillna(0).to_numpy().any(axis=1)
        scales = np.outer(has_canopy, np.ones(len(values.columns)))
        for column, attribute in enumerate(self.model.attributes):
            if attribute.split == "species":
                typical = self.model.observed_[attribute.whole].mean()
                scales[:, column] = np.sqrt(values[attribute.whole].fillna(0) / typical)
        return scales

    def _means(self, sample: AreaSample, values: pd.DataFrame) -> Floats:
        """Return each stand's means of its sampled cells' values, with tree means weighted."""
        weights = weights_of(values, self.model.attributes)
        weighted_values = sample.weights @ (values[weights.columns].fillna(0) * weights).to_numpy()
        stand_weights = sample.weights @ weights.to_numpy()
        return weighted_values / np.where(stand_weights > 0, stand_weights, np.nan)


def _unfitted_default(model: Inventory) -> tuple[Inventory, Indices]:
    """Return the default model with a model's settings, and the rows of the plots to fit it to."""
    shuffled_rows = np.random.default_rng(model.seed).permutation(len(model.plots_))
    default = clone(model).set_params(estimator=AutoRegressor(model.seed, for_areas=True))
    return default, np.sort(shuffled_rows[:MAX_AUTO_PLOTS])
