"""The units and labels in which results are delivered."""

from dataclasses import dataclass, field
from typing import Self

import pandas as pd

from standwise.project import Project
from standwise.units import UNIT_SYSTEMS, Measure, measure_of

CLASS_WIDTHS = {"metric": 5.0, "us": 2.0}


@dataclass(frozen=True)
class Presentation:
    title: str = "Forest inventory"
    units: str = "metric"
    per_hectare: list[str] = field(default_factory=list)
    given_class_width: float | None = None
    fvs_variant: str | None = None
    fvs_year: int | None = None
    fvs_species: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, project: Project) -> Self:
        fvs, width = project.fvs, project.diameters.class_width
        per_hectare = project.model.per_hectare
        return cls(
            project.name, project.units, per_hectare, width, fvs.variant, fvs.year, fvs.species
        )

    @property
    def measures(self) -> dict[str, Measure]:
        return UNIT_SYSTEMS[self.units]

    @property
    def class_width(self) -> float:
        return self.given_class_width or CLASS_WIDTHS[self.units]

    @property
    def class_width_cm(self) -> float:
        return self.class_width / self.measures["dbh"].factor

    def measure(self, attribute: str) -> Measure:
        return measure_of(attribute, self.units, self.per_hectare)

    def convert(self, values: pd.DataFrame) -> pd.DataFrame:
        """A table with a column per attribute, from SI units."""
        return values * [self.measure(name).factor for name in values]
