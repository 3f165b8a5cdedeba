"""A column that would change the sums is read or asked about; any other is ignored."""

import numpy as np
import pandas as pd
import pytest
from sheets import advised, basal_areas, basal_areas_read, cruise, error_of, inputs_of

PLOTS, TREES = cruise()
RNG = np.random.default_rng(1)
COUNTS = RNG.integers(1, 5, len(TREES))
IS_DEAD = RNG.random(len(TREES)) < 0.2
IS_THIN = TREES["dbh_cm"] < 18
TAGS = np.tile(np.arange(24) + 101, 8)


def approx_basal_areas(trees, per_hectare=25):
    return pytest.approx(basal_areas(trees, per_hectare).tolist(), rel=1e-3)


@pytest.mark.parametrize("header", ["Anzahl", "Stückzahl", "n_trees", "Effectif", "Nb arbres"])
def test_sure_counts_are_read(tmp_path, header):
    trees = TREES.assign(**{header: COUNTS})
    assert basal_areas_read(tmp_path, PLOTS, trees) == approx_basal_areas(TREES, 25 * COUNTS)


@pytest.mark.parametrize(
    "header", ["n", "Nombre", "freq", "stems", "multiplier", "stem_count", "Antal träd", "株数"]
)
def test_likely_counts_are_asked_about(tmp_path, header):
    trees = TREES.assign(**{header: COUNTS})
    settings = advised(error_of(tmp_path, PLOTS, trees), "columns")
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=settings) == approx_basal_areas(
        TREES, 25 * COUNTS
    )
    assert basal_areas_read(
        tmp_path, PLOTS, trees, trees={"columns": {"count": ""}}
    ) == approx_basal_areas(TREES)


def test_a_count_is_known_by_its_rows_being_classes(tmp_path):
    classed = TREES.assign(dbh_cm=TREES["dbh_cm"] // 4 * 4)
    tally = classed.value_counts().rename("darab").reset_index()
    settings = advised(error_of(tmp_path, PLOTS, tally), "columns")
    assert basal_areas_read(tmp_path, PLOTS, tally, trees=settings) == approx_basal_areas(classed)


@pytest.mark.parametrize(
    ("header", "values", "meaning"),
    [
        ("EXPF", np.full(len(TREES), 50.0), "trees_per_ha"),
        ("Nrep/ha", np.where(IS_THIN, 100, 25), "trees_per_ha"),
        ("szorzo", np.where(IS_THIN, 100, 25), "trees_per_ha"),
        ("sugar", np.where(IS_THIN, 5.642, 11.284), "plot_radius_m"),
        ("Surface placette", np.where(IS_THIN, 100, 400), "plot_area_m2"),
        ("q", (4 / (np.pi * TREES["dbh_cm"] ** 2 / 40_000)).round(2), "trees_per_ha"),
    ],
)
def test_expansion_factors_by_name_or_contents(tmp_path, header, values, meaning):
    trees = TREES.assign(**{header: values})
    assert f"'{header}' seems to give what each tree stands for" in error_of(tmp_path, PLOTS, trees)
    factor = values if meaning == "trees_per_ha" else np.where(IS_THIN, 100, 25)
    read = basal_areas_read(tmp_path, PLOTS, trees, trees={"columns": {meaning: header}})
    assert read == approx_basal_areas(TREES, factor)


def test_subplots_that_are_named_but_have_no_size(tmp_path):
    trees = TREES.assign(subplot=np.where(IS_THIN, "inner", "outer"))
    assert "puts thin and thick trees on different plots" in error_of(tmp_path, PLOTS, trees)
    settings = {"subplots": [{"below_cm": 18, "area_m2": 100}]}
    read = basal_areas_read(tmp_path, PLOTS, trees, trees=settings)
    assert read == approx_basal_areas(TREES, np.where(IS_THIN, 100, 25))


def test_a_prism_on_the_plot_sheet(tmp_path):
    message = error_of(tmp_path, PLOTS.assign(Zählfaktor=4), TREES)
    plots = advised(message, "columns")
    read = basal_areas_read(tmp_path, PLOTS.assign(Zählfaktor=4), TREES, plots=plots)
    assert read == pytest.approx([96] * 8)


@pytest.mark.parametrize(
    ("header", "live", "dead"),
    [
        ("plantStatus", "Live, insect damaged", "Standing dead"),
        ("k", "Live, dead top", "Dead, broken bole"),
        ("Zustand", "lebend", "abgestorben"),
        ("tila", "elävä", "kuollut"),
        ("Mort", "non", "oui"),
        ("tot", "", "x"),
        ("vivo", "1.0", "0.0"),
        ("remarks", "", "snag"),
        ("isSnag", "0", "1"),
        ("k", "живое", "сухостой"),
    ],
)
def test_sure_statuses_are_read(tmp_path, header, live, dead):
    trees = TREES.assign(**{header: np.where(IS_DEAD, dead, live)})
    assert basal_areas_read(tmp_path, PLOTS, trees) == approx_basal_areas(TREES[~IS_DEAD])


@pytest.mark.parametrize(
    ("header", "live", "dead"),
    [
        ("État", "1", "2"),
        ("tree_state", "V", "M"),
        ("k", "A", "D"),
        ("notes", "forked", "dead, no bark"),
    ],
)
def test_likely_statuses_are_asked_about(tmp_path, header, live, dead):
    trees = TREES.assign(**{header: np.where(IS_DEAD, dead, live)})
    settings = advised(error_of(tmp_path, PLOTS, trees), "columns")
    settings |= {"live": ["*"], "dead": [dead]}
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=settings) == approx_basal_areas(
        TREES[~IS_DEAD]
    )


