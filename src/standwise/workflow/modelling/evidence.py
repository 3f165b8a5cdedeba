"""The field data that a fold may learn from."""

from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from standwise.field.tally import Tally
from standwise.models.validation import Rows


@dataclass(frozen=True)
class Evidence:
    """Missing heights are modelled from all plots, so a held-out plot would help to predict itself.

    This holds no lidar or polygons, and is small enough to send to a worker with each fold.
    """

    tally: Tally | None
    by_heights: frozenset[str]
    """The attributes and responses that rest on the trees' heights."""

    @property
    def trees(self) -> pd.DataFrame | None:
        return self.tally and self.tally.live

    def without(self, held: Rows) -> Self:
        return replace(self, tally=self.tally and self.tally.without(self.tally.plot_ids[held]))

    def revise(self, observed: pd.DataFrame) -> pd.DataFrame:
        """Attributes or responses of the plots in use, as these trees give them."""
        if self.tally is None:
            return observed
        names = self.by_heights.intersection(observed.columns)
        return observed.assign(**{name: self.tally.attribute(name) for name in names})

    def relearn(self, observed: pd.DataFrame, held: Rows) -> pd.DataFrame:
        is_fixed = self.by_heights.isdisjoint(observed.columns)
        return observed if is_fixed else self.without(held).revise(observed)
