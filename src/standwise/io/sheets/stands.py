"""Reading stand polygons and forest masks from map layers.

A *feature* is one row of a layer. The features that have the same id are joined into one stand.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.io.crs import unit_m
from standwise.io.sheets.ids import joined_ids
from standwise.io.sheets.layout import SheetLayout
from standwise.io.sheets.names import as_list
from standwise.io.sheets.placement import Target, place, stated_crs
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import Sheet, SheetFile, unify_spelling
from standwise.io.sheets.suffixes import MAPS
from standwise.models.areas.overlay import overlaps
from standwise.notes import Findings, counted, listing

MAX_POLYGONS = 500_000
STANDS = SheetLayout("stands", {}, required=(), max_rows=MAX_POLYGONS)
MASK = replace(STANDS, section="mask")
AREAS = replace(STANDS, section="areas")
"""The polygons of ``estimate``, which have options of their own and no section of a project."""

SLIVER_M2 = 1.0
"""Overlaps smaller than this are digitising noise, and not worth a note."""


@dataclass(frozen=True)
class StandSheet:
    """The stands, in the order of their file, with the features that they came from."""

    sheet: Sheet
    ids: pd.Series
    """The stand of each feature."""
    stands: gpd.GeoDataFrame
    id_columns: tuple[str, ...] = ()
    """The columns that the ids were made of."""

    def by_stand(self, values: pd.Series) -> pd.Series:
        """Return one value for each stand, from those of its features, which must agree."""
        return _by_stand(self.sheet, self.ids, values)


def read_stands(
    source: SheetFile,
    id_column: str | Sequence[str],
    group: str | None,
    target: Target,
    findings: Findings,
) -> StandSheet:
    """Read the stands as valid polygons in the target's CRS, with one row for each id.

    ``id_column`` names one column, or several that together make the id. ``group`` names a column
    by which stands are totalled.
    """
    return stands_of(read_polygons(source, STANDS, findings), id_column, group, target, findings)


def stands_of(
    sheet: Sheet,
    id_column: str | Sequence[str],
    group: str | None,
    target: Target,
    findings: Findings,
) -> StandSheet:
    """Return the stands of a layer that has been read, as ``read_stands`` does."""
    # An empty name matches no column, and so gives the message that lists the columns.
    headers = [
        _header_for_setting(sheet, name, "id", target) for name in as_list(id_column) or [""]
    ]
    id_columns = tuple(headers)
    if len(headers) > 1:
        joined = joined_ids(sheet, headers)
        sheet, headers = replace(sheet, cells=sheet.cells.join(joined)), [joined.name]
    ids = _stand_ids(sheet, headers[0], findings)
    shapes = repaired_polygons(sheet, findings)
    findings.errors += sheet.row_messages(
        shapes.isna(), ids.name, "has no polygon. Draw the stand or remove the feature."
    )
    shapes, crs = place(sheet, shapes, stated_crs(sheet), target, findings)
    merged = _make_valid(shapes).groupby(ids, sort=False).agg(_union)
    other_headers = sheet.cells.columns.drop(
        [ids.name, "stand_id", "group", "geometry"], errors="ignore"
    )
    table = common_values(sheet.typed(other_headers), ids).assign(stand_id=merged.index)
    if group:
        groups = unify_spelling(
            sheet.cells[_header_for_setting(sheet, group, "group", target)]
        ).replace("", "(none)")
        table["group"] = _by_stand(sheet, ids, groups)
    table = table[["stand_id", *table.columns.drop("stand_id")]].reset_index(drop=True)
    stands = gpd.GeoDataFrame(table, geometry=merged.to_numpy(), crs=crs)
    _note_overlaps(sheet.name, stands, unit_m(crs), findings)
    return StandSheet(sheet, ids, stands, id_columns)


def read_mask(source: SheetFile, target: Target, findings: Findings) -> shapely.Geometry:
    """Read the union of a file's polygons, in the target's CRS."""
    sheet = read_polygons(source, MASK, findings)
    shapes = repaired_polygons(sheet, findings)
    findings.note(
        *sheet.row_messages(shapes.isna(), None, "left out of the mask, having no polygon.")
    )
    shapes, _ = place(sheet, shapes, stated_crs(sheet), target, findings)
    return shapely.union_all(_make_valid(shapes).to_numpy())


def repaired_polygons(sheet: Sheet, findings: Findings) -> pd.Series:
    """Return each feature's valid polygon or multipolygon, or None where it encloses nothing."""
    shapes = sheet.shapes
    repaired = _make_valid(shapes)
    findings.note(
        *sheet.row_messages(
            repaired.notna() & ~shapely.is_valid(shapes), None, "an invalid polygon was repaired."
        )
    )
    return repaired


