"""The report in a real browser: one visit, during which a script acts as a reader would."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from report_content import make_content

from standwise.report.page import write_report

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")

AWKWARD = ["=1+1", "<script>errors.push('ran')</script>", "</script>", "$x^$", '"><b id="bold">']
WATCH = (
    "<script>errors = []; addEventListener('error', (e) => errors.push(e.message), true)</script>"
)
READ = """<script>addEventListener("load", () => {
  const all = (query) => [...document.querySelectorAll(query)];
  const texts = (query) => all(query).map((node) => node.textContent);
  const names = () => texts("#stand-table > tbody > tr > th");
  const press = (query, text) => all(query).find((node) => node.textContent === text).click();
  const find = (text) => {
    all("input")[0].value = text;
    all("input")[0].dispatchEvent(new Event("input"));
  };
  const seen = {errors, firstPage: names()};
  try {
    press(".pager button", "Next");
    seen.secondPage = names();
    press("th button", "Volume");
    seen.descending = names();
    press("th button", "Volume");
    seen.ascending = names();
    find("s2");
    seen.found = names();
    press("th button", "S20");
    seen.species = all(".detail tr").slice(1)
      .map((row) => [...row.cells].map((c) => c.textContent));
    seen.barStems = all(".detail .chart g path")
      .flatMap((path) => [...path.getAttribute("d").matchAll(/v([\\d.]+)/g)])
      .reduce((sum, match) => sum + Number(match[1]), 0);
    press("th button", "S20");
    seen.openAfterClosing = all(".detail").length;
    all("#stand-shapes path")[62].dispatchEvent(new MouseEvent("click", {bubbles: true}));
    seen.openedFromMap = texts("[aria-expanded=true]");
    const mapState = () => [
      all("#stand-shapes path").map((path) => path.getAttribute("fill")).join(),
      texts("#stand-map .legend:not([hidden]) b")[0],
      all("#stand-map svg")[0].viewBox.baseVal.width,
      texts("#stand-map .scale span")[0],
    ];
    seen.mapBefore = mapState();
    all("select")[0].selectedIndex = 2;
    all("select")[0].dispatchEvent(new Event("change"));
    press("#stand-map button", "+");
    seen.mapAfter = mapState();
    press(".tabs button", "Stems");
    seen.cellMap = all("#maps .legend b").filter((b) => b.offsetParent).map((b) => b.textContent);
    dispatchEvent(new Event("beforeprint"));
    seen.printed = [names().length, all(".spark").length];
    seen.mapNames = texts(".names text");
    seen.injected = all("#bold").length;
    seen.title = texts("h1")[0];
  } catch (error) {
    errors.push(String(error));
  }
  document.body.textContent = JSON.stringify(seen);
})</script>"""


@pytest.fixture(scope="module")
def content():
    content = make_content(side=8, cells_per_stand=2, species=AWKWARD)
    names = {f"S{number}": name for number, name in enumerate(AWKWARD, start=3)}
    stands = content.stands.replace({"stand_id": names})
    stands["volume"] = np.random.default_rng(1).permutation(64) * 40.0
    stands.loc[0, "volume"] = np.nan
    tables = content.stand_tables.replace({"stand_id": names})
    return replace(content, title=AWKWARD[1], notes=AWKWARD, stands=stands, stand_tables=tables)


@pytest.fixture(scope="module")
def seen(content, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    page = folder / "report.html"
    write_report(page, content)
    text = page.read_text(encoding="utf-8").replace("<body>", f"<body>{WATCH}", 1)
    page.write_text(text.replace("</body>", f"{READ}</body>"), encoding="utf-8")
    options = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={folder}/profile"]
    options += ["--disable-background-networking", "--disable-component-update"]
    if os.name == "posix" and os.geteuid() == 0:
        options.append("--no-sandbox")  # Chromium will not start as root otherwise.
    command = [CHROMIUM, *options, "--dump-dom", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, check=True, timeout=120, encoding="utf-8")
    return json.loads(unescape(re.search(r"<body[^>]*>(.*)</body>", shown.stdout, re.DOTALL)[1]))


def test_there_are_no_script_errors_or_broken_images(seen):
    assert seen["errors"] == []


def test_awkward_names_stay_text(seen):
    assert seen["firstPage"][2:7] == AWKWARD
    assert {row[0] for row in seen["species"]} == set(AWKWARD)
    assert {"=1+1", "</script>", "$x^$"} < set(seen["mapNames"])
    assert (seen["title"], seen["injected"]) == (AWKWARD[1], 0)


def test_every_stand_is_on_some_page_and_on_paper(content, seen):
    assert seen["firstPage"] + seen["secondPage"] == list(content.stands.stand_id)
    assert seen["printed"] == [64, 64]


def test_sorting_is_by_number_with_missing_values_last(content, seen):
    for order, ascending in (("descending", False), ("ascending", True)):
        expected = content.stands.sort_values("volume", ascending=ascending).stand_id
        assert seen[order] == list(expected[:50])


def test_search_finds_stands_whatever_the_case(seen):
    assert set(seen["found"]) == {"S2", *(f"S2{digit}" for digit in range(10))}


def test_an_opened_stand_shows_its_own_trees(content, seen):
    stems = content.stand_tables.query("stand_id == 'S20'").groupby("species").stems.sum()
    shown = {row[0]: float(row[1].replace(",", "")) for row in seen["species"]}
    assert shown == pytest.approx(stems.to_dict(), abs=0.6)
    assert seen["barStems"] == pytest.approx(stems.sum(), abs=1)
    assert seen["openAfterClosing"] == 0


def test_the_maps_respond(seen):
    assert seen["openedFromMap"] == ["S63"]
    assert seen["mapBefore"][1:] == ["Volume (m³/ha)", 20_000, "50 m"]
    assert seen["mapAfter"][1:] == ["Stems (per ha)", 10_000, "20 m"]
    assert seen["mapAfter"][0] != seen["mapBefore"][0]
    assert seen["cellMap"][0] == "Stems (per ha)"
