"""The error of a projection, which all plots share, as loadings like those of ``shared_errors``.

Learned growth errs in two ways. Its rates come from a sample of plots, which a jackknife measures.
And years outside the remeasurements may have grown otherwise, which no plot can tell.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from standwise.attributes import Attribute
from standwise.field.attributes import sum_trees
from standwise.field.growth.projection import Projection
from standwise.field.growth.stated import StatedGrowth
from standwise.field.shared_errors import principal_components

JACKKNIFE_GROUPS = 20
"""The remeasured plots are left out in at most this many groups."""


def growth_loadings(
    projection: Projection,
    attributes: Sequence[Attribute],
    plot_ids: pd.Index,
    period_sds: Mapping[str, float],
    dividing_height: pd.Series | None = None,
) -> pd.DataFrame:
    """Return the loadings of the attributes' means over some plots, with a row for each component.

    ``period_sds`` says by what share each process differs from one period to another.
    """
    of_trees = [attribute for attribute in attributes if attribute.per_tree]
    names = [attribute.name for attribute in attributes]

    def means(variant: Projection, years: pd.DataFrame | None = None) -> NDArray[np.float64]:
        values = variant.plot_columns().reindex(plot_ids)
        if of_trees:
            values = values.join(
                sum_trees(variant.trees(years), plot_ids, of_trees, dividing_height)
            )
        return values.reindex(columns=names).mean().to_numpy(float)

    central, growth = means(projection), projection.growth
    deviations = []
    if isinstance(growth, StatedGrowth):
        faster = replace(projection, growth=replace(growth, offset=growth.percent_se))
        deviations.append(means(faster) - central)
    else:
        deviations += _jackknife_deviations([means(variant) for variant in _replicates(projection)])
        years_unseen = projection.years_unseen
        assert years_unseen is not None
        for process, sd in period_sds.items() if years_unseen.any() else ():
            years = projection.years_by_process()
            years[process] += sd * years_unseen
            deviations.append(means(projection, years) - central)
    if projection.statures:
        steeper = tuple(stature.steeper() for stature in projection.statures)
        deviations.append(means(replace(projection, statures=steeper)) - central)

    with np.errstate(all="ignore"):
        relative = np.nan_to_num(np.array(deviations) / np.abs(central), posinf=0, neginf=0)
    has_error = np.abs(relative).max(axis=0) > 1e-9
    if not has_error.any():
        return pd.DataFrame(index=pd.Index([], dtype=str), columns=names, dtype=float)
    components = principal_components(relative[:, has_error].T @ relative[:, has_error])
    labels = pd.Index([f"growth {number + 1}" for number in range(len(components))], dtype=str)
    table = pd.DataFrame(components, labels, np.array(names)[has_error])
    return table.reindex(columns=names, fill_value=0.0)


def _replicates(projection: Projection) -> list[Projection]:
    """Return the projection as learned without each group of the remeasured plots in turn."""
    assert projection.remeasured is not None
    plot_ids = np.sort(projection.remeasured.periods["plot_id"].unique())
    count = min(JACKKNIFE_GROUPS, len(plot_ids))
    return [projection.without(plot_ids[start::count]) for start in range(count)]


def _jackknife_deviations(replicates: list[NDArray]) -> list[NDArray]:
    """Return rows whose cross product is the covariance, widened as Student's t widens a margin."""
    count = len(replicates)
    scale = np.sqrt((count - 1) / count) * stdtrit(count - 1, 0.95) / ndtri(0.95)
    return list(scale * (np.array(replicates) - np.mean(replicates, axis=0)))
