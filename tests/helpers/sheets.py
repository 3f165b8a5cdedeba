"""Small field sheets, and the ways in which people save them."""

import csv
import io
import re
import tomllib

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest

from standwise.errors import InputError
from standwise.project import Project
from standwise.workflow.inputs.reading import read_inputs

PLOTS = """\
plot_id,x,y,area_m2,owner
007,500100.125,5500200.5,400,Forêt
7,500300.5,5500400.25,500,state
1.10,500500.75,5500600.125,1000,state
"""
TREES = """\
plot_id,species,dbh_cm,height_m,status
007,PIAB,30.5,22.5,live
007,NA,40,,live
007,PIAB,20,8,dead
7,PIAB,12.125,11,live
"""


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


def is_measure(header):
    return not (header.endswith("_id") or header in ("species", "status", "owner", "ownership"))


def as_french_excel(text, names=None):
    """Return CSV text as French Excel saves it, with a title, empty rows and any new headers."""
    header, *rows = rows_of(text)
    body = [
        [
            cell.replace(".", ",") if is_measure(name) else cell
            for name, cell in zip(header, row, strict=True)
        ]
        for row in rows
    ]
    empty = [""] * len(header)
    title = ["Inventaire forestier, été 2024", *empty[1:]]
    header = [(names or {}).get(name, name) for name in header]
    table = [title, empty, header, *body[:2], empty, *body[2:], empty, empty]
    return "".join(";".join(row) + "\r\n" for row in table).encode("cp1252")


def save_workbook(path, **texts):
    """Save a worksheet for each CSV text, with measures stored as numbers."""
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, text in texts.items():
        sheet = book.create_sheet(name)
        header, *rows = rows_of(text)
        for row in [["Field season 2024"], [], header]:
            sheet.append(row)
        for row in rows:
            cells = zip(header, row, strict=True)
            sheet.append(
                [float(cell) if cell and is_measure(title) else cell for title, cell in cells]
            )
    book.save(path)
    return path


def save_layer(path, shapes, crs="EPSG:25832", layer=None, **columns):
    driver = "LIBKML" if path.suffix == ".kml" else None
    gpd.GeoDataFrame(columns, geometry=list(shapes), crs=crs).to_file(path, driver, layer=layer)
    return path


def project_of(folder, plot_sheet=PLOTS, tree_sheet=TREES, **sections):
    """Return a project of sheets given as frames, text, bytes or paths, and any other sections."""
    for name, sheet in (("plots", plot_sheet), ("trees", tree_sheet)):
        path = sheet = sheet.to_csv(index=False) if isinstance(sheet, pd.DataFrame) else sheet
        if isinstance(sheet, str | bytes):
            path = folder / f"{name}.csv"
            path.write_bytes(sheet.encode() if isinstance(sheet, str) else sheet)
        if sheet is not None:
            sections[name] = {"file": path, **sections.get(name, {})}
    return Project.model_validate(sections)


def inputs_of(folder, *sheets, **sections):
    return read_inputs(project_of(folder, *sheets, **sections))


def error_of(folder, *sheets, **sections):
    """Return the message with which the sheets are refused."""
    with pytest.raises(InputError) as caught:
        inputs_of(folder, *sheets, **sections)
    return str(caught.value)


def cruise(seed=0, plots=8, trees=24):
    """Return simulated plots of 400 m² and their trees, as two frames."""
    rng = np.random.default_rng(seed)
    ids = [f"P{number + 1:02}" for number in range(plots)]
    x, y = rng.uniform(100, 900, (2, plots)).round(2)
    plot_frame = pd.DataFrame({"plot_id": ids, "x": 500_000 + x, "y": 5_500_000 + y})
    tree_frame = pd.DataFrame(
        {
            "plot_id": np.repeat(ids, trees),
            "species": rng.choice(["oak", "pine"], plots * trees),
            "dbh_cm": (8 + rng.gamma(4, 4, plots * trees)).round(1),
        }
    )
    return plot_frame.assign(area_m2=400), tree_frame


def basal_areas(trees, per_hectare=25):
    """Return the basal area of each plot, in m²/ha."""
    return (np.pi * trees["dbh_cm"] ** 2 / 40_000 * per_hectare).groupby(trees["plot_id"]).sum()


def basal_areas_read(folder, *sheets, **sections):
    """Read the sheets, and return the live basal area of each plot that has trees."""
    trees = inputs_of(folder, *sheets, **sections).survey.trees.query("live")
    return basal_areas(trees, trees["trees_per_ha"]).tolist()


def save_frames(path, **frames):
    """Save a workbook with a worksheet for each frame."""
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        for name, frame in frames.items():
            frame.to_excel(book, sheet_name=name, index=False)
    return path


def advised(message, setting):
    """Return the first value that a message suggests for a setting, parsed as TOML."""
    line = re.search(rf"{setting} = (\{{.*?\}}|\[.*?\]|\".*?\")", message)
    return tomllib.loads(line[0])
