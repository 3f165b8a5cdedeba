"""What a stand's own sheet shows beside its stock: its cautions and its diameters."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from standwise.estimation.diagnostics import (
    MIN_STAND_MAPPED_PCT,
    is_masked_out,
    is_much_extrapolated,
)
from standwise.report.content import Content
from standwise.report.numbers import percent
from standwise.report.style import PALETTE

MOST_SHEETS = 5000
"""With more stands the page would be too large to send, and they too small to see on a map."""
FLAGS = {
    "unlike": (
        "mostly unlike the plots",
        "Its canopy is mostly lower than on any field plot, or otherwise unlike theirs, so its "
        "margins are widened by a rule of thumb. Check it on the ground.",
    ),
    "other_density": (
        "pulse density far from the plots'",
        "The lidar here is much denser or thinner than on the field plots. The figures may be "
        "biased, and their margins are widened.",
    ),
    "without_covariate": (
        "a covariate is left out",
        "An image or other covariate is far from its values on the field plots here, and was left "
        "out. The figures are less precise, and their margins allow for that.",
    ),
    "moved": (
        "moved to what the plots' trees can reach",
        "No mix of the plots' trees adds up to what the maps predict here. These are the nearest "
        "figures that one does reach.",
    ),
    "height_apart": (
        "the plots' trees cannot reach this height",
        "Its mean height is the map's. Its tree list is made of the plots' trees, which are of "
        "another height.",
    ),
}
"""By column of the areas: the words in ``stands.csv``, and those on the stand's sheet."""
FLAG_WORDS = dict(FLAGS.values())

_MOST_CLASSES = 40
_MOST_SPECIES_IN_STAND = 7
_OTHER = -1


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
    """By stand and species, from the leading one down: its position (-1: others), its share of the
    basal area, its first class, and its stems in each class."""


def has_cautions(stands: pd.DataFrame) -> pd.Series:
    is_partial = ~(stands["mapped_pct"] >= MIN_STAND_MAPPED_PCT) & ~is_masked_out(stands)
    return is_partial | is_much_extrapolated(stands) | (_flags(stands) != "")


def stand_cautions(stands: pd.DataFrame) -> list[list[str]]:
    columns = (
        is_masked_out(stands),
        stands["mapped_pct"],
        stands["extrapolated_pct"].where(is_much_extrapolated(stands)),
        _flags(stands),
    )
    return [_cautions(*stand) for stand in zip(*columns, strict=True)]


def _flags(stands: pd.DataFrame) -> pd.Series:
    return stands.reindex(columns=["flag"])["flag"].astype(object).fillna("")


def _cautions(masked_out: bool, mapped_pct: float, unlike_pct: float, flags: str) -> list[str]:
    if masked_out:
        return ["This stand lies outside the forest mask, so it is no part of the inventory."]
    if not mapped_pct > 0:
        return ["This stand is not mapped: it has no usable lidar inside the forest."]
    found = [FLAG_WORDS.get(flag, f"Flagged: {flag}.") for flag in flags.split("; ") if flag]
    if mapped_pct < MIN_STAND_MAPPED_PCT:
        found.append(
            f"Only {percent(mapped_pct)} of this stand is mapped. The figures describe that part, "
            "and the totals are not scaled up to the rest."
        )
    if not math.isnan(unlike_pct):
        found.append(
            f"On {percent(unlike_pct)} of its mapped area the lidar is unlike that of the field "
            "plots. Errors there may be larger than the margins say."
        )
    return found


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
    basal_area = groups["basal_area"].sum()
    shares = 100 * basal_area / basal_area.groupby("stand").transform("sum")
    counts = np.zeros((len(shares), rows["size"].max() + 1))
    np.add.at(counts, (groups.ngroup(), rows["size"]), rows["stems"])
    stand, species = (shares.index.get_level_values(it).to_numpy() for it in (0, 1))
    order = np.lexsort((-shares.to_numpy(), species == _OTHER))
    counts = counts.round(1)
    first, last = (
        (counts > 0).argmax(axis=1),
        counts.shape[1] - (counts > 0)[:, ::-1].argmax(axis=1),
    )
    series: list[list[list[Any]]] = [[] for _ in range(stands)]
    for row, share in zip(order, shares.to_numpy()[order].tolist(), strict=True):
        shown = [value or 0 for value in counts[row, first[row] : last[row]].tolist()]
        series[stand[row]].append([int(species[row]), percent(share), int(first[row]), shown])
    return series
