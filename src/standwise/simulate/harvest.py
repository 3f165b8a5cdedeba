"""Thinnings and clearcuts of a simulated forest: where and when they are, and what they take."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.simulate.forest import MIN_TALLIED_DBH_CM, Cut, Forest

THINNINGS = ("random", "below", "above", "rows")
_MIN_THINNED_HEIGHT_M = 12
"""Stands with a lower top height are never cut."""
_PART_SHARES = (0.35, 0.7)
"""The range of the share of a stand's width that a clearcut of only a part of it takes."""
_STRIP_WIDTH_M = 4
_MARKING_SD = 0.25
"""How loosely a thinning from below or above follows size, on the scale of the log of diameter."""


@dataclass(frozen=True)
class Harvest:
    """The cutting during a period of growth. No stand is cut twice in it."""

    thinned_share: float = 0.25
    """The share of the stands that are thinned."""
    removed_share: float = 1 / 3
    """The share of a stand's basal area that a thinning takes."""
    thinning: str = "mixed"
    """``random``, from ``below``, from ``above``, in ``rows``, or ``mixed`` for each in turn."""
    clearcut_share: float = 0.1
    """The share of the stands that have a clearcut. They are drawn from the taller stands."""
    part_share: float = 0.5
    """The share of the clearcuts that take only a part of their stand."""
    year: int | None = None
    """The year of the period, from 1, at whose end all is cut. By default each cut has its own."""

    def __post_init__(self) -> None:
        for name in ("thinned_share", "removed_share", "clearcut_share", "part_share"):
            share = getattr(self, name)
            if not 0 <= share <= 1:
                raise InputError(f"The harvest's {name} is {share}, but it must be from 0 to 1.")
        if self.thinning not in (*THINNINGS, "mixed"):
            raise InputError(
                f"The harvest's thinning is {self.thinning!r}, but it must be "
                f"{', '.join(THINNINGS)} or mixed."
            )


def plan_cuts(forest: Forest, years: int, harvest: Harvest) -> list[Cut]:
    """Choose the stands that are cut in the next years, and the kind, land and year of each cut."""
    if harvest.year is not None and not 1 <= harvest.year <= max(years, 1):
        raise InputError(f"The harvest's year is {harvest.year}, but it must be from 1 to {years}.")
    random = forest.scenario.random("harvest", forest.years)
    stands = forest.stands
    top_height = stands["top_height_m"].to_numpy()
    tallest_first = np.argsort(-top_height)[: np.sum(top_height >= _MIN_THINNED_HEIGHT_M)]
    clearcut_count = round(harvest.clearcut_share * len(stands))
    mature = tallest_first[: max(len(tallest_first) // 2, clearcut_count)]
    cleared = random.permutation(mature)[:clearcut_count]
    others = random.permutation(np.setdiff1d(tallest_first, cleared))
    thinned = others[: round(harvest.thinned_share * len(stands))]
    kinds = random.permutation(THINNINGS) if harvest.thinning == "mixed" else [harvest.thinning]
    methods = ["clearcut"] * len(cleared) + np.resize(kinds, len(thinned)).tolist()

    cuts = []
    for number, (stand, method) in enumerate(zip([*cleared, *thinned], methods, strict=True)):
        outline = stands["outline"].iloc[stand]
        if number < round(harvest.part_share * len(cleared)):
            outline = _one_side(random, outline)
        drawn_year = int(random.integers(max(years, 1))) + 1
        year = forest.years + min(harvest.year or drawn_year, years)
        share = 1.0 if method == "clearcut" else harvest.removed_share
        cuts.append(Cut(int(stand), method, share, year, outline))
    return cuts


def marked_trees(random: np.random.Generator, trees: pd.DataFrame, cut: Cut) -> pd.Index:
    """Return the ids of the trees that a cut takes.

    A clearcut or a strip takes every tree. Other thinnings take only live trees of tally size.
    """
    trees = trees[trees["stand"] == cut.stand]
    if cut.method == "clearcut":
        return trees.index[shapely.contains_xy(cut.outline, trees["x"], trees["y"])]
    if cut.method == "rows":
        across = trees[["x", "y"]].to_numpy() @ _random_direction(random)
        # One strip and the trees up to the next are as wide as the strip divided by the share.
        return trees.index[across * cut.share / _STRIP_WIDTH_M % 1 < cut.share]
    trees = trees[trees["live"] & (trees["dbh_cm"] >= MIN_TALLIED_DBH_CM)]
    dbh = trees["dbh_cm"].to_numpy()
    size_weight = {"below": 1, "random": 0, "above": -1}[cut.method]
    order = np.argsort(random.normal(size_weight * np.log(dbh), _MARKING_SD))
    taken_so_far = np.cumsum(dbh[order] ** 2)
    return trees.index[order[taken_so_far <= cut.share * np.sum(dbh**2)]]


def _one_side(random: np.random.Generator, outline: shapely.Geometry) -> shapely.Geometry:
    """Return the part of a stand that lies on one side of a random straight line."""
    direction = _random_direction(random)
    axes = np.array([direction, [-direction[1], direction[0]]])
    turned = shapely.get_coordinates(outline) @ axes.T
    (start, left), (end, right) = turned.min(axis=0) - 1, turned.max(axis=0) + 1
    side = shapely.box(start, left, start + random.uniform(*_PART_SHARES) * (end - start), right)
    return outline.intersection(shapely.transform(side, lambda points: points @ axes))


def _random_direction(random: np.random.Generator) -> NDArray[np.float64]:
    """Return a unit vector that points in a random direction."""
    angle = random.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])
