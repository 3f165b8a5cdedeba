"""The stand table's rows, and the diameter distributions that the page draws for them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from standwise.models.scores import Z90
from standwise.report.content import Content
from standwise.report.maps import WHOLLY_MAPPED_PCT
from standwise.report.numbers import ShownAttribute, number, percent
from standwise.report.style import PALETTE

_MOST_CLASSES = 40
_MOST_SPECIES_IN_STAND = 7
_OTHER = -1


@dataclass(frozen=True)
class StandRow:
    stand_id: str
    area: str
    mapped: str
    extrapolated: str
    is_partial: bool
    estimates: list[tuple[str, str]]
    """Each attribute's value and its 90% margin, which is empty where there is none."""


@dataclass(frozen=True)
class Distributions:
    """Stems by diameter class. A stand's minor species are pooled, to keep the page small."""

    species: list[str]
    """From the most basal area to the least; the first few have a colour of their own."""
    colours: list[str]
    start: float
    """The lower edge of class 0, at or just below zero."""
    class_width: float
    classes: int
    stands: list[list[list[Any]]]
    """By stand and species: its position (-1: others), stems, basal area, first class, counts."""


def hide_sizes_of_bare_stands(content: Content) -> Content:
    """A clearcut's trace of trees comes from its neighbours' crowns, so their size says nothing."""
    if content.stands is None or "stems" not in content.attributes:
        return content
    stands = content.stands.copy()
    sizes = [name for name, measure in content.attributes.items() if measure.total_unit is None]
    stands.loc[stands["stems"].round() == 0, sizes] = np.nan
    return replace(content, stands=stands)


def stand_rows(stands: pd.DataFrame, attributes: list[ShownAttribute]) -> list[StandRow]:
    area_decimals = 1 if stands["area"].quantile(0.1) >= 10 else 2
    estimates = [
        [
            (a.text(value), a.text(Z90 * se) if math.isfinite(value + se) else "")
            for value, se in stands[[a.name, f"{a.name}_se"]].to_numpy(dtype=float).tolist()
        ]
        for a in attributes
    ]
    columns = [stands[name] for name in ("stand_id", "area", "mapped_pct", "extrapolated_pct")]
    return [
        StandRow(
            str(name),
            number(area, area_decimals),
            percent(mapped),
            percent(extrapolated),
            not mapped >= WHOLLY_MAPPED_PCT,
            values,
        )
        for name, area, mapped, extrapolated, *values in zip(*columns, *estimates, strict=True)
    ]


def distributions_of(content: Content) -> Distributions | None:
    table = content.stand_tables
    if content.stands is None or table is None or not (table["stems"] > 0).any():
        return None
    table = table[table["stems"] > 0]
    species = table.groupby("species")["basal_area"].sum().sort_values(ascending=False).index
    width = content.class_width
    lower_edges = table["dbh_class"].to_numpy() - width / 2
    start = lower_edges.min() - width * math.ceil(round(lower_edges.min() / width, 6))
    own_class = np.rint((lower_edges - start) / width).astype(int)
    joined = own_class.max() // _MOST_CLASSES + 1
    rows = pd.DataFrame(
        {
            "stand": pd.Index(content.stands["stand_id"]).get_indexer(table["stand_id"]),
            "species": species.get_indexer(table["species"]),
            "size": own_class // joined,
            "stems": table["stems"].to_numpy(),
            "basal_area": table["basal_area"].to_numpy(),
        }
    )
    return Distributions(
        [str(name) or "Species not recorded" for name in species],
        list(PALETTE[: len(species)]),
        float(start),
        float(width * joined),
        int(rows["size"].max() + 1),
        _series_by_stand(_pool_minor_species(rows), len(content.stands)),
    )


def _pool_minor_species(rows: pd.DataFrame) -> pd.DataFrame:
    basal_area = rows.groupby(["stand", "species"])["basal_area"].sum()
    rank = basal_area.groupby("stand").rank(method="first", ascending=False).rename("rank")
    is_minor = rows.join(rank, on=["stand", "species"])["rank"] > _MOST_SPECIES_IN_STAND
    return rows.assign(species=rows["species"].mask(is_minor, _OTHER))


def _series_by_stand(rows: pd.DataFrame, stands: int) -> list[list[list[Any]]]:
    groups = rows.groupby(["stand", "species"])
    sums = groups[["stems", "basal_area"]].sum()
    counts = np.zeros((len(sums), rows["size"].max() + 1))
    np.add.at(counts, (groups.ngroup(), rows["size"]), rows["stems"])
    series: list[list[list[Any]]] = [[] for _ in range(stands)]
    for ((stand, species), stems, basal_area), row in zip(
        sums.itertuples(), counts.round(1), strict=True
    ):
        filled = np.flatnonzero(row).tolist() or [0]
        shown = [value or 0 for value in row[filled[0] : filled[-1] + 1].tolist()]
        series[stand].append([species, round(stems, 1), round(basal_area, 2), filled[0], shown])
    return series
