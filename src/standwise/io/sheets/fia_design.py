"""FIA's plot design: four subplots, of which only the accessible forest is tallied.

The rules are those of the FIADB user guide (Burrill et al.) for the tables PLOT, COND and TREE.
Saplings are tallied on a microplot within each subplot, and in some regions large trees on a
macroplot around it. These three sizes are called *frames* here. A tree's TPA_UNADJ is the trees per
acre that it stands for if all of its frame was tallied.

Throughout, ``shares`` has a row for each plot. It holds the tallied share of each frame, and of the
plot as a whole, under the names of COND's columns.

A *condition* is a part of a plot with one kind of land, such as forest or pasture. To *tally* is to
measure the trees of the sample.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from standwise.io.sheets.conventions import FIA_PLOTS
from standwise.io.sheets.fia import (
    CONDITION_HEADERS,
    NOT_FOREST_OR_NOT_SAMPLED,
    has_national_design,
    optional_numbers,
)
from standwise.io.sheets.fia_compass import magnetic_years
from standwise.io.sheets.footprints import FieldSample
from standwise.io.sheets.ids import as_spelled_in, plot_values_for_trees
from standwise.io.sheets.left_out import without_rows
from standwise.io.sheets.names import name_key, words_of
from standwise.io.sheets.numerals import without_zero_decimals
from standwise.io.sheets.related import related_tables
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted
from standwise.units import FOOT_M

SUBPLOT_RADIUS_M = 24 * FOOT_M
SUBPLOT_M2 = math.pi * SUBPLOT_RADIUS_M**2
SUBPLOT_SPACING_M = 120 * FOOT_M
SUBPLOT_AZIMUTHS = {1: None, 2: 0.0, 3: 120.0, 4: 240.0}
"""Each subplot's direction in degrees from subplot 1, which is at the plot's centre."""

SHARE_COLUMNS = {
    "SUBPPROP_UNADJ": 6.018046,
    "MICRPROP_UNADJ": 74.965282,
    "MACRPROP_UNADJ": 0.999188,
}
"""COND's columns for a condition's share of the subplots, microplots and macroplots.

