"""The factors of the joint error: all that errs besides the model's regression and patterns.

``joint_error`` explains factors and loadings. Tables of means and loadings are areas by attributes.
An *amount* is a per-hectare attribute, and a *tree mean* is a height or a diameter.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from standwise.estimation.area_arrays import AreaArrays
from standwise.estimation.joint_error import Averaging, Factor
from standwise.estimation.stand_errors import StandErrors
from standwise.inventory.model import Inventory
from standwise.models.draws import DRAW_COUNT, Draws, normal_draws
from standwise.models.frame import Floats
from standwise.models.gaussian_process.transform import SHIFT_SHARE


def error_factors(
    errors: StandErrors,
    stand_arrays: AreaArrays,
    averaging: Averaging,
    areas: pd.DataFrame,
    mean: pd.DataFrame,
    of_map: pd.DataFrame,
) -> list[Factor]:
    """Return the factors of all areas, given their published ``mean`` and that ``of_map``."""
    model = errors.model

    def of_stands(name: str) -> Floats:
        return stand_arrays.table(name, mean.columns).reindex(mean.index, fill_value=0).to_numpy()

    def beyond_plots(name: str, draws: Draws) -> Factor:
        return Factor("extrapolation", averaging.of_common(of_stands(name)), draws)

    def correlated(name: str) -> Draws:
        root = errors.correlation_root.astype(np.float32)
        return root @ normal_draws(model.seed, name, root.shape[1])

    # The sum of independent normal errors is one normal error, so a single factor serves for them.
    noise = averaging.of_independent(of_stands("noise_variance"))
    outside_share = stand_arrays.table("outside_share", ["share"]).reindex(mean.index, fill_value=0)
    boundary = _boundary_errors(model, averaging, areas, mean, outside_share.to_numpy())
    # The model's draws are about its own mean, from which another method's map is some way off.
    distance = averaging.of_common(of_stands("distance"))
    # A tree list may not quite meet the map. Either may be the better, so each has half the draws.
    is_about_map = normal_draws(model.seed, "lists", 1) > 0
    factors = [
        Factor("local", np.hypot(noise, boundary), correlated("local")),
        Factor("method", distance, np.ones((1, DRAW_COUNT), np.float32)),
        Factor("tree_lists", (of_map - mean).fillna(0).to_numpy(), is_about_map.astype(np.float32)),
        beyond_plots("unlike", correlated("unlike")),
        beyond_plots("density", correlated("density")),
        # Any share of the hidden trees is as likely to be there as any other.
        beyond_plots("hidden", ndtr(normal_draws(model.seed, "hidden", 1))),
        *shared_factors(model, "heights", mean),
        *shared_factors(model, "equations", mean),
        *shared_factors(model, "growth", mean),
    ]
    # Every worker holds all the loadings, and the draws have only single precision anyway.
    return [factor._replace(loadings=factor.loadings.astype(np.float32)) for factor in factors]


def shared_factors(model: Inventory, source: str, mean: pd.DataFrame) -> list[Factor]:
    """Return a factor for each component in one table of the model's ``SharedErrors``."""
    relative = getattr(model.shared_errors_, source).reindex(columns=mean.columns, fill_value=0)
    values = mean.fillna(0).to_numpy(np.float32)
    return [
        Factor(source, values * row.to_numpy(np.float32), normal_draws(model.seed, f"{name}", 1))
        for name, row in relative.iterrows()
    ]


def _boundary_errors(
    model: Inventory,
    averaging: Averaging,
    areas: pd.DataFrame,
    mean: pd.DataFrame,
    outside_share: Floats,
) -> Floats:
    """Return the standard error that each area's boundary adds.

    No map shows on which side of a boundary a cell's trees stand. So the smaller part of each cut
    cell errs by as much as the plots differ from each other, or by the stand's own mean if that is
    less. A narrow stand has to be estimated from such cells alone, and their ``outside_share`` may
    differ from it as much as the plots differ.
    """
    observed = model.observed_[mean.columns]
    plot_sds = observed.std().fillna(0).to_numpy()
    is_amount = ~mean.columns.isin(model.reconciliation_.tree_means)
    cells, straddling = (areas[[name]].to_numpy() for name in ("cells", "straddling_cells"))
    sums = straddling * np.fmin(mean.abs().to_numpy(), plot_sds) ** 2
    # Even a clearcut may have a few trees on its rim, which is at least as long as it is wide. The
    # model's transform takes the same share of the plots' mean for an amount too slight to see.
    slight = np.fmin(SHIFT_SHARE * observed.mean().abs().to_numpy(), plot_sds)
    sums += np.maximum(straddling, np.sqrt(cells)) * slight**2
    # The added cell bounds the error of a stand that is smaller than a cell.
    variances = is_amount * sums / (cells + 1) ** 2 + (outside_share * plot_sds) ** 2
    # What one stand gains its neighbour loses, so only the outer boundary of a group counts.
    of_stands = averaging.members @ straddling
    outer_share = np.fmin(straddling / np.where(of_stands > 0, of_stands, np.nan), 1)
    return averaging.of_independent(variances) * np.sqrt(outer_share)
