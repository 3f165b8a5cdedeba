"""The ``[attributes.NAME]`` sections."""

from typing import Literal, Self

from pydantic import model_validator

from standwise.project.section import ProjectPath, Section


class AttributeSettings(Section):
    kind: Literal["size", "amount"] | None = None
    """A `size` is of the trees, absent without them. An `amount` is per hectare, with totals."""
    unit: str | None = None
    """Such as `m` or `m³/ha`. A length makes a size, and a unit per area an amount. With
    `per_tree`, the unit of one tree's amount."""
    label: str | None = None
    """Its name in the report."""
    weight: str | None = None
    """For a size: the attribute that weights it over an area, as basal area does Lorey's height."""
    timber: bool | None = None
    """Regeneration has none of it. By default, if the name says so, as `Vmerch` or `sawlog` do."""
    per_tree: str | None = None
    """Makes it a sum over the trees, of a column of their sheet or of a [formula](timber.md)."""
    coefficients: ProjectPath | None = None
    """A table with a row for each species, and a column for each coefficient of the formula."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if self.coefficients and not self.per_tree:
            raise ValueError("'coefficients' are for a formula. Give it as per_tree.")
        if self.per_tree and (self.kind == "size" or self.weight):
            raise ValueError("'per_tree' is summed to an amount, and so is no size.")
        return self
