"""The default model as a scikit-learn regressor.

Each response gets an ``AttributeProcess``, or an ``AttributeMean`` if it is constant or known on
too few plots (see ``attribute``). The package's docstring introduces the other parts.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.utils.validation import check_array, check_consistent_length

from standwise.errors import InputError
from standwise.execution import one_blas_thread
from standwise.models import frame
from standwise.models.draws import DRAW_COUNT, normal_draws
from standwise.models.gaussian_process.attribute import (
    AttributeMean,
    AttributeProcess,
    CrossValidated,
    calibrate,
    fit_attributes,
)
from standwise.models.gaussian_process.baseline import Baseline
from standwise.models.gaussian_process.blocks import PlotBlocks
from standwise.models.gaussian_process.description import describe_models
from standwise.models.gaussian_process.error_field import ErrorField, SummedErrors, correlation_root
from standwise.models.gaussian_process.kernel import Kernel
from standwise.models.gaussian_process.posterior import Posterior
from standwise.models.gaussian_process.solver import Solver
from standwise.models.gaussian_process.species import with_species_effects
from standwise.models.gaussian_process.stacking import Stacking
from standwise.models.gaussian_process.terrain import choose_terrain_weight
from standwise.models.limits import MAX_AUTO_PLOTS
from standwise.models.power_law import Canopy, PowerLaw, fit_power_laws
from standwise.models.protocol import AttributeRoles, InventoryModel


class AutoRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator, InventoryModel):
    """Gaussian process regression on lidar metrics, position and stand, with nothing to tune.

    Each response is the sum of a ridge regression, a smooth curve, spatial patterns, an effect of
    the stand and noise. Restricted maximum likelihood chooses the weight of each part, and a power
    transform of the response.

    Parameters
    ----------
    random_state
        Seeds the choice of the plots that settle the variances, when there are over 400, and the
        extra trees.
    covariates
        The columns of ``X`` that may or may not help, such as the bands of an image. They are
        weighed as a group of their own, and may have missing values.
    for_areas
        Whether the fit is to give the joint error of areas. That is the Gaussian process's, so no
        extra trees are then grown.
    parts
        Responses of one kind, such as species, whose errors by unit may share one pattern. Each
        then adds little to the time of a map.
    canopy
        The names of two columns of ``X``: the canopy's height and its cover. Amounts then get a
        baseline from these, which guides the process and takes over under a low or open canopy.
    amounts
        The responses that are per hectare, and get such a baseline. By default, all of them.
    timber
        The amounts that only tall trees hold, such as sawlogs.
    species
        Responses that are the basal areas of all the species. What their mix tells of a stand then
        informs the amounts, in a survey of 30 to 1,000 plots.
    extra_trees
        Whether a survey of over 1,000 plots also gets extremely randomised trees, which held-out
        plots weigh against the Gaussian process.
    curved_terrain
        Whether terrain may join the smooth curve, if 300 plots or more show that it should.

    Examples
    --------
    >>> plots = pd.DataFrame({"p90": np.arange(10.0, 30)})
    >>> model = AutoRegressor().fit(plots, 2 * plots["p90"])
    >>> model.predict(pd.DataFrame({"p90": [20.0]})).round()
    array([40.])
    """

    takes_covariate_gaps = True

    def __init__(
        self,
        random_state: int = 0,
        covariates: Sequence[str] = (),
        for_areas: bool = False,
        parts: Sequence[str] = (),
        canopy: tuple[str, str] | None = None,
        amounts: Sequence[str] | None = None,
        timber: Sequence[str] = (),
        species: Sequence[str] = (),
        extra_trees: bool = True,
        curved_terrain: bool = True,
    ) -> None:
        self.random_state = random_state
        self.covariates = covariates
        self.for_areas = for_areas
        self.parts = parts
        self.canopy = canopy
        self.amounts = amounts
        self.timber = timber
        self.species = species
        self.extra_trees = extra_trees
        self.curved_terrain = curved_terrain

    def with_roles(self, roles: AttributeRoles) -> Self:
        """Return an unfitted copy that knows which responses are amounts, timber and parts."""
        return clone(self).set_params(**vars(roles))

    def with_covariates(self, columns: Sequence[str]) -> Self:
        """Return an unfitted copy that takes these columns as its covariates."""
        return clone(self).set_params(covariates=list(columns))

    def for_refitting(self) -> Self:
        """Return an unfitted copy without extra trees, which depend on scikit-learn's release."""
        return clone(self).set_params(extra_trees=False)

    @property
    def amounts_with_baseline(self) -> Sequence[str]:
        """The responses that were given a baseline."""
        return list(self.baselines_)

    @one_blas_thread()
    def fit(
        self,
        X: ArrayLike,
        y: Any,
        pooling: pd.DataFrame | None = None,
        responses: pd.DataFrame | None = None,
    ) -> Self:
        """Fit a Gaussian process to each response.

        Parameters
        ----------
        X
            A row of predictors for each plot. A data frame may also have the reserved columns
            ``x`` and ``y`` (in metres), ``area_m2``, ``stand`` and ``group``.
        y
            One response or several. A data frame may have missing values.
        pooling
            For any response whose mean over plots is a weighted one, a column of the weights under
            the same name. Lorey's height, for example, is weighted by basal area.
        responses
            Ignored. It is for the estimators that learn a distance.

        Returns
        -------
        AutoRegressor
            The fitted estimator.
        """
        if y is None:
            raise InputError("The model requires y to be passed, but the target y is None.")
        y, pooling = frame.from_polars(y), frame.from_polars(pooling)
        frame.require_same_order(X, y=y, pooling=pooling)
        plots = frame.checked_frame(self, X, reset=True)
        if not 0 < len(plots) <= MAX_AUTO_PLOTS:
            raise InputError(
                f"There are {len(plots):,} plots, but the default model takes from 1 to "
                f"{MAX_AUTO_PLOTS:,}. Split the project by region, or use the method 'knn'."
            )
        # ``y_shape_`` is the shape of a row of ``y``, or None if ``y`` is a data frame.
        self.y_shape_ = None
        if not isinstance(y, pd.DataFrame):
            values = check_array(y, ensure_2d=False, input_name="y")
            self.y_shape_, y = values.shape[1:], pd.DataFrame(values)
        check_consistent_length(plots, y)

        self.kernel_ = Kernel.fit(plots, self._checked_covariates(plots))
        self.plots_ = self.kernel_.inputs(plots)
        if self.curved_terrain:
            self.kernel_ = choose_terrain_weight(
                self.kernel_, self.plots_, y.to_numpy(float), self.random_state
            )
        self.is_exact_ = len(PlotBlocks.split(self.plots_)) == 1
        canopy = self._canopy_of(plots)
        laws = self._fit_laws(canopy, y)
        models = fit_attributes(
            y.to_numpy(float),
            self.kernel_,
            self.plots_,
            self.random_state,
            laws=[laws.get(name) for name in y],
            canopy=canopy,
        )
        self.models_ = dict(zip(y, models, strict=True))
        self.models_ |= self._with_species_effects(y)

        groups = None
        if "group" in plots:
            groups, _ = pd.factorize(plots["group"], use_na_sentinel=False)
        posterior, held_out = self._solve(groups)
        self._calibration = y, held_out, pooling
        self._calibrate(posterior)

        held_out_means = self._held_out_means(held_out)
        self.stacking_: Stacking | None = None
        if self.extra_trees and not self.for_areas:
            self.stacking_, held_out_means = Stacking.fit(
                self.kernel_, self.plots_, y, held_out_means, groups, pooling, self.random_state
            )
        if self.stacking_:
            self._leaf_means = self.stacking_.leaf_means(self.plots_)
        self.baselines_ = {
            name: Baseline.fit(law, canopy, y[name].to_numpy(float), held_out_means[name])
            for name, law in laws.items()
            if canopy and name in held_out_means
        }
        return self

    def as_fit_for_areas(self) -> Self | None:
        """Return a copy whose ``summed_errors`` are those of a new fit ``for_areas``.

        It is None for a model that was opened from a file, which has no held-out predictions.
        """
        if not hasattr(self, "_calibration"):
            return None
        other = copy(self)
        other.for_areas, other.stacking_, other.models_ = True, None, dict(self.models_)
        other.__dict__.pop("_leaf_means", None)
        other._calibrate(self._posterior)
        return other

    def _calibrate(self, posterior: Posterior) -> None:
        """Give the solved processes the factors that their held-out predictions call for."""
        y, held_out, pooling = self._calibration
        for (name, process), predicted in zip(self._processes.items(), held_out, strict=True):
            weights = pooling[name].to_numpy() if pooling is not None and name in pooling else None
            self.models_[name] = calibrate(process, predicted, weights, self.for_areas)
        self._posterior = replace(posterior, processes=list(self._processes.values()))
        if self.for_areas:
            self.error_correlation_root_ = correlation_root(self._held_out_errors(y, held_out))

    @one_blas_thread()
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict each response. One that was never negative on the plots is not predicted so.

        Parameters
        ----------
        X
            A row for each unit, with the predictors of the fit and any of the reserved columns.
        return_std
            Whether to return the standard errors too.

        Returns
        -------
        mean, or (mean, se)
            Data frames if the fit's ``y`` was one, and otherwise arrays with the shape of its rows.
        """
        units = frame.checked_frame(self, X, reset=False)
        inputs = self.kernel_.inputs(units)
        canopy = self._canopy_of(units) if self.baselines_ else None
        means, errors = self._posterior.predict(inputs, canopy)
        if self.stacking_:
            self.stacking_.apply(inputs, self._leaf_means, list(self._processes), means, errors)
        # So far only the processes have rows. Insert one for each response that is a plain mean.
        for row, model in enumerate(self.models_.values()):
            if isinstance(model, AttributeMean):
                means = np.insert(means, row, np.array(model.mean, float), axis=0)
                errors = np.insert(errors, row, model.se, axis=0)
        if canopy:
            for row, name in enumerate(self.models_):
                if baseline := self.baselines_.get(name):
                    means[row], errors[row] = baseline.combine(canopy, means[row], errors[row])
        mean, se = (self._shaped_like_y(values.T, units.index) for values in (means, errors))
        return (mean, se) if return_std else mean

    @one_blas_thread()
    def summed_errors(
        self,
        X: pd.DataFrame,
        stands: Sequence[str],
        weights: sparse.csr_array,
        mapped: pd.DataFrame,
        factors: pd.DataFrame,
    ) -> SummedErrors:
        """Return the joint error of weighted sums of cells. The fit must be one ``for_areas``.

        Parameters
        ----------
        X, stands
            The cells' predictors, and the name of the stand whose effect each has, or "".
        weights
            Sums by cells.
        mapped
            The cells' predictions.
        factors
            A further weight for each response in each cell.
        """
        is_process = np.isin(list(self.models_), list(self._processes))
        shape = len(self.models_), weights.shape[0]
        errors = SummedErrors(np.zeros((*shape, DRAW_COUNT), np.float32), np.zeros(shape))
        slopes = [
            process.se_factor * process.transform.slope(mapped[name].fillna(0)) * factors[name]
            for name, process in self._processes.items()
        ]
        if slopes:
            of_processes = self._error_field.of_sums(X, stands, weights, np.transpose(slopes))
            errors.draws[is_process], errors.noise_variances[is_process] = of_processes
        for row, (name, model) in enumerate(self.models_.items()):
            if isinstance(model, AttributeMean):
                # So few plots cannot show that the errors of different cells would cancel.
                loadings = model.se * (weights @ factors[name].to_numpy())
                independent = normal_draws(self.random_state, "means", len(self.models_))
                errors.draws[row] = np.outer(
                    loadings, self.error_correlation_root_[row] @ independent
                )
        return errors

    def describe(self, labels: Mapping[str, str] | None = None) -> list[str]:
        """Return sentences on what was chosen. ``labels`` gives the responses other names."""
        models = {(labels or {}).get(name, name): model for name, model in self.models_.items()}
        baselines = {(labels or {}).get(name, name): base for name, base in self.baselines_.items()}
        sentences = describe_models(models, baselines, self.kernel_, self.plots_)
        if self.stacking_:
            sentences.append(self.stacking_.describe(labels or {}))
        return sentences

    @property
    def _processes(self) -> dict[str, AttributeProcess]:
        """The models that are more than a mean."""
        models = self.models_.items()
        return {name: model for name, model in models if isinstance(model, AttributeProcess)}

    @cached_property
    def _posterior(self) -> Posterior:
        """The solved processes. They are not saved, so a model that was opened solves them anew."""
        posterior, _ = self._solve()
        return posterior

    @cached_property
    def _error_field(self) -> ErrorField:
        is_process = np.isin(list(self.models_), list(self._processes))
        root = self.error_correlation_root_[is_process]
        return ErrorField(self._posterior, root, self.random_state)

    @cached_property
    def _leaf_means(self) -> frame.Floats:
        """What each leaf of the extra trees contributes. A model that was opened sums it anew."""
        assert self.stacking_ is not None
        return self.stacking_.leaf_means(self.plots_)

    def _is_amount(self, name: str) -> bool:
        return self.amounts is None or name in self.amounts

    def _with_species_effects(self, y: pd.DataFrame) -> dict[str, AttributeProcess]:
        """Return the amounts' processes with their species effects.

        A survey that is solved in blocks gets none, as that would double the time of its fit.
        """
        if absent := [str(name) for name in self.species if name not in y]:
            raise InputError(f"y lacks the column {absent[0]}, which `species` names.")
        if not self.is_exact_:
            return {}
        amounts = {
            name: process
            for name, process in self._processes.items()
            if self._is_amount(name) and name not in self.species
        }
        by_species = y[list(self.species)].to_numpy(float)
        processes = with_species_effects(
            list(amounts.values()), by_species, self.kernel_, self.plots_, self.random_state
        )
        return dict(zip(amounts, processes, strict=True))

    def _solve(self, groups: frame.Indices | None = None) -> tuple[Posterior, list[CrossValidated]]:
        """Return the solved processes, and their predictions of held-out plots."""
        solver = Solver.build(self.kernel_, self.plots_, self.is_exact_)
        alike = [number for number, name in enumerate(self._processes) if name in self.parts]
        return Posterior.solve(solver, list(self._processes.values()), alike, groups)

    def _held_out_means(self, held_out: Sequence[CrossValidated]) -> dict[str, frame.Floats]:
        """Return each process's prediction of the plots from other groups, or NaN where unknown."""
        means = {}
        for (name, process), cross_validated in zip(self._processes.items(), held_out, strict=True):
            means[name] = np.full(len(self.plots_), np.nan)
            means[name][process.rows], _ = process.back(
                cross_validated.mean_without_group[process.rows],
                cross_validated.variance_without_group[process.rows],
            )
        return means

    def _held_out_errors(self, y: pd.DataFrame, held_out: Sequence[CrossValidated]) -> frame.Floats:
        """Return plots by responses: the transformed errors of predictions from other groups."""
        errors = (y - y.mean()).to_numpy(float, copy=True)  # of those that are a plain mean
        for (name, process), predicted in zip(self._processes.items(), held_out, strict=True):
            rows, column = process.rows, list(self.models_).index(name)
            transformed = process.transform.forward(process.values)
            errors[rows, column] = transformed - predicted.mean_without_group[rows]
        return errors

    def _fit_laws(self, plots: Canopy | None, y: pd.DataFrame) -> dict[str, PowerLaw]:
        """Return the power laws of the amounts that the plots can give one."""
        if plots is None:
            return {}
        names = [name for name in y if self._is_amount(name)]
        laws = fit_power_laws(
            plots,
            observed=[y[name].to_numpy(float) for name in names],
            needs_tall_trees=[name in self.timber for name in names],
        )
        return {name: law for name, law in zip(names, laws, strict=True) if law}

    def _canopy_of(self, units: pd.DataFrame) -> Canopy | None:
        if self.canopy is None:
            return None
        if absent := [str(name) for name in self.canopy if name not in units]:
            raise InputError(f"X lacks the column {absent[0]}, which `canopy` names.")
        height, cover = frame.predictor_values(units[list(self.canopy)]).T
        return Canopy(height, cover)

    def _checked_covariates(self, plots: pd.DataFrame) -> Sequence[str]:
        names = [self.covariates] if isinstance(self.covariates, str) else self.covariates
        if absent := [str(name) for name in names if name not in frame.predictors_of(plots)]:
            raise InputError(
                f"The covariates {', '.join(absent)} are not among the predictors in X."
            )
        return names

    def _shaped_like_y(self, values: frame.Floats, index: pd.Index) -> Any:
        if self.y_shape_ is None:
            return pd.DataFrame(values, index, list(self.models_))
        return values.reshape(len(index), *self.y_shape_)
