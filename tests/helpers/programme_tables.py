"""Small tables in the forms of FIA and NEON."""

import pandas as pd

SUBPLOT_TPA, MICROPLOT_TPA = 6.018046, 74.965282


def fia_visit(number, plot=None, year=2020, forest=1.0, subplots=(1, 2, 3, 4), **columns):
    """The rows of PLOT, COND and TREE for a visit with a 10 inch tree on each of these subplots."""
    cn = str(247064093010000 + number)
    place = {"INVYR": year, "STATECD": 44, "UNITCD": 1, "COUNTYCD": 3, "PLOT": plot or number}
    status = {"PLOT_STATUS_CD": 1 if forest else 2, "DESIGNCD": 1}
    conditions = [
        {"CN": f"{cn}{condition}", "PLT_CN": cn, **place, "CONDID": condition}
        | {"COND_STATUS_CD": condition, "CONDPROP_UNADJ": share}
        for condition, share in ((1, forest), (2, 1 - forest))
        if share
    ]
    trees = [
        {"PLT_CN": cn, **place, "SUBP": subplot, "TREE": subplot, "CONDID": 1, "STATUSCD": 1}
        | {"SPCD": 316, "DIA": 10.0, "HT": 60, "TPA_UNADJ": SUBPLOT_TPA}
        for subplot in (subplots if forest else ())
    ]
    return [{"CN": cn, **place, **status, **columns}], conditions, trees


def fia_tables(*visits):
    """PLOT, COND and TREE as frames."""
    return [pd.DataFrame([row for visit in visits for row in visit[table]]) for table in range(3)]


def neon_plot(name, quadrants=(21, 41), area_m2=800, **columns):
    """The rows of NEON's plots, measurements and tags, with five 20 cm trees in each subplot."""
    visit = {"plotID": name, "eventID": "vst_WREF_2017", "date": "2017-10-16"}
    plot = {**visit, "treesPresent": "Y", "totalSampledAreaTrees": area_m2, **columns}
    tags = [
        {**visit, "individualID": f"{name}.{subplot}.{tree}", "subplotID": subplot}
        | {"stemDistance": 3.5, "taxonID": "PSME"}
        for subplot in quadrants
        for tree in range(5)
    ]
    trees = [
        {**visit, "individualID": tag["individualID"], "growthForm": "single bole tree"}
        | {"plantStatus": "Live", "stemDiameter": 20, "height": 18}
        for tag in tags
    ]
    return [plot], trees, tags


def save_neon(folder, *plots):
    """Save the three tables, and return the plots' file and the trees' files."""
    paths = []
    for table, name in enumerate(("perplotperyear", "apparentindividual", "mappingandtagging")):
        paths.append(folder / f"vst_{name}.csv")
        rows = [row for plot in plots for row in plot[table]]
        pd.DataFrame(rows).to_csv(paths[-1], index=False)
    return paths[0], paths[1:]
