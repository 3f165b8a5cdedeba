"""The one joint error of all areas and attributes, from which every margin is read.

An *error* here is the true mean less the estimate, as a few hundred draws. The error of a group is
the weighted sum of its stands' errors. It has two kinds of part:

- The *model's* draws: what the plots leave unknown of the regression, of spatial patterns and of
  the stands' own effects (``models.gaussian_process.error_field``).
- *Factors*. A factor is a random variable that all areas share, each with a *loading* of its own.
  The error of the height curves is one, for example (``error_factors``).

An *area* is a stand, a group of stands or the whole inventory. An *amount* is a per-hectare
attribute, and a *tree mean* is a height or a diameter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.attributes import Attribute
from standwise.estimation.area_arrays import AreaArrays
from standwise.models.draws import DRAW_COUNT, Draws
from standwise.models.frame import Floats, Indices

STANDS_PER_READ = 500


class Factor(NamedTuple):
    """A random variable that all areas share."""

    source: str
    loadings: Floats
    """Areas by attributes."""
    draws: Draws
    """Attributes by draws, or a single row for all attributes."""


class _Term(NamedTuple):
    """What the stands' errors in one attribute add to the areas' errors in one attribute."""

    attribute: int
    of_stands: int
    """Both are positions among the attributes. They differ only for the weight of a tree mean."""
    weights: sparse.csr_array
    """Areas by stands."""


@dataclass(frozen=True)
class Averaging:
    """Turns the errors of stands into those of all areas. Tables are areas by attributes."""

    terms: list[_Term]

    @classmethod
    def of(
        cls, attributes: Sequence[Attribute], shares: sparse.csr_array, mean: pd.DataFrame
    ) -> Self:
        """Return the averaging of areas with these means, given each stand's share of each."""
        terms = []
        for column, attribute in enumerate(attributes):
            if attribute.is_size:
                terms += _terms_of_tree_mean(attribute, shares, mean)
            else:
                terms.append(_Term(column, column, shares))
        return cls(terms)

    @property
    def members(self) -> sparse.csr_array:
        """Areas by stands: true where the stand has weight in the area, for any attribute."""
        return sum((term.weights != 0 for term in self.terms[1:]), self.terms[0].weights != 0)

    def scaled(self, factors: Floats) -> "Averaging":
        """Return the averaging of the stands' errors, each multiplied by its factor."""
        return Averaging(
            [
                term._replace(weights=sparse.csr_array(term.weights * factors[:, term.of_stands]))
                for term in self.terms
            ]
        )

    def of_common(self, errors: Floats) -> Floats:
        """Return the areas' errors, if the stands all err together by these amounts."""
        averaged = np.zeros(errors.shape)
        for term in self.terms:
            averaged[:, term.attribute] += term.weights @ errors[:, term.of_stands]
        return averaged

    def of_independent(self, variances: Floats) -> Floats:
        """Return the areas' standard errors, if the stands err independently with these."""
        squared = Averaging([term._replace(weights=term.weights.power(2)) for term in self.terms])
        return np.sqrt(squared.of_common(variances))


@dataclass(frozen=True)
class JointError:
    """The errors of all areas. Arrays of draws are attributes by areas by draws."""

    stand_arrays: AreaArrays
    """The arrays of ``StandErrors``."""
    averaging: Averaging
    factors: list[Factor]

    def draws(self, areas: Indices) -> Draws:
        """Return the errors of some areas."""
        draws = self.model_draws(areas)
        draws += factor_draws(self.factors, areas)
        return draws

    def model_draws(self, areas: Indices) -> Draws:
        """Return the model's part of the errors of some areas."""
        terms = [term._replace(weights=term.weights[areas]) for term in self.averaging.terms]
        stored = self.stand_arrays.index.index.to_numpy()
        in_use = np.concatenate([term.weights.indices for term in terms])
        stands = stored[np.isin(stored, in_use)]  # in the order in which they are stored
        total = np.zeros((terms[-1].attribute + 1, len(areas), DRAW_COUNT), np.float32)
        for start in range(0, len(stands), STANDS_PER_READ):
            some = stands[start : start + STANDS_PER_READ]
            draws = self.stand_arrays.take("draws", some)
            for term in terms:
                weights = term.weights[:, some].astype(np.float32)
                total[term.attribute] += weights @ draws[:, term.of_stands]
        return total


def factor_draws(factors: Sequence[Factor], areas: Indices) -> Draws:
    """Return the sum of one or more factors in some areas, as attributes by areas by draws."""
    loadings = np.stack([factor.loadings[areas].T for factor in factors], axis=2, dtype=np.float32)
    shape = len(loadings), DRAW_COUNT
    return loadings @ np.stack([np.broadcast_to(factor.draws, shape) for factor in factors], axis=1)


def _terms_of_tree_mean(
    attribute: Attribute, shares: sparse.csr_array, mean: pd.DataFrame
) -> list[_Term]:
    """Return how the errors of a tree mean are averaged over the stands that have it.

    A weighted tree mean also errs by its weights. Even if every stand's height were known, too much
    basal area in a tall stand would raise the height of its group. By the delta method, an error e
    in the basal area of a stand with the share a of the group's land moves the group's height by

        a × (stand's height - group's height) × e / group's basal area
    """
    column, values = mean.columns.get_loc(attribute.name), mean[attribute.name].to_numpy()
    stand_weights = np.isfinite(values).astype(float)
    if attribute.weight in mean:
        stand_weights *= mean[attribute.weight].fillna(0).to_numpy()
    area_weights, entries = shares @ stand_weights, shares.tocoo()
    area, stand = entries.row, entries.col
    per_weight = entries.data / np.where(area_weights > 0, area_weights, np.inf)[area]

    def matrix(factors: Floats) -> sparse.csr_array:
        return sparse.csr_array((per_weight * factors, (area, stand)), shares.shape)

    terms = [_Term(column, column, matrix(stand_weights[stand]))]
    if attribute.weight in mean:
        differences = np.nan_to_num(values[stand] - values[area])
        terms.append(_Term(column, mean.columns.get_loc(attribute.weight), matrix(differences)))
    return terms
