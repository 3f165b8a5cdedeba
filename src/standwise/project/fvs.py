"""The ``[fvs]`` section."""

from pydantic import Field, field_validator

from standwise.project.section import Code, Section, one_of


class FvsSettings(Section):
    """The settings of the database for the Forest Vegetation Simulator (FVS)."""

    variant: str | None = None
    """The two letters of the [FVS](fvs.md) variant."""
    year: int | None = Field(default=None, ge=1900, le=2200)
    """The inventory year. By default, the [year that the figures describe](dates.md)."""
    species: dict[str, Code] = {}
    """FVS codes for the sheet's species, where those from `[trees]` will not do."""
    site_index: str | None = None
    """The stands' column of site indices."""
    site_species: str | None = None
    """The stands' column of site species."""
    location: int | str | None = None
    """FVS's location code, or the stands' column of them."""

    @field_validator("variant")
    @classmethod
    def _check_variant(cls, value: str | None) -> str | None:
        """Return the variant in capitals, and refuse one that FVS does not have."""
        from standwise.io.fvs import VARIANTS

        return value and one_of(value.strip().upper(), VARIANTS)
