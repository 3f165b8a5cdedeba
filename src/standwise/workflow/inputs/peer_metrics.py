"""Point clouds for a model that was fitted on the metrics of lidR, FUSION or a like tool.

Such a tool is a *peer*. The name of one of its metrics gives the statistic, but seldom the peer's
*settings*: which returns it was given, and their unit. Those are found at the plots that the clouds
cover, as the settings under which our values come nearest to the plots' own. A metric that still
differs there is named.
"""

import math
from dataclasses import dataclass, replace
from itertools import chain, product

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.lidar.metrics import compute_metrics
from standwise.lidar.metrics.peers import ReturnSelection
from standwise.notes import Findings, Note, counted, listing
from standwise.sources.columns import plots_in
from standwise.sources.peer_names import USUAL_CUTOFFS_M, PeerName, PeerSettings, read_peer_name
from standwise.sources.renamed import Counterpart, WithRenamedMetrics
from standwise.sources.source import Lidar, PlotValues
from standwise.units import FOOT_M
from standwise.workflow.model import SavedModel

MAX_SCATTER = 0.2
"""A metric differs if our root mean squared difference is over this share of its *spread*, the
standard deviation among the plots. With another ground model, lidR's metrics on the Quatre
Montagnes plots differ by 0.07 at most."""
MAX_BIAS = 0.05
"""It also differs if our mean is off by this share of the spread, and a standard error more. On
those plots the most is 0.02."""
MIN_SPREAD = 0.01
"""A spread counts as at least this share of the mean, so that mere rounding is no difference."""
STRAY_SHARE = 0.1
"""This share of the plots is left out of both, as a stray return or a felling can upset a few."""
MAX_CHECKED_PLOTS = 60
MIN_SURE_PLOTS = 5
"""Fewer plots could agree by chance, so the results then carry a caution."""
MAX_CANOPY_M = 90.0
"""A plot with a greater height than this has it in feet."""
NO_CUTOFF = "all"

Names = dict[str, PeerName | None]
"""What the name of each of a model's metrics says. It is None for another of our own metrics."""

_OTHER_WAYS = "Or give rasters of the metrics from the same tool."


@dataclass(frozen=True)
class Agreement:
    """How near our values of one metric come to the plots' own."""

    counterpart: Counterpart
    bias: float
    """The mean of ours less theirs, in the metric's unit."""
    scatter: float
    """The root mean squared difference."""
    spread: float
    plot_count: int

    @property
    def mismatch(self) -> float:
        """The scatter as a share of the spread."""
        return self.scatter / self.spread

    @property
    def differs(self) -> bool:
        """Whether the difference is more than another ground model or noise filter explains."""
        max_bias = MAX_BIAS * self.spread + self.scatter / math.sqrt(self.plot_count)
        return abs(self.bias) > max_bias or self.mismatch > MAX_SCATTER


@dataclass(frozen=True)
class PeerMatch:
    """The settings that suit the covered plots best, and how each metric agrees under them."""

    settings: PeerSettings
    agreements: dict[str, Agreement]
    plot_count: int

    @property
    def mismatch(self) -> float:
        """The mismatch of all the metrics together."""
        # The root keeps one metric of another definition from outweighing those that agree.
        return sum(math.sqrt(found.mismatch) for found in self.agreements.values())

    @property
    def differing(self) -> dict[str, Agreement]:
        """The agreement of each metric that differs."""
        return {metric: found for metric, found in self.agreements.items() if found.differs}


def with_peer_metrics(
    model: SavedModel, lidar: Lidar, cutoff: float | str | None, findings: Findings
) -> Lidar:
    """Return lidar that gives the model's metrics, if it must compute those of a peer.

    Any other lidar is returned as it is. ``cutoff`` is the peer's, in metres or as ``all``. If it
    is given, a metric that differs at the plots gets a caution, and does not stop the job.
    """
    given_m = _read_cutoff(cutoff)
    if model.options is not None or not lidar.info.computes_metrics:
        if given_m is not None:
            raise InputError(
                "--cutoff is only for point clouds and a model that was fitted on another tool's "
                "metrics. Leave it out."
            )
        return lidar
    if not model.cell_m > 0:
        raise InputError(
            "The model's plots have no size, so the cells cannot be given one. Give the plots "
            f"radius_m or area_m2, and fit the model again. {_OTHER_WAYS}"
        )
    theirs = model.inventory.plots_[model.metrics].astype(float)
    names = {metric: read_peer_name(metric) for metric in theirs}
    # Any other of our own metrics, such as those of crowns, may be in the sheet by its own name.
    _refuse_unknown([name for name in names if not (names[name] or lidar.info.offers(name))])
    match = _match_at_plots(model, lidar, theirs, names, given_m)
    if match is None:
        counterparts = _unchecked_counterparts(model, theirs, names, given_m, findings)
    else:
        _report(match, names, is_cutoff_given=given_m is not None, findings=findings)
        counterparts = {metric: found.counterpart for metric, found in match.agreements.items()}
    return WithRenamedMetrics(lidar, counterparts)


