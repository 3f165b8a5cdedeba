"""Where plots really lie, judged from their stem maps and from how far off the survey tends to be.

The method is ours. A plot's shift has a prior, a mixture of round normal distributions, and its
stem map may fit the canopy nowhere. The mixture's weights and the share of maps that fit are
learned from all plots by expectation-maximisation.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.field.stem_maps import PIXEL_M, Raster, StemMap, crown_relief, match, pixel_centres

MIN_MAPPED_STEMS = 3
NEAR_M = 2.0
"""Positions this close are one: trees lean, and a smaller move would gain nothing."""
LEAST_CONFIDENCE = 0.75
TRUE_MATCH, TRUE_MATCH_SD = 4.0, 1.5
"""What a stem map scores at its true place, in standard deviations of chance."""
GPS_SDS_M = np.array([0.75, 1.5, 3.0, 6.0, 12.0])
TURNS_DEG = np.arange(-30.0, 31.0, 5.0)
PLOTS_FOR_COMPASS = 24
LEAST_COMPASS_ODDS = 1000.0
IN_PLACE = "already in place"


@dataclass(frozen=True)
class Registration:
    shifts: pd.DataFrame
    """By plot: ``east_m`` and ``north_m`` from the recorded centre to the likeliest one, the
    ``confidence`` that the true one is within 2 m of that, whether the move is ``applied``, and
    if not, the ``reason``."""
    compass_deg: float
    """What was added to every azimuth."""
    scores: dict[str, Raster]
    """Each plot's match at every shift, in standard deviations of chance."""


def coregister(
    stems: Mapping[str, StemMap], surfaces: Mapping[str, Raster], search_m: float
) -> Registration:
    """Find each stem map, within ``search_m``, in the lidar's canopy about its recorded centre."""
    steps = int(search_m / PIXEL_M)
    axis = pixel_centres(2 * steps + 1)
    shifts = axis + 1j * axis[:, None]
    allowed = abs(shifts) <= search_m
    shifts = shifts[allowed]
    priors = np.exp(-0.5 * (abs(shifts) / GPS_SDS_M[:, None]) ** 2)
    priors /= priors.sum(axis=1, keepdims=True)
    reliefs = {plot: crown_relief(surfaces[plot]) for plot in sorted(stems)}

    def score(plot: str, turn_deg: float) -> Raster:
        return np.where(allowed, match(stems[plot].turned(turn_deg), reliefs[plot], steps), np.nan)

    def log_odds(plots: list[str], turn_deg: float) -> float:
        odds = np.array([_likelihood_ratio(score(plot, turn_deg)[allowed]) for plot in plots])
        return np.log(0.5 + 0.5 * odds @ priors.mean(axis=0)).sum()

    sample = list(reliefs)[:: -(-len(reliefs) // PLOTS_FOR_COMPASS)]
    compass_deg = _best_turn(np.array([log_odds(sample, turn) for turn in TURNS_DEG]))
    scores = {plot: score(plot, compass_deg) for plot in reliefs}
    ratios = np.array([_likelihood_ratio(found[allowed]) for found in scores.values()])
    weights, fitting = _learn_survey(ratios @ priors.T)
    chances = fitting * ratios * (weights @ priors)
    chances /= chances.sum(axis=1, keepdims=True) + 1 - fitting
    table = pd.DataFrame(
        [_likeliest(shifts, row) for row in chances],
        pd.Index(list(scores), name="plot_id"),
        ["east_m", "north_m", "confidence"],
    )
    # With no score at any shift, the prior alone would pass for a finding.
    table.loc[[np.isnan(found).all() for found in scores.values()]] = np.nan
    is_far = np.hypot(table["east_m"], table["north_m"]) > NEAR_M
    is_clear = table["confidence"] >= LEAST_CONFIDENCE
    table["applied"] = is_far & is_clear
    table["reason"] = np.select(
        [table["confidence"].isna(), ~is_clear, ~is_far],
        ["off the lidar", "no clear match", IN_PLACE],
        "",
    )
    return Registration(table, compass_deg, scores)


def _likelihood_ratio(score: Raster) -> Raster:
    """How much likelier a score is at the true place than by chance; 1 where there is none."""
    variance = 1 + TRUE_MATCH_SD**2
    score = score.clip(0, 30)
    log_ratio = (score**2 - (score - TRUE_MATCH) ** 2 / variance - np.log(variance)) / 2
    return np.exp(np.nan_to_num(log_ratio))


def _best_turn(log_odds: Raster) -> float:
    """The top of a parabola through the best turn and its neighbours; zero unless it is clear."""
    best = int(log_odds.argmax())
    if log_odds[best] - log_odds[TURNS_DEG == 0].item() < np.log(LEAST_COMPASS_ODDS):
        return 0.0
    if best in (0, len(TURNS_DEG) - 1):
        return float(TURNS_DEG[best])
    curve, slope, _ = np.polyfit(TURNS_DEG[best - 1 : best + 2], log_odds[best - 1 : best + 2], 2)
    return float(round(-slope / (2 * curve)))


def _learn_survey(odds: Raster) -> tuple[Raster, float]:
    """The weight of each size of GPS error, and the share of stem maps that fit anywhere.

    ``odds`` are each plot's, for each size, against fitting nowhere. A few imagined plots keep
    every size possible, and a map that fits nowhere too.
    """
    weights, fitting = np.full(len(GPS_SDS_M), 1 / len(GPS_SDS_M)), 0.5
    for _ in range(50):
        shares = fitting * weights * odds
        shares /= shares.sum(axis=1, keepdims=True) + 1 - fitting
        weights = (shares.sum(axis=0) + 0.5) / (shares.sum() + 0.5 * len(weights))
        fitting = min((shares.sum() + 1) / (len(odds) + 2), 0.9)
    return weights, fitting


def _likeliest(shifts: np.ndarray, chances: Raster) -> tuple[float, float, float]:
    near = abs(shifts - shifts[chances.argmax()]) <= NEAR_M
    mean = np.average(shifts[near], weights=chances[near])
    return round(mean.real, 2), round(mean.imag, 2), chances[near].sum()
