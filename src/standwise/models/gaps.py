"""Any estimator with covariates that have gaps: a unit is predicted without those that it lacks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, clone
from sklearn.impute import KNNImputer
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metaestimators import available_if

from standwise.models.areas.sample import AreaSample
from standwise.models.columnwise import fit_with, for_tables
from standwise.models.frame import Indices, predictors_of
from standwise.models.screening import added_predictors_p_value

SIGNIFICANCE = 0.05
MOST_LACKING = 2
"""A unit that lacks more goes without all that have gaps on the plots, so that fits stay few."""


def _if_inner_has(method: str) -> Callable:
    return available_if(lambda self: hasattr(self.estimator, method))


class AroundGaps(MultiOutputMixin, BaseEstimator):
    """The estimator is fitted anew, on first use, for each set of covariates that units lack.

    ``covariates`` has the columns of each. An estimator with a parameter of that name is told of
    them and takes their gaps as they are. Any other needs all the columns of a covariate, and
    learns from plots whose gaps are filled from the plots most like them.
    """

    def __init__(self, estimator: BaseEstimator, covariates: Mapping[str, Sequence[str]]) -> None:
        self.estimator = estimator
        self.covariates = covariates

    def fit(
        self,
        X: pd.DataFrame,
        y: pd.DataFrame,
        pooling: pd.DataFrame | None = None,
        responses: pd.DataFrame | None = None,
    ) -> Self:
        self.plots_, self.y_, self.extras_ = X, y, {"pooling": pooling, "responses": responses}
        self.__dict__.pop("_fits", None)
        self.used_ = self._telling() if self._takes_gaps else list(self.covariates)
        idle = (names for one, names in self.covariates.items() if one not in self.used_)
        self.idle_columns_ = [name for names in idle for name in names]
        self.whole_ = self._fitted(())
        return self

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        both = np.empty((2, len(X), self.y_.shape[1]))
        for fit, rows, units in self._parts(X):
            both[:, rows] = fit.predict(units, return_std=True)
        mean, se = (pd.DataFrame(values, X.index, self.y_.columns) for values in both)
        return (mean, se) if return_std else mean

    @_if_inner_has("donor_weights")
    def donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        parts = [(fit.donor_weights(units), rows) for fit, rows, units in self._parts(X)]
        weights, rows = zip(*parts, strict=True)
        return sparse.vstack(weights, "csr")[np.argsort(np.concatenate(rows))]

    @_if_inner_has("area_variances")
    def area_variances(self, sample: AreaSample, mapped: pd.DataFrame) -> pd.DataFrame:
        """The parts of an area rest on the same plots, so their errors are taken to add up."""
        se = pd.DataFrame(np.nan, sample.areas, self.y_.columns)
        for fit, rows, cells in self._parts(sample.cells):
            share = sample.weights[:, rows].sum(axis=1)
            if not (has := share > 0).any():
                continue
            weights = sparse.diags_array(1 / share[has]) @ sample.weights[has][:, rows]
            part = replace(
                sample,
                areas=sample.areas[has],
                size=(sample.size * share)[has],
                weights=sparse.csr_array(weights),
                foreign=sample.foreign[has],
                cells=cells,
                stand=sample.stand[rows],
            )
            own = np.sqrt(fit.area_variances(part, mapped.iloc[rows])).mul(share[has], axis=0)
            se = se.add(own, fill_value=0)
        return se.loc[sample.areas, self.y_.columns] ** 2

    def doubts(self, X: pd.DataFrame) -> dict[str, NDArray[np.bool_]]:
        found = {
            f"are predicted without the covariate {name}, because of gaps": lacks
            for name, lacks in zip(self.used_, self._left_out(X).T, strict=True)
            if lacks.any()
        }
        for fit, rows, units in self._parts(X) if hasattr(self.estimator, "doubts") else ():
            for why, doubted in fit.doubts(units).items():
                found.setdefault(why, np.zeros(len(X), bool))[rows] = doubted
        return found

    def describe(self, labels: Mapping[str, str]) -> list[str]:
        said = self.whole_.describe(labels) if hasattr(self.whole_, "describe") else []
        idle = (name for name in self.covariates if name not in self.used_)
        return said + [f"{name} adds nothing on the plots, and is left out." for name in idle]

    def _telling(self) -> list[str]:
        """Covariates share one weight, so where some tell, the others would only dilute them."""
        if len(self.covariates) == 1:
            return list(self.covariates)
        plots = predictors_of(self.plots_)
        z = ((plots - plots.mean()) / plots.std()).fillna(0)
        others = z.drop(columns=[it for names in self.covariates.values() for it in names])
        base, least = others.to_numpy(), {}
        for name, columns in self.covariates.items():
            more, has = z[list(columns)].to_numpy(), plots[list(columns)].notna().any(axis=1)
            chances = (
                added_predictors_p_value(
                    base[rows], more[rows], np.sign(y[rows]) * np.abs(y[rows]) ** 0.5
                )
                for y in self.y_.to_numpy(float).T
                if (rows := has.to_numpy() & np.isfinite(y)).any()
            )
            least[name] = pd.Series(chances, dtype=float).min() * self.y_.shape[1]
        if not any(chance < SIGNIFICANCE for chance in least.values()):
            return list(self.covariates)
        return [name for name, chance in least.items() if not chance >= SIGNIFICANCE]

    @property
    def _takes_gaps(self) -> bool:
        return "covariates" in self.estimator.get_params(deep=False)

    @cached_property
    def _fits(self) -> dict[tuple[str, ...], Any]:
        """By the columns that each goes without."""
        return {(): self.whole_}

    def _fitted(self, without: tuple[str, ...]) -> Any:
        estimator, plots = clone(self.estimator), self._less(self.plots_, without)
        if self._takes_gaps:
            columns = [it for names in self.covariates.values() for it in names if it in plots]
            estimator.set_params(covariates=columns)
        else:
            plots = _filled(plots)
        return fit_with(for_tables(estimator), plots, self.y_, **self.extras_)

    def _lacking(self, X: pd.DataFrame) -> NDArray[np.bool_]:
        """Units by the covariates in use."""
        gaps = (X[list(self.covariates[name])].isna().to_numpy() for name in self.used_)
        return np.column_stack(
            [it.all(axis=1) if self._takes_gaps else it.any(axis=1) for it in gaps]
        )

    def _left_out(self, X: pd.DataFrame) -> NDArray[np.bool_]:
        lacking = self._lacking(X)
        if (many := lacking.sum(axis=1) > MOST_LACKING).any():
            lacking[many] |= self._lacking(self.plots_).any(axis=0)
        return lacking

    def _parts(self, X: pd.DataFrame) -> Iterator[tuple[Any, Indices, pd.DataFrame]]:
        """Each fit that is needed, with its rows, and those rows as it takes them."""
        left_out, columns = self._left_out(X), [self.covariates[name] for name in self.used_]
        for rows in pd.DataFrame(left_out).groupby(list(range(len(columns)))).indices.values():
            lacking = np.flatnonzero(left_out[rows[0]])
            without = tuple(name for place in lacking for name in columns[place])
            if without not in self._fits:
                self._fits[without] = self._fitted(without)
            yield self._fits[without], rows, self._less(X.iloc[rows], without)

    def _less(self, X: pd.DataFrame, without: tuple[str, ...]) -> pd.DataFrame:
        return X.drop(columns=[*without, *self.idle_columns_])


def _filled(plots: pd.DataFrame) -> pd.DataFrame:
    predictors = predictors_of(plots)
    if predictors.notna().all(axis=None):
        return plots
    values = predictors.fillna(dict.fromkeys(predictors.columns[predictors.count() == 0], 0))
    scaler = StandardScaler().fit(values)
    filled = scaler.inverse_transform(KNNImputer().fit_transform(scaler.transform(values)))
    return plots.fillna(pd.DataFrame(filled, *predictors.axes))