Each maps to the TPA_UNADJ of a tree that was tallied on that frame."""
PLOT_SHARE = "CONDPROP_UNADJ"
"""COND's column for a condition's share of the whole plot."""
ROUNDING = 0.002
"""Shares and expansion factors that differ by less than this proportion are taken as equal."""
FOREST = 1
"""The COND_STATUS_CD of accessible forest land."""


def apply_fia_design(sample: FieldSample, needs_outlines: bool, findings: Findings) -> FieldSample:
    """Return the plots with their subplots' outlines, and the trees for each tallied hectare.

    With ``needs_outlines``, a plot is left out unless the tallied part of it can be drawn.

    For example, a plot has two subplots of forest and two of pasture. Its share is 0.5, so a tree
    with a TPA_UNADJ of 6.02 stands for 12.04 trees per acre of forest. The outline is that of the
    two subplots with trees. With a share of 0.6, the tallied part could not be drawn.
    """
    plots, trees = sample.plots, sample.trees
    shares = pd.DataFrame(1.0, plots.cells.index, [PLOT_SHARE, *SHARE_COLUMNS])
    subplots = pd.Series([tuple(SUBPLOT_AZIMUTHS)] * len(shares), shares.index, dtype=object)
    if trees is not None:
        sample, shares = _with_tallied_land(sample, trees, findings)
        subplots = _tallied_subplots(sample, shares)
    is_partial = (shares < 1 - ROUNDING).any(axis=1)
    is_by_subplot = _is_by_subplot(sample)
    if is_by_subplot:
        # A tree on one subplot alone stands for four times as many as its TPA_UNADJ says.
        sample = sample.without(is_partial, "their FIA plot is only partly forest", findings)
        return _rescale_expansion(sample, shares / len(SUBPLOT_AZIMUTHS))
    if needs_outlines:
        sample = sample.without(
            is_partial & subplots.isna(),
            "only part of a subplot is tallied forest, and the tables do not say which",
            findings,
        )
    if count := is_partial[sample.plots.cells.index].sum():
        findings.note(
            f"{plots.name}: only the forest was tallied on {counted(count, 'plot')} with other "
            "land, so their figures are for each hectare of forest."
        )
    rows = sample.plots.cells.index
    outlines = [subplot_outline(subplots[row]) if subplots[row] else None for row in rows]
    footprints = pd.DataFrame({"outline": outlines}, rows).assign(
        area_m2=shares["SUBPPROP_UNADJ"] * SUBPLOT_M2 * len(SUBPLOT_AZIMUTHS),
        magnetic_year=magnetic_years(sample),
    )
    return replace(_rescale_expansion(sample, shares), footprints=footprints[_is_national(sample)])


def subplot_outline(numbers: Collection[int]) -> shapely.Geometry:
    """Return these subplots, in metres east and north of the centre by the crew's compass.

    >>> [round(edge, 1) for edge in subplot_outline([1, 2, 3, 4]).bounds]
    [-39.0, -25.6, 39.0, 43.9]
    """
    circles = []
    for number in numbers:
        azimuth = SUBPLOT_AZIMUTHS[number]
        distance = 0.0 if azimuth is None else SUBPLOT_SPACING_M
        angle = math.radians(azimuth or 0.0)
        centre = shapely.Point(distance * math.sin(angle), distance * math.cos(angle))
        circles.append(centre.buffer(SUBPLOT_RADIUS_M, quad_segs=32))
    return shapely.MultiPolygon(circles)


def _group_by_plot(sample: FieldSample, values: pd.Series) -> "pd.api.typing.SeriesGroupBy":
    """Group values of the trees by the row of their plot."""
    assert sample.trees is not None
    rows = plot_values_for_trees(sample.trees, sample.plots, sample.plots.cells.index.to_series())
    return values.groupby(rows.astype("Int64"))


def _visit_numbers(sample: FieldSample, trees: Sheet, known: Collection[str]) -> pd.Series:
    """Return each plot's PLT_CN as ``known`` spells it, from its own row or else from its trees."""
    plots = sample.plots
    from_trees = _group_by_plot(sample, trees.column_text("PLT_CN")).first()
    from_trees = from_trees.reindex(plots.cells.index).fillna("")
    visits = pd.Series(np.nan, plots.cells.index, dtype=str)
    for cells in (
        plots.column_text("PLT_CN"),
        plots.column_text("CN"),
        plots.text("plot_id"),
        from_trees,
    ):
        visits = visits.fillna(as_spelled_in(cells, known))
    return visits


def _read_conditions(plots: Sheet, trees: Sheet, findings: Findings) -> pd.DataFrame | None:
    """Read COND, from the same database or folder as the plots or trees."""
    paths = [
        path for sheet in (plots, trees) for path in (sheet.source.path, *sheet.source.further)
    ]
    state_prefixes = {
        name_key(path.stem).removesuffix(end) for path in paths for end in ("plot", "tree")
    }

    def is_of_the_state(stem: str) -> bool:
        return (
            name_key(stem).endswith("cond")
            and name_key(stem).removesuffix("cond") in state_prefixes
        )

    def is_of_conditions(stem: str) -> bool:
        return any(word.startswith("cond") for word in words_of(stem))

    sheets = [plots, trees]
    # RI_COND is preferred beside RI_PLOT, since a folder may hold several states.
    tables = related_tables(sheets, "COND", CONDITION_HEADERS, is_of_the_state)
    tables = tables or related_tables(sheets, "COND", CONDITION_HEADERS, is_of_conditions)
    if not tables:
        return None
    findings.advise(*(f"{table.name} is read as FIA's table of conditions." for table in tables))
    names = ("CONDID", "COND_STATUS_CD", "BALIVE", PLOT_SHARE, *SHARE_COLUMNS)
    conditions_by_table = [
        pd.DataFrame({name: optional_numbers(table, name) for name in names}).assign(
            visit=table.column_text("PLT_CN").map(without_zero_decimals)
        )
        for table in tables
    ]
    conditions = pd.concat(conditions_by_table, ignore_index=True)
    # The same condition may be in two files. Rows without a CONDID cannot be shown to be copies.
    is_copy = conditions["CONDID"].notna() & conditions.duplicated(["visit", "CONDID"])
    return conditions[~is_copy]


