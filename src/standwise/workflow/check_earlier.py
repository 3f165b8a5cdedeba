"""What ``standwise check`` says of the flight of ``[earlier]``, from its headers and dates."""

from typing import Any

import numpy as np
import shapely

from standwise.dates import has_leaves
from standwise.estimation.inventory_dates import UNKNOWN, as_record
from standwise.io.crs import describe_crs
from standwise.notes import Findings, Note
from standwise.sources.source import Lidar
from standwise.workflow.change.timing import FlightTiming
from standwise.workflow.inputs.earlier import in_later_crs, note_on_earlier
from standwise.workflow.inputs.reading import Inputs


def earlier_facts(inputs: Inputs, findings: Findings) -> dict[str, Any]:
    """Return the earlier flight's files, dates and cover as JSON values, and record its notes."""
    earlier, later, latitude = inputs.sources.earlier, inputs.sources.lidar, inputs.survey.latitude
    if earlier is None or later is None:
        return {}
    before, after, description = earlier.info.dates, later.info.dates, earlier.info.description
    findings.notes += map(note_on_earlier, earlier.info.notes)
    timing = FlightTiming(before, after, latitude)
    findings.notes += _date_cautions(timing)

    seasons = None if np.isnan(timing.seasons) else round(timing.seasons, 1)
    crs, covered_pct = describe_crs(earlier.info.target.crs), _covered_pct(earlier, later)
    sentences = [
        f"{description.summary}, in {crs}.",
        description.details,
        f"Flown: {before.label if before else UNKNOWN}.",
        "" if seasons is None else f"Growing seasons until the later flight: {seasons:zg}.",
        "" if covered_pct is None else f"It covers {covered_pct:g}% of the later flight's land.",
    ]
    return dict(description.facts) | {
        "crs": crs,
        "dates": as_record(before),
        "seasons_to_later": seasons,
        "covered_pct": covered_pct,
        "description": " ".join(filter(None, sentences)),
    }


def _covered_pct(earlier: Lidar, later: Lidar) -> float | None:
    """Return the share of the later flight's footprint that lies in the earlier one's, if known."""
    before, after = earlier.info.target.footprint, later.info.target.footprint
    if before is None or after is None or not after.area:
        return None
    moved = in_later_crs(before, earlier, later)
    if not np.isfinite(shapely.get_coordinates(moved)).all():
        return 0.0
    return round(100 * shapely.make_valid(moved).intersection(after).area / after.area, 1)


def _date_cautions(timing: FlightTiming) -> list[Note]:
    """Return a caution if a flight has no date, or if only one of them had leaves."""
    flights = {"[earlier]": timing.earlier, "[lidar]": timing.later}
    if undated := [section for section, dates in flights.items() if dates is None]:
        fact = (
            "The time between the flights is unknown, so the change will have no growth per year, "
            "and its margins will be those of an assumed interval."
        )
        return [Note(fact, f"Give date in {' and in '.join(undated)}.", is_caution=True)]
    if not timing.differ_in_leaf:
        return []
    had_leaves = has_leaves(timing.earlier, timing.latitude)
    before, after = ("leaf-on", "leaf-off") if had_leaves else ("leaf-off", "leaf-on")
    fact = (
        f"By their dates, the earlier flight was {before} and the later one {after}. Bare crowns "
        "can pass for losses or for cuts, so the margins of the change will be wider."
    )
    return [Note(fact, "Compare flights of the same season.", is_caution=True)]
