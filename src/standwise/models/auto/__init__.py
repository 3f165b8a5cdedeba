"""The default model: for each attribute, a mixed model on a power scale."""

from standwise.models.auto.estimator import MOST_PLOTS, AutoRegressor

__all__ = ["MOST_PLOTS", "AutoRegressor"]
