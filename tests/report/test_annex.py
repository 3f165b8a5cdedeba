"""The annex of a real run, read as a verifier would read it."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from browsing import PHONE, cells_of, estimate_and_limits, printed_pages, text_of
from projects import forest_project

import standwise
from standwise.field.height_summary import height_summary


@pytest.fixture(scope="module")
def results(forest, tmp_path_factory):
    sections = {
        "trees": {"equations": "pantropical", "wood_density": 0.6125},
        "attributes": {"volume": {"error_pct": 7}},
        "model": {"attributes": ["stems", "basal_area", "volume", "biomass", "carbon"], "folds": 2},
    }
    return standwise.run(forest_project(forest, tmp_path_factory.mktemp("annex"), **sections))


def test_it_has_the_equations_the_inputs_and_the_errors(forest, results, visit):
    page = visit(results.report.as_uri(), PHONE)
    annex = text_of(page, "#annex")
    assert "0.0673" in annex and "0.6125" in annex and "Chave" in annex
    assert "0.0673" not in text_of(page, "main").removesuffix(annex)
    plots = forest.project.parent / "plots.csv"
    assert f"plots.csv {hashlib.sha256(plots.read_bytes()).hexdigest()}" in annex
    assert plots.parent.name not in results.report.read_text(encoding="utf-8")
    assert "standard errors: Volume 7.0%" in annex and "Height curves" in annex
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    sources = results.tables["error_sources"].set_index("attribute")
    limits = sources.loc["carbon", ["total_low_with_site_error", "total_high_with_site_error"]]
    without, with_site_error = cells_of(page, "#accuracy .narrow")["Carbon (t)"]
    assert estimate_and_limits(with_site_error)[1:] == pytest.approx(list(limits), rel=0.05)
    assert estimate_and_limits(without)[2] < limits.iloc[1]


def test_its_button_prints_it_alone(results, visit):
    page = visit(results.report.as_uri())
    all_pages = printed_pages(page)
    page.evaluate("window.print = () => {}; 0")
    page.click("#print-annex")
    page.emulate_media(media="print")
    printed = text_of(page, "body")
    page.emulate_media(media="null")
    assert "Annex for verification" in printed[:150] and "Assumptions and notes" in printed
    assert printed_pages(page) < all_pages / 2
    assert printed_pages(page) == all_pages


def test_the_average_height_curve_is_that_of_the_modelled_trees():
    dbh_cm = np.array([10.0, 20, 30, 40, 50, 60])
    trees = pd.DataFrame({"species": [*["Fir"] * 5, "Oak"], "dbh_cm": dbh_cm})
    trees = trees.assign(height_m=1.3 + 40 * (dbh_cm / (dbh_cm + 20)) ** 1.5)
    trees["height_measured"] = dbh_cm >= 50
    trees.loc[4, "height_m"] = 12
    summary = height_summary(trees)
    assert list(summary.loc["Fir", ["measured", "modelled", "a", "b"]]) == pytest.approx(
        [1, 4, 40, 1.5]
    )
    assert summary.loc["Oak", "modelled"] == 0 and np.isnan(summary.loc["Oak", "a"])
    assert height_summary(trees.assign(height_measured=True)) is None
