"""Small field sheets, and the ways in which people save them."""

import csv
import io

import geopandas as gpd
import openpyxl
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
    """Semicolons, decimal commas, Windows encoding, a title, empty rows and French headers."""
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
    """A worksheet for each CSV text, with measures stored as numbers."""
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, text in texts.items():
        sheet = book.create_sheet(name)
        header, *rows = rows_of(text)
        for row in [["Field season 2024"], [], header]:
            sheet.append(row)
        for row in rows:
            cells = zip(header, row, strict=True)
            sheet.append([float(cell) if cell and is_measure(own) else cell for own, cell in cells])
    book.save(path)
    return path


def save_layer(path, shapes, crs="EPSG:25832", layer=None, **columns):
    gpd.GeoDataFrame(columns, geometry=list(shapes), crs=crs).to_file(path, layer=layer)
    return path


def project_of(folder, plot_sheet=PLOTS, tree_sheet=TREES, **sections):
    """A project of sheets given as text, bytes or paths; other keywords are its sections."""
    for name, sheet in (("plots", plot_sheet), ("trees", tree_sheet)):
        path = sheet
        if isinstance(sheet, str | bytes):
            path = folder / f"{name}.csv"
            path.write_bytes(sheet.encode() if isinstance(sheet, str) else sheet)
        if sheet is not None:
            sections[name] = {"file": path, **sections.get(name, {})}
    return Project.model_validate(sections)


def inputs_of(folder, *sheets, **sections):
    return read_inputs(project_of(folder, *sheets, **sections))


def error_of(folder, *sheets, **sections):
    with pytest.raises(InputError) as caught:
        inputs_of(folder, *sheets, **sections)
    return str(caught.value)
