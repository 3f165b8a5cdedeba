"""Read what a results folder can tell of single trees, and learn their sizes from its plots."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
from pyproj import CRS, Transformer
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.io.checkpoints import Arrays
from standwise.io.manifests import recorded_inputs, recorded_settings
from standwise.lidar.trees.matching import match_limit_m
from standwise.models.single_trees import training
from standwise.models.single_trees.allometry import MIN_PLOTS, MIN_TREES, TreeAllometry, is_enough
from standwise.notes import Findings, counted
from standwise.sources.found_trees import FoundTrees
from standwise.workflow.model import SavedModel
from standwise.workflow.model_file import load_model
from standwise.workflow.publish.long_tables import us_tree_columns
from standwise.workflow.publish.qgis_project import PROJECT_FILE
from standwise.workflow.publish.qgis_vectors import STANDS_FILE

MODEL_FILE = "model.json"


@dataclass(frozen=True)
class FinishedInventory:
    """The model and the stands in the results of ``run`` or ``apply``."""

    model: SavedModel
    stands: gpd.GeoDataFrame | None
    """The table of ``stands.csv`` with the outlines, in the CRS of the trees."""
    files: tuple[Path, ...]
    """The files that were read."""
    qgis_project: Path | None
    """The run's QGIS project. It is None in the results of releases that wrote none."""

    @classmethod
    def read(cls, folder: Path, crs: str | None) -> Self:
        """Read a results folder. ``crs`` is that of the trees."""
        # The results of apply hold no model, but their record names the one that was used.
        local = (path for path in recorded_inputs(folder) if isinstance(path, Path))
        used = (path for path in local if path.suffix.lower() == ".json")
        model_file = folder / MODEL_FILE if (folder / MODEL_FILE).is_file() else next(used, None)
        if model_file is None:
            raise InputError(
                f"{folder} holds no {MODEL_FILE}. Give --results the output folder of "
                "`standwise run` or `standwise apply`."
            )
        model, stands_file = load_model(model_file), folder / STANDS_FILE
        # The command apply may have delivered other units than the model's own.
        units = recorded_settings(folder).get("units") or model.presentation.units
        model = replace(model, presentation=replace(model.presentation, units=units))
        project = folder / PROJECT_FILE if (folder / PROJECT_FILE).is_file() else None
        if not stands_file.is_file():
            return cls(model, None, (model_file,), project)
        stands = gpd.read_file(stands_file, layer="stands")
        if crs and stands.crs and not CRS(crs).equals(stands.crs):
            stands = stands.to_crs(crs)
        return cls(model, stands, (model_file, stands_file), project)

    @property
    def quantities(self) -> list[str]:
        """The columns of one tree's share in each amount that is summed over all live trees."""
        trees, attributes = self.model.inventory.trees, self.model.presentation.attributes.values()
        columns = (
            str(attribute.per_tree)
            for attribute in attributes
            if attribute.kind == "amount" and attribute.trees.live
        )
        return [] if trees is None else [name for name in dict.fromkeys(columns) if name in trees]

    def learn_allometry(self, found: FoundTrees, findings: Findings) -> TreeAllometry | None:
        """Return the model of diameters and amounts, or None if the plots cannot give one."""
        trees, plots = self.model.inventory.trees, self.model.validation.plots
        if trees is None:
            findings.note("The inventory has no tree sheet, so the trees get no diameters.")
            return None
        # Another tool's metric of this name may be in other units.
        has_max = self.model.options is not None and "height_max" in plots
        lidar_max_m = plots["height_max"] if has_max else pd.Series(dtype=float)
        has_heights = trees["height_m"].notna().any()
        trees = training.with_heights(trees, lidar_max_m)
        if not is_enough(trees):
            findings.note(
                f"The trees get no diameters, since that takes {MIN_TREES} trees with heights on "
                f"{MIN_PLOTS} plots."
            )
            return None
        if not has_heights:
            findings.note(
                "No tree's height was measured, so the diameters rest on a usual height curve, "
                "scaled to the lidar on each plot."
            )
        stems = self._mapped_stems(trees, found)
        if len(stems):
            reach_m = match_limit_m(stems["height_m"].to_numpy()).max()
            matched = training.matched_trees(stems, _tops_near(stems, found, reach_m))
            if is_enough(matched):
                findings.note(
                    f"Diameters were learned from {counted(len(matched), 'mapped stem')} that "
                    f"match tops, on {counted(matched['plot_id'].nunique(), 'plot')}."
                )
                return TreeAllometry.fit(matched, self.quantities)
            findings.advise(f"Too few mapped stems match tops in this lidar: {len(matched):,}.")
        plot_ids = trees["plot_id"].unique()
        findings.note(
            "Diameters were learned from the heights of the tall trees on "
            f"{counted(len(plot_ids), 'plot')}."
        )
        # A plot's greatest height may be that of a crown that leans in, so tops are preferred.
        tallest_m = self._tallest_tops(plots.loc[plot_ids], found)
        if tallest_m.index.nunique() < max(MIN_PLOTS, len(lidar_max_m) / 2):
            tallest_m = lidar_max_m
        tall = training.tall_trees(trees, self.quantities, tallest_m)
        return TreeAllometry.fit(tall, self.quantities)

    def in_delivered_units(self, columns: Arrays) -> Arrays:
        """Return the US counterparts of some columns of trees, if the results are in US units."""
        if self.model.presentation.units != "us":
            return {}
        names, factors = us_tree_columns(columns, self.model.presentation)
        return {
            name + ending: columns[column + ending] * factors[column]
            for column, name in names.items()
            for ending in ("", "_se")
            if name != column and column + ending in columns
        }

    def _mapped_stems(self, trees: pd.DataFrame, found: FoundTrees) -> pd.DataFrame:
        """Return the trees that have a position, with ``x_m`` and ``y_m`` in the tops' CRS."""
        if "east_m" not in trees:
            return trees[:0]
        centres = self.model.validation.plots.loc[trees["plot_id"]]
        x = centres["x"].to_numpy() + trees["east_m"] / self.model.unit_m
        y = centres["y"].to_numpy() + trees["north_m"] / self.model.unit_m
        return self._placed_among(found, trees.assign(x=x, y=y))

    def _tallest_tops(self, plots: pd.DataFrame, found: FoundTrees) -> pd.Series:
        """Return the heights of the tallest tops on a circle of each plot's area, by plot."""
        circles = plots[["x", "y"]].assign(radius_m=np.sqrt(plots["area_m2"] / np.pi)).dropna()
        circles = self._placed_among(found, circles)
        if circles.empty:
            return pd.Series(dtype=float)
        tops = _tops_near(circles, found, circles["radius_m"].max())
        return training.tallest_on_plots(circles, tops)

    def _placed_among(self, found: FoundTrees, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows that have ``x`` and ``y``, with ``x_m`` and ``y_m`` in the tops' CRS."""
        x, y, crs = table["x"].to_numpy(float), table["y"].to_numpy(float), self.model.crs
        if crs and found.crs and not CRS(found.crs).equals(crs):
            x, y = Transformer.from_crs(crs, found.crs, always_xy=True).transform(x, y)
        return table.assign(x_m=x * found.unit_m, y_m=y * found.unit_m)[np.isfinite(x + y)]


def _tops_near(places: pd.DataFrame, found: FoundTrees, reach_m: float) -> pd.DataFrame:
    """Return the detected trees that are within reach of any of some places."""
    index = KDTree(places[["x_m", "y_m"]])
    parts = []
    for trees in found.blocks():
        tops = np.column_stack([trees["x_m"], trees["y_m"]])
        distance_m, _ = index.query(tops, distance_upper_bound=reach_m)
        parts.append(pd.DataFrame(trees)[np.isfinite(distance_m)])
    return pd.concat(parts, ignore_index=True)
