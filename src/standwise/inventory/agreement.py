"""Attributes are modelled apart, and must still describe one set of trees."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from standwise.attributes import Attribute
from standwise.field.attributes import qmd_cm
from standwise.inventory.trios import Trio, column_trios

TOLERANCE = 1e-3
"""Plot columns are rounded."""
GAIN_ROUNDS = 20
TINY = 1e-12
QMD_ERRORS = 2
"""Stems and basal area may imply a QMD this many standard errors from the predicted one."""
STANDARD_TRIO = ("stems", "basal_area", "qmd")


@dataclass(frozen=True)
class Agreement:
    sizes: list[str]
    parts: list[tuple[str, list[str]]]
    """Each whole, with one part that it contains or with several that add up to it."""
    qmd_range: tuple[float, float] | None
    """The plots' least and greatest QMD, if stems and basal area are predicted apart."""
    gains: dict[str, float] | None = None
    """Factors on the parts that add up to a whole, before they are scaled to it."""
    trios: tuple[Trio, ...] = ()
    """Plot columns of QMD, each with its stems and basal area, under any names and units."""
    is_metric: bool = True
    """False if a plot column called ``stems``, ``basal_area`` or ``qmd`` has a unit of its own."""

    @classmethod
    def fit(cls, observed: pd.DataFrame, attributes: Sequence[Attribute], apart: bool) -> Self:
        """Only what holds on every plot counts. Means of real plots are not ``apart``."""
        sizes = [one.name for one in attributes if one.is_size]
        splits: dict[tuple, list[str]] = {}
        parts = [one for one in attributes if apart and one.whole in observed]
        wholes = {one.name: one.whole for one in parts}
        # A whole that is itself a part must be settled before its own parts.
        for one in sorted(parts, key=lambda one: _depth(one.name, wholes)):
            splits.setdefault((one.whole, one.split or one.name), []).append(one.name)
        agreeing, columns = [], dict(zip(observed, observed.to_numpy(float).T, strict=True))
        for (whole, _), names in splits.items():
            total, slack = columns[whole], TOLERANCE * columns[whole]
            if names[1:] and not (abs(sum(columns[name] for name in names) - total) > slack).any():
                agreeing.append((whole, names))
            else:
                within = (name for name in names if not (columns[name] > total + slack).any())
                agreeing += [(whole, [name]) for name in within]
        qmd = pd.Series(dtype=float)
        standard = [one for one in attributes if one.name in STANDARD_TRIO]
        is_metric = all(one.is_converted for one in standard)
        if apart and is_metric and {"stems", "basal_area"} <= set(observed):
            qmd = qmd_cm(observed[observed["basal_area"] > 0]).dropna()
        qmd_range = (float(qmd.min()), float(qmd.max())) if len(qmd) else None
        is_whole_trio = is_metric and len(standard) == len(STANDARD_TRIO)
        others = [one for one in attributes if not (is_whole_trio and one.name == "qmd")]
        trios = tuple(column_trios(observed, others, apart))
        return cls(sizes, agreeing, qmd_range, trios=trios, is_metric=is_metric)

    def trios_among(self, names: Iterable[str]) -> list[Trio]:
        """Return the trios whose stems and basal area are among these attributes."""
        known, trios = set(names), list(self.trios)
        pairs = [(trio.stems, trio.basal_area) for trio in trios]
        if self.is_metric and ("qmd" in known or ("stems", "basal_area") not in pairs):
            trios.insert(0, Trio(*STANDARD_TRIO, qmd_range=self.qmd_range))
        return [trio for trio in trios if {trio.stems, trio.basal_area} <= known]

    @property
    def splits(self) -> list[tuple[str, list[str]]]:
        return [(whole, names) for whole, names in self.parts if names[1:]]

    def with_gains(self, predicted: pd.DataFrame) -> Self:
        """From the estimator's predictions of plots.

        Parts overshoot their whole most where it is small, so scaling alone takes from the species
        of young stands. The factors that would leave each part its share of the plots overdo it on
        other ground, being fitted to these, so their square roots are kept.
        """
        gains: dict[str, float] = {}
        for whole, names in self.splits:
            parts, total = (
                predicted[names].fillna(0).to_numpy(),
                predicted[whole].fillna(0).to_numpy(),
            )
            factors, shares = np.ones(len(names)), parts.sum(axis=0) / max(parts.sum(), TINY)
            for _ in range(GAIN_ROUNDS):
                reached = total / np.maximum(parts @ factors, TINY) @ parts * factors
                factors *= (shares * total.sum() + TINY) / (reached + TINY)
            gains |= dict(zip(names, np.sqrt(factors.clip(0.5, 2)).tolist(), strict=True))
        return replace(self, gains=gains)

    def gained(self, mean: pd.DataFrame) -> pd.DataFrame:
        return mean * [self.gains.get(name, 1.0) for name in mean] if self.gains else mean

    def plausible(self, mean: pd.DataFrame, se: pd.DataFrame) -> pd.DataFrame:
        """Separate models can give basal area with hardly any stems, or stems with no basal area.

        Their ratio must be a believable diameter. Stems give way, being the less well known.
        """
        for trio in self.trios_among(mean):
            mean = _with_believable_stems(trio, mean, se)
        return mean

    def applied(self, values: pd.DataFrame) -> pd.DataFrame:
        """Parts fit within their whole, QMD follows from it, and without trees there is no size."""
        table, place = values.to_numpy(float, copy=True), values.columns.get_loc
        for whole, names in self.parts:
            total, columns = table[:, place(whole)], list(map(place, names))
            predicted = np.nansum(table[:, columns], axis=1)
            factor = total / np.where(predicted > 0, predicted, np.nan)
            factor = np.nan_to_num(factor if names[1:] else np.minimum(factor, 1), nan=1.0)
            parts = table[:, columns] * factor[:, None]
            if names[1:]:
                parts[:, -1] = np.where(parts.sum(axis=1) == 0, total, parts[:, -1])
            table[:, columns] = parts
        for trio in self.trios_among(values):
            if trio.qmd in values:
                stems, basal_area = table[:, place(trio.stems)], table[:, place(trio.basal_area)]
                table[:, place(trio.qmd)] = trio.diameter(stems, basal_area)
        if "basal_area" in values and (is_bare := table[:, place("basal_area")] <= 0).any():
            table[np.ix_(is_bare, values.columns.isin(self.sizes))] = np.nan
        return pd.DataFrame(table, values.index, values.columns, copy=False)


def _with_believable_stems(trio: Trio, mean: pd.DataFrame, se: pd.DataFrame) -> pd.DataFrame:
    if trio.qmd_range is None:
        return mean
    thinnest, thickest = trio.qmd_range
    stems = mean[trio.stems].to_numpy()
    basal_area = np.fmax(mean[trio.basal_area].to_numpy(), stems * trio.basal_area_of_one(thinnest))
    if trio.qmd in mean:
        qmd, margin = mean[trio.qmd].to_numpy(), QMD_ERRORS * se[trio.qmd].to_numpy()
        thinnest, thickest = (np.clip(qmd + sign * margin, *trio.qmd_range) for sign in (-1, 1))
    fewest, most = (basal_area / trio.basal_area_of_one(size) for size in (thickest, thinnest))
    stems = np.fmin(np.fmax(stems, fewest), most)
    return mean.assign(**{trio.basal_area: basal_area, trio.stems: stems})


def _depth(name: str | None, wholes: Mapping[str, str | None]) -> int:
    return 1 + _depth(wholes[name], wholes) if name and name in wholes else 0