def test_trees_outside_their_plot(tmp_path):
    trees = TREES.assign(in_plot=np.where(IS_DEAD, "no", "yes"))
    settings = advised(error_of(tmp_path, PLOTS, trees), "where")
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=settings) == approx_basal_areas(
        TREES[~IS_DEAD]
    )


def two_visits(header, first, second, **more):
    """Return the trees of an earlier visit, thinner and shuffled, and then the present trees."""
    earlier = TREES.assign(dbh_cm=(TREES["dbh_cm"] - RNG.uniform(0.5, 2, len(TREES))).round(1))
    return pd.concat(
        [
            earlier.assign(**{header: first}, **more).sample(frac=1, random_state=0),
            TREES.assign(**{header: second}, **more),
        ]
    )


@pytest.mark.parametrize(
    ("header", "first", "second", "more"),
    [
        ("when", "6/4/18", "6/22/23", {"tag": TAGS}),
        ("k", "June 2018", "July 2023", {}),
        ("Aufnahme", 1, 2, {}),
        ("k", "before", "now", {"tag": TAGS}),
        ("k", "before", "now", {}),
    ],
)
def test_two_visits_are_asked_about(tmp_path, header, first, second, more):
    trees = two_visits(header, first, second, **more)
    settings = advised(error_of(tmp_path, PLOTS, trees), "where")
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=settings) == approx_basal_areas(TREES)


@pytest.mark.parametrize(
    "visits",
    [
        ("year", 2018, 2023),
        ("Datum", "04.06.2018", "12.06.2023"),
        ("date", 43255, 45089),
        ("Jahr", 2018, 2023),
    ],
)
def test_of_two_dated_visits_the_latest_is_taken(tmp_path, visits):
    assert basal_areas_read(tmp_path, PLOTS, two_visits(*visits)) == approx_basal_areas(TREES)


def test_two_visits_that_no_column_tells_apart(tmp_path):
    trees = two_visits("k", 1, 1, tag=TAGS)
    assert "as on a second visit" in error_of(tmp_path, PLOTS, trees)


def test_a_plot_that_lacks_the_chosen_visit_is_not_empty_ground(tmp_path):
    trees = two_visits("date", "2018-06-04", "2023-06-12").iloc[:-24]
    where = {"where": {"year": 2023}}
    assert "P08 would count as empty ground" in error_of(tmp_path, PLOTS, trees, trees=where)
    read = basal_areas_read(tmp_path, PLOTS, trees, trees=where, model={"exclude_plots": ["P08"]})
    assert read == approx_basal_areas(TREES.iloc[:-24])
    assert len(basal_areas_read(tmp_path, PLOTS, trees, trees={"where": {"date": "latest"}})) == 8
    message = error_of(tmp_path, PLOTS, trees, trees={"where": {"date": 2024}})
    assert "no row has '2024' as its date" in message and "2023-06-12" in message


