"""The model of one attribute."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrmm

from standwise.models.auto.scale import POWERS, Scale
from standwise.models.auto.terms import Floats, Places, Terms
from standwise.models.auto.variances import MEAN_VARIANCE, fit_variances, sample_of_plots, whitener

FEWEST_PLOTS = 5
ROOT_PREFERENCE = 4.0
"""Another scale must beat square roots by this much deviance, about a test at 5%."""


@dataclass(frozen=True)
class Constant:
    """An attribute that does not vary, or is known on too few plots to fit anything."""

    plots: int
    mean: float | None
    sd: float | None


@dataclass(frozen=True)
class Fitted:
    rows: list[int]
    """The plots on which the attribute is known."""
    values: list[float]
    scale: Scale
    variances: dict[str, float]
    ratio: float = 1.0
    """Makes the held-out predictions add up to the observations."""
    se_factor: float = 1.0
    """Makes the held-out errors as large as their standard errors say."""

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return cls(**{**state, "scale": Scale(**state["scale"])})


def model_to_dict(model: Constant | Fitted) -> dict[str, Any]:
    return asdict(model)


def model_from_dict(state: dict[str, Any]) -> Constant | Fitted:
    return Fitted.from_dict(state) if "scale" in state else Constant(**state)


class Kriging:
    """A fitted model, solved against its plots and ready to predict."""

    def __init__(self, model: Fitted, terms: Terms, plots: Places) -> None:
        self.model, self.terms = model, terms
        self.rows = slice(None) if len(model.rows) == len(plots) else np.array(model.rows)
        known = plots.take(self.rows)
        self.white = whitener(self.covariance({n: terms.among(n, known) for n in model.variances}))
        self.solved = self.white.T @ (self.white @ model.scale.forward(np.array(model.values)))

    def covariance(self, likenesses: dict[str, Floats]) -> Floats:
        total = np.full_like(next(iter(likenesses.values())), MEAN_VARIANCE)
        for name in (name for name in self.model.variances if name in likenesses):
            total += self.model.variances[name] * likenesses[name]
        return total

    def explained(self, with_plots: Floats) -> Floats:
        """A column for each unit. Their products are the covariance that the plots take away."""
        return dtrmm(1.0, self.white, with_plots.T, lower=1)

    def predict(self, places: Places, likenesses: dict[str, Floats]) -> tuple[Floats, Floats]:
        """``likenesses`` are those of the places to all plots."""
        with_plots = self.covariance(likenesses)[:, self.rows]
        own = self.covariance({n: self.terms.own_likeness(n, places) for n in self.model.variances})
        explained = self.explained(with_plots)
        variance = np.maximum(own - np.einsum("ij,ij->j", explained, explained), 0)
        mean, se = self.model.scale.back(with_plots @ self.solved, variance)
        return mean * self.model.ratio, se * self.model.se_factor

    def held_out(self, groups: NDArray | None) -> tuple[Floats, Floats]:
        """Each plot predicted without it or its group, with the variances kept (Dubrule 1983)."""
        variance = 1 / np.einsum("ij,ij->j", self.white, self.white)
        error = variance * self.solved
        if groups is not None:
            for group in np.flatnonzero(np.bincount(groups) > 1):
                members = np.flatnonzero(groups == group)
                covariance = np.linalg.inv(self.white[:, members].T @ self.white[:, members])
                error[members] = covariance @ self.solved[members]
                variance[members] = covariance.diagonal()
        scale = self.model.scale
        return scale.back(scale.forward(np.array(self.model.values)) - error, variance)


def fit_attribute(
    column: Floats, terms: Terms, plots: Places, groups: NDArray | None, seed: int
) -> Constant | Fitted:
    """``groups`` numbers the plots' groups from zero."""
    rows = np.flatnonzero(np.isfinite(column))
    values = column[rows]
    if len(rows) < FEWEST_PLOTS or np.ptp(values) <= 1e-9 * np.abs(values).max():
        mean = float(values.mean()) if len(rows) else None
        return Constant(len(rows), mean, float(values.std(ddof=1)) if len(rows) > 1 else None)
    scale, variances = _choose_scale(values, terms, plots.take(rows), seed)
    model = Fitted(rows.tolist(), values.tolist(), scale, variances)
    return _calibrate(Kriging(model, terms, plots), None if groups is None else groups[rows])


def _choose_scale(
    values: Floats, terms: Terms, plots: Places, seed: int
) -> tuple[Scale, dict[str, float]]:
    """Box and Cox's choice: the power under which the attribute's own values are most probable."""
    names = [*terms.names(plots), "noise"]
    sample = sample_of_plots(len(values), seed)
    likenesses = np.array([terms.among(name, plots.take(sample)) for name in names])
    trials, variances = [], None
    for power in POWERS if values.min() >= 0 else [1.0]:
        scale = Scale.fit(values, power)
        variances, score = fit_variances(
            names, likenesses, scale.forward(values[sample]), variances
        )
        score += 2 * np.log(scale.slope(values[sample])).sum() - ROOT_PREFERENCE * (power == 0.5)
        trials.append((score, scale, dict(zip(names, variances.tolist(), strict=True))))
    return min(trials, key=lambda trial: trial[0])[1:]


def _calibrate(kriging: Kriging, groups: NDArray | None) -> Fitted:
    model, values = kriging.model, np.array(kriging.model.values)
    mean, se = kriging.held_out(None)
    ratio = 1.0 if model.scale.least < 0 else float(values.sum() / mean.sum())
    if groups is not None and np.ptp(groups):
        mean, se = kriging.held_out(groups)
    errors = np.abs(ratio * mean - values) / np.maximum(se, 1e-9 * values.std())
    # These errors are a little too small, for the variances, scale and ratio were fitted to them.
    optimism = 1 + (len(model.variances) + 2) / len(values)
    return replace(model, ratio=ratio, se_factor=float(np.sqrt(optimism * np.mean(errors**2))))
