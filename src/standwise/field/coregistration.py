"""Co-registration: finding where plots really lie, by matching their stem maps to the lidar.

``stem_maps`` scores each plot's match at every shift from its recorded centre. This module turns
those scores into a position, by an empirical Bayes method of our own:

1. The prior of a plot's shift is a mixture of circular normal distributions, one for each size of
   GPS error. There is also a chance that its stem map matches the canopy nowhere.
2. The mixture's weights, and the share of the maps that match, are learned from all plots by
   expectation-maximisation.
3. A plot moves only if most of its posterior lies around one shift.

One compass error, which all plots share, is estimated first. Shifts are held as complex numbers,
with metres east as the real part and metres north as the imaginary part.

A *stem map* is the positions of a plot's trees about its centre, and a *shift* is a trial move of
that centre.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from standwise.field.stem_maps import PIXEL_M, Raster, StemMap, crown_relief, match, pixel_centres

MIN_MAPPED_STEMS = 3
SAME_PLACE_M = 2.0
"""Positions this close count as one, since trees lean and a smaller move would gain nothing."""
MIN_CONFIDENCE = 0.75
"""A plot moves only if its posterior has this much probability around the new place."""
TRUE_MATCH_MEAN, TRUE_MATCH_SD = 4.0, 1.5
"""The signal that a stem map's true place adds to its score. Chance scores are standard normal."""
GPS_SDS_M = np.array([0.75, 1.5, 3.0, 6.0, 12.0])
"""The standard deviation of each component of the prior, along one axis."""
COMPASS_ERRORS_DEG = np.arange(-30.0, 31.0, 5.0)
"""The corrections to the azimuths that are tried."""
MAX_PLOTS_FOR_COMPASS = 24
MIN_COMPASS_ODDS = 1000.0
"""A compass correction must make the stem maps this many times likelier than no correction."""
EM_ITERATIONS = 50
MAX_MATCHING_SHARE = 0.9
"""However well a survey's maps match, each keeps some prior chance of matching nowhere."""
IN_PLACE = "already in place"
"""The reason for not moving a plot whose stem map clearly matches near its recorded centre."""
MAX_SCORE = 30
"""Higher scores are cut to this, which keeps their likelihood ratio from overflowing."""


@dataclass(frozen=True)
class Registration:
    """The result of co-registering the plots of a survey."""

    shifts: pd.DataFrame
    """A row for each plot. It has ``east_m`` and ``north_m`` from the recorded centre to the
    likeliest one, the ``confidence`` that the true one is within 2 m of that, whether the move is
    ``applied``, and if not, the ``reason``."""
    compass_deg: float
    """The correction that was added to every azimuth."""
    scores: dict[str, Raster]
    """Each plot's z-score of the match at every shift."""


def coregister(
    stems: Mapping[str, StemMap], surfaces: Mapping[str, Raster], search_m: float
) -> Registration:
    """Find each plot's stem map in the lidar, within ``search_m`` of the recorded centre.

    ``stems`` and ``surfaces`` are by plot. Each surface is the lidar's canopy height around the
    plot's recorded centre.
    """
    steps = int(search_m / PIXEL_M)
    axis = pixel_centres(2 * steps + 1)
    shift_grid = axis + 1j * axis[:, None]
    is_searched = abs(shift_grid) <= search_m
    shifts = shift_grid[is_searched]
    # The priors have a row for each size of GPS error, and a column for each shift.
    priors = np.exp(-0.5 * (abs(shifts) / GPS_SDS_M[:, None]) ** 2)
    priors /= priors.sum(axis=1, keepdims=True)
    reliefs = {plot: crown_relief(surfaces[plot]) for plot in sorted(stems)}

    def score_shifts(plot: str, turn_deg: float) -> Raster:
        z_scores = match(stems[plot].turned(turn_deg), reliefs[plot], steps)
        return np.where(is_searched, z_scores, np.nan)

    def log_likelihood(plots: list[str], turn_deg: float) -> float:
        # The prior is not fitted yet, so all sizes of error weigh alike and half of the maps match.
        ratios = [_likelihood_ratio(score_shifts(plot, turn_deg)[is_searched]) for plot in plots]
        return np.log(0.5 + 0.5 * np.array(ratios) @ priors.mean(axis=0)).sum()

    # An evenly spaced sample of the plots is enough to find the one compass error.
    stride = math.ceil(len(reliefs) / MAX_PLOTS_FOR_COMPASS)
    compass_plots = list(reliefs)[::stride]
    compass_deg = _compass_correction_deg(
        np.array([log_likelihood(compass_plots, turn) for turn in COMPASS_ERRORS_DEG])
    )

    scores = {plot: score_shifts(plot, compass_deg) for plot in reliefs}
    ratios = np.array([_likelihood_ratio(z_scores[is_searched]) for z_scores in scores.values()])
    # The ratios have a row for each plot and a column for each shift. Their product with the priors
    # averages them over the shifts, once for each size of GPS error.
    weights, matching_share = _fit_prior(ratios @ priors.T)
    # Bayes' rule. The denominator includes the chance that the map matches nowhere.
    posteriors = matching_share * ratios * (weights @ priors)
    posteriors /= posteriors.sum(axis=1, keepdims=True) + 1 - matching_share

    table = pd.DataFrame(
        [_likeliest_shift(shifts, posterior) for posterior in posteriors],
        index=pd.Index(list(scores), name="plot_id"),
        columns=["east_m", "north_m", "confidence"],
    )
    # With no score at any shift, the prior alone would pass for a finding.
    table.loc[[np.isnan(z_scores).all() for z_scores in scores.values()]] = np.nan
    return Registration(_decide_moves(table), compass_deg, scores)