@pytest.mark.parametrize(
    ("header", "done", "missed"), [("Visited", "yes", "no"), ("note", "", "Not measured: flood")]
)
def test_a_plot_marked_as_unvisited_is_not_empty_ground(tmp_path, header, done, missed):
    plots = PLOTS.assign(**{header: [done] * 7 + [missed]})
    model = advised(error_of(tmp_path, plots, TREES[:-24]), "exclude_plots")
    assert model == {"exclude_plots": ["P08"]}
    assert basal_areas_read(tmp_path, plots, TREES[:-24], model=model) == approx_basal_areas(
        TREES[:-24]
    )


@pytest.mark.parametrize(
    "twice",
    [
        lambda trees: pd.concat([trees, trees]),
        lambda trees: pd.concat([trees, trees]).sort_values("dbh_cm"),
        lambda trees: pd.concat([trees, trees.iloc[30:42]]),
        lambda trees: pd.concat([trees, trees]).assign(OBJECTID=range(2 * len(trees))),
        lambda trees: pd.concat([trees.assign(tag=TAGS), trees.assign(tag=TAGS).iloc[[5]]]),
    ],
)
def test_rows_entered_twice(tmp_path, twice):
    trees = twice(TREES)
    message = error_of(tmp_path, PLOTS, trees)
    assert "Remove the second entries" in message
    read = basal_areas_read(tmp_path, PLOTS, trees, trees=advised(message, "columns"))
    assert read == approx_basal_areas(trees.reset_index())


@pytest.mark.parametrize("seed", range(8))
def test_sound_sheets_are_not_asked_about(tmp_path, seed):
    """With diameters in classes or in order, and the columns that crews keep beside them."""
    size = (6, 24, 60, 200)[seed % 4]
    plots, trees = cruise(seed, 12, size)
    rng, rows = np.random.default_rng(seed), len(trees)
    step = (1, 2, 5)[seed % 3]
    trees["dbh_cm"] = (trees["dbh_cm"] / step).round() * step
    if seed % 2:
        trees = trees.sort_values(["plot_id", "dbh_cm"], ignore_index=True)
    dbh, position = trees["dbh_cm"], trees.groupby("plot_id").cumcount()
    harmless = {
        "no": position + 1,
        "n_trees": size,
        "Anzahl": 1,
        "crown_class": rng.integers(1, 6, rows),
        "quality": rng.choice([1, 2, 3], rows, p=[0.7, 0.2, 0.1]),
        "condition": rng.choice(["good", "fair", "poor"], rows),
        "State": "Oregon",
        "remarks": rng.choice(["", "dead top", "near a snag", "stump sprout"], rows),
        "marking": rng.choice(["cut", "leave"], rows),
        "date": np.where(position < size / 2, "01/06/2023", "09/06/2023"),
        "planted": rng.choice([1960, 1995], rows),
        "ring_count": rng.integers(3, 9, rows),
        "DB": dbh + 4,
        "live_crown": rng.choice(["Y", "N"], rows),
        "stem_no": rng.choice([1, 2], rows, p=[0.9, 0.1]),
        "expf": 25,
        "EF_acre": 10.117,
        "radius": 11.28,
        "form_factor": rng.uniform(0.4, 0.5, rows).round(2),
        "crown_radius": rng.uniform(1, 4, rows).round(1),
        "weight": (0.1 * dbh**2.4).round(),
        "size_class": np.where(dbh < 18, 10, 30),
        "price": np.where(dbh < 18, 30, 90),
        "quadrant": position * 3 // size,
        "tag": position % (size // 3),
    }
    for sheet in (trees, trees.assign(**harmless), trees.assign(**harmless).drop(columns="tag")):
        assert inputs_of(tmp_path, plots, sheet).survey.trees["live"].sum() == rows
