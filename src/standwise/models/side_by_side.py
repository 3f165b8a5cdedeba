"""Join two fitted models of different attributes into one."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from standwise.models.protocol import InventoryModel


class SideBySide(InventoryModel):
    """A fitted model, with a second one that predicts further attributes from the same columns.

    A model file of format 1, the oldest, has no predictions by species and size class. It gains
    them in this way when it is opened. In all but its predictions, the pair behaves as the main
    model does.
    """

    def __init__(self, main: InventoryModel, added: InventoryModel) -> None:
        self.main, self.added = main, added

    @property
    def is_imputer(self) -> bool:
        """Whether the main model is an imputer."""
        return self.main.is_imputer

    def fit(self, X: pd.DataFrame, y: pd.DataFrame, **tables: pd.DataFrame | None) -> Self:
        """Raise ``TypeError``, because the two models are fitted separately."""
        raise TypeError("The two models are fitted before they are joined.")

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Return the attributes of both models, and if asked, their standard errors."""
        main_mean, main_se = self.main.predict(X, return_std=True)
        added_mean, added_se = self.added.predict(X, return_std=True)
        mean = pd.concat([main_mean, added_mean], axis=1)
        return (mean, pd.concat([main_se, added_se], axis=1)) if return_std else mean

    def donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return the donor weights of the main model."""
        return self.main.donor_weights(X)

    def diagnostics(self, X: pd.DataFrame) -> dict[str, NDArray[np.bool_]]:
        """Return the flags of the main model."""
        return self.main.diagnostics(X)

    def describe(self, labels: Mapping[str, str]) -> list[str]:
        """Return the main model's sentences for the report."""
        return self.main.describe(labels)
