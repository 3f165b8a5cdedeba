"""NEON's plot design: squares on a grid of points, and the plots whose trees are missing.

The rules are those of NEON's protocol for vegetation structure, NEON.DOC.000987. Trees are
tallied on a square of 20 m, or on some of the four quadrants of a square of 40 m. *Tags* are the
rows of the table vst_mappingandtagging, which says where each plant stands.

The points are 10 m apart. These are the ones at the south-west corners of squares, with the plot's
centre at 41::

    39  40  41
        31  32
    21      23

A 40 m plot has the 20 m quadrants 21, 23, 39 and 41. A 20 m plot has the 10 m squares 31, 32, 40
and 41.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd
import shapely

from standwise.io.sheets.conventions import NEON_PLOTS
from standwise.io.sheets.footprints import SAME_AREA, FieldSample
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
"""The grid's points are numbered in rows from the south-west. A subplot has the number of the point
at its south-west corner."""
QUADRANTS = (21, 23, 39, 41)
QUADRANT_M2 = 400
SMALL_SUBPLOTS = (31, 32, 40)
"""With 41, these are the 10 m squares of a 20 m plot."""

MAX_UNMEASURED_SHARE = 0.1
"""A few of the trees mapped at a visit may have no row; more means that rows are lost."""
MIN_UNMEASURED_TREES = 3
"""Fewer trees than this without a row never make a plot incomplete."""
MIN_PLANT_RATIO = 2
"""A sampled quadrant has more than this many times the plants of any that was not sampled."""


def apply_neon_design(
    sample: FieldSample, needs_outlines: bool, default_area_m2: float | None, findings: Findings
) -> FieldSample:
    """Return the plots whose trees are all there, with the squares on which they were tallied.

    With ``needs_outlines``, a plot is left out if its squares are not known. The user's own plot
    sheet keeps its circles where their size is none of NEON's.
    """
    plots, trees = sample.plots, sample.trees
    tags = _read_tags(sample)
    records = tags if trees is None else pd.concat([tags, _plant_records(trees)], ignore_index=True)
    plant_counts = _plants_by_subplot(plots, records)
    area_m2 = plots.numbers("area_m2", Findings())
    if "radius_m" not in plots.columns:
        area_m2 = area_m2.fillna(default_area_m2 or math.nan)
    outlines = [
        _outline(listed, area, plot_type, plant_counts[plot])
        for plot, listed, area, plot_type in zip(
            plots.text("plot_id"), plots.column_text("subplotsSampled"), area_m2,
            plots.column_text("plotType"),
            strict=True,
        )
    ]  # fmt: skip
    footprints = pd.DataFrame({"outline": outlines}, plots.cells.index, dtype=object)
    footprints["area_m2"] = area_m2.fillna(footprints["outline"].map(shapely.area))
    sample = replace(sample, footprints=footprints)
    if trees is not None:
        sample = _without_missing_trees(sample, _plant_records(trees), tags, findings)
    is_drawn = plots.geometry is not None and plots.geometry.geom_type.str.contains("Polygon").any()
    is_of_squares = (area_m2 % QUADRANT_M2 == 0) | (plots.convention is NEON_PLOTS)
    if needs_outlines and not is_drawn:
        sample = sample.without(
            footprints["outline"].isna() & is_of_squares,
            "the tables do not say which of their subplots were sampled",
            findings,
            advice="Give the plots a column subplotsSampled, as in 21_400|39_400, or put "
            "vst_mappingandtagging beside them.",
        )
    return sample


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
    listed: str, area_m2: float, plot_type: str, plant_counts: Counter[int]
) -> shapely.Geometry | None:
    """Return the squares that the plot lists, or else those that its area and its plants imply.

    ``listed`` is the plot's subplotsSampled, such as ``21_400|39_400``, and ``plant_counts`` gives
    the number of its plants in each subplot. The result is None if neither settles the squares.
    """
    listed_outline = _listed_outline(listed, area_m2)
    if listed_outline is not None:
        return listed_outline
    quadrant_count = area_m2 / QUADRANT_M2
    if _is_central_square(plot_type, quadrant_count, plant_counts):
        return subplot_square(SMALL_SUBPLOTS[0], QUADRANT_M2)
    return _fullest_quadrants(quadrant_count, plant_counts)


def _listed_outline(listed: str, area_m2: float) -> shapely.Geometry | None:
    """Return the listed squares, or None if there are none or they contradict the plot's area."""
    # "21_400|39" gives the pairs of corner point and area ("21", "400") and ("39", "").
    subplots = re.findall(r"(?<![\d_.])(\d\d)(?:_(\d+))?", listed)
    points = [int(point) for point, _ in subplots]
    areas = [float(size) if size else area_m2 / len(subplots) for _, size in subplots]
    # A missing area contradicts nothing, since any comparison with NaN is false.
    if sum(areas) > 0 and not abs(sum(areas) / area_m2 - 1) > SAME_AREA:
        return _union(zip(points, areas, strict=True))
    return None


