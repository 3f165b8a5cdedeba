"""The plots that may donate, the rules on who may donate to whom, and the search among them.

A *target* is a plot or cell to be predicted. A plot *donates* to it by being one of its k nearest
in the space of the predictors. A *stratum* is a class of forest that keeps to its own plots.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.models.frame import Floats, Indices, positions, predictor_values, predictors_of
from standwise.models.neighbours.compiled import smallest_in_rows, squared_distances
from standwise.models.neighbours.forest import ForestDistance
from standwise.models.neighbours.projections import DistanceFiller, ProjectedDistance

MIN_STRATUM_PLOTS = 10
"""A stratum with fewer plots than this draws on all plots (Strunk et al. 2017)."""
TARGETS_PER_CHUNK = 16_384
"""The rows that a thread searches at a time, which bounds memory."""
DISTANCES_PER_BATCH = 400_000
"""The distances that are held at once: few enough to stay in the processor's cache."""
MAX_NAMED_STRATA = 10
"""A note names no more strata than this."""

Flags = NDArray[np.bool_]


class Exclusion(NamedTuple):
    """Labels that bar some donations: a plot may not donate to a target with the same label."""

    target_labels: NDArray
    plot_labels: NDArray


@dataclass(frozen=True)
class DonorPool:
    """The plots that may donate, with a fitted distance and any strata or search radius.

    Each array has a row for each plot. Of plots that are equally near, the earlier one donates.
    """

    predictors: Floats
    distance: ProjectedDistance | ForestDistance
    strata: NDArray[np.object_] | None = None
    xy: Floats | None = None
    radius: float | None = None

    def search(
        self, targets: pd.DataFrame, k: int, exclusion: Exclusion | None = None
    ) -> tuple[Indices, Floats]:
        """Return the rows of each target's k nearest plots, and their distances.

        Both are targets by k. If a target has fewer than k eligible plots, the spare places repeat
        the nearest, at an infinite distance.
        """
        predictors = predictor_values(predictors_of(targets))
        eligible = self._eligibility(targets, exclusion)
        donors, squares = np.empty((len(targets), k), np.int64), np.empty((len(targets), k))
        batch_size = max(1, DISTANCES_PER_BATCH // len(self.predictors))
        scratch = np.empty((min(batch_size, len(targets)), len(self.predictors)))
        for start in range(0, len(targets), batch_size):
            rows = slice(start, start + batch_size)
            batch = scratch[: len(donors[rows])]
            self._fill_squared_distances(predictors[rows], batch)
            if eligible is not None:
                np.putmask(batch, ~eligible(rows), np.inf)
            smallest_in_rows(batch, donors[rows], squares[rows])
        if eligible is not None:
            donors = np.where(np.isinf(squares), donors[:, :1], donors)
        return donors, np.sqrt(squares)

    def diagnostics(self, targets: pd.DataFrame) -> dict[str, Flags]:
        """Flag the targets that cannot keep to a stratum or the radius.

        Each key is a phrase to follow "N cells" in a note.
        """
        flags = {}
        if self.strata is not None:
            known = sorted(set(self.strata) - {""})
            listed = ", ".join(known[:MAX_NAMED_STRATA])
            if len(known) > MAX_NAMED_STRATA:
                listed += " and others"
            phrase = f"are in none of the plots' strata ({listed}), and drew on all plots"
            flags[phrase] = ~pd.Index(stratum_names(targets), object).isin(known)
        if self.radius:
            phrase = f"have no plot within {self.radius:g} m, and were searched without the radius"
            nearest, _ = KDTree(self.xy).query(positions_for_radius(self.radius, targets))
            flags[phrase] = nearest > self.radius
        return flags

    def describe_rules(self) -> list[str]:
        """Return sentences for the report on how strata and the radius limit the donors."""
        sentences = []
        if self.strata is not None:
            sentences.append(
                f"Strata with {MIN_STRATUM_PLOTS} plots or more "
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
        return sorted(name for name, count in counts.items() if name and count >= MIN_STRATUM_PLOTS)

    @cached_property
    def _fill_squared_distances(self) -> DistanceFiller:
        return self.distance.to_donors(self.predictors)

    def _eligibility(
        self, targets: pd.DataFrame, exclusion: Exclusion | None
    ) -> Callable[[slice], Flags] | None:
        """Return a function that flags the plots that may donate, or None if all may.

        The function takes a slice of the targets, and returns those targets by plots.
        """
        large_strata = self._large_strata
        if not (large_strata or exclusion or self.radius):
            return None
        if large_strata:
            names = pd.Index(large_strata, object)
            # Any stratum but the large ones gets -1. Among the plots it is changed to -2, so that
            # a target in such a stratum matches no plot, and falls back on all of them.
            target_strata = names.get_indexer(stratum_names(targets))
            plot_strata = names.get_indexer(self.strata)
            plot_strata[plot_strata < 0] = -2
        xy = positions_for_radius(self.radius, targets)

        def eligible(rows: slice) -> Flags:
            target_count = len(range(len(targets))[rows])
            may_donate = np.ones((target_count, len(self.predictors)), bool)
            if exclusion:
                may_donate = exclusion.target_labels[rows, None] != exclusion.plot_labels
            if large_strata:
                is_in_stratum = target_strata[rows, None] == plot_strata
                may_donate = _apply_rule(may_donate, is_in_stratum, min_donors=MIN_STRATUM_PLOTS)
            if self.radius and xy is not None and self.xy is not None:
                squares = np.empty(may_donate.shape)
                squared_distances(xy[rows], np.ascontiguousarray(self.xy.T), squares)
                may_donate = _apply_rule(may_donate, squares <= self.radius**2, min_donors=1)
            return may_donate

        return eligible


def _apply_rule(may_donate: Flags, rule: Flags, min_donors: int) -> Flags:
    """Return ``may_donate`` narrowed by a rule, for the targets that it leaves enough donors."""
    narrowed = may_donate & rule
    too_few = narrowed.sum(axis=1, dtype=np.int32) < min_donors
    narrowed[too_few] = may_donate[too_few]
    return narrowed


def positions_for_radius(radius: float | None, X: pd.DataFrame) -> Floats | None:
    """Return the positions that a search radius needs, or None if there is no radius."""
    if radius is None:
        return None
    xy = positions(X)
    if xy is None or not np.isfinite(xy).all():
        raise InputError(
            f"A search radius ({radius:g}) needs the x and y of every plot and target. "
            "Give the coordinates, or remove the radius."
        )
    return xy


def stratum_names(X: pd.DataFrame) -> NDArray[np.object_]:
    """Return each row's stratum as text, which is empty where it is missing.

    A spreadsheet's 1.0 and a polygon's 1 both become "1", so that they match.
    """
    if "stratum" not in X:
        return np.full(len(X), "", object)
    codes, labels = pd.factorize(X["stratum"])
    names = [
        str(int(label)) if isinstance(label, float) and label.is_integer() else str(label).strip()
        for label in labels.tolist()
    ]
    return np.array([*names, ""], object)[codes]  # a missing label has the code -1, and so gets ""


def id_order(ids: pd.Index | NDArray) -> Indices:
    """Return the order that sorts the ids. Digits count by their value, so P9 comes before P10."""
    if ids.dtype.kind in "iuf":
        return np.argsort(np.asarray(ids), kind="stable")
    keys = [_natural_key(str(name)) for name in ids.tolist()]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


@lru_cache(maxsize=8192)
def _natural_key(name: str) -> tuple[list[Any], str]:
    """Return a sort key in which each run of digits is a number."""
    parts = re.split(r"([0-9]+)", name)  # the runs of digits are at the odd places
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
