"""Decide whether terrain joins the canopy predictors in the Matérn component.

There, terrain can have curved effects, and can change what a canopy means: a belt of elevation may
suit a species. But where terrain means nothing, it only makes like canopies look unlike, and that
costs more than the gain elsewhere. So the plots choose, by the restricted likelihood.
"""

from dataclasses import replace

import numpy as np

from standwise.models.frame import Floats
from standwise.models.gaussian_process.kernel import Kernel, KernelInputs
from standwise.models.gaussian_process.transform import PowerTransform
from standwise.models.gaussian_process.variances import fit_variances, sample_of_plots

MIN_PLOTS_FOR_CURVED_TERRAIN = 300
"""On real surveys of about 100 plots, the choice lost as often as it gained."""


def choose_terrain_weight(
    kernel: Kernel, plots: KernelInputs, observed: Floats, seed: int
) -> Kernel:
    """Return the kernel with terrain in its Matérn component, if the plots are then more probable.

    ``observed`` is plots by attributes. All attributes share the kernel, so those that vary and
    are known on all the sampled plots make the choice together, with one set of variances.
    """
    has_both = kernel.canopy_predictors and kernel.terrain_predictors
    if len(plots) < MIN_PLOTS_FOR_CURVED_TERRAIN or not has_both:
        return kernel
    sample = sample_of_plots(plots, seed)
    columns = [
        PowerTransform.fit(values, 0.5 if values.min() >= 0 else 1.0).forward(values)
        for values in observed[sample].T
        if np.ptp(values) > 1e-9 * np.abs(values).max()  # false for a constant, or with a NaN
    ]
    if not columns:
        return kernel
    # ``fit_variances`` needs columns whose variances add up to 1.
    transformed = np.column_stack(columns) / np.sqrt(len(columns))
    components, sampled = kernel.supported_components(plots), plots.take(sample)

    def deviance_of(candidate: Kernel) -> float:
        _, deviance = fit_variances(components, candidate.among(sampled), transformed)
        return deviance

    # At this weight, a terrain predictor counts as much as a canopy predictor.
    weight = len(kernel.terrain_predictors) / len(kernel.canopy_predictors)
    return min(kernel, replace(kernel, terrain_weight=weight), key=deviance_of)
