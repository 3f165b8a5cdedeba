"""From a map's cells to the means of stands, groups and the whole area, with their errors."""

from standwise.models.areas.residuals import ResidualErrors, model_assisted
from standwise.models.areas.weights import Areas, cut_areas

__all__ = ["Areas", "ResidualErrors", "cut_areas", "model_assisted"]
