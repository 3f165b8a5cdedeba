"""Notes and cautions on estimated areas.

Each function takes the table ``Estimates.areas``, which has a row for each stand, then for each
group of stands, and last for the whole inventory.
"""

import pandas as pd

from standwise.notes import Note, counted, listing

MAX_OTHER_DENSITY_PCT = 10
"""There is a caution if more of the whole area has a pulse density unlike the plots'."""
MAX_FAR_PCT = 25
"""There is a caution if more of the whole area is far from every plot."""


def extrapolation_cautions(areas: pd.DataFrame) -> list[Note]:
    """Return cautions on land of which the plots say little. Every flagged stand is named."""
    stands, whole = areas[areas["kind"] == "stand"], areas.iloc[-1]
    cautions = []
    if stands["unlike"].any():
        fact = (
            f"The canopy is mostly unlike that of any plot in {_flagged(stands, 'unlike')}. "
            "Errors there are widened by a rule of thumb."
        )
        cautions.append(Note(fact, "Add plots there.", is_caution=True))
    # The percentages are absent if nothing is mapped.
    is_much_of_whole = whole.get("other_density_pct", 0) > MAX_OTHER_DENSITY_PCT
    if stands["other_density"].any() or is_much_of_whole:
        where = f"{whole['other_density_pct']:.0f}% of the area"
        if stands["other_density"].any():
            where = _flagged(stands, "other_density")
        fact = (
            f"The lidar's pulse density is far from that on the plots in {where}. Metrics change "
            "with density, so estimates there may be biased, and their errors are widened."
        )
        advice = "Add plots there, or thin all the lidar to one density."
        cautions.append(Note(fact, advice, is_caution=True))
    if whole.get("far_pct", 0) > MAX_FAR_PCT:
        fact = (
            f"{whole['far_pct']:.0f}% of the area is far from any plot. The errors cannot allow "
            "for a forest that differs there in ways that the lidar does not show."
        )
        cautions.append(Note(fact, "Spread plots over the whole area.", is_caution=True))
    return cautions


def tree_list_notes(areas: pd.DataFrame) -> list[Note]:
    """Return a note on the areas whose estimates no tree list could add up to."""
    if not areas["moved"].any():
        return []
    fact = (
        "No mix of the plots' trees adds up to the predicted stems, basal area and volume of "
        f"{listing(areas.loc[areas['moved'], 'name'])}. The tables show the nearest values "
        "that one does reach; the maps are unchanged."
    )
    return [Note(fact)]


def _flagged(stands: pd.DataFrame, flag: str) -> str:
    """Count and name the stands that have a flag, from the largest down."""
    names = stands[stands[flag]].sort_values("area_ha", ascending=False, kind="stable")["name"]
    return f"{counted(len(names), 'stand')} ({listing(names)})"
