"""Cautions on land of which the plots say little."""

import pandas as pd

from standwise.notes import Note, counted, listing

MUCH_OTHER_DENSITY_PCT = 10
MUCH_FAR_PCT = 25


def beyond_the_plots(areas: pd.DataFrame) -> list[Note]:
    """``areas`` are those of the estimates. A flagged stand is named however small it is."""
    stands, whole = areas[areas["kind"] == "stand"], areas.iloc[-1]
    notes = []
    if stands["unlike"].any():
        fact = f"The canopy is mostly unlike that of any plot in {_named(stands, 'unlike')}."
        notes.append((f"{fact} Errors there are widened by a rule of thumb.", "Add plots there."))
    if stands["other_density"].any() or whole.get("other_density_pct", 0) > MUCH_OTHER_DENSITY_PCT:
        where = f"{whole['other_density_pct']:.0f}% of the area"
        if stands["other_density"].any():
            where = _named(stands, "other_density")
        fact = (
            f"The lidar's pulse density is far from that on the plots in {where}. Metrics change "
            "with density, so estimates there may be biased, and their errors are widened."
        )
        notes.append((fact, "Add plots there, or thin all the lidar to one density."))
    if whole.get("far_pct", 0) > MUCH_FAR_PCT:
        fact = (
            f"{whole['far_pct']:.0f}% of the area is far from any plot. The errors cannot allow "
            "for a forest that differs there in ways that the lidar does not show."
        )
        notes.append((fact, "Spread plots over the whole area."))
    return [Note(fact, advice, is_caution=True) for fact, advice in notes]


def _named(stands: pd.DataFrame, flag: str) -> str:
    names = stands[stands[flag]].sort_values("area_ha", ascending=False, kind="stable")["name"]
    return f"{counted(len(names), 'stand')} ({listing(names)})"
