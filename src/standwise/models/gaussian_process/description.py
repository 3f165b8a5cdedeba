"""Describe what the default model chose, in sentences for the report."""

import numpy as np

from standwise.models.gaussian_process.attribute import MIN_PLOTS, AttributeMean, AttributeProcess
from standwise.models.gaussian_process.baseline import Baseline
from standwise.models.gaussian_process.kernel import (
    MIN_PLOTS_FOR_ALL_COMPONENTS,
    MIN_PLOTS_PER_PREDICTOR,
    Kernel,
    KernelInputs,
    covariance,
)
from standwise.models.gaussian_process.transform import POWERS
from standwise.models.kriging import Kriging

SOURCES_OF_VARIATION = {
    "cover and height": ("trend",),
    "the predictors": ("linear", "matern"),
    "terrain": ("terrain",),
    "the covariates": ("covariates", "interaction"),
    "location": ("short_range", "long_range"),
    "the stand": ("stand",),
    "nothing known": ("noise",),
}
"""The report's words for the trend, and for groups of kernel components."""
PREDICTORS_NAMED = 3
"""How many of the predictors with the steepest slopes are named."""
MAX_PLOTS_DESCRIBED = 1000
"""Shares and slopes are worked out from an even sample of at most this many plots."""


def describe_models(
    models: dict[str, AttributeMean | AttributeProcess],
    baselines: dict[str, Baseline],
    kernel: Kernel,
    plots: KernelInputs,
) -> list[str]:
    """Return an overview of the kernel, and then a few sentences on each attribute's model."""
    processes = [model for model in models.values() if isinstance(model, AttributeProcess)]
    sentences = [_describe_kernel(kernel, plots)] if processes else []
    if any(len(process.rows) < MIN_PLOTS_FOR_ALL_COMPONENTS for process in processes):
        sentences.append(
            f"Under {MIN_PLOTS_FOR_ALL_COMPONENTS} plots are too few for the full procedure. A "
            "simpler model is then used, with no terrain if there are other predictors, and a "
            f"curve only if there are {MIN_PLOTS_PER_PREDICTOR} plots for each predictor."
        )
    if any(process.species for process in processes):
        sentences.append(
            "The plots also show what each species adds to an amount under the same canopy. That "
            "is carried to each cell by the species on the plots nearby and in its stand."
        )
    if baselines:
        sentences.append(
            "Each amount also has a baseline, which is in proportion to the cover and grows with "
            "the height of the canopy. It limits the prediction where the canopy is more open than "
            "on most plots, or too low to hold much of the amount."
        )
    for name, model in models.items():
        if isinstance(model, AttributeMean):
            sentences.append(_describe_mean(name, model))
        else:
            sentence = _describe_process(name, model, kernel, plots)
            if name in baselines and (weight := baselines[name].weight) >= 0.005:
                sentence += f" Its baseline has a weight of {weight:.0%} among ordinary canopies."
            sentences.append(sentence)
    return sentences


def _describe_kernel(kernel: Kernel, plots: KernelInputs) -> str:
    components = kernel.supported_components(plots)
    ranges = " and ".join(f"{range_m:,.0f}" for range_m in kernel.ranges_m.values())
    count = len(kernel.canopy_predictors)
    if "terrain" in components:
        count += len(kernel.terrain_predictors)
    predictors = "one predictor" if count == 1 else f"{count} predictors"
    is_present = {
        "a mean": True,
        f"a ridge regression on {predictors}, held near the plots' range": count > 0,
        "a smooth curve through plots with like predictors": "matern" in components,
        "terrain as a part of that curve": kernel.terrain_weight > 0,
        "a regression on the covariates, weighed apart from the rest": "covariates" in components,
        f"spatial terms with ranges of {ranges} m": bool(ranges),
        "an effect of the stand": "stand" in components,
    }
    parts = "; ".join(words for words in is_present if is_present[words])
    return (
        f"Each attribute is a Gaussian process, the sum of: {parts}. The plots decide the weight "
        "of each part, by restricted maximum likelihood."
    )


def _describe_mean(name: str, model: AttributeMean) -> str:
    if model.plot_count == 0:
        return f"{name} is known on no plot, so it is not predicted."
    if model.plot_count < MIN_PLOTS:
        return (
            f"{name} is known on too few plots for a regression ({model.plot_count}, under "
            f"{MIN_PLOTS}), so the simpler model of their mean is used."
        )
    return f"{name} is the same on all plots, so it is predicted as that value."


def _describe_process(
    name: str, process: AttributeProcess, kernel: Kernel, plots: KernelInputs
) -> str:
    sample = slice(None, None, int(np.ceil(len(process.rows) / MAX_PLOTS_DESCRIBED)))
    known = plots.take(process.rows[sample])
    values, detrended = process.transform.forward(process.values[sample]), process.detrended[sample]
    stack = kernel.among(known)
    plot_weights = Kriging(covariance(process.variances, stack), detrended).solved
    products = dict(zip(kernel.components, stack @ plot_weights @ values, strict=True))
    parts = {name: variance * products[name] for name, variance in process.variances.items()}
    if process.trend:
        parts["trend"] = process.trend.values[sample] @ values
    shares = _shares_of_variation(parts)
    sources = ", ".join(f"{source} ({share:.0%})" for source, share in shares.items())
    sentence = (
        f"{name} is fitted to {len(process.rows):,} plots on {POWERS[process.transform.power]}. "
        f"Its variation on them is put down to {sources}."
    )
    if "linear" in process.variances:
        slopes = known.canopy.T @ plot_weights
        leading = np.argsort(-np.abs(slopes), kind="stable")[:PREDICTORS_NAMED]
        named = [
            f"{kernel.canopy_predictors[column]} ({'+' if slopes[column] > 0 else '−'})"
            for column in leading
        ]
        sentence += f" The regression leans most on {', '.join(named)}."
    if len(known) < MIN_PLOTS_FOR_ALL_COMPONENTS:
        sentence += " This is the simpler model."
    return sentence


def _shares_of_variation(parts: dict[str, float]) -> dict[str, float]:
    """Return each source's share of the attribute's variation among the plots.

    The plots' values are the sum of the fitted components, so the components' covariances with the
    values add up to their variance. ``parts`` has those covariances.
    """
    by_source = {
        source: max(0.0, sum(parts.get(name, 0.0) for name in components))
        for source, components in SOURCES_OF_VARIATION.items()
        if any(name in parts for name in components)
    }
    return {source: part / sum(by_source.values()) for source, part in by_source.items()}