def _decide_moves(shifts: pd.DataFrame) -> pd.DataFrame:
    """Return the shifts with whether each is ``applied``, and the ``reason`` if it is not."""
    is_far = np.hypot(shifts["east_m"], shifts["north_m"]) > SAME_PLACE_M
    is_clear = shifts["confidence"] >= MIN_CONFIDENCE
    reason = np.select(
        [shifts["confidence"].isna(), ~is_clear, ~is_far],
        ["off the lidar", "no clear match", IN_PLACE],
        default="",
    )
    return shifts.assign(applied=is_far & is_clear, reason=reason)


def _likelihood_ratio(score: Raster) -> Raster:
    """Return how many times likelier each score is at the true place than by chance.

    The ratio is 1 where the score is missing.
    """
    variance = 1 + TRUE_MATCH_SD**2
    score = score.clip(0, MAX_SCORE)
    # This is the log of the normal density at the true place, over the standard normal density.
    log_ratio = (score**2 - (score - TRUE_MATCH_MEAN) ** 2 / variance - np.log(variance)) / 2
    return np.exp(np.nan_to_num(log_ratio))


def _compass_correction_deg(log_likelihoods: Raster) -> float:
    """Return the likeliest compass correction, or zero unless the evidence for it is strong.

    ``log_likelihoods`` has a value for each of ``COMPASS_ERRORS_DEG``. The result is the top of a
    parabola through the best of them and its two neighbours.
    """
    best = int(log_likelihoods.argmax())
    gain = log_likelihoods[best] - log_likelihoods[COMPASS_ERRORS_DEG == 0].item()
    if gain < np.log(MIN_COMPASS_ODDS):
        return 0.0
    if best in (0, len(COMPASS_ERRORS_DEG) - 1):
        return float(COMPASS_ERRORS_DEG[best])
    around = slice(best - 1, best + 2)
    curvature, slope, _ = np.polyfit(COMPASS_ERRORS_DEG[around], log_likelihoods[around], deg=2)
    return float(round(-slope / (2 * curvature)))


def _fit_prior(ratios: Raster) -> tuple[Raster, float]:
    """Return the weight of each size of GPS error, and the share of stem maps that match.

    ``ratios`` has a row for each plot and a column for each size of error. It holds the likelihood
    of a match with an error of that size, over that of a match nowhere.
    """
    weights = np.full(len(GPS_SDS_M), 1 / len(GPS_SDS_M))
    matching_share = 0.5
    for _ in range(EM_ITERATIONS):
        # Expectation: the probability that each plot matches with each size of error.
        memberships = matching_share * weights * ratios
        memberships /= memberships.sum(axis=1, keepdims=True) + 1 - matching_share
        # Maximisation. The added pseudo-counts keep every outcome possible.
        weights = (memberships.sum(axis=0) + 0.5) / (memberships.sum() + 0.5 * len(weights))
        matching_share = min((memberships.sum() + 1) / (len(ratios) + 2), MAX_MATCHING_SHARE)
    return weights, matching_share


def _likeliest_shift(shifts: np.ndarray, posterior: Raster) -> tuple[float, float, float]:
    """Return the metres east and north of a plot's likeliest shift, and its probability.

    The shift is the posterior mean within ``SAME_PLACE_M`` of the mode, and the probability is that
    of the same circle.
    """
    is_near = abs(shifts - shifts[posterior.argmax()]) <= SAME_PLACE_M
    mean = np.average(shifts[is_near], weights=posterior[is_near])
    return round(mean.real, 2), round(mean.imag, 2), posterior[is_near].sum()
