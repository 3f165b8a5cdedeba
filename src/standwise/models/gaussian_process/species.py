"""Let the species on the plots inform the amounts: a simple form of co-kriging.

Under the same canopy, spruce holds more volume than beech. The lidar sees species only dimly, so
that difference ends up among a model's stand effects, where one or two noisy plots must estimate
it. But the *species mix*, a plot's shares of basal area by species, is far less noisy: one plot
tells much of its stand's mix. And all the plots together tell what a mix is worth.

So an amount, on its transformed scale, is split in two:

- The *species effect* is a ridge regression on the mix, and is therefore known on every plot. It is
  kriged to the cells with the variances of the mix, which lean heavily on the stand.
- The *remainder* is kriged with variances of its own.

The prediction is the sum of the two. Its error variance is still that of the undivided process,
which held-out plots then scale to the errors of the sum. No species of a held-out plot is used to
predict it, since each of the two terms is kriged from the other plots.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from standwise.models.frame import Floats
from standwise.models.gaussian_process.attribute import AttributeProcess, SpeciesEffect
from standwise.models.gaussian_process.kernel import (
    MIN_PLOTS_FOR_ALL_COMPONENTS,
    Kernel,
    KernelInputs,
    covariance,
)
from standwise.models.gaussian_process.variances import (
    PRIORS,
    component_matrices,
    sample_of_plots,
    search_variances,
)

EFFECT_PRIOR = (0.02, 1.5)
"""The prior of the species effect's variance, as in ``PRIORS``. It is that of a stand's effect."""
MIX_PRIORS = PRIORS | {"stand": (0.2, 1.5), "short_range": (0.05, 1.5)}
"""Species differ between stands and places far more than amounts do under like canopies."""
MIN_SHARE_SD = 1e-6
"""A mix that varies by less than this among the plots is the same on all of them."""


def with_species_effects(
    processes: Sequence[AttributeProcess],
    by_species: Floats,
    kernel: Kernel,
    plots: KernelInputs,
    seed: int,
) -> list[AttributeProcess]:
    """Return the processes with their species effects, as far as the plots can show any.

    ``by_species`` has a row for each plot, and a column of basal area for each species. An amount
    that is unknown on some plots gets no effect.
    """
    mix = _standardised_mix(by_species)
    if mix is None or len(plots) < MIN_PLOTS_FOR_ALL_COMPONENTS:
        return list(processes)
    sample = sample_of_plots(plots, seed)
    stack = kernel.among(plots.take(sample))
    matrices = component_matrices(kernel.supported_components(plots), stack)
    mix_variances, _ = search_variances(matrices, mix[sample], MIX_PRIORS)

    # A ridge regression on the mix is one more component of the kernel: the mixes' dot product.
    alike_in_mix = mix[sample] @ mix[sample].T
    matrices, priors = matrices | {"species": alike_in_mix}, PRIORS | {"species": EFFECT_PRIOR}

    def with_effect(process: AttributeProcess) -> AttributeProcess:
        detrended = process.detrended[sample]
        variances, _ = search_variances(matrices, detrended, priors, start=process.variances)
        effect_variance = variances.pop("species")
        total_covariance = covariance(variances, stack) + effect_variance * alike_in_mix
        plot_weights = np.linalg.solve(total_covariance, detrended)
        coefficients = effect_variance * mix[sample].T @ plot_weights
        effect = SpeciesEffect(mix @ coefficients, mix_variances, remainder_variances=variances)
        return replace(process, species=effect)

    return [
        with_effect(process) if len(process.rows) == len(plots) else process
        for process in processes
    ]


def _standardised_mix(by_species: Floats) -> Floats | None:
    """Return the plots' shares by species, centred and scaled to a total variance of 1.

    A plot without trees gets the mean shares. The result is None if all plots have the same mix.
    """
    totals = by_species.sum(axis=1)
    has_trees = totals > 0
    if not has_trees.any():
        return None
    shares = by_species[has_trees] / totals[has_trees, None]
    mix = np.zeros(by_species.shape)
    mix[has_trees] = shares - shares.mean(axis=0)
    sd = np.sqrt((mix**2).sum(axis=1).mean())
    return mix / sd if sd > MIN_SHARE_SD else None
