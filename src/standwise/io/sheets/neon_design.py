"""NEON's plot design: squares on a grid of points, and the plots whose trees are missing.

The rules are those of NEON's protocol for vegetation structure, NEON.DOC.000987.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd
import shapely

from standwise.io.sheets.conventions import NEON_PLOTS
from standwise.io.sheets.footprints import SAME_AREA, Tally
from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.names import name_key
from standwise.io.sheets.neon import NOT_TREES
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.related import related_tables
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing

POINT_SPACING_M = 10
POINTS_IN_ROW = 9
CENTRE_POINT = 41
"""The points are numbered in rows from the south-west, and a subplot after its south-west one."""
QUADRANTS = (21, 23, 39, 41)
QUADRANT_M2 = 400
SMALL_SUBPLOTS = (31, 32, 40)
"""With 41, these are the 10 m squares of a 20 m plot."""

MOST_UNMEASURED = 0.1
"""A few of the trees mapped at a visit may have no row; more means that rows are lost."""
FEWEST_UNMEASURED = 3


def neon_tally(
    tally: Tally, needs_outlines: bool, default_area_m2: float | None, findings: Findings
) -> Tally:
    """Return the plots whose trees are all there, with the squares on which they were tallied.

    With ``needs_outlines``, a plot is left out if its squares are not known. The user's own plot
    sheet keeps its circles where their size is none of NEON's.
    """
    plots, trees = tally.plots, tally.trees
    tags = _read_tags(tally)
    records = tags if trees is None else pd.concat([tags, _records(trees)], ignore_index=True)
    corners = _subplots_named(plots, records)
    area_m2 = plots.numbers("area_m2", Findings())
    if "radius_m" not in plots.columns:
        area_m2 = area_m2.fillna(default_area_m2 or math.nan)
    outlines = [
        _outline(listed, area, kind, corners[plot])
        for plot, listed, area, kind in zip(
            plots.text("plot_id"), plots.column_text("subplotsSampled"), area_m2,
            plots.column_text("plotType"),
            strict=True,
        )
    ]  # fmt: skip
    footprints = pd.DataFrame({"outline": outlines}, plots.cells.index, dtype=object)
    footprints["area_m2"] = area_m2.fillna(footprints["outline"].map(shapely.area))
    tally = replace(tally, footprints=footprints)
    if trees is not None:
        tally = _without_missing_trees(tally, _records(trees), tags, findings)
    is_drawn = plots.geometry is not None and plots.geometry.geom_type.str.contains("Polygon").any()
    is_of_squares = (area_m2 % QUADRANT_M2 == 0) | (plots.convention is NEON_PLOTS)
    if needs_outlines and not is_drawn:
        tally = tally.without(
            footprints["outline"].isna() & is_of_squares,
            "the tables do not say which of their subplots were sampled",
            findings,
            advice="Give the plots a column subplotsSampled, as in 21_400|39_400, or put "
            "vst_mappingandtagging beside them.",
        )
    return tally


def subplot_square(point: int, area_m2: float) -> shapely.Geometry:
    """Return the square with this point as its south-west corner, in metres from the centre.

    >>> subplot_square(23, 400).bounds
    (0.0, -20.0, 20.0, 0.0)
    """
    row, column = divmod(point - 1, POINTS_IN_ROW)
    middle = (CENTRE_POINT - 1) // POINTS_IN_ROW
    west, south = (column - middle) * POINT_SPACING_M, (row - middle) * POINT_SPACING_M
    side = math.sqrt(area_m2)
    return shapely.box(west, south, west + side, south + side)


def _outline(
    listed: str, area_m2: float, plot_type: str, named: Counter[int]
) -> shapely.Geometry | None:
    """Return the squares that the plot lists, or else those that its area and its plants imply."""
    subplots = re.findall(r"(?<![\d_.])(\d\d)(?:_(\d+))?", listed)
    if subplots:
        areas = [float(size) if size else area_m2 / len(subplots) for _, size in subplots]
        if sum(areas) > 0 and not abs(sum(areas) / area_m2 - 1) > SAME_AREA:
            return _union(zip((int(point) for point, _ in subplots), areas, strict=True))
    count = area_m2 / QUADRANT_M2
    in_large, in_small = (
        sum(named[point] for point in points if point != CENTRE_POINT)
        for points in (QUADRANTS, SMALL_SUBPLOTS)
    )
    is_distributed = plot_type.lower() == "distributed"
    if (count == 1 and (is_distributed or in_large <= in_small)) or (
        is_distributed and math.isnan(count)
    ):
        return subplot_square(SMALL_SUBPLOTS[0], QUADRANT_M2)
    if count not in (1, 2, 3, 4):
        return None
    ranked = sorted(QUADRANTS, key=lambda point: -named[point])
    chosen, others = ranked[: int(count)], ranked[int(count) :]
    # A stray record may name a quadrant that was not sampled.
    if others and named[chosen[-1]] <= 2 * named[others[0]]:
        return None
    return _union((point, QUADRANT_M2) for point in chosen)


def _union(subplots: Iterable[tuple[int, float]]) -> shapely.Geometry:
    squares = [subplot_square(point, area_m2) for point, area_m2 in subplots]
    return shapely.union_all(squares).simplify(0)


def _records(sheet: Sheet) -> pd.DataFrame:
    """Return what all the rows of a table of plants say of their place, used or not."""
    whole = replace(sheet, cells=pd.concat([sheet.cells, sheet.left_out], ignore_index=True))
    names = ("plotID", "eventID", "individualID", "growthForm", "stemDistance", "cfcOnlyTag")
    records = pd.DataFrame({name: whole.column_text(name) for name in names}).fillna("")
    subplots = whole.column_text("subplotID").str.extract(r"^(\d\d)")[0]
    return records.assign(subplot=pd.to_numeric(subplots))


def _read_tags(tally: Tally) -> pd.DataFrame:
    """Read vst_mappingandtagging, which also has the plants that were not measured."""
    sheets = [tally.plots] if tally.trees is None else [tally.plots, tally.trees]
    tables = related_tables(
        sheets,
        "vst_mappingandtagging",
        ("plotID", "individualID"),
        lambda stem: "mappingandtagging" in name_key(stem),
    )
    frames = [_records(table) for table in tables] or [_records(tally.plots)[:0]]
    return pd.concat(frames, ignore_index=True)


def _subplots_named(plots: Sheet, records: pd.DataFrame) -> dict[str, Counter[int]]:
    """Count each plot's plants by subplot, over all visits: the sampled subplots never change."""
    named: dict[str, Counter[int]] = defaultdict(Counter)
    plants = records.dropna(subset="subplot").drop_duplicates(["plotID", "individualID", "subplot"])
    for plot, subplot in zip(plants["plotID"], plants["subplot"], strict=True):
        named[plot][int(subplot)] += 1
    for header in plots.cells.columns:
        if name_key(header).endswith("absentlist"):
            for plot, listed in zip(plots.text("plot_id"), plots.cells[header], strict=True):
                named[plot].update(map(int, set(re.findall(r"(?<![\d_.])\d\d(?!\d)", listed))))
    return named


