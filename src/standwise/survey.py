"""The checked field data: SI units, text ids, nothing left to guess."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd

from standwise.attributes import Attribute
from standwise.field.attributes import sum_trees
from standwise.field.heights import fill_heights
from standwise.field.timber.quantities import Quantities
from standwise.notes import Note


@dataclass(frozen=True)
class Survey:
    """Plots and their trees.

    ``plots`` is indexed by ``plot_id`` and sorted by it. It has ``x`` and ``y`` in the units of
    ``crs`` (missing without coordinates), ``area_m2`` (missing if unknown), ``outline`` (a shapely
    polygon, or None for a circle of that area), and the sheet's other columns: numbers as floats,
    the rest as text.

    ``trees`` has one row per record: ``plot_id``, ``species``, ``dbh_cm``, ``live``,
    ``trees_per_ha``, ``height_m`` (missing where it cannot be had), ``height_measured``,
    ``volume_m3`` (of one tree; missing where it cannot be had), ``layer`` (``understorey``,
    ``overstorey`` or empty), and the columns that ``quantities`` reads and gives. Mapped stems have
    ``east_m`` and ``north_m``, from the plot's centre. It is None when there is no tree sheet.
    """

    plots: pd.DataFrame
    trees: pd.DataFrame | None = None
    crs: str | None = None
    notes: tuple[Note, ...] = ()
    """What was odd, assumed or left out."""
    quantities: Quantities | None = None
    """Gives, for any rows of ``trees``, the columns that rest on their heights."""
    dividing_height: pd.Series | None = None
    """Between the canopy layers of each plot, from the lidar."""

    @cached_property
    def live_trees(self) -> pd.DataFrame | None:
        """Those on ``plots``. Trees of plots that were left out only shape the height curves."""
        trees = self.trees
        if trees is None:
            return None
        return trees[trees["live"] & trees["plot_id"].isin(self.plots.index)].reset_index(drop=True)

    def observed(self, attributes: Iterable[Attribute]) -> pd.DataFrame:
        """A row for each plot and a column for each attribute."""
        attributes, known = list(attributes), self._summed
        if new := [one for one in attributes if one.per_tree and one not in known]:
            table = sum_trees(self.trees, self.plots.index, new, self.dividing_height)
            known |= {one: table[one.name].to_numpy() for one in new}
        columns = {it.name: known[it] if it.per_tree else self.plots[it.name] for it in attributes}
        return pd.DataFrame(columns, self.plots.index, dtype=float)

    def without(self, held_out: Iterable[str]) -> Self:
        """The other plots get the heights and volumes that they would have had without these.

        Missing heights are modelled from all plots, so otherwise a held-out plot would help to
        predict itself. If too few measured trees are left for a curve, the others keep theirs.
        """
        if (trees := self.trees) is None:
            return self
        is_held, is_measured = trees["plot_id"].isin(held_out), trees["height_measured"]
        is_modelled = ~is_held & ~is_measured & trees["height_m"].notna()
        if not is_modelled.any() or not (is_held & is_measured).any():
            return self
        filled = fill_heights(trees.assign(height_m=trees["height_m"].where(is_measured))[~is_held])
        if not filled.sample:
            return self
        trees = trees.assign(height_m=filled.height_m.combine_first(trees["height_m"]))
        if self.quantities is not None:
            revised = self.quantities(trees[is_modelled]).reindex(trees.index)
            old = trees[revised.columns]
            trees = trees.assign(**revised.where(old.notna()).fillna(old))
        return replace(self, trees=trees)

    @cached_property
    def _summed(self) -> dict[Attribute, object]:
        return {}
