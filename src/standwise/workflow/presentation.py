"""The units and labels in which results are delivered."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute
from standwise.estimation.columns import limit_columns
from standwise.estimation.inventory_dates import InventoryDates
from standwise.field.timber.quantities import Particulars, Quantities
from standwise.project import Project
from standwise.units import Measure, basic_measures

CLASS_WIDTHS = {"metric": 5.0, "us": 2.0}
"""The default width of a diameter class, in centimetres or inches."""
FIGURE_ENDINGS = ("", "_se", "_low", "_high")
"""The endings of the columns of an estimate, its standard error and its 90% limits."""


@dataclass(frozen=True)
class Presentation:
    """How results are shown: their title, units, attributes and labels. A model keeps it."""

    title: str = "Forest inventory"
    units: str = "metric"
    attributes: dict[str, Attribute] = field(default_factory=dict)
    """The attributes that are delivered, by name."""
    given_class_width: float | None = None
    fvs: dict[str, Any] = field(default_factory=dict)
    """The settings in ``[fvs]``."""
    has_fvs_section: bool = False
    """Whether the project has that section. It is False in the models of early releases."""
    equations: tuple[str, ...] = ()
    """Sentences on how the trees got their quantities."""
    equation_particulars: list[Particulars] = field(default_factory=list)
    """Each of those equations as plain data, with its formula and coefficients."""
    species_labels: dict[str, str] = field(default_factory=dict)
    """What the report calls each of the sheet's codes, where that is not the code itself."""
    dates: InventoryDates = field(default_factory=InventoryDates)
    """The year that the results describe, and the dates of the field work and the lidar."""

    @classmethod
    def of(cls, project: Project, attributes: Iterable[Attribute]) -> Self:
        """Return the presentation that a project's settings ask for."""
        return cls(
            title=project.name,
            units=project.units,
            attributes={attribute.name: attribute for attribute in attributes},
            given_class_width=project.diameters.class_width,
            fvs=project.fvs.model_dump(),
            has_fvs_section="fvs" in project.model_fields_set,
        )

    def with_trees(self, quantities: Quantities | None) -> Self:
        """Return the presentation with the trees' equations, and their labels and FVS codes."""
        if quantities is None:
            return self
        records = quantities.records
        # The user's codes in [fvs] must come last. The FVS writer ignores case, and of two entries
        # for one species it takes the later.
        codes = {record.code: record.fvs_code for record in records if record.fvs_code}
        codes |= self.fvs["species"]
        return replace(
            self,
            fvs=self.fvs | {"species": codes},
            equations=quantities.sources,
            equation_particulars=list(quantities.particulars),
            species_labels={
                record.code: record.label for record in records if record.label != record.code
            },
        )

    @property
    def is_for_fvs(self) -> bool:
        """Whether the project means to use FVS, and so wants advice on the database."""
        return self.has_fvs_section or bool(self.fvs.get("variant") or self.fvs.get("year"))

    @property
    def measures(self) -> dict[str, Measure]:
        """The unit and conversion factor of area, diameter, height and the like."""
        return basic_measures(self.units)

    @property
    def class_width(self) -> float:
        """The width of a diameter class, in the delivered unit."""
        return self.given_class_width or CLASS_WIDTHS[self.units]

    @property
    def class_width_cm(self) -> float:
        """The width of a diameter class in centimetres, whatever the units of the results."""
        return self.class_width / self.measures["dbh"].factor

    def measure(self, name: str) -> Measure:
        """Return an attribute's label, unit and conversion factor."""
        return (self.attributes.get(name) or ATTRIBUTES[name]).measure(self.units)

    def convert(self, values: pd.DataFrame) -> pd.DataFrame:
        """Convert a table with a column for each attribute from SI units to the delivered ones."""
        return values * [self.measure(name).factor for name in values]

    def stand_columns(self, name: str) -> list[str]:
        """Return an attribute's columns in the table of stands, one for each of ``FIGURE_ENDINGS``.

        A limit whose name is that of another attribute, such as ``stems_low``, gains ``_90``.
        """
        return [name, f"{name}_se", *limit_columns(name, self.attributes)]

    @property
    def column_units(self) -> dict[str, str]:
        """The unit of each attribute's columns and maps, where it has one."""
        units = {name: self.measure(name).unit for name in self.attributes}
        return {
            column: unit
            for name, unit in units.items()
            for column in self.stand_columns(name)
            if unit
        }