def _without_missing_trees(
    tally: Tally, measured: pd.DataFrame, tags: pd.DataFrame, findings: Findings
) -> Tally:
    """Return the tally without the plots that have trees for which there are no rows."""
    plots, trees = tally.plots, tally.trees
    assert trees is not None
    ids = plots.text("plot_id")
    of_trees = (
        trees.column_text("eventID").groupby(as_spelled_in(trees.text("plot_id"), ids)).first()
    )
    events = (
        plots.column_text("eventID")
        .mask(plots.column_text("eventID") == "", ids.map(of_trees))
        .fillna("")
    )
    visits = dict(zip(ids, events, strict=True))

    def of_the_visit(records: pd.DataFrame) -> pd.DataFrame:
        plot = as_spelled_in(records["plotID"], visits)
        visit = plot.map(visits)
        is_same = (visit == records["eventID"]) | (visit == "") | (records["eventID"] == "")
        return records.assign(plotID=plot)[is_same & plot.notna()]

    rows = of_the_visit(measured[~measured["growthForm"].str.contains(NOT_TREES, case=False)])
    reports_trees = plots.column_text("treesPresent").str.match("y|true|present", case=False)
    advice = "Download the tables again for all months of the visit."
    tally = tally.without(
        reports_trees & ~ids.isin(rows["plotID"]),
        f"they report trees but have no rows in {trees.name}",
        findings,
        advice,
    )
    is_mapped = ~tags["stemDistance"].str.lower().isin(MISSING) & (tags["cfcOnlyTag"] != "Y")
    mapped = of_the_visit(tags[is_mapped & (tags["eventID"] != "")])
    mapped = mapped[mapped["plotID"].isin(tally.plots.text("plot_id"))]
    mapped = mapped[mapped["plotID"].map(visits) != ""]
    mapped = mapped[_in_sampled_subplots(tally, mapped)].drop_duplicates("individualID")
    is_unmeasured = ~mapped["individualID"].isin(measured["individualID"])
    lost = is_unmeasured.groupby(mapped["plotID"]).agg(["sum", "mean"])
    is_incomplete = (lost["sum"] >= FEWEST_UNMEASURED) & (lost["mean"] > MOST_UNMEASURED)
    fact = (
        f"over {MOST_UNMEASURED:.0%} of the trees mapped at the visit have no rows in {trees.name}"
    )
    # A table that lacks trees on most plots is an extract, such as of the live ones.
    if is_incomplete.any() and lost["mean"].median() > 0:
        findings.note(
            f"On {listing(lost.index[is_incomplete])}, {fact}. They are not counted.",
            advice=f"Unless they were removed on purpose: {advice}",
        )
        return tally
    return tally.without(ids.isin(lost.index[is_incomplete]), fact, findings, advice)


def _in_sampled_subplots(tally: Tally, plants: pd.DataFrame) -> pd.Series:
    """Return which plants are not known to stand outside the sampled squares."""
    assert tally.footprints is not None
    outlines = tally.footprints["outline"][tally.plots.cells.index]
    by_plot = dict(zip(tally.plots.text("plot_id"), outlines, strict=True))
    is_inside = [
        by_plot.get(plot) is None
        or math.isnan(subplot)
        or by_plot[plot].covers(subplot_square(int(subplot), area_m2=1))
        for plot, subplot in zip(plants["plotID"], plants["subplot"], strict=True)
    ]
    return pd.Series(is_inside, plants.index, dtype=bool)
