"""The section ``[growth]``."""

from typing import Annotated

from pydantic import Field

from standwise.project.section import Section

Percent = Annotated[float, Field(ge=-20, le=50)]


class GrowthSettings(Section):
    """The section ``[growth]``: [a stated rate](growth.md#a-stated-rate), needed only if too few
    trees are remeasured."""

    percent_per_year: Percent | Annotated[dict[str, Percent], Field(min_length=1)]
    """The net growth of basal area, or a table by species or group, as in
    `{ spruce = 3, other = 2 }`."""
    percent_se: float | None = Field(default=None, gt=0, le=20)
    """The standard error of the rate, in the same unit. By default it is a third of the rate, and
    at least 0.5."""
