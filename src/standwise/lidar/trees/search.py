"""The settings of a search for trees. This module is light, so that any process can import it."""

from dataclasses import dataclass

from standwise.errors import InputError

DEFAULT_MIN_HEIGHT_M = 5.0
"""The height from which the FAO counts a woody plant as a tree."""
LOWEST_MIN_HEIGHT_M = 1.0
NEIGHBOURHOOD_M2 = 400.0
"""A tree's social rank is judged against the tallest tree on a circle of this area around it."""


@dataclass(frozen=True)
class TreeSearch:
    """Which trees to find, and whether to outline them. Its ``repr`` is part of the cache's key."""

    min_height_m: float = DEFAULT_MIN_HEIGHT_M
    with_outlines: bool = False

    def __post_init__(self) -> None:
        if not LOWEST_MIN_HEIGHT_M <= self.min_height_m < float("inf"):
            raise InputError(
                f"The least height of a tree is {self.min_height_m:g} m, but it must be "
                f"{LOWEST_MIN_HEIGHT_M:g} m or more."
            )
