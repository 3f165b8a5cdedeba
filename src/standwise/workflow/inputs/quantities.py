"""The heights and volumes that the tree sheet lacks, from curves and equations."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from standwise.field.attributes import tree_basal_area_m2
from standwise.field.heights import MIN_TREES, fill_heights
from standwise.field.volume import volumes_by_species
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing
from standwise.project import Project
from standwise.project.field import TreeSettings


def tree_heights(trees: pd.DataFrame, findings: Findings) -> pd.Series:
    filled = fill_heights(trees)
    missing = (trees["live"] & trees["height_m"].isna()).sum()
    if filled.sample:
        measured = trees[trees["live"]].groupby("plot_id")["height_measured"].any()
        bare = f" No height was measured on {counted((~measured).sum(), 'plot')}."
        findings.note(
            f"The heights of {counted(missing, 'live tree')} are modelled from "
            f"{filled.sample:,} measured ones.{'' if measured.all() else bare}"
        )
        sampled = trees.loc[trees["live"] & trees["height_measured"], "dbh_cm"]
        modelled = trees.loc[trees["live"] & ~trees["height_measured"], "dbh_cm"]
        if (beyond := ~modelled.between(sampled.min(), sampled.max())).mean() > 0.1:
            findings.note(
                f"Heights were measured on trees of {sampled.min():.0f} to {sampled.max():.0f} cm. "
                f"Those of {counted(beyond.sum(), 'tree')} outside that range may be biased."
            )
    elif missing and trees["height_measured"].any():
        findings.note(
            f"A height curve needs {MIN_TREES} measured trees. Without one, the height of "
            f"{counted(missing, 'live tree')} is unknown, as is Lorey's height on their plots."
        )
    return filled.height_m


def tree_volumes(
    project: Project, sheet: Sheet, trees: pd.DataFrame, findings: Findings
) -> pd.Series:
    """The sheet's volumes, and then the equations'. All live trees get one, or none does."""
    assert project.trees is not None
    equations = equations_by_species(project.trees, trees)
    _note_unused_equations(project.trees, trees, findings)
    modelled = volumes_by_species(trees[trees["volume_m3"].isna()], equations)
    if (negative := (modelled < 0) & trees["live"]).any():
        findings.note(
            f"The volume equations are negative for {counted(negative.sum(), 'live tree')} of up "
            f"to {trees.loc[negative[negative].index, 'dbh_cm'].max():.1f} cm, which get no volume."
        )
    volume = trees["volume_m3"].fillna(modelled.clip(lower=0))
    if volume.isna().all() and not project.trees.equations:
        return volume
    _check_form(sheet, trees, volume, findings)
    lacking = trees["live"] & volume.isna()
    named = [*(project.model.attributes or ["volume"]), *(project.model.responses or [])]
    if lacking.any() and not any("volume" in name for name in named):
        findings.note(f"Volume is left out, as {lacking.sum():,} live trees have none.")
        return volume * float("nan")
    has_equation = trees["species"].isin(equations)
    findings.errors += sheet.about(
        lacking & has_equation,
        None,
        "the volume equation gives no number. Check it, and that the trees have the heights "
        "that it needs.",
    )
    findings.errors += sheet.about(
        lacking & ~has_equation,
        None,
        "no volume, though other live trees have one, so the plots' volumes would be too low. "
        f"Fill them in, or give [trees.volume_m3] an equation for "
        f'{listing(trees.loc[lacking & ~has_equation, "species"].unique())}; other = "0" there '
        "says that such trees have no volume.",
    )
    return volume


def quantities_of(
    project: Project, trees: pd.DataFrame | None
) -> Callable[[pd.DataFrame], pd.DataFrame] | None:
    """What a ``Survey`` calls when its trees' heights change."""
    if project.trees is None or trees is None:
        return None
    return partial(_volume_column, equations_by_species(project.trees, trees))


def _volume_column(equations: dict[str, tuple[str, float]], trees: pd.DataFrame) -> pd.DataFrame:
    modelled = volumes_by_species(trees[~trees["volume_given"]], equations).clip(lower=0)
    return modelled.combine_first(trees["volume_m3"]).to_frame("volume_m3")


def equations_by_species(
    settings: TreeSettings, trees: pd.DataFrame
) -> dict[str, tuple[str, float]]:
    """A species' own equation, or else that of its first group that has one, or else ``other``."""
    given = {name.casefold(): equation for name, equation in settings.equations.items()}
    chosen = {}
    for name in trees["species"].unique():
        groups = [
            group
            for group, members in settings.groups.items()
            if name.casefold() in map(str.casefold, members)
        ]
        keys = [key for key in map(str.casefold, [name, *groups, "other"]) if key in given]
        if keys:
            chosen[name] = given[keys[0]]
    return chosen


def _note_unused_equations(settings: TreeSettings, trees: pd.DataFrame, findings: Findings) -> None:
    known = {"other", *map(str.casefold, [*trees["species"].unique(), *settings.groups])}
    if unused := [name for name in settings.equations if name.casefold() not in known]:
        findings.note(
            f"The volume equations for {listing(unused)} are not used: no such species or group."
        )


def _check_form(sheet: Sheet, trees: pd.DataFrame, volume: pd.Series, findings: Findings) -> None:
    """A stem cannot hold much more than its cylinder, so this catches a wrong unit."""
    cylinder = tree_basal_area_m2(trees["dbh_cm"]) * trees["height_m"].fillna(trees["dbh_cm"])
    totals = pd.DataFrame({"volume": volume, "cylinder": cylinder})[volume > 0]
    totals = totals.groupby(trees["species"]).sum()
    form = totals["volume"] / totals["cylinder"]
    for wrong, found, text in (
        (form > 3, findings.errors.append, "over three times"),
        (form < 0.05, findings.note, "under a twentieth of"),
    ):
        if wrong.any():
            found(
                f"{sheet.name}: the volumes of {listing(form.index[wrong])} are {text} that of a "
                "cylinder of the trees' diameter and height. Check the unit of the column or "
                "equation: volume_m3, volume_dm3 or volume_ft3."
            )
