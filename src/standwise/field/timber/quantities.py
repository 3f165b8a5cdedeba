"""The chain of steps that computes each tree's quantities, such as volume, biomass and value.

The quantities depend on modelled heights. The chain is one callable object, so that validation can
run it again with the heights of each fold.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.species import Species

CARBON_FRACTION = 0.47
"""Carbon's share of dry biomass, where nothing better is known."""

Values = Mapping[str, NDArray]
"""Columns of some trees. ``species`` is each tree's position in ``Quantities.species``."""

Particulars = dict[str, Any]
"""An equation as plain data, with its formula, its coefficients and its source."""


class Step(Protocol):
    """One computation on trees: an equation, a set of equations, or bucking.

    It takes the columns that it ``reads``, and returns the columns that it ``gives``.
    """

    @property
    def reads(self) -> tuple[str, ...]:
        """The columns of the tree table that this step uses."""

    @property
    def gives(self) -> tuple[str, ...]:
        """The columns that this step computes."""

    def __call__(self, trees: Values) -> Values: ...


@dataclass(frozen=True)
class Quantities:
    """A project's steps, ordered so that each comes after those whose results it reads.

    For example, ``finland.FinnishEquations`` reads ``dbh_cm`` and ``height_m`` and gives
    ``volume_m3``. ``products.Bucking`` reads that volume, so it comes later.
    """

    species: pd.Index
    steps: tuple[Step, ...] = ()
    sources: tuple[str, ...] = ()
    """Sentences that name the equations and limits."""
    records: tuple[Species, ...] = ()
    """What is known of each of ``species``."""
    particulars: tuple[Particulars, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The columns that the steps give."""
        return list(dict.fromkeys(column for step in self.steps for column in step.gives))

    @property
    def reads(self) -> list[str]:
        """The columns that the steps need from the tree table, since no earlier step gives them."""
        needed: dict[str, None] = {}
        available = {"species"}
        for step in self.steps:
            needed |= dict.fromkeys(column for column in step.reads if column not in available)
            available.update(step.gives)
        return list(needed)

    def __call__(self, trees: pd.DataFrame) -> pd.DataFrame:
        """Return the quantities of one tree of each row, with NaN where they cannot be computed."""
        values = self.evaluate(trees)
        return pd.DataFrame({column: values[column] for column in self.columns}, index=trees.index)

    def evaluate(self, trees: pd.DataFrame) -> Values:
        """Run the steps, and return the quantities with all inputs and intermediate results."""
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
    """The step by which a volume in the tree sheet overrules every equation."""

    reads = ("sheet_volume_m3",)
    gives = ("volume_m3",)

    def __call__(self, trees: Values) -> Values:
        in_sheet = trees["sheet_volume_m3"]
        return {"volume_m3": np.where(np.isnan(in_sheet), trees.get("volume_m3", np.nan), in_sheet)}
