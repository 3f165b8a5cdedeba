"""From a map's cells to the means of stands, groups and the whole area."""

from standwise.models.areas.assisted import model_assisted
from standwise.models.areas.land import Land, cut_areas

__all__ = ["Land", "cut_areas", "model_assisted"]