def _read_cutoff(cutoff: float | str | None) -> float | None:
    """Return a given cutoff in metres, which is minus infinity if all returns count."""
    if cutoff is None:
        return None
    if str(cutoff).strip().lower() == NO_CUTOFF:
        return -math.inf
    cutoff_m = pd.to_numeric(cutoff, errors="coerce")
    if not 0 <= cutoff_m < MAX_CANOPY_M:
        raise InputError(
            f"The cutoff is '{cutoff}'. Give a height in metres, such as 2, or '{NO_CUTOFF}' if "
            "the metrics were computed from all returns."
        )
    return float(cutoff_m)


def _refuse_unknown(metrics: list[str]) -> None:
    """Raise an error that names these metrics, if there are any."""
    if metrics:
        raise InputError(
            f"The model was fitted on metrics made elsewhere, and Standwise has none with the "
            f"definition of {listing(metrics, 40)}. Fit it again with other predictors in [model]. "
            f"{_OTHER_WAYS}"
        )


def _match_at_plots(
    model: SavedModel, lidar: Lidar, theirs: pd.DataFrame, names: Names, given_m: float | None
) -> PeerMatch | None:
    """Return the best match at the model's plots, or None if the lidar covers no wooded plot.

    A saved model has no outlines. So the plots are taken as circles, and if any metric then
    differs, also as squares along the axes.
    """
    target = lidar.info.target
    plots = model.validation.plots.loc[theirs.index, ["x", "y", "area_m2"]]
    plots = plots_in(target.crs, plots.dropna(subset=["x", "y"]), model.crs)
    plots = plots[shapely.contains_xy(target.footprint, plots["x"], plots["y"])]
    if plots.empty:
        return None
    plots = plots.sample(min(len(plots), MAX_CHECKED_PLOTS), random_state=0)
    plots = plots.fillna({"area_m2": model.cell_m**2})
    x, y, half_side = plots["x"], plots["y"], np.sqrt(plots["area_m2"]) / 2 / lidar.info.unit_m
    squares = shapely.box(x - half_side, y - half_side, x + half_side, y + half_side)
    matches = []
    for outlines in (None, squares):
        measured = lidar.at_plots(plots.assign(outline=outlines))
        # Open ground agrees under any definition, and so shows nothing.
        if (measured.measured["canopy_returns"] > 0).any():
            matches.append(best_match(measured, theirs, names, given_m))
            if not matches[-1].differing:
                return matches[-1]
    return min(matches, key=lambda match: match.mismatch, default=None)


def _factors(name: PeerName, settings: PeerSettings, theirs: pd.Series) -> list[float]:
    """Return the factors that may bring our value of a metric to the peer's, likeliest first."""
    if not name.is_percentage:
        return [settings.height_unit_m**-name.height_power]
    return [0.01, 1.0] if theirs.max() <= 1 and not name.is_lidr else [1.0, 0.01]


def best_match(
    measured: PlotValues, theirs: pd.DataFrame, names: Names, given_m: float | None = None
) -> PeerMatch:
    """Return the match under the usual settings with which the measured plots agree best."""
    assert measured.returns is not None
    returns, is_covered = measured.returns, measured.measured["status"] == "ok"
    ours = dict(measured.predictors[is_covered].items())

    def agreement_under(settings: PeerSettings, metric: str) -> Agreement:
        if (name := names[metric]) is None:
            own = ours.get(metric, pd.Series(np.nan, is_covered.index)[is_covered])
            return _agreement(Counterpart(metric), own, theirs[metric])
        options = product(name.meanings(settings), _factors(name, settings, theirs[metric]))
        agreements = (
            _agreement(Counterpart(meaning.name, factor), ours[meaning.name], theirs[metric])
            for meaning, factor in options
        )
        return min(agreements, key=lambda agreement: agreement.mismatch)

    def match_under(settings: PeerSettings) -> PeerMatch:
        # The metrics that have not been tried yet are computed together, since they share work.
        meanings = (name.meanings(settings) for name in names.values() if name)
        new = list({meaning.name for meaning in chain(*meanings)}.difference(ours))
        values = pd.DataFrame(compute_metrics(returns, new), is_covered.index, new)
        ours.update(values[is_covered].items())
        agreements = {metric: agreement_under(settings, metric) for metric in names}
        return PeerMatch(settings, agreements, int(is_covered.sum()))

    cutoffs_m = (*USUAL_CUTOFFS_M, -math.inf) if given_m is None else (given_m,)
    matches = (
        match_under(PeerSettings(ReturnSelection(cutoff_m, first_only=first_only), unit_m))
        for unit_m, first_only, cutoff_m in product((1.0, FOOT_M), (False, True), cutoffs_m)
    )
    best = min(matches, key=lambda match: match.mismatch)
    inclusive = replace(best.settings.selection, includes_cutoff=True)
    with_cutoff = match_under(replace(best.settings, selection=inclusive))
    return with_cutoff if with_cutoff.mismatch < best.mismatch else best