def _make_valid(shapes: pd.Series) -> pd.Series:
    """Repair invalid shapes, and keep only their polygons. A shape without area becomes None."""
    valid = shapes.to_numpy(dtype=object, copy=True)
    broken = ~shapely.is_valid(valid)
    # Unlike the default method, this one keeps the area that overlapping parts share.
    valid[broken] = shapely.make_valid(valid[broken], method="structure", keep_collapsed=False)
    mixed = shapely.get_type_id(valid) == shapely.GeometryType.GEOMETRYCOLLECTION
    valid[mixed] = shapely.buffer(valid[mixed], 0)  # This drops a collection's lines and points.
    valid[~(shapely.area(valid) > 0)] = None
    return pd.Series(valid, index=shapes.index)


def _union(shapes: pd.Series) -> shapely.Geometry | None:
    return shapes.iloc[0] if len(shapes) == 1 else shapely.union_all(shapes.to_numpy())


def read_polygons(source: SheetFile, layout: SheetLayout, findings: Findings) -> Sheet:
    """Read a map layer, and refuse it if it has no polygons."""
    is_layer = source.frame is not None or source.path.suffix.lower() in MAPS
    if is_layer or not source.path.exists():
        sheet = read_sheet(source, layout, findings)
        if sheet.geometry is not None and (shapely.get_dimensions(sheet.geometry) == 2).any():
            return sheet
    raise InputError(
        f"{source.path} holds no polygons. Give the {layout.section} as a polygon layer in a "
        "GeoPackage, shapefile, GeoJSON or KML file."
    )


def _header_for_setting(sheet: Sheet, name: str, setting: str, target: Target) -> str:
    """Return the header of the column that a setting names, which must be there."""
    if sheet.cells.columns.empty:
        raise InputError(f"{sheet.name} has no columns. A shapefile needs its .dbf beside it.")
    if sheet.layout is AREAS:
        return sheet.header(name, f"--{setting}")
    return sheet.header(
        name, f"{setting} in [stands]" if target.has_project else f"--stand-{setting}"
    )


def _stand_ids(sheet: Sheet, header: str, findings: Findings) -> pd.Series:
    """Return each feature's stand id. A feature without one is named for its number."""
    ids = sheet.cells[header]
    findings.note(
        *sheet.row_messages(
            ids == "",
            ids.name,
            "is empty, so the stand is called 'unnamed' and its feature's number.",
        )
    )
    ids = ids.mask(ids == "", "unnamed " + ids.index.to_series().astype(str)).rename(ids.name)
    if len(repeated := ids[ids.duplicated()].unique()):
        fact = (
            f"{sheet.name}: features with the same {ids.name} are joined into one stand, for "
            f"{listing(repeated)}."
        )
        setting = "--id" if sheet.layout is AREAS else "id in [stands]"
        findings.note(fact, advice=f"If they are different stands, set {setting}.")
    return ids


def _by_stand(sheet: Sheet, ids: pd.Series, values: pd.Series) -> pd.Series:
    """Return one value for each stand, and refuse a stand whose features differ."""
    stands = values.groupby(ids.rename("stand_id"), sort=False)
    sheet.refuse(
        stands.transform("nunique") > 1,
        values.name,
        f"differs between features with the same {ids.name}. Make them agree, or give each "
        "stand an id of its own.",
    )
    return stands.first()


def common_values(features: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    """Return a row for each stand, with a missing value wherever its features differ."""
    stands = features.groupby(ids, sort=False)
    return stands.first().mask(stands.nunique() > 1)


def _note_overlaps(name: str, stands: gpd.GeoDataFrame, unit: float, findings: Findings) -> None:
    """Note the stands that share more than a sliver. ``unit`` is that of the CRS, in metres."""
    shapes = stands.geometry.to_numpy()
    # Pairs are named in the order of the file.
    ordered_pairs = np.sort(overlaps(shapes), axis=1)
    first, second = np.unique(ordered_pairs, axis=0).T
    shared_m2 = shapely.area(shapely.intersection(shapes[first], shapes[second])) * unit**2
    is_noted = shared_m2 > SLIVER_M2
    ids = stands["stand_id"].to_numpy()
    pairs = [
        f"{a} and {b}" for a, b in zip(ids[first[is_noted]], ids[second[is_noted]], strict=True)
    ]
    if pairs:
        findings.note(
            f"{name}: stands overlap in {counted(len(pairs), 'pair')}, by "
            f"{shared_m2.sum() / 1e4:.3g} ha ({listing(pairs, 6)}). Each stand keeps its whole "
            "area, and totals count it once."
        )
