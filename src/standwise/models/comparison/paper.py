"""The equivalents of Tables 4 to 8 of Strunk et al. (2017), from what a survey has."""

from collections.abc import Mapping, Sequence

from standwise.models.comparison.candidates import BASELINE, Names, ScoreTable, cross

PAPER_DISTANCES = ("euclidean", "mahalanobis", "msn", "forest")
PAPER_KS = (1, 3, 5, 10, 15, 20)
FOREST_FOLDS = 10
MOST_SETS = 12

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
"""Table 5's. The words are roles, which ``paper_predictors`` fills with a survey's own columns."""
STEERED_SETS = ("p30 p90", "p30 p50 p90 foliage age")
"""The two of Table 6."""


def paper_tables(
    predictor_sets: Sequence[Names],
    steered_sets: Sequence[Names],
    standard_responses: Names,
    response_sets: Sequence[Names],
    tree_sets: Names,
    strata: str,
    most_donors: int,
) -> list[ScoreTable]:
    """The first set of predictors is the standard one. Table 7 needs trees or strata."""
    standard, responses = [predictor_sets[0]], [standard_responses]
    ks, three = [k for k in PAPER_KS if k <= most_donors], [min(3, most_donors)]
    by_k = cross(PAPER_DISTANCES, ks, standard, responses)
    by_predictors = cross(PAPER_DISTANCES, three, predictor_sets, responses)
    by_responses = cross(("msn", "forest"), three, steered_sets, response_sets)
    by_strata = cross(PAPER_DISTANCES, three, standard, responses, ["", strata])
    by_distance = [BASELINE] * bool(tree_sets) + by_strata[: len(PAPER_DISTANCES)]
    across = ("distance",)
    steered = ("responses", "predictors") if len(steered_sets) > 1 else ("responses",)
    tables = [
        ScoreTable("4", "Table 4. Donors and distance", by_k, ("k",), across),
        ScoreTable("5", "Table 5. Sets of predictors", by_predictors, ("predictors",), across),
        ScoreTable("6", "Table 6. Sets of responses", by_responses, steered, across),
    ]
    if tree_sets:
        title = "Table 7. Species" + (", without and with strata" if strata else "")
        rows = ("trees", "strata") if strata else ("trees",)
        tables.append(ScoreTable("7", title, by_strata, rows, across, tree_sets))
    elif strata:
        tables.append(ScoreTable("7", "Table 7. Strata", by_strata, ("strata",), across))
    return [*tables, ScoreTable("8", "Table 8. The distances side by side", by_distance, across)]


def paper_predictors(sets: Sequence[str], columns: Mapping[str, str]) -> list[Names]:
    """The sets, each less the roles that no column fills, without repeats."""
    filled = (tuple(columns[role] for role in roles.split() if role in columns) for roles in sets)
    return list(dict.fromkeys(filled))


def without_each(names: Names) -> list[Names]:
    """For predictors that are not the paper's: all of them, then all but each of the first few."""
    dropped = names[:MOST_SETS] if len(names) > 1 else ()
    return [names, *(tuple(name for name in names if name != gone) for gone in dropped)]


def paper_responses(softwood: str, hardwood: str | None, has_heights: bool) -> list[Names]:
    """Table 6's sets, for two groups or species that play softwood and hardwood."""
    broad = [hardwood] if hardwood else []
    sizes = [f"{softwood}:{span}" for span in ("8-26", "26-36", ">41")]
    sets = [
        _parts("basal_area", *broad, *(f"{name}:>23" for name in broad), *sizes),
        _parts("stems", *broad, f"{softwood}:>36", f"{softwood}:>41"),
        _parts("basal_area", *broad, softwood),
        ("basal_area", "lorey_height", "stems") if has_heights else ("basal_area", "stems"),
    ]
    return [*sets, _parts("lorey_height", *broad, softwood)] if has_heights else sets


def _parts(attribute: str, *selections: str) -> Names:
    return (attribute, *(f"{attribute}:{part}" for part in selections if part != "all"))
