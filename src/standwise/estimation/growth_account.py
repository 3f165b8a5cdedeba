"""Say what growth was learned or stated, and how far the plots were moved.

To *move* a plot is to grow its trees forwards or backwards in time, to the year of the inventory.
"""

import math
from dataclasses import asdict
from typing import Any

import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.field.attributes import sum_trees
from standwise.field.growth.projection import Projection
from standwise.field.growth.stated import StatedGrowth
from standwise.field.growth.summary import ObservedGrowth
from standwise.notes import Note, counted, listing
from standwise.survey import Survey

SIZE_MARGIN = 1.25
"""A plot is unlike the remeasured ones if its mean diameter lies beyond theirs by this factor."""
MAX_UNLIKE_SHARE = 0.2
"""A caution is given if more than this share of the moved plots are unlike the remeasured ones."""
MIN_LIKELY_PERCENT = 0.1
"""A lower stated rate is probably a fraction, such as 0.025 for 2.5%."""
MAX_UNTAGGED_SHARE = 0.25
"""A note is given if more than this share of the remeasured trees have no trustworthy tag."""


def growth_facts(survey: Survey) -> dict[str, Any]:
    """Return how the plots were grown, as JSON values for ``check`` and ``run.json``.

    The result is empty if no plot was grown.
    """
    projection = survey.projection
    if projection is None:
        return {}
    moved, growth = projection.years[projection.years != 0], projection.growth
    facts: dict[str, Any] = {
        "as_of": survey.as_of,
        "source": "stated" if isinstance(growth, StatedGrowth) else "remeasured trees",
        "plots_moved": len(moved),
        "years_moved": {name: round(float(moved.agg(name)), 1) for name in ("min", "mean", "max")},
    }
    if projection.measured is not None and survey.trees is not None:
        before, after = (
            _plot_sums(trees, moved.index) for trees in (projection.measured, survey.trees)
        )
        gain = after["basal_area"].sum() - before["basal_area"].sum()
        change = float(gain / (before["basal_area"].sum() or math.inf))
        facts["basal_area_change_pct"] = round(100 * change, 1)
    if isinstance(growth, StatedGrowth):
        facts["percent_per_year"] = round(growth.percent, 2)
        facts["percent_se"] = round(growth.percent_se, 2)
    elif projection.remeasured is not None:
        observed = ObservedGrowth.of(projection.remeasured)
        figures = asdict(observed) | {"net_pct": observed.net_pct}
        facts["remeasured"] = {name: round(value, 2) for name, value in figures.items()}
    return facts | {"description": " ".join([_move_sentence(facts), *_rate_sentences(facts)])}


def growth_notes(survey: Survey) -> list[Note]:
    """Return the notes on what was odd in the remeasurements, and on what did not grow."""
    facts, projection, notes = growth_facts(survey), survey.projection, []
    assert projection is not None
    if growing := [name for name, power in projection.column_powers.items() if power == 1]:
        fact = f"With no trees to grow, {listing(growing)} grew at the rate stated for basal area."
        notes.append(Note(fact, "Volume and biomass mostly grow faster than basal area."))
    growth = projection.growth
    if isinstance(growth, StatedGrowth) and 0 < growth.percent < MIN_LIKELY_PERCENT:
        fact = f"The stated growth is only {growth.percent:.2g}% a year."
        advice = f"If {100 * growth.percent:.2g}% is meant, write percent_per_year in percent."
        notes.append(Note(fact, advice, is_caution=True))
    if survey.trees is not None and not survey.trees["live"].all():
        notes.append(Note("Standing dead trees are as they were measured."))
    if projection.remeasured is not None:
        notes += _remeasurement_notes(projection, facts["remeasured"])
    return notes


def _plot_sums(trees: pd.DataFrame, plot_ids: pd.Index) -> pd.DataFrame:
    return sum_trees(trees, plot_ids, [ATTRIBUTES["basal_area"], ATTRIBUTES["qmd"]])


