"""The ``[stock]`` section."""

from itertools import pairwise

from pydantic import Field, PositiveFloat, field_validator

from standwise.project.section import Code, Section

MIN_SIZE_RATIO = 1.01
"""Each limit must be this many times the one before, or the class between would be all but nil."""


class StockSettings(Section):
    """The species and size classes of the stock tables."""

    species: list[Code] | None = Field(default=None, max_length=20)
    """Up to 20 species or groups to [list](stock.md). By default the main six."""
    sizes_cm: list[PositiveFloat] | None = Field(default=None, max_length=12)
    """Up to 12 diameters that divide the sizes. By default about 17.5, 27.5 and 47.5."""

    @field_validator("sizes_cm")
    @classmethod
    def _sort_sizes(cls, sizes: list[float] | None) -> list[float] | None:
        """Return the sizes in rising order, and refuse two that are within 1% of each other."""
        sizes = sizes and sorted(set(sizes))
        for lower, upper in pairwise(sizes or ()):
            if upper < MIN_SIZE_RATIO * lower:
                raise ValueError(f"{lower:g} and {upper:g} are all but the same. Keep one.")
        return sizes
