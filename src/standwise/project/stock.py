"""The ``[stock]`` section."""

from pydantic import Field, PositiveFloat, field_validator

from standwise.project.section import Code, Section


class StockSettings(Section):
    species: list[Code] | None = Field(default=None, max_length=20)
    """Species or groups with rows of their own; the rest are `other`. By default the main six."""
    sizes_cm: list[PositiveFloat] | None = Field(default=None, max_length=12)
    """The diameters that divide the sizes. By default the class limits nearest 17.5, 27.5, 47.5."""

    @field_validator("sizes_cm")
    @classmethod
    def _in_order(cls, sizes: list[float] | None) -> list[float] | None:
        return sizes and sorted(set(sizes))
