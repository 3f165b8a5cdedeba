"""A fitted spatial linear model as a table that can be read or printed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from standwise.models.frame import Floats
from standwise.models.spatial.covariance import Parameters


@dataclass(frozen=True, repr=False)
class Summary:
    """The coefficients, covariance parameters and AIC of a fit, which print as a short report."""

    coefficients: pd.DataFrame
    """``estimate``, ``se``, ``t`` and ``p`` of the intercept and each predictor in use."""
    dropped: list[str]
    """Predictors that are constant, follow from earlier ones, or are too many for the plots."""
    parameters: Parameters
    estimation: str
    plots: int
    deviance: float
    aic: float

    def __repr__(self) -> str:
        parameters = self.parameters
        shown = {"nugget": parameters.nugget}
        if parameters.covariance != "none":
            shown |= {"partial sill": parameters.partial_sill, "range": parameters.range}
        if parameters.covariance == "matern":
            shown["smoothness"] = parameters.smoothness
        if parameters.stand_variance > 0:
            shown["stand variance"] = parameters.stand_variance
        lines = [
            f"Spatial linear model of {self.plots} plots, by {self.estimation.upper()}",
            self.coefficients.to_string(float_format="{:.4g}".format),
            f"Covariance {parameters.covariance}: "
            + ", ".join(f"{name} {value:.5g}" for name, value in shown.items()),
            f"-2 log likelihood {self.deviance:.3f}, AIC {self.aic:.3f}",
        ]
        if self.dropped:
            names = ", ".join(self.dropped)
            lines.append(f"Left out as constant, collinear or too many for the plots: {names}")
        return "\n".join(lines)


def coefficient_table(
    names: list[str], estimates: Floats, covariance: Floats, degrees_of_freedom: int
) -> pd.DataFrame:
    """Return each coefficient with its standard error, t and two-sided p value.

    These are Wald tests, which take the covariance parameters as known.
    """
    errors = np.sqrt(np.diag(covariance))
    t_values = estimates / errors
    p_values = 2 * stats.t.sf(np.abs(t_values), degrees_of_freedom)
    return pd.DataFrame({"estimate": estimates, "se": errors, "t": t_values, "p": p_values}, names)