def _with_tallied_land(
    sample: FieldSample, trees: Sheet, findings: Findings
) -> tuple[FieldSample, pd.DataFrame]:
    """Return the plots that have tallied forest, and its share of each of their frames.

    A plot is left out if it has no forest, or if COND gives it live basal area (BALIVE) but the
    tree table has no rows for it. Without COND, every share is 1.
    """
    is_other_land = optional_numbers(sample.plots, "PLOT_STATUS_CD").isin(NOT_FOREST_OR_NOT_SAMPLED)
    conditions = _read_conditions(sample.plots, trees, findings)
    not_forest = "not forest, where FIA tallies no trees"
    if conditions is None:
        sample = sample.without(is_other_land, not_forest, findings)
        _ask_for_conditions(sample, findings)
        return sample, pd.DataFrame(1.0, sample.plots.cells.index, [PLOT_SHARE, *SHARE_COLUMNS])
    visits = _visit_numbers(sample, trees, conditions["visit"].unique())
    forest = conditions[conditions["COND_STATUS_CD"] == FOREST]
    sums = forest.groupby("visit")[["BALIVE", PLOT_SHARE, *SHARE_COLUMNS]].sum(min_count=1)
    # One forest condition without a share makes the sum unknown.
    visits_without_share = forest.loc[forest[PLOT_SHARE].isna(), "visit"].unique()
    sums.loc[visits_without_share, PLOT_SHARE] = np.nan
    sums = sums.reindex(visits).set_axis(visits.index)
    # A frame whose own share is not given takes that of the whole plot.
    shares = sums[[PLOT_SHARE, *SHARE_COLUMNS]].apply(lambda share: share.fillna(sums[PLOT_SHARE]))
    is_other_land |= visits.notna() & ~visits.isin(forest["visit"])
    is_other_land |= shares["SUBPPROP_UNADJ"] == 0
    ids = sample.plots.text("plot_id")
    all_tree_plot_ids = pd.concat([trees.cells, trees.left_out])[trees.columns["plot_id"].header]
    has_tree_rows = ids.isin(as_spelled_in(all_tree_plot_ids.dropna(), ids))
    trees = _trees_on_forest(
        trees, plot_values_for_trees(trees, sample.plots, visits), forest, findings
    )
    sample = replace(sample, trees=trees).without(is_other_land, not_forest, findings)
    sample = sample.without(
        (sums["BALIVE"] > 0) & ~has_tree_rows,
        f"COND reports live trees on them but {trees.name} has none",
        findings,
        advice="Check that the table of trees is whole.",
    )
    # A treeless plot in the user's own sheet may not be FIA's at all, and needs no share.
    needs_share = has_tree_rows | (sample.plots.convention is FIA_PLOTS)
    is_unknown = shares[PLOT_SHARE].isna() & needs_share
    findings.errors += sample.plots.row_messages(
        is_unknown[sample.plots.cells.index],
        "plot_id",
        f"has no {PLOT_SHARE} in the COND table, so it is not known how much of the plot was "
        "tallied. Take PLOT, COND and TREE from one download, or remove the plot.",
    )
    shares = shares.loc[sample.plots.cells.index].fillna(1.0)
    # The rounded shares of several conditions may add up to a little over 1.
    return sample, shares.clip(upper=1.0)


def _trees_on_forest(
    trees: Sheet, visits: pd.Series, forest: pd.DataFrame, findings: Findings
) -> Sheet:
    """Return the trees that stand on the forest conditions; some regions also tally others."""
    numbers = optional_numbers(trees, "CONDID")
    if forest["CONDID"].isna().any():  # The trees cannot be matched to their conditions.
        return trees
    on_forest = pd.MultiIndex.from_arrays([visits, numbers]).isin(
        pd.MultiIndex.from_frame(forest[["visit", "CONDID"]])
    )
    is_outside = visits.notna() & numbers.notna() & ~on_forest
    return without_rows(trees, is_outside, "not on forest land, by COND", findings)


def _ask_for_conditions(sample: FieldSample, findings: Findings) -> None:
    """Ask for COND if the trees are mapped to conditions, and some plot may have other land."""
    assert sample.trees is not None
    plots, trees = sample.plots, sample.trees
    stocked = _group_by_plot(sample, optional_numbers(trees, "SUBP")).nunique()
    has_gap = stocked.reindex(plots.cells.index, fill_value=0) < len(SUBPLOT_AZIMUTHS)
    conditions = optional_numbers(trees, "CONDID")
    cure = (
        "Put FIA's table COND beside the plots or trees, in a file such as RI_COND.csv, or in the "
        "same database."
    )
    # The signs of other land are a subplot without trees, and a plot with a second condition.
    may_have_other_land = has_gap.any() or (conditions > 1).any()
    if conditions.notna().any() and may_have_other_land:
        findings.errors.append(
            f"{trees.name}: FIA tallies trees only on forest land, and it is not known how much of "
            f"each plot is forest. {cure}"
        )
    elif plots.convention is FIA_PLOTS or stocked.any():
        findings.note("Without FIA's COND, each plot is taken to be wholly forest.", advice=cure)


