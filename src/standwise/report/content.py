"""The content of the report: all that it shows, already computed and in the delivered units."""

from dataclasses import dataclass, field
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.dates import DateRange
from standwise.estimation.diagnostics import Diagnostics
from standwise.estimation.inventory_dates import InventoryDates
from standwise.estimation.selection import Selectable
from standwise.grid import Cells
from standwise.notes import Note
from standwise.sources.change.alignment import Offsets
from standwise.units import Measure


@dataclass(frozen=True)
class Densities:
    """The observed and predicted diameter distributions of one set of trees, such as a species.

    Both tables have a row for each plot and a column for each diameter bin, whose middles are
    ``centres``. Each plot was predicted as a test plot, without its own trees.
    """

    centres: NDArray[np.float64]
    observed: pd.DataFrame
    predicted: pd.DataFrame


@dataclass(frozen=True)
class Profile:
    """A plot's height profile, with the fitted density of each canopy layer at those heights."""

    plot_id: str
    heights: NDArray[np.float64]
    density: NDArray[np.float64]
    layers: dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Cruise:
    """The totals and the stock of a forest of which nothing is mapped, from its plots alone."""

    totals: pd.DataFrame
    stock: pd.DataFrame | None


@dataclass(frozen=True)
class ReturnSample:
    """Some or all of the lidar returns of a plot."""

    points_m: NDArray[np.float32]
    """A row for each return: how far east and north of the plot's centre it is, and how high."""
    count: int
    """The number of returns that the plot has in all."""


@dataclass(frozen=True)
class PlotEvidence:
    """What the plots' sheets show beside the predictions. Unlike the rest, it is in SI units."""

    plots: pd.DataFrame
    """Every plot by id, used or not: ``area_m2``, ``flag``, and ``moved_m`` if it was moved."""
    metrics: dict[str, Measure]
    """The columns of the content's ``plots`` that sum up a plot's lidar, and how each is shown."""
    trees: pd.DataFrame | None = None
    """``plot_id``, ``species``, ``live``, ``dbh_cm``, ``trees_per_ha``, ``height_m``,
    ``height_measured``, and ``east_m`` and ``north_m``, which are missing for an unmapped stem."""
    outlines_m: dict[str, shapely.Geometry] = field(default_factory=dict)
    """The outline about its centre of each plot that gets pictures, where it is known."""
    returns: dict[str, ReturnSample] = field(default_factory=dict)
    """The returns of each plot that gets pictures, where there are any."""


@dataclass(frozen=True)
class ChangeContent:
    """What the report shows of the change since an earlier flight."""

    table: pd.DataFrame
    """The rows of ``change.csv``, with the size of the compared land as ``compared_area``."""
    disturbances: gpd.GeoDataFrame
    """The rows of ``disturbances.gpkg``, from the largest down, with their size as ``area``."""
    cells: Cells
    maps: pd.DataFrame
    """A row for each of those cells, with each amount's change under the amount's own name."""
    earlier_dates: DateRange | None
    later_dates: DateRange | None
    seasons: float
    """The growing seasons between the flights, or NaN if a date is unknown."""
    uncompared_area: float
    """The size of the mapped land that the earlier flight does not cover."""
    offsets: Offsets
    """Unlike the rest, they are in metres."""
    plot_counts: dict[str, int]
    """The numbers of plots that went with the ``earlier`` and with the ``later`` flight."""
    remeasured_plots: int
    later_is_inventory: bool
    """Whether the later stock is that of the report's other sections."""
    cautions: list[Note] = field(default_factory=list)
    """Notes that bear on the change, and not on the inventory's totals."""

    def rows(self, level: str, amount: str) -> pd.DataFrame:
        """Return an amount's rows of ``all``, of each ``group`` or of each ``stand``, in order."""
        table = self.table
        return table[(table["level"] == level) & (table["attribute"] == amount)]

    @property
    def overall(self) -> pd.DataFrame:
        """The rows of the whole area, by amount."""
        return self.table[self.table["level"] == "all"].set_index("attribute")


