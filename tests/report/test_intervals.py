"""The one rule by which estimates are shown with their limits, and the tables that use it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from browsing import PHONE, cells_of, estimate_and_limits, figures, printed_pages, text_of
from report_content import make_content, with_error_sources, with_limits

from standwise.report.error_sources import error_tables
from standwise.report.intervals import with_intervals
from standwise.report.numbers import attributes_of
from standwise.report.stand_table import stand_figures


def test_every_text_gives_back_its_limits_and_none_goes_below_zero():
    random = np.random.default_rng(0)
    value = random.lognormal(1, 2, 5000) * (random.random(5000) > 0.1)
    low = value * random.uniform(-0.3, 1, 5000).clip(0)
    high = value + (value - low) * random.lognormal(0, 0.5, 5000) + random.exponential(0.3, 5000)
    texts = with_intervals(value, low, high, 0)
    for text, true_low, true_high in zip(texts, low, high, strict=True):
        _, *shown = estimate_and_limits(text)
        slack = 1 + (true_high - true_low) / 16 if "±" in text else 0.5
        assert shown[0] >= 0 and not text.endswith("±0")
        assert shown == pytest.approx([true_low, true_high], abs=slack)
    assert all(any(sign in text for text in texts) for sign in ("±", "(", "up to"))


def test_a_limit_is_not_taken_from_an_attribute_of_its_name():
    content = make_content()
    stands = content.stands.rename(columns={"stems_low": "stems_low_90"}).assign(stems_low=1.0)
    attributes = content.attributes | {"stems_low": content.attributes["stems"]}
    content = replace(content, stands=stands, attributes=attributes)
    stems = next(attribute for attribute in attributes_of(content) if attribute.name == "stems")
    assert list(stand_figures(content, stems)["mean_low"]) == list(stands["stems_low_90"])


def test_the_sources_of_error_and_the_gains_are_in_plain_words():
    content = with_error_sources(make_content())
    tables = error_tables(content, attributes_of(content)[:1])
    assert tables.shares.rows == [
        ["Having only a sample of plots", "72%"],
        ["Tree heights that were not measured", "28%"],
    ]
    # A standard error of 2%, with 64% and 86% of its variance left.
    assert [row[1] for row in tables.gains.rows] == ["± 3.3%", "± 2.6%", "± 3.1%"]
    assert tables.site_errors.rows == [["Volume (m³)", "1,843±61", "1,843 (1,300–2,600)"]]


def test_lopsided_limits_and_absent_species_reach_the_page(visit, written):
    content = make_content(species=["Spruce", "Beech", "Oak"])
    stock = with_limits(content.stock, "mean", "total", below=2, above=8)
    is_oak = (stock.area == "S2") & (stock.species == "Oak")
    stock.loc[is_oak, ["total", "total_low", "total_high"]] = 0, 0, 12
    stock = stock[~is_oak | (stock["size"] == "all")]
    totals = with_limits(content.totals, "mean", "total", below=1, above=3)
    stands = with_limits(content.stands, "volume", below=1, above=3)
    address = written(replace(content, stock=stock, totals=totals, stands=stands))
    page = visit(address)
    assert cells_of(page, ".headlines tbody")["Volume −2.0% to +6.0%"][1] == "320 m³/ha (314–339)"
    assert "1,229 (1,204–1,303)" in text_of(page, "#stock")
    stand = stands.iloc[1]
    expected = [stand.volume, stand.volume_low, stand.volume_high]
    row = cells_of(page, "#stand-table")
    shown = next(cells for name, cells in row.items() if name.startswith("S2"))
    assert figures(shown[row["Stand"].index("Volume m³/ha")]) == list(np.round(expected))

    page = visit(f"{address}#stand=S2", PHONE)
    rows = cells_of(page, "#sheet .stock")
    beech = stock.set_index(["area", "species", "size", "attribute"]).sort_index()
    beech = beech.loc[("S2", "Beech", "all", "volume"), ["total", "total_low", "total_high"]]
    assert figures(rows["Volume m³"][rows[""].index("Beech")]) == list(pd.Series(beech).map(round))
    assert text_of(page, "#absent-species").endswith("m³ of volume: Oak up to 12.")
    assert "Oak" not in text_of(page, "#sheet thead")
    assert page.eval_on_selector("#sheet", "node => node.scrollWidth") == PHONE["width"]
    assert printed_pages(page) == 1
