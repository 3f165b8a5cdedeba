"""The suffixes of the kinds of file that hold tables."""

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAPS = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".gdb", ".kml", ".kmz", ".zip")
DATABASES = (".db", ".sqlite", ".sqlite3")
TEXTS = (".csv", ".tsv", ".txt")

SHEETS = (*TEXTS, *WORKBOOKS)
"""The kinds of file that are read when the user names a folder."""
OTHER_SHEETS = (
    ".numbers", ".fods", ".xlt", ".xltx", ".xltm", ".ots", ".sxc", ".gsheet", ".wk1", ".slk",
    ".dif", ".dbf", ".dat", ".prn", ".tab", ".psv", ".parquet", ".feather", ".sav", ".dta",
    ".sas7bdat", ".rds", ".mdb", ".accdb",
)  # fmt: skip
"""Kinds of table that Standwise cannot read. The user is asked about any that a folder holds."""