def _tallied_subplots(sample: FieldSample, shares: pd.DataFrame) -> pd.Series:
    """Return the numbers of each plot's tallied subplots, or None if one is tallied only in part.

    A subplot with trees has forest. So if the forest's area is that of the subplots with trees,
    these are wholly forest and the others have none.
    """
    assert sample.trees is not None
    numbers = _group_by_plot(sample, optional_numbers(sample.trees, "SUBP")).unique()
    subplots: list[tuple[int, ...] | None] = []
    for row, share in shares["SUBPPROP_UNADJ"].items():
        stocked = tuple(number for number in SUBPLOT_AZIMUTHS if number in numbers.get(row, ()))
        if share > 1 - ROUNDING:
            subplots.append(tuple(SUBPLOT_AZIMUTHS))
        else:
            is_whole = abs(share - len(stocked) / len(SUBPLOT_AZIMUTHS)) < ROUNDING
            subplots.append(stocked if is_whole and stocked else None)
    return pd.Series(subplots, shares.index, dtype=object)


def _has_national_factors(trees: Sheet) -> bool:
    """Return whether any tree has the TPA_UNADJ of the four national subplots."""
    factors = optional_numbers(trees, "TPA_UNADJ") / SHARE_COLUMNS["SUBPPROP_UNADJ"]
    return bool(((factors - 1).abs() < ROUNDING).any())


def _is_by_subplot(sample: FieldSample) -> bool:
    """Return whether the user has made each subplot a plot, though TPA_UNADJ is for all four."""
    if sample.trees is None or not _has_national_factors(sample.trees):
        return False
    trees = sample.trees
    plots_per_visit = (
        trees.text("plot_id")
        .groupby(trees.column_text("PLT_CN"))
        .nunique()
        .drop("", errors="ignore")
    )
    return bool(
        (plots_per_visit > 1).any()
        and _group_by_plot(sample, trees.column_text("SUBP")).nunique().max() == 1
    )


def _is_national(sample: FieldSample) -> pd.Series:
    """Return which plots have the four subplots, by their stated design or else by their trees."""
    plots, trees = sample.plots, sample.trees
    if trees is None:
        is_likely = plots.convention is FIA_PLOTS
    else:
        has_subplots = plots.convention is FIA_PLOTS or optional_numbers(trees, "SUBP").max() > 1
        is_likely = has_subplots and _has_national_factors(trees)
    return has_national_design(plots) | (optional_numbers(plots, "DESIGNCD").isna() & is_likely)


def _rescale_expansion(sample: FieldSample, shares: pd.DataFrame) -> FieldSample:
    """Return the sample with each tree's TPA_UNADJ divided by the tallied share of its frame."""
    trees = sample.trees
    if trees is None or name_key(trees.text("trees_per_ha").name or "") != "tpaunadj":
        return sample
    shares, per_acre = shares.loc[sample.plots.cells.index], optional_numbers(trees, "TPA_UNADJ")
    share = plot_values_for_trees(trees, sample.plots, shares[PLOT_SHARE])
    for name, factor in SHARE_COLUMNS.items():
        # A tree's TPA_UNADJ tells on which frame it was tallied.
        of_frame = plot_values_for_trees(trees, sample.plots, shares[name])
        is_on_frame = (per_acre / factor - 1).abs() < ROUNDING
        share = share.mask(is_on_frame & (of_frame > 0), of_frame)
    # A column with unreadable cells is left as it is, so that they are reported later.
    is_readable = trees.numbers_or_none(trees.text("trees_per_ha").name) is not None
    if not (share < 1).any() or not is_readable:
        return sample
    column = trees.columns["trees_per_ha"]
    trees = trees.with_numbers("trees_per_ha", column.header, per_acre / share.fillna(1.0))
    # The new values are still per acre, so the column gets its factor back.
    return replace(sample, trees=trees.with_quantity("trees_per_ha", column.header, column.factor))
