"""The rows and columns of a stock table, which divides a stand by species and size class.

The table's *subtotals* are its totals by species and by size. Each of them is a *part* of the
whole basal area, and is predicted by a model of its own.
"""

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
"""The default diameters between the size classes."""
MAX_MAIN_SPECIES = 6
MIN_MAIN_SHARE = 0.02
"""A main species has at least this share of the plots' basal area."""
MIN_MAIN_PLOTS = 3
"""A main species occurs on at least this many plots."""


@dataclass(frozen=True)
class StockClasses:
    """The species (rows) and size classes (columns) of a stock table."""

    species: dict[str, tuple[str, ...]]
    """The species codes that each row stands for. Every tree is in exactly one row."""
    sizes_cm: tuple[float, ...]
    """The diameters between the size classes, in rising order."""

    @classmethod
    def of(
        cls,
        trees: pd.DataFrame,
        class_width_cm: float,
        species: Sequence[str] | None = None,
        sizes_cm: Sequence[float] | None = None,
        groups: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """Return the classes for the plots' trees, given the settings of ``[stock]``.

        Without ``species``, the main species get a row each. All remaining species share the row
        ``other``. Without ``sizes_cm``, the default sizes are moved to the nearest limits of the
        stand tables' diameter classes, which are ``class_width_cm`` wide.
        """
        if sizes_cm is None:
            # The limits of the diameter classes lie at 0.5, 1.5, 2.5 ... times their width.
            classes = np.unique(np.round(np.divide(USUAL_SIZES_CM, class_width_cm) - 0.5))
            sizes_cm = ((classes + 0.5) * class_width_cm).round(6).tolist()
        codes = trees["species"].unique().tolist()
        if species is None:
            rows = _main_species(trees)
        else:
            rows = _named_species(species, codes, groups or {})
        if other_codes := set(codes).difference(*rows.values()):
            rows[OTHER] = tuple(sorted(other_codes))
        return cls(rows, tuple(sizes_cm))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of species rows and the number of size classes."""
        return len(self.species), len(self.sizes_cm) + 1

    def size_labels(self, factor: float = 1.0) -> list[str]:
        """Return a label for each size class. ``factor`` converts centimetres to the unit shown.

        >>> StockClasses({}, (17.5, 27.5)).size_labels()
        ['<17.5', '17.5-27.5', '>27.5']
        """
        limits = [f"{limit * factor:.4g}" for limit in self.sizes_cm]
        if not limits:
            return [">0"]
        return [f"<{limits[0]}", *map("-".join, pairwise(limits)), f">{limits[-1]}"]

    def cell_of(self, trees: pd.DataFrame) -> NDArray[np.intp]:
        """Return each tree's position in the table of species by size, counted row after row."""
        row = {code: row for row, codes in enumerate(self.species.values()) for code in codes}
        # A tree on a limit is in the class above it, even after a change of units.
        size = np.searchsorted(self.sizes_cm, trees["dbh_cm"].to_numpy().round(9), side="right")
        return trees["species"].map(row).to_numpy(np.intp) * self.shape[1] + size

    @property
    def subtotals(self) -> tuple[list[Attribute], list[Attribute]]:
        """The table's subtotals as attributes: the basal area of each species, and of each size."""
        limits = pairwise((0.0, *self.sizes_cm, float("inf")))
        sizes = dict(zip(self.size_labels(), limits, strict=True))
        return (
            [
                _basal_area_part(name, "species", TreeSet(codes))
                for name, codes in self.species.items()
            ],
            [
                _basal_area_part(name, "size", TreeSet(dbh_cm=limits))
                for name, limits in sizes.items()
            ],
        )

    @property
    def parts(self) -> list[Attribute]:
        """The attributes of the subtotals that need a model.

        A lone species or size class needs none, since it equals the whole basal area.
        """
        return [part for parts in self.subtotals if len(parts) > 1 for part in parts]


def _basal_area_part(name: str, split: str, trees: TreeSet) -> Attribute:
    """Return the attribute for the basal area of one species or size class.

    Its name has bars, as in ``basal_area|species|PIAB``, so that it cannot clash with a user's.
    """
    whole = ATTRIBUTES["basal_area"]
    named = replace(whole, name=f"{whole.name}|{split}|{name}", label=f"{whole.label} ({name})")
    return replace(named, is_stock=False, trees=trees, whole=whole.name, split=split)


def part_label(part: Attribute) -> str:
    """Return the species or size class that an attribute of a subtotal stands for."""
    return part.name.split("|", 2)[2]


def _main_species(trees: pd.DataFrame) -> dict[str, tuple[str, ...]]:
    """Return a row for each of the species with the most basal area, the largest first."""
    basal_area = trees["trees_per_ha"] * per_tree(trees, "basal_area_m2")
    by_species = basal_area.groupby(trees["species"])
    share = by_species.sum() / basal_area.sum()
    share, plot_ids = share[share >= MIN_MAIN_SHARE], trees["plot_id"].to_numpy()
    plot_counts = [len(set(plot_ids[by_species.indices[code]])) for code in share.index]
    main = share[pd.Series(plot_counts, share.index) >= MIN_MAIN_PLOTS]
    # A species must not take the name of the table's own rows.
    main = main[[code.casefold() not in (ALL, OTHER, "") for code in main.index]]
    main = main.nlargest(MAX_MAIN_SPECIES)
    return {code: (code,) for code in main.index}


def _named_species(
    names: Sequence[str], codes: list[str], groups: Mapping[str, Sequence[str]]
) -> dict[str, tuple[str, ...]]:
    """Return a row for each species or group that the project lists, with its species codes."""
    rows: dict[str, tuple[str, ...]] = {}
    for name in names:
        members = codes_among(groups.get(name, [name]), codes)
        if not members or name in (ALL, OTHER):
            raise InputError(
                f"'{name}' in [stock] species is no species or group of the plots' live trees. "
                f"They have {listing([*groups, *sorted(filter(None, codes))], 40)}."
            )
        if repeated := set(members) & set().union(*rows.values()):
            raise InputError(f"[stock] species counts {listing(sorted(repeated))} twice. Keep one.")
        rows[name if name in groups else members[0]] = members
    return rows
