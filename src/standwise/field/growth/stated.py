"""Net growth of basal area at a rate that the user states."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from standwise.field.growth.learned import GrownTrees


@dataclass(frozen=True)
class StatedGrowth:
    """Compound rates, in percent a year. They are net, so nothing more dies or grows in."""

    percent: float
    """The rate of the species that have none of their own."""
    percent_se: float
    percent_by_species: Mapping[str, float] = field(default_factory=dict)
    offset: float = 0.0
    """This is added to every rate, to find what its error does."""

    least_dbh_cm = 0.0

    def grown(self, live: pd.DataFrame, years: pd.DataFrame) -> GrownTrees:
        """Return the trees so many years later or earlier.

        Growth thickens the trees. A negative rate is of trees dying, and so thins the records.
        """
        percent = live["species"].map(self.percent_by_species).astype(float).fillna(self.percent)
        percent = percent.to_numpy() + self.offset
        factor = (1 + percent / 100) ** years["increment"][live["plot_id"]].to_numpy()
        return GrownTrees(
            live["dbh_cm"].to_numpy() * np.where(percent > 0, np.sqrt(factor), 1.0),
            live["trees_per_ha"].to_numpy() * np.where(percent > 0, 1.0, factor),
        )

    def factors(self, years: pd.Series) -> pd.Series:
        """Return by how much a plot's amounts grow in so many years."""
        return (1 + (self.percent + self.offset) / 100) ** years
