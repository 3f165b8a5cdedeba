"""The species and sizes by which a stock table is divided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.attributes import ATTRIBUTES, Attribute, TreeSet, codes_among
from standwise.errors import InputError
from standwise.field.attributes import per_tree
from standwise.notes import listing

ALL, OTHER = "all", "other"
USUAL_SIZES_CM = (17.5, 27.5, 47.5)
MOST_SPECIES = 6
LEAST_SHARE = 0.02
FEWEST_PLOTS = 3
"""A main species has that share of the plots' basal area, and occurs on this many."""


@dataclass(frozen=True)
class StockClasses:
    species: dict[str, tuple[str, ...]]
    """The codes that each row stands for. Every tree is in one."""
    sizes_cm: tuple[float, ...]

    @classmethod
    def of(
        cls,
        trees: pd.DataFrame,
        class_width_cm: float,
        species: Sequence[str] | None = None,
        sizes_cm: Sequence[float] | None = None,
        groups: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """The usual sizes move to the nearest limits of the stand tables' classes."""
        if sizes_cm is None:
            classes = np.unique(np.round(np.divide(USUAL_SIZES_CM, class_width_cm) - 0.5))
            sizes_cm = ((classes + 0.5) * class_width_cm).round(6).tolist()
        codes = trees["species"].unique().tolist()
        rows = _named(species, codes, groups or {}) if species is not None else _main(trees)
        rest = tuple(sorted(set(codes).difference(*rows.values())))
        return cls(rows | ({OTHER: rest} if rest else {}), tuple(sizes_cm))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.species), len(self.sizes_cm) + 1

    def size_labels(self, factor: float = 1.0) -> list[str]:
        """
        >>> StockClasses({}, (17.5, 27.5)).size_labels()
        ['<17.5', '17.5-27.5', '>27.5']
        """
        limits = [f"{limit * factor:.4g}" for limit in self.sizes_cm]
        if not limits:
            return [">0"]
        return [f"<{limits[0]}", *map("-".join, pairwise(limits)), f">{limits[-1]}"]

    def cell_of(self, trees: pd.DataFrame) -> NDArray[np.intp]:
        """Each tree's place in the table of species by size, counted row after row."""
        row = {code: row for row, codes in enumerate(self.species.values()) for code in codes}
        size = np.searchsorted(self.sizes_cm, trees["dbh_cm"].to_numpy().round(9), side="right")
        return trees["species"].map(row).to_numpy(np.intp) * self.shape[1] + size

    @property
    def margins(self) -> tuple[list[Attribute], list[Attribute]]:
        """The basal area of each species, and of each size."""
        limits = pairwise((0.0, *self.sizes_cm, float("inf")))
        sizes = dict(zip(self.size_labels(), limits, strict=True))
        return (
            [_part(name, "species", TreeSet(codes)) for name, codes in self.species.items()],
            [_part(name, "size", TreeSet(dbh_cm=limits)) for name, limits in sizes.items()],
        )

    @property
    def parts(self) -> list[Attribute]:
        """The margins that need a model: a single species or size is the whole."""
        return [part for margin in self.margins if margin[1:] for part in margin]


def _part(name: str, split: str, trees: TreeSet) -> Attribute:
    """Its name is none that a project could give."""
    whole = ATTRIBUTES["basal_area"]
    named = replace(whole, name=f"{whole.name}|{split}|{name}", label=f"{whole.label} ({name})")
    return replace(named, is_stock=False, trees=trees, whole=whole.name, split=split)


def part_label(part: Attribute) -> str:
    return part.name.split("|", 2)[2]


def _main(trees: pd.DataFrame) -> dict[str, tuple[str, ...]]:
    basal_area = trees["trees_per_ha"] * per_tree(trees, "basal_area_m2")
    share = basal_area.groupby(trees["species"]).sum() / basal_area.sum()
    plots = trees.groupby("species")["plot_id"].nunique()
    main = share[(share >= LEAST_SHARE) & (plots >= FEWEST_PLOTS)]
    main = main[[code.casefold() not in (ALL, OTHER, "") for code in main.index]]
    main = main.nlargest(MOST_SPECIES)
    return {code: (code,) for code in main.index}


def _named(
    names: Sequence[str], codes: list[str], groups: Mapping[str, Sequence[str]]
) -> dict[str, tuple[str, ...]]:
    rows: dict[str, tuple[str, ...]] = {}
    for name in names:
        members = codes_among(groups.get(name, [name]), codes)
        if not members or name in (ALL, OTHER):
            raise InputError(
                f"'{name}' in [stock] species is no species or group of the plots' live trees. "
                f"They have {listing([*groups, *sorted(filter(None, codes))], 40)}."
            )
        if twice := set(members) & set().union(*rows.values()):
            raise InputError(f"[stock] species counts {listing(sorted(twice))} twice. Keep one.")
        rows[name if name in groups else members[0]] = members
    return rows
