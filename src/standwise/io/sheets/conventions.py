"""The columns and codes of three programmes' tables, as their own documentation defines them.

The programmes are the US Forest Inventory and Analysis (FIA), the Forest Vegetation Simulator (FVS)
and the National Ecological Observatory Network (NEON).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Convention:
    """How to recognise one of a programme's tables by its headers, and how to read it."""

    name: str
    signatures: tuple[str, ...]
    """A table follows the convention if it has all the headers of any one signature. They are
    separated by spaces, in lower case and without punctuation."""
    columns: Mapping[str, str]
    """The programme's header for each expected column, in the form of the setting ``columns``. An
    entry is used only if no other header or setting gives that quantity."""
    design: tuple[str, ...] = ()
    """Headers that look like expected columns, but are read by the programme's own rules."""
    plot_ids: tuple[str, ...] = ()
    """Further columns by which the plot sheet may know a tree's plot."""
    is_live: Mapping[str, bool] = field(default_factory=dict)
    """Whether each status code means a live tree."""


FIA_PLOTS = Convention("FIA", ("cn statecd countycd plot invyr",), {})
FIA_TREES = Convention(
    "FIA",
    ("spcd statuscd",),
    {"plot_id": "PLT_CN", "dbh_in": "DIA", "height_ft": "HT"},
    plot_ids=("PLT_CN",),
    is_live={"1": True, "0": False, "2": False, "3": False},
)

FVS_PLOTS = Convention(
    "FVS",
    (
        "standid invplotsize", "standid variant", "standid standplotid",
        "standplotid invplotsize", "standplotid variant",
    ),
    {"plot_id": "Stand_ID", "plot": "StandPlot_ID"},
    design=("Basal_Area_Factor",),
)  # fmt: skip
FVS_TREES = Convention(
    "FVS",
    ("standid history treecount", "standid invplotsize", "standplotid treecount"),
    {
        "plot_id": "Stand_ID", "dbh_in": "DBH", "diameter_in": "Diameter", "height_ft": "Ht",
        "status": "History", "plot": "StandPlot_ID",
    },
    design=("Basal_Area_Factor",),
    plot_ids=("StandPlot_ID", "Stand_ID"),
    # History codes 6 to 9 are dead trees, and an empty code is a live one.
    is_live={code: code < "6" for code in ["", *"0123456789"]},
)  # fmt: skip

NEON_PLOTS = Convention(
    "NEON", ("plotid totalsampledareatrees",), {"area_m2": "totalSampledAreaTrees"}
)
NEON_TREES = Convention(
    "NEON",
    ("individualid stemdiameter",),
    {"dbh_cm": "stemDiameter", "height_m": "height", "status": "plantStatus", "visit": "eventID"},
)

PLOT_CONVENTIONS = (FIA_PLOTS, FVS_PLOTS, NEON_PLOTS)
TREE_CONVENTIONS = (FVS_TREES, FIA_TREES, NEON_TREES)

DATABASE_TABLES = {
    "plots": (("PLOT",), ("FVS_PlotInit",), ("FVS_StandInit",), ("FVS_StandInit_Plot",)),
    "trees": (
        ("TREE",),
        ("FVS_TreeInit", "FVS_StandInit", "FVS_PlotInit"),
        ("FVS_TreeInit_Plot", "FVS_StandInit_Plot"),
    ),
}
"""The tables to read from a programme's database or workbook, in order of preference.

Each inner tuple is a main table, followed by the tables that are read with it."""
