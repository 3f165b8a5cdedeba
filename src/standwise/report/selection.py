"""Prepare the data from which the page totals the stands that its reader selects."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from standwise.estimation import stock_draws, true_values
from standwise.estimation.selection import Selectable, SelectionStock
from standwise.field.stock import ALL, OTHER
from standwise.io.outputs import escape_formula
from standwise.report.content import Content
from standwise.report.intervals import MAX_LOPSIDEDNESS
from standwise.report.packing import pack, pack_floats
from standwise.report.stand_table import area_decimals_of
from standwise.report.stock_table import StockLayout

_ERROR_BITS, _MEAN_BITS, _ALL_BITS = 11, 21, 53
"""The significant bits of what only bears on margins, of the stands' means, and of groups."""
_MAX_STANDS_WITH_ALL_BITS = 500
_MIN_FINE_LEVELS = 16
_LOADING_OFFSET = 128
"""Makes the loadings positive, and so quicker to pack."""


@dataclass(frozen=True)
class SelectionPage:
    """The layout of the selection's table, and the data of its scripts."""

    layout: StockLayout
    data: dict[str, Any]
    is_coarse: bool
    """Whether the draws have so few levels that the page says so."""


def selection_page(content: Content, layout: StockLayout) -> SelectionPage | None:
    """Return the selection's part of the page, given the layout of the stock tables."""
    selectable, stands = content.selectable, content.stands
    if selectable is None or stands is None:
        return None
    rows = [row for row in layout.amounts if row.attribute.name in selectable.amounts]
    stock = None if selectable.stock is None else selectable.stock.stock
    codes = [] if stock is None else list(stock.classes.species)
    labels = [code if code == OTHER else content.species_labels.get(code, code) for code in codes]
    area = content.measures["area"]
    shown = {
        "rows": [
            {
                "amount": selectable.amounts.index(amount.name),
                "label": amount.label,
                "factor": amount.measure.factor,
                "areasPerHa": amount.measure.areas_per_ha,
                "decimals": amount.decimals,
                "isDivided": stock is not None and amount.name in stock.names,
                "totalUnit": amount.measure.total_unit,
                "csvName": escape_formula(amount.name),
                "csvUnits": [
                    escape_formula(unit or "") for unit in (amount.unit, amount.measure.total_unit)
                ],
            }
            for amount, _ in rows
        ],
        "species": list(map(labels.index, layout.species)),
        "csvSpecies": [escape_formula(code) for code in (*codes, ALL)],
        "csvStands": [escape_formula(str(name)) for name in stands["stand_id"]],
        "area": {"factor": area.factor, "unit": area.unit, "decimals": area_decimals_of(stands)},
        "maxLopsidedness": MAX_LOPSIDEDNESS,
    }
    return SelectionPage(
        layout=replace(layout, amounts=rows, sizes=[]),
        data=shown | _sums(selectable),
        is_coarse=selectable.draws.levels < _MIN_FINE_LEVELS,
    )


def _sums(selectable: Selectable) -> dict[str, Any]:
    """Return the fields of a ``Selectable`` for the scripts, with attributes by their positions."""
    position, draws, borders = selectable.attributes.index, selectable.draws, selectable.borders
    stand_count = len(selectable.stands)
    bits = np.full(selectable.published.shape, _ALL_BITS, np.int32)
    if stand_count > _MAX_STANDS_WITH_ALL_BITS:
        bits[:stand_count] = _MEAN_BITS, _ERROR_BITS, _ERROR_BITS, _ERROR_BITS
    coarse = {
        "components": draws.components,
        "loadingUnit": draws.loading_unit,
        "step": draws.step,
        "roundingVariance": draws.rounding_variance,
        "localDraws": selectable.local_draws,
        "isAboutMap": selectable.is_about_map,
        "noiseVariance": selectable.noise_variance,
        "boundaryVariance": selectable.boundary_variance,
        "straddlingCells": selectable.straddling_cells,
        "borderCells": borders.data,
    }
    if selectable.stock is not None:
        coarse["entries"] = selectable.stock.entries.transpose(0, 3, 1, 2)
        coarse["entryScatter"] = selectable.stock.entry_scatter
        coarse["ratioScatter"] = selectable.stock.ratio_scatter
    floats = {name: pack_floats(array, _ERROR_BITS) for name, array in coarse.items()}
    floats["means"] = pack_floats(selectable.means, _MEAN_BITS)
    floats["losses"] = pack_floats([piece.losses for piece in selectable.shared], _MEAN_BITS)
    floats["mappedHa"] = pack_floats(selectable.mapped_ha, _ALL_BITS)
    floats["published"] = pack_floats(selectable.published, bits)
    return {
        "stands": selectable.stands.tolist(),
        "groups": selectable.groups,
        "groupHa": selectable.group_ha.tolist(),
        "amounts": list(map(position, selectable.amounts)),
        "partitions": [
            [position(whole), list(map(position, parts))] for whole, parts in selectable.partitions
        ],
        "fittingRounds": true_values.FITTING_ROUNDS,
        "canBeNegative": selectable.can_be_negative,
        "stock": selectable.stock and _stock(selectable.stock, selectable.attributes),
        "shared": [(piece.stand, piece.within) for piece in selectable.shared],
        "lostLike": list(map(position, selectable.lost_like)),
        "drawCount": draws.components.shape[-1],
        "levels": draws.levels,
        "drawsPerWord": draws.draws_per_word,
        "loadingOffset": _LOADING_OFFSET,
        "floats": floats,
        "integers": {
            "loadings": pack(draws.loadings + _LOADING_OFFSET),
            "words": pack(draws.words),
            "borderStands": pack(borders.row),
            "borderNeighbours": pack(borders.col),
        },
    }


def _stock(of_selection: SelectionStock, attributes: list[str]) -> dict[str, Any]:
    """Return the rules of the stock table. A lone species or size is the whole basal area."""
    stock, position = of_selection.stock, attributes.index
    species, sizes = (
        [position(part.name if len(parts) > 1 else "basal_area") for part in parts]
        for parts in stock.classes.subtotals
    )
    amounts = [
        {
            "attribute": position(amount.name),
            "column": (column := stock.names.index(amount.name)),
            "whole": position(amount.whole) if amount.whole in stock.names else None,
            "countsStems": amount.per_tree == "stem",
            "scatter": stock.ratio_scatter[:, column].tolist(),
            "perBasalArea": stock.per_basal_area[:, column].tolist(),
        }
        for amount in stock.wholes_first
    ]
    return {
        "basalArea": position("basal_area"),
        "species": species,
        "sizes": sizes,
        "amounts": amounts,
        "patchiness": stock.patchiness.tolist(),
        "fittingRounds": stock_draws.FITTING_ROUNDS,
    }
