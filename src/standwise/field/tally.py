"""What a survey's trees add up to on each plot, with all plots known or with some held out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd

from standwise.field.attributes import plot_attributes
from standwise.field.heights import fill_heights
from standwise.field.layers import layer_attributes
from standwise.field.responses import response_table
from standwise.field.volume import volumes_by_species
from standwise.units import LAYERS, standard_of

LAYER_ATTRIBUTES = [f"{layer}_{name}" for layer in LAYERS for name in ("basal_area", "volume")]
SNAGS = "snags"


@dataclass(frozen=True)
class Tally:
    trees: pd.DataFrame
    """Those of a ``Survey``."""
    plot_ids: pd.Index
    """The plots to sum. Trees of other plots only help to shape the height curves."""
    groups: Mapping[str, Sequence[str]]
    equations: Mapping[str, tuple[str, float]]
    dividing_height: pd.Series | None = None

    @cached_property
    def live(self) -> pd.DataFrame:
        trees = self.trees
        return trees[trees["live"] & trees["plot_id"].isin(self.plot_ids)].reset_index(drop=True)

    @cached_property
    def standard(self) -> pd.DataFrame:
        return plot_attributes(self.trees, self.plot_ids)

    @cached_property
    def layers(self) -> pd.DataFrame:
        return layer_attributes(self.trees, self.plot_ids, self.dividing_height)

    def attribute(self, name: str) -> pd.Series:
        """A standard attribute, that of a layer, or a part such as ``stems:softwood:26-36``."""
        if name in self.standard:
            return self.standard[name]
        if name in LAYER_ATTRIBUTES:
            return self.layers[name]
        trees, groups = self.trees, self.groups
        if SNAGS in name.split(":") and SNAGS not in groups:
            groups = {**groups, SNAGS: trees["species"].unique().tolist()}
            trees = trees.assign(live=~trees["live"])
        return response_table(trees, self.plot_ids, [name], groups)[name]

    def without(self, held_out: Iterable[str]) -> Self:
        """The other plots get the heights and volumes that they would have had without these.

        If that leaves too few measured trees for a curve, they keep what they have.
        """
        trees = self.trees
        is_held, is_measured = trees["plot_id"].isin(held_out), trees["height_measured"]
        is_modelled = ~is_held & ~is_measured & trees["height_m"].notna()
        if not is_modelled.any() or not (is_held & is_measured).any():
            return self
        filled = fill_heights(trees.assign(height_m=trees["height_m"].where(is_measured))[~is_held])
        if not filled.sample:
            return self
        trees = trees.assign(height_m=filled.height_m.combine_first(trees["height_m"]))
        by_equation = is_modelled & ~trees["volume_given"] & trees["volume_m3"].notna()
        volume = volumes_by_species(trees[by_equation], self.equations).clip(lower=0)
        return replace(self, trees=trees.assign(volume_m3=volume.combine_first(trees["volume_m3"])))


def needs_heights(attribute: str) -> bool:
    """Whether this sum over trees changes with their heights, which also decide their layers."""
    return attribute in LAYER_ATTRIBUTES or standard_of(attribute) in ("lorey_height", "volume")
