"""Cutting stems into products, from the stump up and the best first, and what they are worth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from standwise.field.timber.board_feet import LOG_RULES
from standwise.field.timber.quantities import Values
from standwise.field.timber.stems import BoardFootTaper, Taper

_ROUNDING = 1e-9
"""So that a tree of just the least diameter is not lost to a change of unit."""


@dataclass(frozen=True)
class Product:
    """Its limits and price, each by species."""

    name: str
    takes: NDArray[np.bool_]
    min_dbh_cm: NDArray[np.float64]
    top_cm: NDArray[np.float64]
    min_length_m: NDArray[np.float64]
    price: NDArray[np.float64] | None = None
    """Of a cubic metre, or of a board foot by ``log_rule``."""
    log_rule: str | None = None
    is_sawn: bool = False
    """It counts in the board feet, and a cull tree gives none of it."""

    @property
    def column(self) -> str:
        return f"{self.name}_volume_m3"

    def starves(self, later: "Product") -> NDArray[np.bool_]:
        """By species: whether it takes all the wood that would meet the later one's limits."""
        return (
            self.takes
            & (self.min_dbh_cm <= later.min_dbh_cm)
            & (self.top_cm <= later.top_cm)
            & (self.min_length_m <= later.min_length_m)
            & (later.is_sawn or not self.is_sawn)
        )


def starved(products: Sequence[Product]) -> Iterator[tuple[Product, list[Product]]]:
    """Each product that no tree could ever give, with the earlier ones that take its wood."""
    for position, product in enumerate(products):
        taken = [earlier.starves(product) & product.takes for earlier in products[:position]]
        if taken and product.takes.any() and (np.any(taken, axis=0) == product.takes).all():
            yield product, [own for own, its in zip(products, taken, strict=False) if its.any()]


@dataclass(frozen=True)
class Bucking:
    """Shares out each tree's volume. Volumes and board feet are gross, and value is net of cull."""

    products: tuple[Product, ...]
    taper: Taper
    stump_m: float
    has_cull: bool = False

    @property
    def reads(self) -> tuple[str, ...]:
        return *self.taper.reads, "volume_m3", "break_m", "cull", "rough_cull", "is_cull_tree"

    @property
    def gives(self) -> tuple[str, ...]:
        is_priced = any(product.price is not None for product in self.products)
        return (
            "merchantable_volume_m3",
            *(product.column for product in self.products),
            *["net_volume_m3"] * self.has_cull,
            *(f"board_feet_{rule}" for rule in LOG_RULES if any(map(self._scales, self.products))),
            *["value"] * is_priced,
        )

    def __call__(self, trees: Values) -> Values:
        species, volume = trees["species"], trees["volume_m3"]
        stems = self.taper.stems(trees)
        # Zero, but missing for a tree that cannot be cut.
        nothing = 0 * volume * stems.thickness_cm * stems.height_m
        result = {column: nothing.copy() for column in (*self.gives, "value")}
        start = np.full(len(species), self.stump_m)
        below = stems.share_below(start)
        for product in self.products:
            end = np.fmin(stems.height_to(product.top_cm[species]), trees["break_m"])
            is_cut = (
                product.takes[species]
                & (trees["dbh_cm"] >= product.min_dbh_cm[species] - _ROUNDING)
                & (end - start >= product.min_length_m[species])
                & ~(trees["is_cull_tree"] & product.is_sawn)
            )
            end = np.where(is_cut, end, start)
            share = stems.share_below(end)
            result[product.column] += volume * (share - below).clip(min=0)
            result["merchantable_volume_m3"] += result[product.column]
            scaled = self._board_feet(trees, start, end) if self._scales(product) else {}
            for rule, feet in scaled.items():
                result[f"board_feet_{rule}"] += feet
            if product.price is not None:
                sold = scaled[product.log_rule] if product.log_rule else result[product.column]
                result["value"] += np.where(is_cut, sold * product.price[species], 0)
            start, below = end, share
        sound = (1 - trees["cull"] - trees["rough_cull"]).clip(min=0)
        result["net_volume_m3"] = result["merchantable_volume_m3"] * sound
        result["value"] *= sound
        return {column: result[column] for column in self.gives}

    def _scales(self, product: Product) -> bool:
        return product.is_sawn and isinstance(self.taper, BoardFootTaper)

    def _board_feet(self, trees: Values, start_m: NDArray, end_m: NDArray) -> Values:
        assert isinstance(self.taper, BoardFootTaper)
        return self.taper.board_feet(trees, start_m, end_m)
