"""The standard tables of a comparison: the equivalents of Tables 4 to 8 of Strunk et al. (2017).

"The paper" in this module is that one, "An examination of diameter density prediction with k-NN and
airborne lidar". Its sets of predictors and responses are adapted to what a survey has.
"""

from collections.abc import Mapping, Sequence

from standwise.models.comparison.candidates import BASELINE, Names, ScoreTable, knn_combinations

PAPER_DISTANCES = ("euclidean", "mahalanobis", "msn", "forest")
PAPER_KS = (1, 3, 5, 10, 15, 20)
"""The numbers of donors that Table 4 tries."""
FOREST_FOLDS = 10
"""The random forest distance is slow, so by default it is validated in at most this many folds."""
STANDARD_K = 3
"""The number of donors in the tables that do not vary it."""
MAX_SETS = 12
"""At most this many predictors are left out in turn."""

PREDICTOR_SETS = (
    "p30 p90",
    "p30 p90 age",
    "p30 p50 p90 foliage age",
    "p30 p90 foliage",
    "p30 p50 p90 age",
    "p30 p90 cover",
    "p30 p90 cover foliage",
    "p30 p50 p90 cover foliage age",
    "p30 p50 p90 cover age",
    "p90 age",
    "p90 foliage",
    "p30 age",
    "p30 foliage",
    "p90 cover",
    "p30 cover",
)
"""The sets of Table 5. Each word is a role, which ``paper_predictors`` fills with a column."""
TABLE_6_PREDICTOR_SETS = ("p30 p90", "p30 p50 p90 foliage age")
"""The two sets of predictors with which Table 6 tries each set of responses."""


def paper_tables(
    predictor_sets: Sequence[Names],
    table_6_predictor_sets: Sequence[Names],
    standard_responses: Names,
    response_sets: Sequence[Names],
    tree_sets: Names,
    strata: str,
    max_donors: int,
) -> list[ScoreTable]:
    """Return the standard tables, each with the models that it compares.

    The first of ``predictor_sets`` is the standard set, used wherever predictors do not vary. Table
    7 is left out if there are neither ``tree_sets`` nor ``strata``. ``tree_sets`` names the species
    and groups whose diameters are scored, and is empty without a tree sheet. ``strata`` names the
    column that divides the plots, and is empty if there is none.
    """
    standard, responses = [predictor_sets[0]], [standard_responses]
    ks, standard_k = [k for k in PAPER_KS if k <= max_donors], [min(STANDARD_K, max_donors)]
    by_k = knn_combinations(PAPER_DISTANCES, ks, standard, responses)
    by_predictors = knn_combinations(PAPER_DISTANCES, standard_k, predictor_sets, responses)
    by_responses = knn_combinations(
        ("msn", "forest"), standard_k, table_6_predictor_sets, response_sets
    )
    by_strata = knn_combinations(PAPER_DISTANCES, standard_k, standard, responses, ["", strata])
    by_distance = knn_combinations(PAPER_DISTANCES, standard_k, standard, responses)
    if tree_sets:
        by_distance.insert(0, BASELINE)
    columns = ("distance",)
    table_6_rows = (
        ("responses", "predictors") if len(table_6_predictor_sets) > 1 else ("responses",)
    )
    tables = [
        ScoreTable("4", "Table 4. Donors and distance", by_k, ("k",), columns),
        ScoreTable("5", "Table 5. Sets of predictors", by_predictors, ("predictors",), columns),
        ScoreTable("6", "Table 6. Sets of responses", by_responses, table_6_rows, columns),
    ]
    if tree_sets:
        title = "Table 7. Species" + (", without and with strata" if strata else "")
        rows = ("trees", "strata") if strata else ("trees",)
        tables.append(ScoreTable("7", title, by_strata, rows, columns, tree_sets))
    elif strata:
        tables.append(ScoreTable("7", "Table 7. Strata", by_strata, ("strata",), columns))
    return [*tables, ScoreTable("8", "Table 8. The distances side by side", by_distance, columns)]


def paper_predictors(sets: Sequence[str], columns: Mapping[str, str]) -> list[Names]:
    """Return the distinct sets of predictors that result from filling each role with its column.

    ``columns`` maps roles to the survey's columns. A role that has no column is left out.
    """
    filled = []
    for roles in sets:
        filled.append(tuple(columns[role] for role in roles.split() if role in columns))
    return list(dict.fromkeys(filled))


def leave_one_out_sets(names: Names) -> list[Names]:
    """Return the full set of predictors, and then sets that each lack one of the first few."""
    sets = [names]
    if len(names) > 1:
        for omitted in names[:MAX_SETS]:
            sets.append(tuple(name for name in names if name != omitted))
    return sets


def paper_responses(softwood: str, hardwood: str | None, has_heights: bool) -> list[Names]:
    """Return the sets of responses of Table 6.

    ``softwood`` and ``hardwood`` name the groups or species that take those roles. A response such
    as ``basal_area:pine:26-36`` is the basal area of pines from 26 to 36 cm in diameter.
    """
    hardwoods = [hardwood] if hardwood else []
    softwood_classes = [f"{softwood}:{span}" for span in ("8-26", "26-36", ">41")]
    large_hardwoods = [f"{name}:>23" for name in hardwoods]
    sets = [
        _with_subsets("basal_area", *hardwoods, *large_hardwoods, *softwood_classes),
        _with_subsets("stems", *hardwoods, f"{softwood}:>36", f"{softwood}:>41"),
        _with_subsets("basal_area", *hardwoods, softwood),
    ]
    if not has_heights:
        return [*sets, ("basal_area", "stems")]
    heights = _with_subsets("lorey_height", *hardwoods, softwood)
    return [*sets, ("basal_area", "lorey_height", "stems"), heights]


def _with_subsets(attribute: str, *selections: str) -> Names:
    """Return the attribute's name, followed by its name for each selection of trees."""
    return (
        attribute,
        *(f"{attribute}:{selection}" for selection in selections if selection != "all"),
    )
