"""The ``[fvs]`` section."""

from pydantic import Field, field_validator

from standwise.project.field import Code
from standwise.project.section import Section, one_of


class FvsSettings(Section):
    variant: str | None = None
    """The two letters of the FVS variant."""
    year: int | None = Field(default=None, ge=1900, le=2200)
    """The inventory year."""
    species: dict[str, Code] = {}
    """FVS codes for the sheet's species."""

    @field_validator("variant")
    @classmethod
    def _known_variant(cls, value: str | None) -> str | None:
        from standwise.io.fvs import VARIANTS

        return value and one_of(value.strip().upper(), VARIANTS)
