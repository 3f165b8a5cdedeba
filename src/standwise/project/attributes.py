"""The ``[attributes.NAME]`` sections."""

from typing import Literal

from standwise.project.section import Section


class AttributeSettings(Section):
    kind: Literal["size", "amount"] | None = None
    """A `size` is of the trees, absent without them. An `amount` is per hectare, with totals."""
    unit: str | None = None
    """Such as `m` or `m³/ha`. A length makes a size, and a unit per area an amount."""
    label: str | None = None
    """Its name in the report."""
    weight: str | None = None
    """For a size: the attribute that weights it over an area, as basal area does Lorey's height."""
