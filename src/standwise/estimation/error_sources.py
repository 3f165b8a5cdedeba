"""Split the error of the whole inventory's totals by source, and say what more field work gains."""

import numpy as np
import pandas as pd

from standwise.estimation.error_factors import shared_factors
from standwise.estimation.joint_error import JointError, factor_draws
from standwise.estimation.stand_errors import StandErrors
from standwise.estimation.true_values import root_mean_square, true_values
from standwise.models.draws import limits_90

SOURCES = (
    "plots",
    "local",
    "method",
    "tree_lists",
    "extrapolation",
    "heights",
    "equations",
    "growth",
)
"""``plots`` is the model's part of the joint error, and the others are sources of its factors."""


def error_sources(
    errors: StandErrors, error: JointError, mean: pd.DataFrame, se: pd.DataFrame
) -> pd.DataFrame:
    """Return a row for each amount of the whole inventory, which is the last of the areas.

    The columns are:

    - ``se_pct``: the standard error, as a percentage of the total;
    - ``SOURCE_pct``: the percentage of the variance that comes from each of the ``SOURCES``;
    - ``se_pct_twice_the_plots`` and ``se_pct_twice_the_heights``: what would be left of the error
      if that source's variance were halved;
    - for an amount whose equation has a published site error that is not among the sources,
      ``se_pct_with_site_error``, ``mean_low_with_site_error`` and ``mean_high_with_site_error``.
    """
    whole, estimate = np.array([len(mean) - 1]), mean.iloc[-1]
    draws = {"plots": error.model_draws(whole)}
    for source in {factor.source for factor in error.factors}:
        draws[source] = factor_draws([f for f in error.factors if f.source == source], whole)
    variances = pd.DataFrame(
        {source: root_mean_square(part)[:, 0, 0] ** 2 for source, part in draws.items()},
        index=mean.columns,
        dtype=float,
    ).reindex(columns=SOURCES, fill_value=0.0)
    shares = variances.div(variances.sum(axis=1), axis=0)
    to_pct = 100 / estimate.abs().where(estimate != 0)
    se_pct = se.iloc[-1] * to_pct
    table = pd.concat([se_pct.rename("se_pct"), 100 * shares.round(6).add_suffix("_pct")], axis=1)
    for source in ("plots", "heights"):
        table[f"se_pct_twice_the_{source}"] = se_pct * np.sqrt(1 - shares[source] / 2)

    last = mean.iloc[whole]
    if published := shared_factors(errors.model, "published", last):
        of_site = factor_draws(published, np.array([0]))
        by_name = true_values(errors.default, last, error.draws(whole) + of_site)
        values = np.concatenate([by_name[name] for name in mean])
        with_site = {
            "se_pct": root_mean_square(values - estimate.to_numpy()[:, None])[:, 0] * to_pct,
            **dict(zip(("mean_low", "mean_high"), limits_90(values), strict=True)),
        }
        has_site_error = of_site.any(axis=(1, 2))
        table = table.join(pd.DataFrame(with_site)[has_site_error].add_suffix("_with_site_error"))
    return table.drop(index=errors.model.reconciliation_.tree_means).rename_axis("attribute")
