"""The spatial linear model: regression with correlated errors, fitted by REML, and kriging.

``estimator`` is the entry point. It uses ``layout`` to turn a data frame into *sites*, ``search``
and ``likelihood`` to estimate the parameters of a ``covariance``, and ``field`` to predict.
``totals`` and ``grid_sums`` serve block kriging, and ``summary`` prints the fit.
"""

from standwise.models.spatial.covariance import COVARIANCES, Parameters
from standwise.models.spatial.estimator import SpatialRegressor

__all__ = ["COVARIANCES", "Parameters", "SpatialRegressor"]
