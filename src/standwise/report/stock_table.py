"""Prepare the stock tables: amounts by species, product and size class.

An *amount* is an attribute per area, which has a total. It is *divided* if it is known by species
and size class, as amounts that are summed from trees are.

The whole forest and each stand share one layout. There is a row for each amount, such as volume,
and then a row for each size class of the first amount that is divided into classes. The columns are
the mean per area, the total, and the total of each species.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.stock import ALL, OTHER
from standwise.report.content import Content
from standwise.report.intervals import with_intervals
from standwise.report.numbers import ShownAttribute
from standwise.report.stand_table import stand_figures

_MEAN_COLUMN, _TOTAL_COLUMN, _FIRST_SPECIES_COLUMN = range(3)
_MEANS = ["mean", "mean_low", "mean_high"]
_TOTALS = ["total", "total_low", "total_high"]


class StockRow(NamedTuple):
    """A row of the stock table: an amount, in one size class or in all."""

    attribute: ShownAttribute
    size: str = ALL


@dataclass(frozen=True)
class StockLayout:
    """The rows and the species columns of the stock tables."""

    amounts: list[StockRow]
    divided: ShownAttribute | None = None
    """The first amount that is known by species and size."""
    species: list[str] = field(default_factory=list)
    sizes: list[StockRow] = field(default_factory=list)
    """A row for each size class of the divided amount."""

    @property
    def rows(self) -> list[StockRow]:
        """The rows of the amounts, followed by those of the size classes."""
        return [*self.amounts, *self.sizes]

    @property
    def species_labels(self) -> list[str]:
        """The headings of the species columns."""
        return ["Other species" if name == OTHER else name for name in self.species]


def stock_layout(content: Content, attributes: list[ShownAttribute]) -> StockLayout:
    """Choose the rows and columns of the stock tables, from the stock of the whole forest."""
    amounts = [attribute for attribute in attributes if attribute.has_total]
    amount_rows = [StockRow(amount) for amount in amounts]
    stock = _stock_at(content, level="all")
    names_in_stock = set(stock["attribute"])
    divided_amounts = [amount for amount in amounts if amount.name in names_in_stock]
    if not divided_amounts:
        return StockLayout(amount_rows)
    divided = divided_amounts[0]
    parts = stock[stock["attribute"] == divided.name]
    by_species = parts[(parts["size"] == ALL) & (parts["species"] != ALL)]
    species = list(by_species.sort_values("total", ascending=False, kind="stable")["species"])
    species.sort(key=lambda name: name == OTHER)  # the other species go last
    sizes = parts.loc[(parts["species"] == ALL) & (parts["size"] != ALL), "size"]
    # A single species or size class would only repeat the total.
    return StockLayout(
        amounts=amount_rows,
        divided=divided,
        species=species if len(species) > 1 else [],
        sizes=[StockRow(divided, size) for size in sizes] if len(sizes) > 1 else [],
    )


def forest_stock(content: Content, layout: StockLayout) -> list[list[str]]:
    """Return the texts of the whole forest's stock table, as a list for each row."""
    overall = content.overall
    undivided = {amount.name: overall.loc[[amount.name]] for amount, _ in layout.amounts}
    (table,) = _table_texts(layout, undivided, _stock_at(content, level="all"), pd.Index([ALL]))
    return table.tolist()


def species_shares(content: Content, layout: StockLayout) -> list[float]:
    """Return each species' percentage of the divided amount, in the order of the columns."""
    if layout.divided is None:
        return []
    stock = _stock_at(content, level="all")
    parts = stock[(stock["attribute"] == layout.divided.name) & (stock["size"] == ALL)]
    totals = parts.set_index("species")["total"]
    return list((100 * totals[layout.species] / totals[ALL]).fillna(0))


def stand_stocks(content: Content, layout: StockLayout) -> list[str]:
    """Return the texts of each stand's stock table, row after row and joined by "|"."""
    stands = content.stands
    assert stands is not None
    undivided = {amount.name: stand_figures(content, amount) for amount, _ in layout.amounts}
    stock = _stock_at(content, level="stand")
    tables = _table_texts(layout, undivided, stock, pd.Index(stands["stand_id"]))
    return ["|".join(table.ravel()) for table in tables]


def _stock_at(content: Content, level: str) -> pd.DataFrame:
    """Return the stock rows of the whole forest (level ``all``) or of the stands (``stand``)."""
    if content.stock is None:
        return pd.DataFrame(columns=["area", "species", "size", "attribute"])
    return content.stock[content.stock["level"] == level]


def _table_texts(
    layout: StockLayout, undivided: dict[str, pd.DataFrame], stock: pd.DataFrame, areas: pd.Index
) -> NDArray[np.object_]:
    """Return the texts of these areas' stock tables, with shape (areas, rows, columns).

    For each amount, ``undivided`` has a row for each area, with the ``mean``, ``total`` and their
    limits over all species and sizes. ``stock`` has the figures by species and size.
    """
    column_count = _FIRST_SPECIES_COLUMN + len(layout.species)
    texts = np.full((len(areas), len(layout.rows), column_count), "", dtype=object)
    parts_by_row = dict(list(stock.groupby(["attribute", "size"], observed=True)))
    for row, (amount, size) in enumerate(layout.rows):
        whole, parts = undivided[amount.name], parts_by_row.get((amount.name, size))
        figures = _figures_by_column(parts, layout.species, areas)
        if size == ALL:
            figures[_MEAN_COLUMN], figures[_TOTAL_COLUMN] = whole[_MEANS], whole[_TOTALS]
        total_decimals = amount.total_decimals(whole["total"])
        # An amount that is not known by species leaves the species' columns blank.
        is_divided = parts is not None or size != ALL
        for column in range(column_count if is_divided else _FIRST_SPECIES_COLUMN):
            decimals = amount.decimals if column == _MEAN_COLUMN else total_decimals
            values, lows, highs = figures[column].T
            texts[:, row, column] = with_intervals(values, lows, highs, decimals)
    return texts


def _figures_by_column(
    parts: pd.DataFrame | None, species: list[str], areas: pd.Index
) -> NDArray[np.float64]:
    """Return the estimates and their two limits in one table row, with shape (columns, areas, 3).

    ``parts`` holds the stock rows of one amount and size class. What it lacks is NaN.
    """
    figures = np.full((_FIRST_SPECIES_COLUMN + len(species), len(areas), 3), np.nan)
    if parts is None:
        return figures
    # get_indexer gives -1 for an area or a species that the table does not show. The species'
    # columns follow that of the total, which is for all species.
    area = areas.get_indexer(parts["area"])
    position = pd.Index([ALL, *species]).get_indexer(parts["species"])
    column = _TOTAL_COLUMN + position
    is_shown = (position >= 0) & (area >= 0)
    is_all_species = is_shown & (column == _TOTAL_COLUMN)
    figures[column[is_shown], area[is_shown]] = parts[_TOTALS].to_numpy()[is_shown]
    figures[_MEAN_COLUMN, area[is_all_species]] = parts[_MEANS].to_numpy()[is_all_species]
    return figures
