"""Draws of the stock table, fitted to the drawn true values of an area.

The table's terms are those of ``stock``. Only its whole amounts, and the basal area of its
subtotals, are modelled. The basal area of each entry is scattered at random, and the table is then
fitted to the drawn subtotals. Each other amount is shared among the entries as their drawn basal
areas imply, with some scatter of its own.

A cell of the table is *empty* if it is estimated as nothing, though some may be there. An empty
cell takes nothing from the others, and its draws are only limited by the cells that contain it. So
an entry that is estimated as all of its species has exactly that species' draws.

Arrays of tables are species by size classes by areas, and then by draws or by a single estimate.

The report takes the same steps for its selection of stands, in ``templates/true_values.js``.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from standwise.attributes import Attribute
from standwise.estimation.stock import Stock
from standwise.estimation.true_values import TINY, divided, root_mean_square, skewed
from standwise.models.draws import Draws, normal_draws
from standwise.models.frame import Floats

FITTING_ROUNDS = 2
"""The rounds of iterative proportional fitting. The last step fits the species exactly."""


def stock_draws(
    stock: Stock, mean: Floats, values: Mapping[str, Draws], seed: int
) -> Iterator[tuple[Attribute, Draws]]:
    """Yield each amount with the draws of its table.

    ``mean`` has the areas' estimated stock tables, and ``values`` the draws of their attributes.
    """
    estimates = dict(zip(stock.names, mean.transpose(3, 1, 2, 0)[..., None], strict=True))
    estimates = {name: table.astype(np.float32) for name, table in estimates.items()}
    basal_area = _basal_area_table(stock, estimates["basal_area"], values, seed)
    # The less sure an entry's basal area, the fewer its trees, and the less sure their mean size.
    entries, estimated = basal_area[:-1, :-1], estimates["basal_area"][:-1, :-1]
    se = root_mean_square(entries - estimated)
    z = normal_draws(seed, "ratios", *stock.classes.shape, 1)
    deviations = entries * (se / (estimated + se + TINY)) * z
    wholes = {amount.whole for amount in stock.amounts}
    tables: dict[str | None, Draws] = {}
    for amount in stock.wholes_first:
        table = basal_area
        if amount.name != "basal_area":
            scatter = stock.ratio_scatter[:, stock.names.index(amount.name), None, None]
            scattered = np.maximum(entries + scatter.astype(np.float32) * deviations, 0)
            whole, limit = values[amount.name], tables.get(amount.whole)
            table = _amount_table(stock, amount, estimates, basal_area, scattered, whole, limit)
        if amount.name in wholes:
            tables[amount.name] = table
        yield amount, table


def _basal_area_table(
    stock: Stock, estimate: NDArray, values: Mapping[str, Draws], seed: int
) -> Draws:
    """Return the draws of the basal area in every cell of the table."""
    whole = values["basal_area"]
    # A lone species or size class is the whole, and has no model of its own.
    species, sizes = (
        np.stack([values[part.name] for part in parts]) if len(parts) > 1 else whole[None]
        for parts in stock.classes.subtotals
    )
    entries = estimate[:-1, :-1]
    # A subtotal's variance is shared among its entries by how much each holds and how patchy it is.
    # An entry takes the mean of what its species and its size class give it.
    spread = entries * stock.patchiness[:, :, None, None].astype(np.float32)
    of_species = root_mean_square(species - estimate[:-1, -1])[:, None] ** 2
    of_species = of_species * spread / (spread.sum(axis=1, keepdims=True) + TINY)
    of_sizes = root_mean_square(sizes - estimate[-1, :-1]) ** 2
    of_sizes = of_sizes * spread / (spread.sum(axis=0) + TINY)
    scatter = normal_draws(seed, "entries", *stock.classes.shape, 1)
    drawn = skewed(entries, np.sqrt((of_species + of_sizes) / 2) * scatter)
    for _ in range(FITTING_ROUNDS):
        drawn = divided(sizes, drawn, entries)
        drawn = divided(species, drawn.swapaxes(0, 1), entries.swapaxes(0, 1)).swapaxes(0, 1)

    table = _with_subtotals(drawn)
    table[-1, -1] = whole
    table[:-1, -1] = species
    table[-1, :-1] = np.where(estimate[-1, :-1] > 0, table[-1, :-1], sizes)
    return _within_subtotals(table)


def _amount_table(
    stock: Stock,
    amount: Attribute,
    estimates: Mapping[str, NDArray],
    basal_area: Draws,
    scattered: Draws,
    whole: Draws,
    limit: Draws | None,
) -> Draws:
    """Return the draws of one amount in every cell.

    ``scattered`` has the entries' basal areas with this amount's own scatter. ``limit`` has the
    draws of the amount that it is a part of.
    """
    estimate, estimated_area = estimates[amount.name], estimates["basal_area"]
    ratios = (estimate / (estimated_area + TINY))[:-1, :-1]
    entries = scattered * ratios
    if amount.per_tree == "stem":
        # Stems that the basal areas do not account for must be thin. So they go to the entries by
        # how many stems those have, times how many there are to a square metre of basal area.
        weights = entries * ratios
        shares = weights / (weights.sum(axis=(0, 1)) + TINY)
        entries = np.maximum(entries + shares * (whole - entries.sum(axis=(0, 1))), 0)
    # In a draw in which all the entries vanish, they share the whole as their estimates do.
    entries = np.where(entries.any(axis=(0, 1)), entries, estimate[:-1, :-1])
    entries /= entries.sum(axis=(0, 1)) + TINY
    entries *= whole
    if limit is not None:
        np.minimum(entries, limit[:-1, :-1], out=entries)

    by_size = stock.per_basal_area[:, stock.names.index(amount.name), None, None]
    possible = whole * _possible_shares(by_size.astype(np.float32), estimated_area, basal_area)
    table = np.where(estimate > 0, _with_subtotals(entries), possible)
    return _within_subtotals(table if limit is None else np.minimum(table, limit))


def _possible_shares(by_size: NDArray, estimated_area: NDArray, basal_area: Draws) -> Draws:
    """Return the share of an amount's whole that each cell would hold, if it held any.

    That is the cell's drawn basal area times the plots' amount per basal area, which ``by_size``
    gives for each size class. A species has that of its own mix of sizes, or else the area's.
    """
    per_basal_area = _with_subtotals(estimated_area[:-1, :-1] * by_size) / (estimated_area + TINY)
    per_basal_area[-1, :-1] = by_size
    is_present = estimated_area[:-1, -1] > 0
    per_basal_area[:-1, -1] = np.where(is_present, per_basal_area[:-1, -1], per_basal_area[-1, -1])
    amounts = basal_area * per_basal_area
    shares = amounts / np.maximum(amounts, amounts[-1, -1] + TINY)
    shares[-1, -1] = 1
    return shares


def _with_subtotals(entries: NDArray) -> NDArray:
    """Return the entries with a last row and a last column that total them."""
    species_count, size_count, *others = entries.shape
    table = np.empty((species_count + 1, size_count + 1, *others), entries.dtype)
    table[:-1, :-1] = entries
    entries.sum(axis=1, out=table[:-1, -1])
    table[:-1].sum(axis=0, out=table[-1])
    return table


def _within_subtotals(table: Draws) -> Draws:
    """Limit each subtotal to the whole, and each entry to its subtotals, in place."""
    np.minimum(table[:, :-1], table[:, -1:], out=table[:, :-1])
    np.minimum(table[:-1], table[-1:], out=table[:-1])
    return table
