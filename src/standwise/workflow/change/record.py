"""The record of the change between two flights, which a run publishes."""

from dataclasses import asdict, dataclass
from typing import Any

import geopandas as gpd
import pandas as pd

from standwise.dates import DateRange
from standwise.estimation.change.areas import AreaChange
from standwise.estimation.inventory_dates import as_record
from standwise.inventory.maps import CellMaps
from standwise.models.change import ChangeModel
from standwise.notes import Note
from standwise.sources.change.alignment import Offsets


@dataclass(frozen=True)
class Change:
    """All that is known of the change between two flights, in SI units."""

    amounts: list[str]
    """The names of the delivered attributes that have a change. Tree means have none."""
    of_areas: AreaChange
    maps: CellMaps
    """The map of each amount, under the name that ``change_map`` gives."""
    disturbances: gpd.GeoDataFrame
    """``kind``, ``area_ha``, and the totals ``AMOUNT_removed`` and ``AMOUNT_removed_se``."""
    offsets: Offsets
    earlier_dates: DateRange | None
    later_dates: DateRange | None
    seasons: float
    """The growing seasons between the flights, or NaN if a date is unknown."""
    differ_in_leaf: bool
    """Whether the dates show that one flight had leaves and the other had none."""
    model: ChangeModel
    plot_flights: pd.Series
    """By plot: the flight, ``earlier`` or ``later``, with which it trained the stock's model."""
    uncompared_ha: float
    """The mapped land that the earlier flight does not cover."""
    later_is_inventory: bool
    """Whether the later stock is that of the run's other tables."""
    notes: tuple[Note, ...] = ()

    @property
    def facts(self) -> dict[str, Any]:
        """The JSON values for ``run.json``."""
        return {
            "earlier_dates": as_record(self.earlier_dates),
            "offsets": asdict(self.offsets),
            "compared_ha": float(self.of_areas.areas["compared_ha"].iloc[-1]),
            "uncompared_ha": self.uncompared_ha,
            "plots": self.plot_flights.value_counts().to_dict(),
            "remeasured_plots": self.model.growth_plot_count + self.model.removal_plot_count,
        }
