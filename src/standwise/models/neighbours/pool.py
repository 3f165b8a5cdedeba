"""The plots that may donate, the rules on who may donate to whom, and the search among them."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.models.frame import Floats, Indices, positions, predictor_values, predictors_of
from standwise.models.neighbours.compiled import smallest_in_rows, squared_distances
from standwise.models.neighbours.forest import ForestDistance
from standwise.models.neighbours.projections import ProjectedDistance, Ruler

SMALL_STRATUM = 10
"""A stratum with fewer plots than this draws on all plots (Strunk et al. 2017)."""
TARGETS_PER_CHUNK = 16_384
"""The rows that a thread searches at a time, which bounds memory."""
BLOCK_DISTANCES = 400_000

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class DonorPool:
    """Plots and a fitted distance. Of plots that are equally near, the earlier donates."""

    predictors: Floats
    distance: ProjectedDistance | ForestDistance
    strata: NDArray[np.object_] | None = None
    xy: Floats | None = None
    radius: float | None = None

    def search(
        self, targets: pd.DataFrame, k: int, unlike: tuple[NDArray, NDArray] | None = None
    ) -> tuple[Indices, Floats]:
        """Each target's k nearest plots, and their distances.

        ``unlike`` has a label for each target and for each plot: equal labels bar a donation.
        """
        predictors = predictor_values(predictors_of(targets))
        allowed = self._allowed(targets, unlike)
        columns, squares = np.empty((len(targets), k), np.int64), np.empty((len(targets), k))
        step = max(1, BLOCK_DISTANCES // len(self.predictors))
        scratch = np.empty((min(step, len(targets)), len(self.predictors)))
        for start in range(0, len(targets), step):
            rows = slice(start, start + step)
            block = scratch[: len(columns[rows])]
            self._ruler(predictors[rows], block)
            if allowed is not None:
                np.putmask(block, ~allowed(rows), np.inf)
            smallest_in_rows(block, columns[rows], squares[rows])
        if allowed is not None:
            columns = np.where(np.isinf(squares), columns[:, :1], columns)
        return columns, np.sqrt(squares)

    def diagnostics(self, targets: pd.DataFrame) -> dict[str, Flags]:
        doubts = {}
        if self.strata is not None:
            known = sorted(set(self.strata) - {""})
            listed = ", ".join(known[:10]) + (" and others" if known[10:] else "")
            words = f"are in none of the plots' strata ({listed}), and drew on all plots"
            doubts[words] = ~pd.Index(stratum_names(targets), object).isin(known)
        if self.radius:
            words = f"have no plot within {self.radius:g} m, and were searched without the radius"
            nearest = KDTree(self.xy).query(positions_for(self.radius, targets))[0]
            doubts[words] = nearest > self.radius
        return doubts

    def rules(self) -> list[str]:
        """Sentences on who may donate to whom."""
        sentences = []
        if self.strata is not None:
            sentences.append(
                f"Strata with {SMALL_STRATUM} plots or more "
                f"({', '.join(self._large_strata) or 'there is none'}) draw on their own plots, "
                "and any other on all plots."
            )
        if self.radius:
            sentences.append(
                f"Donors lie within {self.radius:g} m, unless no plot that may donate is so near."
            )
        return sentences

    @cached_property
    def _large_strata(self) -> list[str]:
        """The strata that have enough plots to keep to themselves."""
        counts = Counter(() if self.strata is None else self.strata)
        return sorted(name for name, count in counts.items() if name and count >= SMALL_STRATUM)

    @cached_property
    def _ruler(self) -> Ruler:
        return self.distance.ruler(self.predictors)

    def _allowed(
        self, targets: pd.DataFrame, unlike: tuple[NDArray, NDArray] | None
    ) -> Callable[[slice], Flags] | None:
        """Which plots may donate to some rows of the targets, or None if all may."""
        large = self._large_strata
        if not (large or unlike or self.radius):
            return None
        if large:
            names = pd.Index(large, object)
            own, theirs = map(names.get_indexer, (stratum_names(targets), self.strata))
            theirs[theirs < 0] = -2
        xy = positions_for(self.radius, targets)

        def allowed(rows: slice) -> Flags:
            may = np.ones((len(range(len(targets))[rows]), len(self.predictors)), bool)
            if unlike:
                may = unlike[0][rows, None] != unlike[1]
            if large:
                may = _narrowed(may, own[rows, None] == theirs, SMALL_STRATUM)
            if self.radius and xy is not None and self.xy is not None:
                squares = np.empty(may.shape)
                squared_distances(xy[rows], np.ascontiguousarray(self.xy.T), squares)
                may = _narrowed(may, squares <= self.radius**2, 1)
            return may

        return allowed


def _narrowed(may: Flags, rule: Flags, least: int) -> Flags:
    """Apply a rule to the targets that it leaves at least so many donors."""
    narrow = may & rule
    too_few = narrow.sum(axis=1, dtype=np.int32) < least
    narrow[too_few] = may[too_few]
    return narrow


def positions_for(radius: float | None, X: pd.DataFrame) -> Floats | None:
    if radius is None:
        return None
    if (xy := positions(X)) is None or not np.isfinite(xy).all():
        raise InputError(
            f"A search radius ({radius:g}) needs the x and y of every plot and target. "
            "Give the coordinates, or remove the radius."
        )
    return xy


def stratum_names(X: pd.DataFrame) -> NDArray[np.object_]:
    """Strata as text, empty where missing. The number 1.0 in a sheet is the 1 of a polygon."""
    if "stratum" not in X:
        return np.full(len(X), "", object)
    codes, labels = pd.factorize(X["stratum"])
    names = [
        str(int(label)) if isinstance(label, float) and label.is_integer() else str(label).strip()
        for label in labels.tolist()
    ]
    return np.array([*names, ""], object)[codes]


def id_order(ids: pd.Index | NDArray) -> Indices:
    """Positions from the lowest id to the highest. Digits count by value: P9 is below P10."""
    if ids.dtype.kind in "iuf":
        return np.argsort(np.asarray(ids), kind="stable")
    keys = [_natural_key(str(name)) for name in ids.tolist()]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


@lru_cache(maxsize=8192)
def _natural_key(name: str) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
