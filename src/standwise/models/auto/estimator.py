"""The default model as a scikit-learn regressor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length

from standwise.errors import InputError
from standwise.execution import one_blas_thread
from standwise.models import frame
from standwise.models.areas.sample import AreaSample
from standwise.models.auto.areas import area_variances
from standwise.models.auto.attribute import MixedModel, calibrated, fit_attributes
from standwise.models.auto.description import describe_models
from standwise.models.auto.districts import Districts
from standwise.models.auto.prediction import Kriged
from standwise.models.auto.solver import Solver
from standwise.models.auto.terms import Terms

MOST_PLOTS = 50_000


class AutoRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Shrunken regression, a smooth curve, and spatial and stand terms, weighed by the plots.

    Each response gets a mixed model whose scale and variances are chosen by restricted maximum
    likelihood. A data frame ``X`` may have the reserved columns ``x`` and ``y`` (metres),
    ``area_m2``, ``stand`` and ``group``. A data frame ``y`` may have missing values.

    Parameters
    ----------
    random_state
        Seeds the choice of the plots that settle the variances, when there are over 400.
    covariates
        The columns of ``X`` that may or may not help, such as the bands of an image. They are
        weighed as a group of their own, and may have missing values.
    for_areas
        Whether to average the variances over their plausible splits, as the errors of areas need.
    parts
        Responses of one kind, such as species, whose errors by unit may share one pattern. Each
        then adds little to the time of a map.

    Examples
    --------
    >>> plots = pd.DataFrame({"p90": np.arange(10.0, 30)})
    >>> model = AutoRegressor().fit(plots, 2 * plots["p90"])
    >>> model.predict(pd.DataFrame({"p90": [20.0]})).round()
    array([40.])
    """

    def __init__(
        self,
        random_state: int = 0,
        covariates: Sequence[str] = (),
        for_areas: bool = False,
        parts: Sequence[str] = (),
    ) -> None:
        self.random_state = random_state
        self.covariates = covariates
        self.for_areas = for_areas
        self.parts = parts

    @one_blas_thread()
    def fit(self, X: ArrayLike, y: Any, pooling: pd.DataFrame | None = None) -> Self:
        """``pooling`` has the weights by which plots pool, for the responses that have any."""
        if y is None:
            raise InputError("The model requires y to be passed, but the target y is None.")
        y, pooling = frame.from_polars(y), frame.from_polars(pooling)
        frame.require_same_order(X, y=y, pooling=pooling)
        plots = frame.checked_frame(self, X, reset=True)
        if not 0 < len(plots) <= MOST_PLOTS:
            raise InputError(
                f"There are {len(plots):,} plots, but the default model takes from 1 to "
                f"{MOST_PLOTS:,}. Split the project by region, or use the method 'knn'."
            )
        self.y_shape_ = None
        if not isinstance(y, pd.DataFrame):
            values = check_array(y, ensure_2d=False, input_name="y")
            self.y_shape_, y = values.shape[1:], pd.DataFrame(values)
        check_consistent_length(plots, y)
        covariates = [self.covariates] if isinstance(self.covariates, str) else self.covariates
        if absent := [str(it) for it in covariates if it not in frame.predictors_of(plots)]:
            raise InputError(
                f"The covariates {', '.join(absent)} are not among the predictors in X."
            )
        self.terms_ = Terms.fit(plots, covariates)
        self.plots_ = self.terms_.places(plots)
        groups = (
            pd.factorize(plots["group"], use_na_sentinel=False)[0] if "group" in plots else None
        )
        self.is_exact_ = len(Districts.of(self.plots_)) == 1
        how = self.terms_, self.plots_, self.random_state, self.for_areas
        self.models_ = dict(zip(y, fit_attributes(y.to_numpy(float), *how), strict=True))
        kriged, held_out = self._solve(groups)
        for (name, model), errors in zip(self._mixed.items(), held_out, strict=False):
            weights = pooling[name].to_numpy() if pooling is not None and name in pooling else None
            self.models_[name] = calibrated(model, errors, weights, self.for_areas)
        models = [*self._mixed.values(), *kriged.models[len(self._mixed) :]]
        self._kriged = replace(kriged, models=models)
        return self

    @one_blas_thread()
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Shaped like the fit's ``y``. A response that was never negative never is."""
        units = frame.checked_frame(self, X, reset=False)
        both = self._kriged.predict(self.terms_.places(units))
        for column, model in enumerate(self.models_.values()):
            if not isinstance(model, MixedModel):
                both = np.insert(both, column, np.array([[model.mean], [model.se]], float), axis=1)
        mean, se = (
            pd.DataFrame(values.T, units.index, list(self.models_))
            if self.y_shape_ is None
            else values.T.reshape(len(units), *self.y_shape_)
            for values in both
        )
        return (mean, se) if return_std else mean

    @one_blas_thread()
    def area_variances(self, sample: AreaSample, mapped: pd.DataFrame) -> pd.DataFrame:
        """The error variance of each area's mean. ``mapped`` is the map in the sample's cells."""
        fitted, kriged = self._mixed, self._kriged
        solved = kriged.solver, kriged.models[: len(fitted)], kriged.solutions[: len(fitted)]
        variances = area_variances(*solved, sample, mapped[list(fitted)].to_numpy(float))
        table = pd.DataFrame(variances, sample.areas, list(fitted))
        for name, model in self.models_.items():
            if not isinstance(model, MixedModel):
                # So few plots cannot show that the errors of an area's cells would cancel.
                table[name] = model.se**2
        return table[list(self.models_)]

    def describe(self, labels: Mapping[str, str] | None = None) -> list[str]:
        """What was chosen, in sentences. ``labels`` gives the responses other names."""
        models = {(labels or {}).get(name, name): model for name, model in self.models_.items()}
        return describe_models(models, self.terms_, self.plots_)

    @property
    def _mixed(self) -> dict[str, MixedModel]:
        return {name: it for name, it in self.models_.items() if isinstance(it, MixedModel)}

    @cached_property
    def _kriged(self) -> Kriged:
        """This is not saved, so a model that was opened solves it anew."""
        return self._solve()[0]

    def _solve(self, groups: frame.Indices | None = None) -> tuple[Kriged, frame.Floats]:
        models, guides = list(self._mixed.values()), list(range(len(self._mixed)))
        parts = [number for number, name in enumerate(self._mixed) if name in self.parts]
        parts = [it for it in parts if len(models[it].rows) == len(self.plots_)]
        if parts[1:]:
            first = models[parts[0]]
            means = {
                k: float(np.mean([models[it].variances[k] for it in parts]))
                for k in first.variances
            }
            guides = [len(models) if it in parts else it for it in guides]
            models.append(replace(first, variances=means))
        solver = Solver.of(self.terms_, self.plots_, self.is_exact_)
        solutions, held_out = solver.solve(models, groups)
        return Kriged(solver, models, solutions, guides), held_out
