"""Stock by species, product and size: one layout for the whole forest and for each stand."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.stock import ALL, OTHER
from standwise.report.content import Content
from standwise.report.numbers import ShownAttribute, with_margins


class StockRow(NamedTuple):
    attribute: ShownAttribute
    size: str = ALL


@dataclass(frozen=True)
class StockLayout:
    """A row has a mean, a total, and the total of each species."""

    amounts: list[StockRow]
    divided: ShownAttribute | None = None
    """The first amount that is known by species and size."""
    species: list[str] = field(default_factory=list)
    sizes: list[StockRow] = field(default_factory=list)
    """The divided amount by diameter."""

    @property
    def rows(self) -> list[StockRow]:
        return [*self.amounts, *self.sizes]

    @property
    def species_labels(self) -> list[str]:
        return ["Other species" if name == OTHER else name for name in self.species]


def stock_layout(content: Content, attributes: list[ShownAttribute]) -> StockLayout:
    amounts = [one for one in attributes if one.has_total]
    rows, stock = [StockRow(one) for one in amounts], _entries(content, "all")
    held = [one for one in amounts if one.name in set(stock["attribute"])]
    if not held:
        return StockLayout(rows)
    first = stock[stock["attribute"] == held[0].name]
    by_species = first[(first["size"] == ALL) & (first["species"] != ALL)]
    species = list(by_species.sort_values("total", ascending=False, kind="stable")["species"])
    species.sort(key=lambda name: name == OTHER)
    sizes = first.loc[(first["species"] == ALL) & (first["size"] != ALL), "size"]
    return StockLayout(
        rows,
        held[0],
        species if species[1:] else [],
        [StockRow(held[0], size) for size in sizes] if len(sizes) > 1 else [],
    )


def forest_stock(content: Content, layout: StockLayout) -> list[list[str]]:
    """The cells of each row."""
    overall = content.overall
    wholes = {
        name: row.to_numpy(dtype=float).reshape(2, 2, 1)
        for name, row in overall[["mean", "total", "mean_se", "total_se"]].iterrows()
    }
    return _cells(layout, wholes, _entries(content, "all"), pd.Index([ALL]))[0].tolist()


def species_shares(content: Content, layout: StockLayout) -> list[float]:
    """Each species' percentage of the divided amount."""
    if layout.divided is None:
        return []
    stock = _entries(content, "all")
    own = stock[(stock["attribute"] == layout.divided.name) & (stock["size"] == ALL)]
    totals = own.set_index("species")["total"]
    return list((100 * totals[layout.species] / totals[ALL]).fillna(0))


def stand_stocks(content: Content, layout: StockLayout) -> list[str]:
    """The cells of each stand's table, row after row, joined by bars."""
    stands = content.stands
    assert stands is not None
    hectares = stands["area"] * stands["mapped_pct"] / 100 / content.measures["area"].factor
    wholes = {}
    for attribute, _ in layout.amounts:
        means = stands[[attribute.name, f"{attribute.name}_se"]].to_numpy(dtype=float).T
        totals = means * hectares.to_numpy() * attribute.measure.areas_per_ha
        wholes[attribute.name] = np.stack([means, totals], axis=1)
    cells = _cells(layout, wholes, _entries(content, "stand"), pd.Index(stands["stand_id"]))
    return ["|".join(table.ravel()) for table in cells]


def _entries(content: Content, level: str) -> pd.DataFrame:
    if content.stock is None:
        return pd.DataFrame(columns=["area", "species", "size", "attribute"])
    return content.stock[content.stock["level"] == level]


def _cells(
    layout: StockLayout, wholes: dict[str, NDArray], entries: pd.DataFrame, areas: pd.Index
) -> NDArray[np.object_]:
    """Areas by rows by columns. ``wholes`` are values and errors, by mean and total, by area."""
    cells = np.full((len(areas), len(layout.rows), 2 + len(layout.species)), "", dtype=object)
    groups = dict(list(entries.groupby(["attribute", "size"], observed=True)))
    for position, (attribute, size) in enumerate(layout.rows):
        figures = np.full((2, cells.shape[2], len(areas)), np.nan)
        if (own := groups.get((attribute.name, size))) is not None:
            area = areas.get_indexer(own["area"])
            column = 1 + pd.Index([ALL, *layout.species]).get_indexer(own["species"])
            shown = (column > 0) & (area >= 0)
            figures[:, column[shown], area[shown]] = own[["total", "total_se"]].to_numpy()[shown].T
            whole = shown & (column == 1)
            figures[:, 0, area[whole]] = own[["mean", "mean_se"]].to_numpy()[whole].T
        if size == ALL:
            figures[:, :2] = wholes[attribute.name]
        decimals = attribute.total_decimals(wholes[attribute.name][0, 1])
        is_divided = own is not None or size != ALL
        for column in range(cells.shape[2] if is_divided else 2):
            digits = decimals if column else attribute.decimals
            values, errors = figures[:, column]
            cells[:, position, column] = with_margins(values, errors, digits)
    return cells