def _is_central_square(plot_type: str, quadrant_count: float, plant_counts: Counter[int]) -> bool:
    """Return whether a plot is the central square of 20 m, rather than a set of quadrants."""
    if plot_type.lower() == "distributed":  # Such a plot is always the central square.
        return quadrant_count == 1 or math.isnan(quadrant_count)
    # Point 41 names a square in both kinds of plot, so its plants do not tell them apart.
    in_quadrants = sum(plant_counts[point] for point in QUADRANTS if point != CENTRE_POINT)
    in_small_subplots = sum(
        plant_counts[point] for point in SMALL_SUBPLOTS if point != CENTRE_POINT
    )
    return quadrant_count == 1 and in_quadrants <= in_small_subplots


def _fullest_quadrants(
    quadrant_count: float, plant_counts: Counter[int]
) -> shapely.Geometry | None:
    """Return the quadrants with the most plants, or None if they do not stand out from the rest."""
    if quadrant_count not in (1, 2, 3, 4):
        return None
    ranked = sorted(QUADRANTS, key=lambda point: -plant_counts[point])
    chosen, others = ranked[: int(quadrant_count)], ranked[int(quadrant_count) :]
    # A stray record may name a quadrant that was not sampled.
    if others and plant_counts[chosen[-1]] <= MIN_PLANT_RATIO * plant_counts[others[0]]:
        return None
    return _union((point, QUADRANT_M2) for point in chosen)


def _union(subplots: Iterable[tuple[int, float]]) -> shapely.Geometry:
    """Return the outline of some subplots, each given as its corner point and its area."""
    squares = [subplot_square(point, area_m2) for point, area_m2 in subplots]
    return shapely.union_all(squares).simplify(0)


def _plant_records(sheet: Sheet) -> pd.DataFrame:
    """Return the plot, visit and subplot of each row of a table of plants, even if left out."""
    whole = replace(sheet, cells=pd.concat([sheet.cells, sheet.left_out], ignore_index=True))
    names = ("plotID", "eventID", "individualID", "growthForm", "stemDistance", "cfcOnlyTag")
    records = pd.DataFrame({name: whole.column_text(name) for name in names}).fillna("")
    subplots = whole.column_text("subplotID").str.extract(r"^(\d\d)")[0]
    return records.assign(subplot=pd.to_numeric(subplots))


def _read_tags(sample: FieldSample) -> pd.DataFrame:
    """Read vst_mappingandtagging, which also has the plants that were not measured."""
    sheets = [sample.plots] if sample.trees is None else [sample.plots, sample.trees]
    tables = related_tables(
        sheets,
        "vst_mappingandtagging",
        ("plotID", "individualID"),
        lambda stem: "mappingandtagging" in name_key(stem),
    )
    if not tables:
        return _plant_records(sample.plots)[:0]  # No rows, but the right columns.
    return pd.concat([_plant_records(table) for table in tables], ignore_index=True)


def _plants_by_subplot(plots: Sheet, records: pd.DataFrame) -> dict[str, Counter[int]]:
    """Count each plot's plants by subplot, over all visits: the sampled subplots never change."""
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    plants = records.dropna(subset="subplot").drop_duplicates(["plotID", "individualID", "subplot"])
    for plot, subplot in zip(plants["plotID"], plants["subplot"], strict=True):
        counts[plot][int(subplot)] += 1
    # The subplots that are listed as having no plants were sampled too.
    for header in plots.cells.columns:
        if name_key(header).endswith("absentlist"):
            for plot, listed in zip(plots.text("plot_id"), plots.cells[header], strict=True):
                counts[plot].update(map(int, set(re.findall(r"(?<![\d_.])\d\d(?!\d)", listed))))
    return counts