def _agreement(counterpart: Counterpart, ours: pd.Series, theirs: pd.Series) -> Agreement:
    """Compare our values on some plots with the peer's. Both are zero where there is no canopy."""
    differences = ours.fillna(0).to_numpy() * counterpart.factor - theirs[ours.index].to_numpy()
    kept_count = math.ceil((1 - STRAY_SHARE) * len(differences))
    kept = differences[np.argsort(np.abs(differences))[:kept_count]]
    spread = max(theirs.std(), MIN_SPREAD * abs(theirs.mean())) or 1.0
    return Agreement(counterpart, kept.mean(), math.sqrt(np.mean(kept**2)), spread, kept_count)


def _report(match: PeerMatch, names: Names, is_cutoff_given: bool, findings: Findings) -> None:
    """Note that the metrics agree at the plots, or name those that differ."""
    plots, settings = counted(match.plot_count, "plot"), _in_words(match.settings, names)
    differing = [
        f"{metric} (typically by {found.scatter:.3g}; ours average "
        f"{abs(found.bias):.3g} {'more' if found.bias > 0 else 'less'})"
        for metric, found in match.differing.items()
    ]
    if not differing:
        is_unsure = match.plot_count < MIN_SURE_PLOTS
        fact = (
            f"The model's metrics were made by another tool. Computed again from {settings}, they "
            f"agree on the {plots} checked" + (", but those are very few." if is_unsure else ".")
        )
        findings.notes.append(Note(fact, is_caution=is_unsure))
        return
    fact = (
        f"The model's metrics were made by another tool. Computed again from {settings}, these "
        f"differ on the {plots} checked: {listing(differing, 40)}."
    )
    if not is_cutoff_given:
        raise InputError(
            f"{fact} No other usual cutoff does better. Fit the model again without them. "
            f"{_OTHER_WAYS} If they differ only because this is another flight, or because the "
            "plots have another shape, give that tool's cutoff with --cutoff."
        )
    findings.notes.append(Note(f"{fact} The predictions may be biased.", is_caution=True))


def _unchecked_counterparts(
    model: SavedModel,
    theirs: pd.DataFrame,
    names: Names,
    given_m: float | None,
    findings: Findings,
) -> dict[str, Counterpart]:
    """Return each metric's likeliest meaning, with a caution that no plot could confirm it."""
    known = {metric: name for metric, name in names.items() if name}
    _refuse_unknown([metric for metric in names if metric not in known])
    lacking = [metric for metric, name in known.items() if name.needs_cutoff]
    if lacking and given_m is None:
        raise InputError(
            "The model was fitted on metrics made elsewhere, and these clouds cover none of its "
            f"wooded plots, so it is not known which returns {listing(lacking)} came from. Add "
            "lidar that covers some plots, or give that tool's cutoff in metres, as in --cutoff 2, "
            f"or --cutoff {NO_CUTOFF} if it had none. {_OTHER_WAYS}"
        )
    heights = theirs[[metric for metric, name in known.items() if name.height_power == 1]]
    # A peer gives heights in the unit of the lidar, which is usually that of the coordinates.
    is_in_feet = model.unit_m < 1 or (heights > MAX_CANOPY_M).any(axis=None)
    selection = ReturnSelection() if given_m is None else ReturnSelection(given_m)
    settings = PeerSettings(selection, FOOT_M if is_in_feet else 1.0)
    fact = (
        "The model's metrics were made by another tool, and were computed again from "
        f"{_in_words(settings, names)}. The lidar covers no plot at which to check that they agree."
    )
    findings.notes.append(Note(fact, is_caution=True))
    counterparts = {}
    for metric, name in known.items():
        meanings = name.meanings(settings)
        # A cover that is full on every plot was taken after the low returns had been dropped.
        is_always_full = name.is_lidr and name.level == given_m and theirs[metric].min() > 99
        meaning = meanings[-1 if is_always_full else 0]
        counterparts[metric] = Counterpart(
            meaning.name, _factors(name, settings, theirs[metric])[0]
        )
    return counterparts


def _in_words(settings: PeerSettings, names: Names) -> str:
    """Return a phrase for the settings, such as "first returns above 2 m"."""
    selection = settings.selection
    words = "first returns" if selection.first_only else "all returns"
    if not any(name.needs_cutoff for name in names.values() if name):
        words = "the returns that their names give"
    elif selection.cutoff_m >= 0:
        words += f" {'from' if selection.includes_cutoff else 'above'} {selection.cutoff_m:.3g} m"
    return f"{words}, with heights in {'metres' if settings.height_unit_m == 1 else 'feet'}"
