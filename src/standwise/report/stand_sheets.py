"""Prepare the cautions and the diameter chart of each stand's sheet, its one-page summary."""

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

MAX_SHEETS = 5000
"""The most stands that get a sheet each, and a map. More would make the page too large to send."""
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
        "No believable list of the plots' trees adds up to what the maps predict here, and fits "
        "under the canopy. These are the nearest figures that one does reach.",
    ),
}
"""For each flag's column in the table of areas: its short text in ``stands.csv``, and its
explanation on the stand's sheet."""
_FLAG_EXPLANATIONS = dict(FLAGS.values())
"""Each flag's explanation, by its short text."""

_MAX_CLASSES = 40
"""With more diameter classes, neighbouring ones are merged into one bar."""
_MAX_SPECIES_PER_STAND = 7
"""A stand's chart shows this many species, those of most basal area, and pools the rest."""
_POOLED_SPECIES = -1


@dataclass(frozen=True)
class Distributions:
    """Stems by diameter class. A stand's minor species are pooled, to keep the page small."""

    species: list[str]
    """The names, from the most basal area to the least. Only the first few have a colour."""
    colours: list[str]
    start: float
    """The lower edge of class 0, at or just below zero."""
    class_width: float
    classes: int
    stands: list[list[list[Any]]]
    """For each stand, a series for each of its species, from the leading one down.

    A series is a list of four items, which is shorter in JSON than a record: the species' position
    in ``species`` (-1 for the pooled ones), its share of the basal area as text, its first diameter
    class, and its stems in each class from there on.

    For example, ``[0, "62%", 3, [40.5, 0, 12.0]]`` says that the first species has 62% of the basal
    area, with 40.5 stems in class 3, none in class 4 and 12 in class 5.
    """


def has_cautions(stands: pd.DataFrame) -> pd.Series:
    """Return whether each stand is flagged, not wholly mapped, or much unlike the plots."""
    is_wholly_mapped = stands["mapped_pct"] >= MIN_STAND_MAPPED_PCT  # false if that is missing
    is_partial = ~is_wholly_mapped & ~is_masked_out(stands)
    return is_partial | is_much_extrapolated(stands) | (_flags(stands) != "")


def stand_cautions(stands: pd.DataFrame) -> list[list[str]]:
    """Return the cautions of each stand, as sentences."""
    columns = (
        is_masked_out(stands),
        stands["mapped_pct"],
        stands["extrapolated_pct"].where(is_much_extrapolated(stands)),
        _flags(stands),
    )
    return [_cautions_of_stand(*stand) for stand in zip(*columns, strict=True)]


def _flags(stands: pd.DataFrame) -> pd.Series:
    """Return each stand's flags, separated by semicolons, or "" if it has none."""
    if "flag" not in stands:
        return pd.Series("", stands.index, object)
    return stands["flag"].astype(object).fillna("")


def _cautions_of_stand(
    masked_out: bool, mapped_pct: float, unlike_pct: float, flags: str
) -> list[str]:
    """Return one stand's cautions. ``unlike_pct`` is NaN if it is too small to mention."""
    if masked_out:
        return ["This stand lies outside the forest mask, so it is no part of the inventory."]
    if not mapped_pct > 0:  # zero or NaN
        return ["This stand is not mapped: it has no usable lidar inside the forest."]
    cautions = [
        _FLAG_EXPLANATIONS.get(flag, f"Flagged: {flag}.") for flag in flags.split("; ") if flag
    ]
    if mapped_pct < MIN_STAND_MAPPED_PCT:
        cautions.append(
            f"Only {percent(mapped_pct)} of this stand is mapped. The figures describe that part, "
            "and the totals are not scaled up to the rest."
        )
    if not math.isnan(unlike_pct):
        cautions.append(
            f"On {percent(unlike_pct)} of its mapped area the lidar is unlike that of the field "
            "plots. Errors there may be larger than the margins say."
        )
    return cautions


def distributions_of(content: Content) -> Distributions | None:
    """Return the stands' diameter distributions, or None if there are no stands or no trees."""
    table = content.stand_tables
    if content.stands is None or table is None or not (table["stems"] > 0).any():
        return None
    table = table[table["stems"] > 0]
    basal_area_by_species = table.groupby("species")["basal_area"].sum()
    species = basal_area_by_species.sort_values(ascending=False).index
    width = content.class_width
    lower_edges = table["dbh_class"].to_numpy() - width / 2
    # The chart's axis starts at zero, so extend the table's classes down to zero or just below.
    classes_below = math.ceil(round(lower_edges.min() / width, 6))
    start = lower_edges.min() - width * classes_below
    table_class = np.rint((lower_edges - start) / width).astype(int)
    classes_per_bar = table_class.max() // _MAX_CLASSES + 1
    rows = pd.DataFrame(
        {
            "stand": pd.Index(content.stands["stand_id"]).get_indexer(table["stand_id"]),
            "species": species.get_indexer(table["species"]),
            "dbh_class": table_class // classes_per_bar,
            "stems": table["stems"].to_numpy(),
            "basal_area": table["basal_area"].to_numpy(),
        }
    )
    return Distributions(
        species=[str(name) or "Species not recorded" for name in species],
        colours=list(PALETTE[: len(species)]),
        start=float(start),
        class_width=float(width * classes_per_bar),
        classes=int(rows["dbh_class"].max() + 1),
        stands=_series_by_stand(_pool_minor_species(rows), len(content.stands)),
    )


def _pool_minor_species(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with each stand's minor species, by basal area, relabelled as one."""
    basal_area = rows.groupby(["stand", "species"])["basal_area"].sum()
    rank = basal_area.groupby("stand").rank(method="first", ascending=False).rename("rank")
    is_minor = rows.join(rank, on=["stand", "species"])["rank"] > _MAX_SPECIES_PER_STAND
    return rows.assign(species=rows["species"].mask(is_minor, _POOLED_SPECIES))


def _series_by_stand(rows: pd.DataFrame, stand_count: int) -> list[list[list[Any]]]:
    """Return the series of ``Distributions.stands``, from rows by stand, species and class."""
    groups = rows.groupby(["stand", "species"])
    basal_area = groups["basal_area"].sum()
    shares = 100 * basal_area / basal_area.groupby("stand").transform("sum")
    stand = shares.index.get_level_values("stand").to_numpy()
    species = shares.index.get_level_values("species").to_numpy()

    # The stems have a row for each series and a column for each class. Empty ends are cut off.
    stems = np.zeros((len(shares), rows["dbh_class"].max() + 1))
    np.add.at(stems, (groups.ngroup(), rows["dbh_class"]), rows["stems"])
    stems = stems.round(1)
    has_stems = stems > 0
    first = has_stems.argmax(axis=1)
    empty_classes_at_end = has_stems[:, ::-1].argmax(axis=1)
    end = stems.shape[1] - empty_classes_at_end

    # The largest share comes first, and the pooled species last.
    order = np.lexsort((-shares.to_numpy(), species == _POOLED_SPECIES))
    series: list[list[list[Any]]] = [[] for _ in range(stand_count)]
    for row, share in zip(order, shares.to_numpy()[order].tolist(), strict=True):
        # In JSON, 0 is shorter than 0.0.
        counts = [count or 0 for count in stems[row, first[row] : end[row]].tolist()]
        series[stand[row]].append([int(species[row]), percent(share), int(first[row]), counts])
    return series
