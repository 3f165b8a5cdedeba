"""k-NN as an inventory method: attributes and tree lists from the same donors."""

from collections.abc import Hashable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.models.method import Donors, Prediction, Units
from standwise.models.neighbours.distances import DISTANCES, response_matrix
from standwise.models.neighbours.forest import Forest
from standwise.models.neighbours.imputation import Offer, impute
from standwise.models.neighbours.pool import (
    SMALL_STRATUM,
    DonorPool,
    Search,
    id_order,
    predictor_values,
    stratum_names,
)
from standwise.models.neighbours.spaces import Space, independent_columns, is_composition
from standwise.models.pooling import pooling_weights


class NeighbourMethod:
    """Every attribute is that of the donors' pooled, weighted trees.

    ``responses``, indexed by plot id, steer the distances that need them; by default the attributes
    do. A point's standard error is the root mean squared error of the fitted plots, each imputed
    from outside its own group (Ver Hoef and Temesgen 2013).
    """

    def __init__(
        self,
        distance: str = "mahalanobis",
        k: int = 3,
        weights: str = "1/(1+d)",
        axes: int | None = None,
        radius: float | None = None,
        seed: int = 0,
        responses: pd.DataFrame | None = None,
    ) -> None:
        self.search = Search(distance, k, weights, axes, radius, seed)
        self.responses = responses

    def fit(self, plots: Units, attributes: pd.DataFrame) -> Self:
        self._steering = (
            attributes if self.responses is None else self.responses.loc[plots.predictors.index]
        )
        self._attributes = attributes
        self._pool = DonorPool.fit(self.search, plots, self._steering)
        vars(self).pop("_errors", None)
        vars(self).pop("_description", None)
        return self

    def predict(self, units: Units) -> Prediction:
        mean = impute(self._pool, attribute_offers(self._attributes), self._as_fitted(units))
        errors = np.tile(self._errors, (len(units), 1))
        return Prediction(mean, pd.DataFrame(errors, mean.index, mean.columns, copy=False))

    def donors(self, units: Units) -> Donors:
        """The plots whose trees, so weighted, make up each unit's tree list."""
        found = self._pool.neighbours(self._as_fitted(units))
        return Donors(found.donors, found.weights)

    def describe(self) -> list[str]:
        return list(self._description)

    def notes(self, units: Units) -> list[str]:
        """Sentences on the units that could not keep to their stratum or to the radius."""
        plots, sentences = self._pool.plots, []
        if plots.stratum is not None:
            names = pd.Series(stratum_names(units))
            unknown = names[~names.isin(set(stratum_names(plots)) - {""})]
            if len(unknown):
                listed = ", ".join(
                    f"'{name}'" if name else "none" for name in unknown.unique()[:10]
                )
                sentences.append(
                    f"{len(unknown):,} of {len(units):,} cells are in a stratum that has no plot "
                    f"({listed}), and drew on all plots."
                )
        if self.search.radius and len(units):
            beyond = int((KDTree(plots.xy_m).query(units.xy_m)[0] > self.search.radius).sum())
            if beyond:
                sentences.append(
                    f"{beyond:,} of {len(units):,} cells have no plot within "
                    f"{self.search.radius:g} m, and were searched without the radius."
                )
        return sentences

    def to_dict(self) -> dict[str, Any]:
        plots = self._pool.plots
        return {
            "search": asdict(self.search),
            "plot_ids": plots.predictors.index.tolist(),
            "predictors": plots.predictors.to_dict("list"),
            "xy_m": None if self.search.radius is None else np.asarray(plots.xy_m).tolist(),
            "strata": None if plots.stratum is None else stratum_names(plots).tolist(),
            "attributes": {name: _plain(column) for name, column in self._attributes.items()},
            "measure": {name: part.tolist() for name, part in vars(self._pool.measure).items()},
            "errors": _plain(self._errors),
            "description": self._description,
            "columns": [list(plots.predictors), list(self._attributes)],
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        method = cls()
        method.search = Search(**state["search"])
        ids = pd.Index(state["plot_ids"], name="plot_id")
        predictors, attributes = state["columns"]
        plots = Units(
            pd.DataFrame(state["predictors"], ids, predictors),
            xy_m=None if state["xy_m"] is None else np.array(state["xy_m"], float),
            stratum=None if state["strata"] is None else np.array(state["strata"], object),
        )
        kind = Space if DISTANCES[method.search.distance].projection else Forest
        measure = kind(**{name: np.array(part) for name, part in state["measure"].items()})
        method._pool = DonorPool(method.search, plots, id_order(ids), measure)
        method._attributes = pd.DataFrame(state["attributes"], ids, attributes, dtype=float)
        method._errors = np.array(state["errors"], float)
        method._description = state["description"]
        return method

    def _as_fitted(self, units: Units) -> Units:
        """The units with the fitted predictors alone, in the fitted order."""
        names = self._pool.plots.predictors.columns
        absent = names.difference(units.predictors.columns)
        if len(absent):
            raise InputError(
                f"The model needs the predictors {', '.join(map(str, absent))}, which the units "
                "to predict do not have. Measure them, or fit a model without them."
            )
        return replace(units, predictors=units.predictors[names])

    @cached_property
    def _errors(self) -> np.ndarray:
        found = self._pool.own_neighbours(self._steering)
        offers = attribute_offers(self._attributes).values()
        errors = pd.DataFrame([offer.combine(found) - offer.values for offer in offers])
        return np.sqrt((errors**2).mean(axis=1).to_numpy())

    @cached_property
    def _description(self) -> list[str]:
        search, plots = self.search, self._pool.plots
        donors = "most alike plot" if search.k == 1 else f"{search.k} most alike plots"
        weighted = "equally" if search.weights == "equal" else f"by {search.weights}"
        sentences = [
            f"Each cell takes its values from the {donors} of {len(plots)}, weighted {weighted}, "
            f"by the {DISTANCES[search.distance].label} distance d on "
            f"{', '.join(map(str, plots.predictors))}.",
            *_describe_distance(self._pool, self._steering),
        ]
        if plots.stratum is not None:
            sentences.append(
                f"Strata with {SMALL_STRATUM} plots or more "
                f"({', '.join(self._pool.large_strata()) or 'there is none'}) draw on their own "
                "plots, and any other on all plots."
            )
        if search.radius:
            sentences.append(
                f"Donors lie within {search.radius:g} m, unless no plot that may donate is so near."
            )
        return sentences


def attribute_offers(attributes: pd.DataFrame) -> dict[Hashable, Offer]:
    """Lorey's height is weighted by basal area, so that it is the pooled trees' own."""
    return {
        name: Offer.of(column, pooling_weights(name, attributes))
        for name, column in attributes.items()
    }


def _describe_distance(pool: DonorPool, responses: pd.DataFrame) -> list[str]:
    names, measure = pool.plots.predictors.columns, pool.measure
    steered = f"The distance was learned from {', '.join(map(str, responses))}"
    if isinstance(measure, Forest):
        return [f"{steered}, with {pool.search.trees} trees for each."]
    sentences = []
    if DISTANCES[pool.search.distance].uses_responses:
        axes = measure.axes.shape[1]
        sentences.append(f"{steered}, and has {axes} {'axis' if axes == 1 else 'axes'}.")
    if pool.search.distance == "gnn" and not is_composition(response_matrix(responses)):
        sentences.append(
            "These responses are not parts of a whole, so each was paired with its complement."
        )
    kept = independent_columns(predictor_values(pool.plots.predictors)[pool.order])
    if len(kept) < len(names):
        dropped = ", ".join(map(str, names.delete(kept)))
        sentences.append(f"Left out as constant or implied by the other predictors: {dropped}.")
    return sentences


def _plain(values: Any) -> list[float | None]:
    return [None if np.isnan(value) else float(value) for value in values]
