"""The spatial linear model: regression with correlated errors, fitted by REML, and kriging."""

from standwise.models.spatial.covariance import COVARIANCES, Parameters
from standwise.models.spatial.estimator import SpatialRegressor
from standwise.models.spatial.search import MAX_PLOTS

__all__ = ["COVARIANCES", "MAX_PLOTS", "Parameters", "SpatialRegressor"]
