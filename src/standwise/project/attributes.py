"""The ``[attributes.NAME]`` sections."""

from typing import Literal, Self

from pydantic import Field, model_validator

from standwise.project.section import ProjectPath, Section


class AttributeSettings(Section):
    """The settings of one attribute. A `size` is a tree mean, such as Lorey's height."""

    kind: Literal["size", "amount"] | None = None
    """A `size`, such as a height, or an `amount` per hectare."""
    unit: str | None = None
    """Its unit, such as `m` or `m³/ha`. With `per_tree`, the unit of one tree's amount."""
    label: str | None = None
    """Its name in the report."""
    weight: str | None = None
    """For a `size`: the amount that weights its mean over an area, such as basal area."""
    timber: bool | None = None
    """Whether it is timber, of which a young stand has none. By default, yes for names such as
    `Vmerch`."""
    per_tree: str | None = None
    """A tree column or [formula](timber.md#your-own-equations) to sum."""
    coefficients: ProjectPath | None = None
    """A sheet of the formula's coefficients, by species."""
    error_pct: float | None = Field(default=None, ge=0, le=100)
    """The standard error of its equation's bias in this forest, in percent. It widens
    [every margin](timber.md#errors-that-all-plots-share) that depends on the equation."""

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        """Refuse coefficients without a formula, and a formula for a tree mean."""
        if self.coefficients and not self.per_tree:
            raise ValueError("'coefficients' are for a formula. Give it as per_tree.")
        if self.per_tree and (self.kind == "size" or self.weight):
            raise ValueError("'per_tree' is summed to an amount, and so is no size.")
        return self
