"""Let any estimator use covariates that have gaps, such as clouds in a satellite image.

A *covariate* here is one raster, which gives one or more columns. A unit that lacks a covariate is
predicted by a fit that was made without it. That is the "pattern submodel" approach to missing
predictors, and it gives such a unit the larger error that it should have.

A *unit* is a plot or a cell, and its *pattern* is the set of covariates that it goes without.

For example, with the covariates image and soil, a cell under a cloud has the pattern {image}. It
is predicted by a fit to the lidar and soil alone, which is made when first needed.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.impute import KNNImputer
from sklearn.preprocessing import StandardScaler

from standwise.models.columnwise import as_inventory_model
from standwise.models.frame import Indices, predictors_of
from standwise.models.protocol import InventoryModel
from standwise.models.screening import added_predictors_p_value

SIGNIFICANCE = 0.05
"""The level of the F test of whether a covariate adds to the lidar."""
MAX_MISSING_COVARIATES = 2
"""A unit that lacks more covariates than this also goes without every covariate that some plot
lacks. Such units then share patterns, which keeps the number of fits small."""


class WithCovariates(MultiOutputMixin, BaseEstimator, InventoryModel):
    """Fits an estimator again, on first use, for each set of covariates that some units lack.

    Parameters
    ----------
    estimator
        If it takes gaps in covariates, a unit lacks a covariate only when it has none of its
        columns. Any other estimator needs all the columns, and learns from plots whose gaps are
        filled from the plots most like them.
    covariates
        The columns of each covariate, by its name.
    """

    def __init__(self, estimator: BaseEstimator, covariates: Mapping[str, Sequence[str]]) -> None:
        self.estimator = estimator
        self.covariates = covariates

    @property
    def amounts_with_baseline(self) -> Sequence[str]:
        """The attributes that have a baseline in the fit with all the covariates in use."""
        return self.full_fit_.amounts_with_baseline

    @property
    def is_imputer(self) -> bool:
        """Whether the wrapped estimator is an imputer."""
        return as_inventory_model(self.estimator).is_imputer

    @property
    def needs_positions(self) -> bool:
        """Whether the wrapped estimator needs ``x`` and ``y``."""
        return as_inventory_model(self.estimator).needs_positions

    def fit(
        self,
        X: pd.DataFrame,
        y: pd.DataFrame,
        pooling: pd.DataFrame | None = None,
        responses: pd.DataFrame | None = None,
    ) -> Self:
        """Keep the plots for later fits, choose the covariates to use, and fit with all of them."""
        self.plots_, self.observed_ = X, y
        self.fit_tables_ = {"pooling": pooling, "responses": responses}
        self.__dict__.pop("_fits", None)  # forget what an earlier fit cached
        # Only the default model takes gaps, and only it is hurt by useless covariates.
        self.used_ = self._informative() if self._inner_takes_gaps else list(self.covariates)
        unused = [name for name in self.covariates if name not in self.used_]
        self.unused_columns_ = self._columns_of(unused)
        self.full_fit_ = self._fit_without(())
        return self

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Predict each unit with the fit that suits the gaps in its covariates."""
        names = self.observed_.columns
        means, errors = np.empty((2, len(X), len(names)))
        for fit, rows, units in self.by_pattern(X):
            means[rows], errors[rows] = fit.predict(units, return_std=True)
        mean, se = (pd.DataFrame(values, X.index, names) for values in (means, errors))
        return (mean, se) if return_std else mean

    def donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return units by plots: the donors' weights, from the fit that suits each unit's gaps."""
        weights, order = [], []
        for fit, rows, units in self.by_pattern(X):
            weights.append(fit.donor_weights(units))
            order.append(rows)
        return sparse.vstack(weights, "csr")[np.argsort(np.concatenate(order))]

    def diagnostics(self, X: pd.DataFrame) -> dict[str, NDArray[np.bool_]]:
        """Flag the units that are predicted without a covariate, and those that a fit flags."""
        flags = {
            f"are predicted without the covariate {name}, because of gaps": is_left_out
            for name, is_left_out in zip(self.used_, self._left_out(X).T, strict=True)
            if is_left_out.any()
        }
        for fit, rows, units in self.by_pattern(X):
            for reason, is_flagged in fit.diagnostics(units).items():
                flags.setdefault(reason, np.zeros(len(X), bool))[rows] = is_flagged
        return flags

    def describe(self, labels: Mapping[str, str]) -> list[str]:
        """Return sentences for the report on the full fit, and on the covariates left out."""
        return self.full_fit_.describe(labels) + [
            f"{name} adds nothing on the plots, and is left out."
            for name in self.covariates
            if name not in self.used_
        ]

    def _informative(self) -> list[str]:
        """Return the covariates to use: those that pass an F test, or all if none does.

        The default model gives all covariates one shared weight. Where some are informative, the
        others would only dilute them.
        """
        if len(self.covariates) == 1:
            return list(self.covariates)
        plots = predictors_of(self.plots_)
        z = ((plots - plots.mean()) / plots.std()).fillna(0)
        lidar = z.drop(columns=self._columns_of(list(self.covariates))).to_numpy()
        p_values = {}
        for name in self.covariates:
            columns = self._columns_of([name])
            added, has_values = z[columns].to_numpy(), plots[columns].notna().any(axis=1).to_numpy()
            by_attribute = []
            for values in self.observed_.to_numpy(float).T:
                rows = has_values & np.isfinite(values)
                if rows.any():
                    # Square roots even out the variance, as the test assumes.
                    roots = np.sign(values[rows]) * np.abs(values[rows]) ** 0.5
                    by_attribute.append(added_predictors_p_value(lidar[rows], added[rows], roots))
            # Bonferroni's correction for testing every attribute. It is NaN if none can be tested.
            p_values[name] = pd.Series(by_attribute, dtype=float).min() * self.observed_.shape[1]
        if not any(p_value < SIGNIFICANCE for p_value in p_values.values()):
            return list(self.covariates)
        # A covariate that could not be tested is kept.
        return [
            name
            for name, p_value in p_values.items()
            if p_value < SIGNIFICANCE or np.isnan(p_value)
        ]

    @cached_property
    def _inner_takes_gaps(self) -> bool:
        return as_inventory_model(self.estimator).takes_covariate_gaps

    @cached_property
    def _fits(self) -> dict[tuple[str, ...], Any]:
        """The fits made so far, by the columns that each goes without."""
        return {(): self.full_fit_}

    def _columns_of(self, covariates: Sequence[str]) -> list[str]:
        return [column for name in covariates for column in self.covariates[name]]

    def _fit_without(self, columns: tuple[str, ...]) -> InventoryModel:
        """Return the estimator, fitted to the plots without these columns of covariates."""
        plots = self._drop(self.plots_, columns)
        remaining = [name for name in self._columns_of(list(self.covariates)) if name in plots]
        model = as_inventory_model(self.estimator).with_covariates(remaining)
        if columns:  # only the full fit is saved with a model
            model = model.for_refitting()
        if not self._inner_takes_gaps:
            plots = _fill_gaps(plots)
        return model.fit(plots, self.observed_, **self.fit_tables_)

    def _lacks(self, X: pd.DataFrame) -> NDArray[np.bool_]:
        """Return units by the covariates in use: whether the unit lacks the covariate."""
        is_lacking = np.all if self._inner_takes_gaps else np.any
        gaps = [X[self._columns_of([name])].isna().to_numpy() for name in self.used_]
        return np.column_stack([is_lacking(columns, axis=1) for columns in gaps])

    def _left_out(self, X: pd.DataFrame) -> NDArray[np.bool_]:
        """Return units by the covariates in use: whether the unit is predicted without it."""
        left_out = self._lacks(X)
        lacks_many = left_out.sum(axis=1) > MAX_MISSING_COVARIATES
        if lacks_many.any():
            left_out[lacks_many] |= self._lacks(self.plots_).any(axis=0)
        return left_out

    def by_pattern(self, X: pd.DataFrame) -> Iterator[tuple[Any, Indices, pd.DataFrame]]:
        """Yield each fit that the units need, the rows of ``X`` that need it, and its input."""
        left_out = pd.DataFrame(self._left_out(X))
        for rows in left_out.groupby(list(left_out.columns)).indices.values():
            pattern = left_out.iloc[rows[0]]  # the same in all of these rows
            names = [self.used_[place] for place in np.flatnonzero(pattern)]
            columns = tuple(self._columns_of(names))
            if columns not in self._fits:
                self._fits[columns] = self._fit_without(columns)
            yield self._fits[columns], rows, self._drop(X.iloc[rows], columns)

    def _drop(self, X: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
        """Return the units without these columns, and without the covariates not in use."""
        return X.drop(columns=[*columns, *self.unused_columns_])


def _fill_gaps(plots: pd.DataFrame) -> pd.DataFrame:
    """Fill each gap in the plots' predictors with the mean of the five most similar plots."""
    predictors = predictors_of(plots)
    if predictors.notna().all(axis=None):
        return plots
    empty_columns = predictors.columns[predictors.count() == 0]
    values = predictors.fillna(dict.fromkeys(empty_columns, 0))
    scaler = StandardScaler().fit(values)
    filled = scaler.inverse_transform(KNNImputer().fit_transform(scaler.transform(values)))
    return plots.fillna(pd.DataFrame(filled, predictors.index, predictors.columns))
