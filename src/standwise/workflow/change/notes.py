"""Notes and cautions on the change between two flights."""

import math
from collections.abc import Mapping

import pandas as pd

from standwise.estimation.change.areas import MIN_COMPARED_SHARE
from standwise.estimation.estimates import Estimates
from standwise.io.sheets.names import toml_text
from standwise.models.change import reference_of
from standwise.models.judgements import JUDGEMENTS
from standwise.notes import Note, counted, listing
from standwise.sources.change.alignment import SEARCH_PIXELS, Offsets
from standwise.units import Measure
from standwise.workflow.change.record import Change
from standwise.workflow.change.timing import ASSUMED_YEARS

MAX_UNCOMPARED_SHARE = 0.1
"""The note on land that only the later flight covers is a caution if there is more of it."""


def change_notes(
    change: Change, estimates: Estimates, measures: Mapping[str, Measure]
) -> list[Note]:
    """Return what a reader of the change must know, in the delivered units.

    ``estimates`` are the run's own.
    """
    notes = [
        _on_offsets(change.offsets, measures["height"]),
        *_on_likeness(change, measures["height"]),
        *_on_coverage(change, estimates, measures["area"]),
    ]
    if math.isnan(change.seasons):
        fact = (
            "The time between the flights is unknown, so the margins of the change are those of "
            f"{ASSUMED_YEARS:g} years."
        )
        notes.append(Note(fact, "Give date in [earlier] and in [lidar].", is_caution=True))
    if not change.later_is_inventory:
        fact = (
            "The other tables do not describe the year of the later flight, so their figures "
            "differ from the later stock in the table of change."
        )
        notes.append(Note(fact))
    if reference_of(list(change.of_areas.figures["change"])) is None:
        fact = (
            "With no basal area, volume or biomass among the attributes, growth is only the "
            "difference of two maps, which understates it."
        )
        advice = "Give the plots one of those three attributes, under that name."
        notes.append(Note(fact, advice, is_caution=True))
    return notes


def cautions_on_cut_plots(plot_ids: pd.Index) -> list[Note]:
    """Return a caution on any plots that the inventory uses as they stood before a cut."""
    if plot_ids.empty:
        return []
    fact = (
        f"The flights show a cut on {counted(len(plot_ids), 'plot')} that may have been measured "
        f"before it ({listing(plot_ids)}). If so, the model takes felled trees for standing ones, "
        "and the stock is too high."
    )
    names = ", ".join(map(toml_text, plot_ids))
    advice = f"Measure such plots again, or add them to exclude_plots in [model]: [{names}]."
    return [Note(fact, advice, is_caution=True)]


def _on_offsets(offsets: Offsets, length: Measure) -> Note:
    """Return a note on how far the earlier flight was moved, or a caution if it could not be."""
    if offsets.east_m is None or offsets.north_m is None:
        fact = (
            "The crowns of the two flights could not be matched within "
            f"{_shown(SEARCH_PIXELS * offsets.pixel_m, length, 0)}, so they were left in place. If "
            "one is displaced, standing trees are taken for felled ones."
        )
        advice = "Lay the two flights over each other in a GIS, and check their CRS and datum."
        return Note(fact, advice, is_caution=True)
    places = [
        _distance(offsets.east_m, length, "east", "west"),
        _distance(offsets.north_m, length, "north", "south"),
    ]
    if offsets.up_m is None:
        fact = "No offset in height could be measured, as the flights share too little open ground."
        return Note(f"The earlier flight lay {' and '.join(places)}, and was moved. {fact}")
    height = _distance(offsets.up_m, length, "higher", "lower")
    return Note(f"The earlier flight lay {', '.join(places)} and {height}, and was moved.")


def _distance(metres: float, length: Measure, if_positive: str, if_negative: str) -> str:
    return f"{_shown(metres, length, 2)} {if_positive if metres >= 0 else if_negative}"


def _shown(value: float, measure: Measure, decimals: int) -> str:
    """Return the size of a value in SI units as text in the delivered unit."""
    return f"{round(abs(value) * measure.factor, decimals):,g} {measure.unit}"


def _on_likeness(change: Change, length: Measure) -> list[Note]:
    """Return a caution on each reason why the same forest could look different in the flights."""
    offsets, notes = change.offsets, []
    widened = (
        f"The margins of the change are widened by {JUDGEMENTS.error_between_sensors:.0%} of the "
        "stock or more, less what any remeasured plots show."
    )
    if not offsets.are_thinned_alike:
        fact = (
            "Only two laser point clouds can be thinned to the same density. A canopy that was "
            f"drawn from more pulses is higher, which passes for growth. {widened}"
        )
        advice = "Give the point clouds of both flights if they exist, or remeasure some plots."
        notes.append(Note(fact, advice, is_caution=True))
    evidence = []
    if change.differ_in_leaf:
        evidence.append("By their dates, one flight was leaf-on and the other leaf-off.")
    if offsets.are_thinned_alike and offsets.differ_in_foliage:
        evidence.append(
            f"The {'later' if offsets.opening_m > 0 else 'earlier'} flight sees "
            f"{_shown(offsets.opening_m, length, 2)} deeper into the same crowns, as a leaf-off "
            "flight does against a leaf-on one. Another kind of sensor can do so too, and so can "
            "files without return numbers."
        )
    if evidence:
        fact = f"{' '.join(evidence)} Bare crowns can pass for losses or for cuts. {widened}"
        notes.append(Note(fact, "Compare flights of the same season.", is_caution=True))
    return notes


def _on_coverage(change: Change, estimates: Estimates, area: Measure) -> list[Note]:
    """Return a note on the land that has no change, because only the later flight covers it."""
    areas, compared_ha = estimates.areas, change.of_areas.areas["compared_ha"]
    is_short = compared_ha < MIN_COMPARED_SHARE * areas["mapped_ha"]
    if not is_short.any():
        return []
    share = change.uncompared_ha / areas["mapped_ha"].iloc[-1]
    stands = areas.loc[is_short & (areas["kind"] == "stand"), "name"]
    where = f", in {counted(len(stands), 'stand')} ({listing(stands)})" if len(stands) else ""
    decimals = 1 if change.uncompared_ha >= 0.1 else 3
    percent = f"{share:.0%}" if share >= 0.01 else "under 1%"
    fact = (
        f"No change is given for {_shown(change.uncompared_ha, area, decimals)} ({percent} of "
        f"the mapped land) that the earlier flight does not cover{where}."
    )
    return [Note(fact, is_caution=share > MAX_UNCOMPARED_SHARE)]
