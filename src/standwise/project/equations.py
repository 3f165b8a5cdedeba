"""The keys of ``[trees]`` that say what a tree holds."""

from typing import Self

from pydantic import model_validator

from standwise.project.section import Section
from standwise.units import FOOT_M


class EquationSettings(Section):
    volume_m3: dict[str, str] = {}
    """Volume equations by species, group or `other`, for trees without a volume in the sheet."""
    volume_dm3: dict[str, str] = {}
    """The same, for equations that give cubic decimetres."""
    volume_ft3: dict[str, str] = {}
    """The same, for equations that give cubic feet."""

    @property
    def equations(self) -> dict[str, tuple[str, float]]:
        """Each volume equation, with the cubic metres in its unit."""
        tables = (self.volume_m3, 1.0), (self.volume_dm3, 1e-3), (self.volume_ft3, FOOT_M**3)
        return {name: (table[name], unit) for table, unit in tables for name in table}

    @model_validator(mode="after")
    def _has_one_equation_each(self) -> Self:
        names = [*self.volume_m3, *self.volume_dm3, *self.volume_ft3]
        folded = [name.casefold() for name in names]
        for name in names:
            if folded.count(name.casefold()) > 1:
                raise ValueError(f"'{name}' has two volume equations. Keep one.")
        return self
