"""The sentences that open the Accuracy section."""

from dataclasses import replace

import pandas as pd
import pytest
from report_content import diagnosed, make_content, with_error_sources

from standwise.report.content import Cruise
from standwise.report.numbers import attributes_of
from standwise.report.stock_table import stock_layout
from standwise.report.verdict import verdict


@pytest.fixture(scope="module")
def content():
    return make_content()


def findings(content):
    content, attributes = diagnosed(content), attributes_of(content)
    return {
        subject: " ".join(" ".join(remark.text for remark in remarks).split())
        for subject, remarks in verdict(content, attributes, stock_layout(content, attributes))
    }


def checked(content, mean):
    figures = {"mean": mean, "mean_se": 2.0, "total": 5.76 * mean, "total_se": 5.76 * 2}
    return replace(content, design_check=pd.DataFrame([{"attribute": "volume", **figures}]))


def test_it_says_how_far_to_rely_on_the_total_a_stand_and_a_species(content):
    # The standard errors are 2% of the total, 6% of a stand and an eighth of a species.
    said = findings(content)
    assert "For volume that is 1,843 ± 61 m³." in said["The total"]
    assert "is ± 10%, against ± 3% for all stands" in said["A stand"]
    assert "main species, a typical interval is ± 21%" in said["A species within a stand"]
    assert said["The independent check"].startswith("There is none")
    assert "Where the model adds nothing" not in said
    assert "wider interval" in findings(with_error_sources(content))["The total"]


def test_a_check_that_agrees_offers_no_second_total_though_it_is_narrower(content):
    said = findings(checked(content, 323))
    assert said["The total"] == findings(content)["The total"]
    assert "gives 323 m³/ha, and the map 320. The two agree" in said["The independent check"]


def test_a_check_that_disagrees_gives_the_total_to_quote(content):
    said = findings(checked(content, 300))
    assert "quote that of the independent check: 1,728 ± 19 m³" in said["The total"]
    assert "more than chance for volume" in said["The independent check"]


def test_a_species_with_a_negative_h_is_warned_of_if_enough_plots_have_it(content):
    scores = {"model": "delivered", "trees": ["all", "Fir", "Oak", "Yew"], "I": 0.1}
    scores = pd.DataFrame(scores | {"H": [0.4, -0.2, 0.3, -1]})
    of_all = content.densities["all"]
    rare = replace(of_all, observed=of_all.observed[:2])
    densities = {"all": of_all, "Fir": of_all, "Oak": of_all, "Yew": rare}
    said = findings(replace(content, validation_diameters=scores, densities=densities))
    assert "for the diameters of Fir. Do not" in said["Where the model adds nothing"]


def test_without_a_map_only_a_cruise_is_quoted(content):
    unmapped = replace(content, totals=content.totals[:0], stands=None, stock=None)
    assert findings(unmapped) == {"The total": "There is none to quote, as no area is mapped."}
    cruise = replace(unmapped, cruise=Cruise(content.totals, None))
    assert findings(cruise)["The total"].startswith("Quote the figures of the cruise")
