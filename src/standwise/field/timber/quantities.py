"""Everything that follows from the trees' heights, as one call that validation can repeat."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.species import Species

CARBON_FRACTION = 0.47
"""Of dry biomass, where nothing better is known."""

Values = Mapping[str, NDArray]
"""Columns of some trees. ``species`` is each tree's position in ``Quantities.species``."""


class Step(Protocol):
    """An equation, a set of them, or the cutting of products."""

    @property
    def reads(self) -> tuple[str, ...]: ...

    @property
    def gives(self) -> tuple[str, ...]: ...

    def __call__(self, trees: Values) -> Values: ...


@dataclass(frozen=True)
class Quantities:
    """A project's steps, in an order in which each finds what it reads."""

    species: pd.Index
    steps: tuple[Step, ...] = ()
    sources: tuple[str, ...] = ()
    """Sentences that name the equations and limits."""
    records: tuple[Species, ...] = ()
    """What is known of each of ``species``."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for step in self.steps for column in step.gives))

    @property
    def reads(self) -> list[str]:
        """The columns that the trees must bring."""
        read: dict[str, None] = {}
        given = {"species"}
        for step in self.steps:
            read |= dict.fromkeys(column for column in step.reads if column not in given)
            given.update(step.gives)
        return list(read)

    def __call__(self, trees: pd.DataFrame) -> pd.DataFrame:
        """The quantities of one tree of each row; missing where they cannot be had."""
        values = self.evaluate(trees)
        return pd.DataFrame({column: values[column] for column in self.columns}, index=trees.index)

    def evaluate(self, trees: pd.DataFrame) -> Values:
        """The same, with all that the steps read and worked out on the way."""
        values = {column: trees[column].to_numpy() for column in self.reads}
        values["species"] = self.species.get_indexer(trees["species"])
        if (values["species"] < 0).any():
            raise ValueError("These trees have a species that the quantities were not set up for.")
        with np.errstate(all="ignore"):
            for step in self.steps:
                values |= step(values)
        return values


@dataclass(frozen=True)
class SheetVolume:
    """A volume in the tree sheet overrules every equation."""

    reads = ("sheet_volume_m3",)
    gives = ("volume_m3",)

    def __call__(self, trees: Values) -> Values:
        given = trees["sheet_volume_m3"]
        return {"volume_m3": np.where(np.isnan(given), trees.get("volume_m3", np.nan), given)}
