"""All that is needed to total any selection of stands with its margins, as plain arrays.

The report's scripts add these up as ``joint_error`` adds up a group, and then take the steps of
``true_values`` and ``stock_draws`` with the same random numbers. A selection so gets the figures
that it would get as a group. A selection that is a stand, a group or the whole inventory gets that
area's published figures.

An *amount* is a per-hectare attribute. Everything is in SI units, and only of mapped stands.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from standwise.estimation.compact_draws import CompactDraws
from standwise.estimation.estimates import Estimates
from standwise.estimation.shared_land import SharedPiece, shared_pieces
from standwise.estimation.stock import Stock
from standwise.inventory.reconciliation import Partition
from standwise.models.draws import Draws, normal_draws
from standwise.models.frame import Floats, Indices


@dataclass(frozen=True)
class SelectionStock:
    """The stands' stock tables, and what their draws are made from."""

    stock: Stock
    entries: Floats
    """Stands by species by size classes by amounts."""
    entry_scatter: Draws
    ratio_scatter: Draws
    """The normal draws of ``stock_draws``, as species by size classes by draws."""


@dataclass(frozen=True)
class Selectable:
    """The mapped stands of an inventory. Unless told otherwise, arrays are stands by attributes."""

    stands: Indices
    """The position of each among all the stands. Other fields name a stand by that position."""
    mapped_ha: Floats
    amounts: list[str]
    """The amounts that can be totalled."""
    attributes: list[str]
    """The ``amounts``, and the attributes that their draws are fitted to."""
    partitions: list[Partition]
    can_be_negative: list[bool]
    means: Floats
    stock: SelectionStock | None

    draws: CompactDraws
    local_draws: Draws
    """Attributes by draws."""
    noise_variance: Floats
    boundary_variance: Floats
    straddling_cells: Floats
    borders: sparse.coo_array
    """The matrix of ``stand_borders``."""

    shared: list[SharedPiece]
    lost_like: list[str]
    """For each attribute, the one of which an overlap takes the same share. That is the basal area
    for a sum of the tree lists, and otherwise the attribute itself."""
    is_about_map: Draws
    """The draws of the factor that stands for the gap between the tree lists and the map."""

    groups: list[list[int]]
    """The stands of each mapped group, and last those of the whole inventory."""
    group_ha: Floats
    published: Floats
    """The stands and then the groups, by ``amounts``, by species and then all species, by four
    figures: the mean, its standard error, and how far its limits lie below and above it."""

    @classmethod
    def of(cls, estimates: Estimates, names: Sequence[str]) -> Self | None:
        """Prepare to total the amounts with these names. Return None without two mapped stands."""
        areas, summing, stock = estimates.areas, estimates.summing, estimates.stock
        mapped = np.flatnonzero(areas["cells"] > 0)
        is_stand = areas["kind"].to_numpy()[mapped] == "stand"
        stands, default = mapped[is_stand], summing.default
        amounts = [name for name in names if name not in _parts_of_stock(estimates)]
        if len(stands) < 2 or not amounts:
            return None
        attributes, partitions = _with_related(estimates, amounts)
        columns = estimates.mean.columns.get_indexer(attributes)

        factors = {factor.source: factor for factor in estimates.error.factors}
        local = factors["local"]
        noise = estimates.error.stand_arrays.take("noise_variance", stands)[:, columns]
        listed = () if estimates.lists is None else estimates.lists.sums.columns
        stand_of_parcel = summing.land.parcels["stand"].to_numpy()
        members = (summing.land.members[[area]].indices for area in mapped[~is_stand])
        return cls(
            stands=stands,
            mapped_ha=areas["mapped_ha"].to_numpy()[stands],
            amounts=amounts,
            attributes=attributes,
            partitions=partitions,
            can_be_negative=(default.observed_[attributes].min() < 0).tolist(),
            means=estimates.mean[attributes].fillna(0).to_numpy()[stands],
            stock=None if stock is None else _selection_stock(estimates, stock, stands),
            draws=CompactDraws.of(estimates.error, stands, columns),
            local_draws=local.draws[columns],
            noise_variance=noise,
            boundary_variance=np.fmax(local.loadings[stands][:, columns] ** 2 - noise, 0),
            straddling_cells=areas["straddling_cells"].to_numpy()[stands],
            borders=summing.borders.tocoo(),
            shared=shared_pieces(estimates, attributes),
            lost_like=["basal_area" if name in listed else name for name in attributes],
            is_about_map=factors["tree_lists"].draws[0],
            groups=[
                np.intersect1d(stand_of_parcel[parcels], stands).tolist() for parcels in members
            ],
            group_ha=areas["mapped_ha"].to_numpy()[mapped[~is_stand]],
            published=_published(estimates, amounts, mapped),
        )


def _parts_of_stock(estimates: Estimates) -> set[str]:
    """Return the attributes that only repeat some cells of the stock table, as a species does."""
    stock = estimates.stock
    if stock is None:
        return set()
    cells = stock.cells_of(estimates.summing.default.attributes)
    return set().union(*cells.values()) - set(stock.names)


def _with_related(estimates: Estimates, amounts: list[str]) -> tuple[list[str], list[Partition]]:
    """Return the attributes on which the draws of some amounts depend, and their partitions."""
    needed, partitions, stock = set(amounts), [], estimates.stock
    if estimates.lists is not None:
        needed.add("basal_area")
    if stock is not None:
        needed |= {*stock.names, *(part.name for part in stock.classes.parts)}
    for whole, parts in reversed(estimates.summing.default.reconciliation_.partitions):
        if needed.intersection(parts):
            needed |= {whole, *parts}
            partitions.append((whole, parts))
    return [name for name in estimates.mean if name in needed], partitions[::-1]


def _selection_stock(estimates: Estimates, stock: Stock, stands: Indices) -> SelectionStock:
    """Return the stock of some stands."""
    seed, shape = estimates.summing.default.seed, stock.classes.shape
    return SelectionStock(
        stock,
        entries=estimates.margins.take("stock mean", stands)[:, :-1, :-1],
        entry_scatter=normal_draws(seed, "entries", *shape),
        ratio_scatter=normal_draws(seed, "ratios", *shape),
    )


def _published(estimates: Estimates, amounts: list[str], areas: Indices) -> Floats:
    """Return ``Selectable.published``. An amount that is not known by species has zeros there."""
    stock = estimates.stock
    figures = np.zeros((4, len(areas), len(amounts), 1 if stock is None else stock.shape[0]))
    if stock is not None:
        by_species = np.array([table[:, :, -1] for table in estimates.stock_tables(areas)])
        for position, name in enumerate(amounts):
            if name in stock.names:
                figures[:, :, position] = by_species[..., stock.names.index(name)]
    tables = estimates.mean, estimates.se, estimates.low, estimates.high
    figures[..., -1] = [table[amounts].fillna(0).to_numpy()[areas] for table in tables]
    mean, se, low, high = figures
    return np.stack([mean, se, mean - low, high - mean], axis=-1)
