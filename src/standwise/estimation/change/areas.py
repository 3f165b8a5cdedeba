"""The change of stands, of their groups and of the whole, split into growth and removals.

An *area* is a stand, a group of stands or the whole inventory. An *amount* is a per-hectare
attribute. Only the land that both flights cover is *compared*.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.estimation.change.cells import Losses
from standwise.estimation.change.errors import ChangeErrors
from standwise.estimation.estimates import Estimates
from standwise.estimation.margins import MARGIN
from standwise.execution import Compute
from standwise.inventory.model import Inventory
from standwise.lidar.change.disturbances import CLEARCUT, PARTIAL
from standwise.models.change import ChangeModel, SeenChange
from standwise.models.frame import Floats

MIN_COMPARED_SHARE = 0.99
"""An area is wholly compared if this share of its mapped land is."""


@dataclass(frozen=True)
class AreaChange:
    """The change of all areas between two flights, in SI units."""

    areas: pd.DataFrame
    """The rows of ``Estimates.areas``, with ``name``, ``kind``, ``area_ha`` and ``compared_ha``."""
    figures: dict[str, pd.DataFrame]
    """Tables of areas by amounts, per compared hectare, and missing where nothing is compared. They
    are ``earlier`` and ``later``, and then ``change``, ``growth`` and ``removed``, each followed by
    its ``_se``, ``_low`` and ``_high``."""


def estimate_change(
    stock_model: Inventory,
    change_model: ChangeModel,
    earlier: Estimates,
    uncut: Estimates,
    losses: Losses,
    later_plot_share: float,
    inventory: Estimates | None = None,
    compute: Compute | None = None,
) -> AreaChange:
    """Return the change of all areas.

    Parameters
    ----------
    stock_model, change_model
        The model that was applied to both canopies, and the one that gives their change.
    earlier, uncut
        The estimates from those canopies, for the same areas.
    losses
        What the parcels of those areas lost.
    later_plot_share
        The share of the stock model's plots that went with the later flight.
    inventory
        The run's own estimates, if they describe the later date. They are then the ``later`` stock
        of every area that is wholly compared, so that no two tables disagree.
    compute
        Where the margins are drawn. By default, in this process.
    """
    areas, aggregation = earlier.areas, earlier.summing.aggregation
    is_stand = earlier.summing.land.is_sampled.to_numpy()[:, None]

    def of_stands(table: pd.DataFrame) -> np.ndarray:
        # The first parcels are the stands themselves, so both have the same rows.
        return table.reindex(areas.index).fillna(0).to_numpy() * is_stand

    shares = (losses.share(kind) for kind in (PARTIAL, CLEARCUT))
    bulks = (losses.bulk[[name]] for name in ("earlier_bulk", "uncut_bulk"))
    tables = earlier.mean, uncut.mean, *shares, *bulks
    seen = SeenChange(list(earlier.mean), *map(of_stands, tables))
    growth, removed = (
        stock_model.reconciliation_.summing_to_wholes(
            pd.DataFrame(part, columns=earlier.mean.columns)
        )
        for part in change_model.growth_and_removal(seen)
    )
    # The model of the stock holds at the date of its plots, and the change leads to the other date.
    by_later_canopy = seen.uncut * _share_left(seen, removed.to_numpy())
    later = (1 - later_plot_share) * (seen.earlier + growth - removed)
    later = stock_model.reconciliation_.reconcile(later + later_plot_share * by_later_canopy)
    is_whole = np.zeros((len(areas), 1), bool)
    if inventory is not None:
        is_whole = areas[["mapped_ha"]] >= MIN_COMPARED_SHARE * inventory.areas[["mapped_ha"]]
        is_whole = is_whole.to_numpy() & inventory.mean[later.columns].notna()
        later = later.mask(is_whole, inventory.mean[later.columns])
    # What a stand grew is still in it, so a young stand cannot have grown more than it holds.
    stayed = stock_model.reconciliation_.reconcile((later - growth).clip(0))
    growth = growth.mask(later >= 0, later - stayed)

    growth, removed, later = map(aggregation.of_stands, (growth, removed, later))
    if inventory is not None:  # Overlapping stands do not quite add up to their groups.
        later = later.mask(is_whole & later.notna(), inventory.mean[later.columns])
    means = {"change": growth - removed, "growth": growth, "removed": removed}
    errors = ChangeErrors(change_model, seen, losses, earlier, uncut, stock_model.seed)
    figures = {"earlier": later - means["change"], "later": later}
    for name, margins in errors.margins(means, compute).items():
        figures[name] = means[name]
        for ending, values in zip(MARGIN, margins, strict=True):
            figures[f"{name}_{ending}"] = pd.DataFrame(values.T, columns=later.columns)
    table = areas[["name", "kind", "area_ha"]].assign(compared_ha=areas["mapped_ha"])
    return AreaChange(table, figures)


def _share_left(seen: SeenChange, removed: Floats) -> Floats:
    """Return the share of the stock outside clearcuts that stayed, given all that was removed."""
    has_stock = seen.uncleared > 0
    return np.divide(
        seen.earlier - removed, seen.uncleared, np.ones(removed.shape), where=has_stock
    )