def _move_sentence(facts: dict[str, Any]) -> str:
    least, most = facts["years_moved"]["min"], facts["years_moved"]["max"]
    nearest, furthest = sorted((abs(least), abs(most)))
    if least < 0 < most:
        distance = f"by up to {-least:g} years backwards and {most:g} forwards"
    else:
        span = f"{nearest:g}" if nearest == furthest else f"{nearest:g} to {furthest:g}"
        direction = "forwards" if most > 0 else "backwards"
        distance = f"{direction} by {span} year{'' if span == '1' else 's'}"
    plots = counted(facts["plots_moved"], "plot")
    sentence = f"To describe {facts['as_of']}, growth moved {plots} {distance}"
    if "basal_area_change_pct" in facts:
        sentence += f", which changed their basal area by {facts['basal_area_change_pct']:+.1f}%"
    return f"{sentence}. No cutting is projected."


def _rate_sentences(facts: dict[str, Any]) -> list[str]:
    if "remeasured" not in facts:
        return [
            f"The net growth of basal area is the stated {facts['percent_per_year']:g}% a year, "
            f"with a standard error of {facts['percent_se']:g}."
        ]
    seen = facts["remeasured"]
    return [
        f"Growth was learned from {counted(seen['plots'], 'plot')} that were remeasured between "
        f"about {math.floor(seen['first_year'])} and {math.floor(seen['last_year'])}, on which "
        f"{counted(seen['survivors'], 'tree')} survived, {seen['died']:,} died, {seen['cut']:,} "
        f"were cut and {seen['grew_in']:,} grew in.",
        f"Each year, diameters grew by {seen['increment_cm']:.2f} cm and basal area by "
        f"{seen['increment_pct']:.2f}%, death took {seen['death_pct']:.2f}% and ingrowth added "
        f"{seen['ingrowth_pct']:.2f}%: a net growth of {seen['net_pct']:.2f}%.",
    ]


def _remeasurement_notes(projection: Projection, seen: dict[str, Any]) -> list[Note]:
    """Return the notes on what was assumed of the remeasurements, and on what they cannot tell."""
    assert projection.remeasured is not None and projection.measured is not None
    periods, notes = projection.remeasured.periods, []
    if seen["outliers"]:
        increments = counted(seen["outliers"], "increment")
        notes.append(Note(f"Left out of the growth model as errors of measuring: {increments}."))
    if (untagged := 1 - projection.remeasured.trees["has_tag"].mean()) > MAX_UNTAGGED_SHARE:
        fact = (
            f"For want of lasting numbers, {untagged:.0%} of the remeasured trees were linked by "
            "species and diameter. Net growth holds, but increment, death and ingrowth are all "
            "understated."
        )
        notes.append(Note(fact))
    if len(cut := periods["plot_id"][periods["seems_cut"]].unique()):
        fact = (
            f"So many trees are gone without a record that they are taken to have been cut, and "
            f"not to have died, on {listing(cut, 30)}."
        )
        notes.append(Note(fact, "If they died, give them rows with the status dead."))
    if not seen["died"]:
        fact = "No remeasured tree died, so the projection has no death, and may be too high."
        advice = "Check that the tree table has the trees that died between the visits."
        notes.append(Note(fact, advice, is_caution=True))
    moved = projection.years.index[projection.years != 0]
    sizes = _plot_sums(projection.measured, moved)["qmd"]
    trees = projection.remeasured.trees
    known = _plot_sums(trees.assign(plot_id=trees["period"]), periods.index)["qmd"]
    is_unlike = (sizes < known.min() / SIZE_MARGIN) | (sizes > known.max() * SIZE_MARGIN)
    if is_unlike.mean() > MAX_UNLIKE_SHARE:
        fact = (
            f"The remeasured plots had mean diameters of {known.min():.0f} to {known.max():.0f} "
            f"cm. The growth of {counted(is_unlike.sum(), 'plot')} far outside that range may be "
            "more wrong than the intervals allow."
        )
        notes.append(Note(fact, "Remeasure some such plots too.", is_caution=True))
    return notes
