"""Bucking: cutting stems into products such as sawlogs and pulpwood, and pricing them.

Each stem is cut from the stump up, and the products are tried from the best down. *Cull* is wood
that is rotten, missing or otherwise unusable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.field.timber.board_feet import LOG_RULES
from standwise.field.timber.quantities import Values
from standwise.field.timber.stems import BoardFootTaper, Taper

_DBH_TOLERANCE_CM = 1e-9
"""This keeps a tree of exactly the least diameter from being lost to a change of unit."""


@dataclass(frozen=True)
class Product:
    """A timber product with its limits and price. Each array has a value for each species."""

    name: str
    takes: NDArray[np.bool_]
    """Whether the species gives this product."""
    min_dbh_cm: NDArray[np.float64]
    top_cm: NDArray[np.float64]
    """The least diameter over bark at the small end."""
    min_length_m: NDArray[np.float64]
    price: NDArray[np.float64] | None = None
    """The price of a cubic metre, or of a board foot if there is a ``log_rule``."""
    log_rule: str | None = None
    is_sawn: bool = False
    """Whether it is sawn. If so, it counts in the board feet, and cull trees give none of it."""

    @property
    def column(self) -> str:
        """The name of the tree column that holds the product's volume."""
        return f"{self.name}_volume_m3"

    def leaves_nothing_for(self, later: "Product") -> NDArray[np.bool_]:
        """Return by species whether this product takes all the wood that suits a later one."""
        return (
            self.takes
            & (self.min_dbh_cm <= later.min_dbh_cm)
            & (self.top_cm <= later.top_cm)
            & (self.min_length_m <= later.min_length_m)
            & (later.is_sawn or not self.is_sawn)
        )


def unreachable_products(products: Sequence[Product]) -> Iterator[tuple[Product, list[Product]]]:
    """Yield each product that no tree could ever give, with the earlier ones that take its wood."""
    for position, product in enumerate(products):
        is_reachable = product.takes.copy()
        rivals = []
        for earlier in products[:position]:
            is_taken = earlier.leaves_nothing_for(product) & product.takes
            if is_taken.any():
                rivals.append(earlier)
                is_reachable &= ~is_taken
        if rivals and not is_reachable.any():
            yield product, rivals


@dataclass(frozen=True)
class Bucking:
    """The step that divides each tree's volume among the products.

    The volumes of products and the board feet are gross, and the value is net of cull.

    Each product starts where the one before it ended. For example, if sawlogs reach their top
    diameter at 12 m and pulpwood at 18 m, sawlogs take the stem from the stump to 12 m, and
    pulpwood from there to 18 m. In a tree that gives no sawlog, pulpwood starts at the stump.

    Among the trees' columns, ``break_m`` is the height of a broken top, and ``cull`` and
    ``rough_cull`` are shares of the volume that are deducted for the net volume and the value.
    """

    products: tuple[Product, ...]
    taper: Taper
    stump_m: float
    has_cull: bool = False

    @property
    def reads(self) -> tuple[str, ...]:
        """The columns of the tree table that bucking uses."""
        return *self.taper.reads, "volume_m3", "break_m", "cull", "rough_cull", "is_cull_tree"

    @property
    def gives(self) -> tuple[str, ...]:
        """The columns that bucking computes, which depend on the products."""
        columns = ["merchantable_volume_m3", *(product.column for product in self.products)]
        if self.has_cull:
            columns.append("net_volume_m3")
        if any(map(self._has_board_feet, self.products)):
            columns += [f"board_feet_{rule}" for rule in LOG_RULES]
        if any(product.price is not None for product in self.products):
            columns.append("value")
        return tuple(columns)

    def __call__(self, trees: Values) -> Values:
        """Return each tree's volume of every product, and its board feet and value."""
        species, volume = trees["species"], trees["volume_m3"]
        stems = self.taper.stems(trees)
        # The sums start at zero, or at NaN for a tree that has no volume or no stem.
        zeros = 0 * volume * stems.thickness_cm * stems.height_m
        result = {column: zeros.copy() for column in (*self.gives, "value")}
        start_m = np.full(len(species), self.stump_m)
        share_below_start = stems.share_below(start_m)
        for product in self.products:
            end_m = np.fmin(stems.height_to(product.top_cm[species]), trees["break_m"])
            is_cut = (
                product.takes[species]
                & (trees["dbh_cm"] >= product.min_dbh_cm[species] - _DBH_TOLERANCE_CM)
                & (end_m - start_m >= product.min_length_m[species])
                & ~(trees["is_cull_tree"] & product.is_sawn)
            )
            end_m = np.where(is_cut, end_m, start_m)
            share_below_end = stems.share_below(end_m)
            result[product.column] += volume * (share_below_end - share_below_start).clip(min=0)
            result["merchantable_volume_m3"] += result[product.column]
            feet_by_rule = (
                self._board_feet(trees, start_m, end_m) if self._has_board_feet(product) else {}
            )
            for rule, feet in feet_by_rule.items():
                result[f"board_feet_{rule}"] += feet
            if product.price is not None:
                sold = (
                    feet_by_rule[product.log_rule] if product.log_rule else result[product.column]
                )
                result["value"] += np.where(is_cut, sold * product.price[species], 0)
            start_m, share_below_start = end_m, share_below_end
        sound_share = (1 - trees["cull"] - trees["rough_cull"]).clip(min=0)
        result["net_volume_m3"] = result["merchantable_volume_m3"] * sound_share
        result["value"] *= sound_share
        return {column: result[column] for column in self.gives}

    def _has_board_feet(self, product: Product) -> bool:
        return product.is_sawn and isinstance(self.taper, BoardFootTaper)

    def _board_feet(self, trees: Values, start_m: NDArray, end_m: NDArray) -> Values:
        assert isinstance(self.taper, BoardFootTaper)
        return self.taper.board_feet(trees, start_m, end_m)
