"""What the default model chose, in sentences for the report."""

import numpy as np

from standwise.models.auto.attribute import FEWEST_PLOTS, Constant, MixedModel
from standwise.models.auto.scale import POWERS
from standwise.models.auto.terms import (
    PLOTS_FOR_ALL_TERMS,
    PLOTS_PER_PREDICTOR,
    Places,
    Terms,
    covariance,
)
from standwise.models.kriging import Kriging

SOURCES = {
    "the predictors": ("linear", "matern"),
    "terrain": ("terrain",),
    "the covariates": ("covariates", "interaction"),
    "location": ("short_range", "long_range"),
    "the stand": ("stand",),
    "nothing known": ("noise",),
}
PREDICTORS_NAMED = 3
PLOTS_DESCRIBED = 1000


def describe_models(
    models: dict[str, Constant | MixedModel], terms: Terms, plots: Places
) -> list[str]:
    counts = [len(model.rows) for model in models.values() if isinstance(model, MixedModel)]
    overview = [_overview(terms, plots)] if counts else []
    if any(count < PLOTS_FOR_ALL_TERMS for count in counts):
        overview.append(
            f"Under {PLOTS_FOR_ALL_TERMS} plots are too few for the full procedure. A simpler "
            "model is then used, with no terrain if there are other predictors, and a curve only "
            f"if there are {PLOTS_PER_PREDICTOR} plots for each predictor."
        )
    return overview + [
        _constant(name, model)
        if isinstance(model, Constant)
        else _fitted(name, model, terms, plots)
        for name, model in models.items()
    ]


def _overview(terms: Terms, plots: Places) -> str:
    names = terms.names(plots)
    ranges = " and ".join(f"{range_m:,.0f}" for range_m in terms.ranges_m.values())
    used = len(terms.canopy) + len(terms.terrain) * ("terrain" in names)
    predictors = "one predictor" if used == 1 else f"{used} predictors"
    parts = {
        f"a ridge regression on {predictors}, held near the plots' range": used,
        "a smooth curve through plots with like predictors": "matern" in names,
        "a regression on the covariates, weighed apart from the rest": "covariates" in names,
        f"spatial terms with ranges of {ranges} m": ranges,
        "an effect of the stand": "stand" in names,
    }
    chosen = "; ".join(["a mean", *(words for words, present in parts.items() if present)])
    return (
        f"Each attribute is the sum of: {chosen}. The plots decide the weight of each part, by "
        "restricted maximum likelihood."
    )


def _constant(name: str, model: Constant) -> str:
    if model.plots == 0:
        return f"{name} is known on no plot, so it is not predicted."
    if model.plots < FEWEST_PLOTS:
        return (
            f"{name} is known on too few plots for a regression ({model.plots}, under "
            f"{FEWEST_PLOTS}), so the simpler model of their mean is used."
        )
    return f"{name} is the same on all plots, so it is predicted as that value."


def _fitted(name: str, model: MixedModel, terms: Terms, plots: Places) -> str:
    some = slice(None, None, -(-len(model.rows) // PLOTS_DESCRIBED))
    known, values = plots.take(model.rows[some]), model.scale.forward(model.values[some])
    among = terms.among(known)
    solved = Kriging(covariance(model.variances, among), values).solved
    shares = _shares(model, dict(zip(terms.layers, among @ solved @ values, strict=True)))
    sources = ", ".join(f"{source} ({share:.0%})" for source, share in shares.items())
    sentence = (
        f"{name} is fitted to {len(model.rows):,} plots on {POWERS[model.scale.power]}. Its "
        f"variation on them is put down to {sources}."
    )
    if "linear" in model.variances:
        slopes = known.canopy.T @ solved
        leading = np.argsort(-np.abs(slopes), kind="stable")[:PREDICTORS_NAMED]
        named = (f"{terms.canopy[i]} ({'+' if slopes[i] > 0 else '−'})" for i in leading)
        sentence += f" The regression leans most on {', '.join(named)}."
    if len(known) < PLOTS_FOR_ALL_TERMS:
        sentence += " This is the simpler model."
    return sentence


def _shares(model: MixedModel, products: dict[str, float]) -> dict[str, float]:
    """The plots' values are the sum of the fitted terms, so their covariances with it add up."""
    parts = {term: variance * products[term] for term, variance in model.variances.items()}
    shares = {
        source: max(0.0, sum(parts.get(term, 0.0) for term in names))
        for source, names in SOURCES.items()
        if any(term in parts for term in names)
    }
    return {source: share / sum(shares.values()) for source, share in shares.items()}