def _without_missing_trees(
    sample: FieldSample, measured: pd.DataFrame, tags: pd.DataFrame, findings: Findings
) -> FieldSample:
    """Return the sample without the plots that have trees for which there are no rows.

    ``measured`` and ``tags`` are the tree table and the tags, as ``_plant_records`` gives them.
    There are two signs of lost rows. A plot may report treesPresent, yet have no tree rows at its
    visit. Or too many of the trees mapped at the visit may have no row, such as 4 of 30.
    """
    plots, trees = sample.plots, sample.trees
    assert trees is not None
    ids = plots.text("plot_id")
    events_of_trees = (
        trees.column_text("eventID").groupby(as_spelled_in(trees.text("plot_id"), ids)).first()
    )
    # A plot that names no visit takes that of its trees.
    events = plots.column_text("eventID")
    events = events.mask(events == "", ids.map(events_of_trees)).fillna("")
    visits = dict(zip(ids, events, strict=True))

    def of_the_visit(records: pd.DataFrame) -> pd.DataFrame:
        """Return the records of each plot's chosen visit, and those whose visit is unknown."""
        plot = as_spelled_in(records["plotID"], visits)
        visit = plot.map(visits)
        is_same = (visit == records["eventID"]) | (visit == "") | (records["eventID"] == "")
        return records.assign(plotID=plot)[is_same & plot.notna()]

    tree_rows = of_the_visit(measured[~measured["growthForm"].str.contains(NOT_TREES, case=False)])
    reports_trees = plots.column_text("treesPresent").str.match("y|true|present", case=False)
    advice = "Download the tables again for all months of the visit."
    sample = sample.without(
        reports_trees & ~ids.isin(tree_rows["plotID"]),
        f"they report trees but have no rows in {trees.name}",
        findings,
        advice,
    )
    # Plants that are tagged only for sampling foliage (cfcOnlyTag) are never measured.
    is_mapped = ~tags["stemDistance"].str.lower().isin(MISSING) & (tags["cfcOnlyTag"] != "Y")
    # Keep the plants that were mapped at a known visit to a plot in use, on its sampled squares.
    mapped = of_the_visit(tags[is_mapped & (tags["eventID"] != "")])
    mapped = mapped[mapped["plotID"].isin(sample.plots.text("plot_id"))]
    mapped = mapped[mapped["plotID"].map(visits) != ""]
    mapped = mapped[_in_sampled_subplots(sample, mapped)].drop_duplicates("individualID")
    is_unmeasured = ~mapped["individualID"].isin(measured["individualID"])
    unmeasured = is_unmeasured.groupby(mapped["plotID"]).agg(trees="sum", share="mean")
    are_several = unmeasured["trees"] >= MIN_UNMEASURED_TREES
    is_incomplete = are_several & (unmeasured["share"] > MAX_UNMEASURED_SHARE)
    fact = (
        f"over {MAX_UNMEASURED_SHARE:.0%} of the trees mapped at the visit have no rows "
        f"in {trees.name}"
    )
    # A table that lacks trees on most plots is an extract, such as of the live ones.
    if is_incomplete.any() and unmeasured["share"].median() > 0:
        findings.note(
            f"On {listing(unmeasured.index[is_incomplete])}, {fact}. They are not counted.",
            advice=f"Unless they were removed on purpose: {advice}",
        )
        return sample
    return sample.without(ids.isin(unmeasured.index[is_incomplete]), fact, findings, advice)


def _in_sampled_subplots(sample: FieldSample, plants: pd.DataFrame) -> pd.Series:
    """Return which plants are not known to stand outside the sampled squares."""
    assert sample.footprints is not None
    outlines = sample.footprints["outline"][sample.plots.cells.index]
    by_plot = dict(zip(sample.plots.text("plot_id"), outlines, strict=True))
    is_inside = [
        by_plot.get(plot) is None
        or math.isnan(subplot)
        or by_plot[plot].covers(subplot_square(int(subplot), area_m2=1))
        for plot, subplot in zip(plants["plotID"], plants["subplot"], strict=True)
    ]
    return pd.Series(is_inside, plants.index, dtype=bool)
