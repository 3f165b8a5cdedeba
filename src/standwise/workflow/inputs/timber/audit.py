"""Quality checks that every live tree got its quantities, and that these are plausible."""

import pandas as pd

from standwise.field.attributes import tree_basal_area_m2
from standwise.field.heights import MIN_TREES
from standwise.field.timber.formulas import Equation, negative_flag
from standwise.field.timber.quantities import Quantities
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing

_UNITS = {
    "volume_m3": ("volumes", "that of a cylinder", "volume_m3, volume_dm3 or volume_ft3"),
    "biomass_t": ("weights", "that of a cylinder of water", "t, kg or lb"),
    "carbon_t": ("weights of carbon", "that of a cylinder of water", "t, kg or lb"),
}
"""For each column whose unit is checked, the words of the message: what the column holds, what
it is compared with, and the units that it may have."""

MIN_FORM_FACTOR, MAX_FORM_FACTOR = 0.05, 3
"""The plausible range of a tree's amount over the volume of a cylinder of its size."""
ROUNDING_TOLERANCE = 1e-9
"""The merchantable volume may exceed the whole volume by this share, through rounding."""


def audit(
    sheet: Sheet,
    trees: pd.DataFrame,
    quantities: Quantities,
    values: pd.DataFrame,
    findings: Findings,
) -> None:
    """Add errors and notes on quantities that are missing, negative or in the wrong unit.

    ``values`` holds the result of ``quantities.evaluate`` for the trees.
    """
    live = trees["live"]
    _check_complete(sheet, trees, quantities, values, findings)
    unit_checks = findings.watch_errors()
    for column in quantities.columns:
        was_negative = live & values.get(negative_flag(column), False)
        if column == "volume_m3":
            was_negative &= trees["volume_m3"].isna()  # The sheet's volume overrules an equation.
        if was_negative.any():
            name = column.removesuffix("_m3").removesuffix("_t")
            dbh_cm = trees.loc[was_negative, "dbh_cm"]
            findings.note(
                f"The {name} equations are negative for {counted(len(dbh_cm), 'live tree')} of up "
                f"to {dbh_cm.max():.1f} cm, which get no {name}."
            )
        # One wrong unit would otherwise be reported again for all that follows from it.
        if column in _UNITS and not unit_checks.has_errors:
            _check_unit(sheet, trees, values[column], findings)
    if {"volume_m3", "merchantable_volume_m3"} <= set(quantities.columns):
        findings.errors += sheet.row_messages(
            live
            & (values["merchantable_volume_m3"] > values["volume_m3"] * (1 + ROUNDING_TOLERANCE)),
            None,
            "the merchantable volume is above the volume. Check the units of both, or cap the "
            "formula with min(..., volume_m3).",
        )


def _check_complete(
    sheet: Sheet,
    trees: pd.DataFrame,
    quantities: Quantities,
    values: pd.DataFrame,
    findings: Findings,
) -> None:
    """Add errors for the live trees that lack a quantity, naming each for the first cause only.

    The causes, in order, are: no volume equation for the species, no height, and an equation that
    gives no number. ``lacking`` marks the trees that no cause has explained yet.
    """
    lacking = trees["live"] & values[quantities.columns].isna().any(axis=1)
    if "volume_m3" in quantities.columns:
        has_equation = _has_volume_equation(quantities, values["species"])
        lacks_equation = lacking & ~has_equation & values["volume_m3"].isna()
        findings.errors += sheet.row_messages(
            lacks_equation,
            None,
            "no volume, though other live trees have one, so the plots' volumes would be too low. "
            f"Fill them in, or give [trees.volume_m3] an equation for "
            f'{listing(trees.loc[lacks_equation, "species"].unique())}; other = "0" there '
            "says that such trees have no volume.",
        )
        lacking &= ~lacks_equation
    findings.errors += sheet.row_messages(
        lacking & trees["height_m"].isna(),
        None,
        f"no height, which the equations need. Give the heights of at least {MIN_TREES} live "
        "trees, and the others will be modelled.",
    )
    lacking &= trees["height_m"].notna()
    for column in quantities.columns:
        failed = lacking & values[column].isna()
        findings.errors += sheet.row_messages(
            failed,
            None,
            f"the equation for {column} gives no number. Check it for a division by zero, or a "
            "root or logarithm of a negative number.",
        )
        lacking &= ~failed


def _has_volume_equation(quantities: Quantities, species: pd.Series) -> pd.Series:
    """Return whether any equation gives each tree's volume, from the position of its species."""
    has_equation = pd.Series(False, index=species.index)
    for step in quantities.steps:
        copies_the_sheet = "sheet_volume_m3" in step.reads
        if "volume_m3" not in step.gives or copies_the_sheet:
            continue
        if isinstance(step, Equation) and step.applies is not None:
            has_equation |= step.applies[species]
        else:
            has_equation[:] = True  # This step serves every species.
    return has_equation


def _check_unit(sheet: Sheet, trees: pd.DataFrame, amount: pd.Series, findings: Findings) -> None:
    """Check the unit of an amount, by comparing it with a cylinder of each tree's size.

    Far too much is an error, and far too little gets a note.
    """
    noun, measure, units = _UNITS[str(amount.name)]
    # A tree of unknown height is taken to have a metre for each centimetre of its diameter.
    height_m = trees["height_m"].fillna(trees["dbh_cm"])
    cylinder = tree_basal_area_m2(trees["dbh_cm"]) * height_m
    totals = pd.DataFrame({"amount": amount, "cylinder": cylinder})[amount > 0]
    totals = totals.groupby(trees["species"]).sum()
    form_factor = totals["amount"] / totals["cylinder"]
    # The branches of a sapling can far outweigh its stem, so weights are judged all together.
    if amount.name != "volume_m3" and len(form_factor):
        form_factor[:] = totals["amount"].sum() / totals["cylinder"].sum()

    def message(is_wrong: pd.Series, comparison: str) -> str:
        return (
            f"{sheet.name}: the {noun} of {listing(form_factor.index[is_wrong])} are {comparison} "
            f"{measure} of the trees' diameter and height. Check the unit of the column or "
            f"equation: {units}."
        )

    is_too_high, is_too_low = form_factor > MAX_FORM_FACTOR, form_factor < MIN_FORM_FACTOR
    if is_too_high.any():
        findings.errors.append(message(is_too_high, "over three times"))
    if is_too_low.any():
        findings.note(message(is_too_low, "under a twentieth of"))