@dataclass(frozen=True)
class Content:
    """The tables, maps and sentences from which the report is written.

    Tables have the columns of the CSV files of the same name, with two exceptions. In ``stands``,
    the size of a stand is named ``area``. In ``totals``, ``area`` is the name of the area, and
    ``mapped_area`` is its size.
    """

    title: str
    version: str
    attributes: dict[str, Measure]
    measures: dict[str, Measure]
    """How ``area``, ``dbh``, ``height``, ``stems`` and ``basal_area`` are shown."""
    totals: pd.DataFrame
    stands: gpd.GeoDataFrame | None
    """The stands lack the client's columns, and have ``group`` if they are grouped."""
    stand_tables: pd.DataFrame | None
    """``dbh_class`` is the middle of a class ``class_width`` wide."""
    class_width: float
    cells: Cells
    maps: pd.DataFrame
    """A row per cell, with each attribute and its ``_se``. Where the column ``applicability`` is
    above 1, the cell is unlike the plots."""
    plots: pd.DataFrame
    """The plots, indexed by id, with ``x``, ``y``, ``status``, observed attributes and core
    metrics."""
    trees: pd.DataFrame | None
    """The plots' live trees: ``plot_id``, ``species``, ``dbh`` and ``stems``."""
    plot_predictions: pd.DataFrame
    validation: pd.DataFrame
    validation_diameters: pd.DataFrame | None
    densities: dict[str, Densities]
    held_out: str
    """How plots were held out, to follow "leaving out": "one plot at a time"."""
    method: list[str]
    """The model in plain words."""
    notes: list[Note]
    """What was left out, assumed or odd, and why. The report shows only each note's fact."""
    diagnostics: Diagnostics
    """The tests and judgements of these tables, which the report puts into words."""
    validation_stock: pd.DataFrame | None = None
    stock: pd.DataFrame | None = None
    """The stock table. If there are too many stands for each to get a sheet, only the rows of
    ``all`` are read."""
    products: list[str] = field(default_factory=list)
    """The names of the timber products, from the best down, and of any volumes in board feet."""
    plot_columns: list[str] = field(default_factory=list)
    """The attributes that the plot sheet gave, and that were not summed from trees."""
    volume_column: str | None = None
    """The one of those that holds the volume of all trees, whatever it is named."""
    cautions: list[Note] = field(default_factory=list)
    """Notes that bear on the totals."""
    equations: list[str] = field(default_factory=list)
    """How the trees got their volumes, products and weights."""
    equation_particulars: list[dict[str, Any]] = field(default_factory=list)
    """The formulas and coefficients of those equations, as in ``run.json``."""
    equation_error_pcts: dict[str, float] = field(default_factory=dict)
    """The standard error that the equations' stated errors give each attribute, by its label."""
    product_limits: list[str] = field(default_factory=list)
    """The sentences on equations that give a product's limits and price."""
    height_curves: pd.DataFrame | None = None
    """The table of ``field.height_summary``, in SI units, if any tree's height was modelled."""
    input_files: list[tuple[str, str]] = field(default_factory=list)
    """The name and the SHA-256 of each input but the point clouds."""
    species_labels: dict[str, str] = field(default_factory=dict)
    """The common names that the page shows in place of the tables' species codes."""
    technical: list[str] = field(default_factory=list)
    """What the model chose, for a specialist."""
    glossary: dict[str, str] = field(default_factory=dict)
    """The meaning of each metric that ``technical`` names."""
    extrapolated_pct: float = float("nan")
    """The share of the mapped area that is unlike the plots."""
    plot_evidence: PlotEvidence | None = None
    """What the plots' sheets show. Without it, the plots get no sheets."""
    selectable: Selectable | None = None
    """What the page needs to total a selection. Without it, stands cannot be selected and totalled.
    Unlike the rest, it is in SI units."""
    profiles: list[Profile] = field(default_factory=list)
    design_check: pd.DataFrame | None = None
    """The design-based estimates of a random sample: ``attribute``, ``mean``, ``mean_se``,
    ``total`` and ``total_se``."""
    cruise: Cruise | None = None
    change: ChangeContent | None = None
    dates: InventoryDates = field(default_factory=InventoryDates)
    error_sources: pd.DataFrame | None = None
    facts: dict[str, str] = field(default_factory=dict)
    """Labelled particulars of the run, such as the CRS, cell size and number of lidar files."""
    counted: NDArray[np.bool_] | None = None
    """Whether each cell counts in the totals; None means that all do. Maps frame these cells."""

    @property
    def used_plots(self) -> pd.DataFrame:
        """The rows of ``plots`` that the model was fitted to."""
        return self.plots[self.plots["status"] == "ok"]

    @property
    def overall(self) -> pd.DataFrame:
        """The totals of the whole area, by attribute; all missing if nothing is mapped."""
        rows = self.totals[self.totals["area"] == "all"].drop_duplicates("attribute")
        return rows.set_index("attribute").reindex(list(self.attributes))

    @property
    def mapped_area(self) -> float:
        """The size of the whole mapped area, or zero if nothing is mapped."""
        return float(self.overall["mapped_area"].astype(float).fillna(0).max())
