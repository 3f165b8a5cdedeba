"""What an inventory asks of the model of its attributes.

An *attribute* is a measured quantity to predict, such as volume, and a *unit* is a plot or a cell.
A *covariate* is a predictor that does not come from the lidar. A *donor* is a plot whose values are
averaged into a prediction.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone


@dataclass(frozen=True)
class AttributeRoles:
    """What an inventory knows of the columns that it gives to an estimator."""

    parts: Sequence[str] = ()
    """The attributes that are species or sizes of one whole."""
    amounts: Sequence[str] = ()
    """The attributes that are per hectare, and so are zero without a canopy."""
    timber: Sequence[str] = ()
    """The amounts that only tall trees hold."""
    species: Sequence[str] = ()
    """The parts that are the basal areas of the species."""
    canopy: tuple[str, str] | None = None
    """The columns of canopy height and of cover, if both are known."""


@runtime_checkable
class InventoryModel(Protocol):
    """A scikit-learn estimator of a whole table of attributes.

    Only ``fit`` and ``predict`` have no default. An estimator inherits from this class, and
    overrides whatever else it can do. An ordinary regressor of one response needs none of this:
    ``as_inventory_model`` wraps it so that it is fitted once for each attribute.
    """

    @property
    def is_imputer(self) -> bool:
        """Whether its predictions are means of real plots, as in k-NN.

        Its attributes then agree with each other as they are, and its donors give the tree lists.
        """
        return False

    @property
    def takes_covariate_gaps(self) -> bool:
        """Whether covariates may have missing values. If not, the plots' gaps are filled for it."""
        return False

    @property
    def needs_positions(self) -> bool:
        """Whether every plot and cell must have ``x`` and ``y``."""
        return False

    @property
    def amounts_with_baseline(self) -> Sequence[str]:
        """Once fitted: the attributes whose predictions fall with the cover by themselves."""
        return ()

    def with_roles(self, roles: AttributeRoles) -> Self:
        """Return an unfitted copy that is told what its attributes are, if it has use for that."""
        return clone(self)

    def with_covariates(self, columns: Sequence[str]) -> Self:
        """Return an unfitted copy that is told which predictors do not come from the lidar."""
        return clone(self)

    def for_refitting(self) -> Self:
        """Return an unfitted copy for a fit that is not saved, but repeated when a model is opened.

        The copy leaves out any step that another release of a library might do differently.
        """
        return clone(self)

    def fit(
        self,
        X: pd.DataFrame,
        y: pd.DataFrame,
        *,
        pooling: pd.DataFrame | None = None,
        responses: pd.DataFrame | None = None,
    ) -> Self:
        """Learn the attributes ``y`` from the plots ``X``, whose columns ``models.frame`` explains.

        ``pooling`` has a column of weights for each attribute whose mean over plots is a weighted
        one, and ``responses`` are what a distance should be learned from. Either may be ignored.
        """

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Return a data frame of the attributes, and if asked, another of their standard errors."""

    def donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return units by plots: each plot's weight in each prediction. Only an imputer has any."""
        raise TypeError(f"{type(self).__name__} is not an imputer, and has no donors.")

    def diagnostics(self, X: pd.DataFrame) -> dict[str, NDArray[np.bool_]]:
        """Flag the units that could not be predicted as intended.

        Each key completes a sentence that begins "12 cells", such as "have no plot within 500 m".
        """
        return {}

    def describe(self, labels: Mapping[str, str]) -> list[str]:
        """Return sentences for the report on what was fitted. ``labels`` names the attributes."""
        return []
