"""The trees of plots that were measured more than once."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from standwise.attributes import Attribute
from standwise.field.attributes import sum_trees

LIVE, DEAD, CUT, LOST, UNSAMPLED = "live", "dead", "cut", "lost", "unsampled"
"""The states of a tree at a visit. A *lost* tree was not found, and nothing says why. An
*unsampled* one was not looked for or not measured, so it tells nothing of growth or death."""


@dataclass(frozen=True)
class Visits:
    """Every visit to the plots, and what the sheet says of each tree at it.

    ``visits`` is indexed by a number, and has a row even for a visit that found no trees. Its
    columns are ``plot_id``, the decimal ``year``, and ``previous``, which is the number of the
    visit to compare it with, or -1. A visit that ``is_recalled`` is known only from the previous
    diameters that were noted at the next one.

    ``trees`` has the ``visit``, the tree's ``tag`` (empty if it has none), its ``state``, the
    ``count`` of trees in the record, and as far as they are known, the columns of ``Survey.trees``.
    Its heights and volumes are only those of the sheet.
    """

    visits: pd.DataFrame
    trees: pd.DataFrame


@dataclass(frozen=True)
class MeasuredVisits:
    """The standing trees at every visit, as measured, with their heights and quantities.

    A tree keeps its stature from visit to visit, so that a plot's change owes nothing to separate
    height curves.
    """

    visits: pd.DataFrame
    """The visits, numbered in order of ``plot_id`` and decimal ``year``. Some may have no trees."""
    trees: pd.DataFrame
    """The columns of ``Survey.trees``, with the ``visit`` and its ``year``."""
    cut: pd.DataFrame
    """The trees that were cut, as they last stood, under the ``visit`` that found them gone."""

    def sums(self, attributes: Iterable[Attribute], of_cut: bool = False) -> pd.DataFrame:
        """Return each visit's attributes, or those of the trees cut since the visit before."""
        trees = self.cut if of_cut else self.trees
        table = sum_trees(trees.assign(plot_id=trees["visit"]), self.visits.index, attributes)
        return table.rename_axis("visit")
