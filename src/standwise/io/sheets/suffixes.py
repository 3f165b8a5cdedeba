"""The kinds of file that hold tables, by the ends of their names."""

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAPS = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".gdb", ".kml", ".kmz", ".zip")
DATABASES = (".db", ".sqlite", ".sqlite3")
TEXTS = (".csv", ".tsv", ".txt")

SHEETS = (*TEXTS, *WORKBOOKS)
"""What is read from a folder."""
OTHER_SHEETS = (
    ".numbers", ".fods", ".xlt", ".xltx", ".xltm", ".ots", ".sxc", ".gsheet", ".wk1", ".slk",
    ".dif", ".dbf", ".dat", ".prn", ".tab", ".psv", ".parquet", ".feather", ".sav", ".dta",
    ".sas7bdat", ".rds", ".mdb", ".accdb",
)  # fmt: skip
"""Tables that are not read from a folder, and must not be passed over in silence."""
