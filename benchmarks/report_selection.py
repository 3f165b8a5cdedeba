"""How closely the report's selections of stands agree with the same stands as groups.

A simulated forest is run, and selections of 2 to 150 stands are totalled in Chromium. Some lie
together and some are scattered. The reference is ``estimate_areas``, with each as a group.

    python benchmarks/report_selection.py [--stands 300] [--plots 150]
"""

import argparse
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))
from patchy_forest import run_and_keep, write_patchy_forest

SIZES = (2, 2, 3, 3, 5, 5, 10, 10, 20, 50, 150)
TOTAL_IN_PAGE = "async (stands) => totalOfStands(await loadSums(), new Set(stands))"


def selections(stands):
    """Selections that share no stand, for as long as the stands last."""
    random, chosen = np.random.default_rng(1), {}
    centres, free = shapely.centroid(stands.geometry.to_numpy()), np.arange(len(stands))
    for size, is_together in product(SIZES, (True, True, False)):
        free = random.permutation(free)
        if size <= len(free):
            if is_together:
                free = free[np.argsort(shapely.distance(centres[free], centres[free[0]]))]
            chosen[f"selection {len(chosen)}"], free = free[:size].tolist(), free[size:]
    return chosen


def differences(page, forest):
    """Yield each figure's kind, and its relative differences from the group's."""
    chosen, amounts = selections(forest.stands), forest.content.selectable.amounts
    estimates = forest.regrouped(chosen)
    columns = [estimates.stock.names.index(name) for name in amounts]
    for name, stands in chosen.items():
        area = np.flatnonzero(estimates.areas["name"] == name)
        tables = np.array(estimates.stock_tables(area))[:, 0, :, -1][..., columns]
        in_page = page.evaluate(TOTAL_IN_PAGE, stands)["figures"]
        for by_species, expected in zip(in_page, tables.T, strict=True):
            for row, (mean, se, low, high) in enumerate(expected):
                shown = by_species[row]
                kind = "main species" if mean >= 0.1 * expected[-1, 0] else "scarce species"
                if mean > 0:
                    yield {
                        "kind": "all species" if row == len(expected) - 1 else kind,
                        "total": shown["mean"] / mean - 1,
                        "se": shown["se"] / se - 1,
                        "width": (shown["high"] - shown["low"]) / (high - low) - 1,
                    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stands", type=int, default=300)
    parser.add_argument("--plots", type=int, default=150)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        species = ("Spruce", "Pine", "Birch", "Aspen")
        project = write_patchy_forest(Path(folder), options.stands, options.plots, species)
        forest = run_and_keep(project)
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(forest.address)
            table = pd.DataFrame(differences(page, forest)).set_index("kind")
            size = page.evaluate("document.getElementById('selection-data').textContent.length")
        whole_size = (forest.results.folder / "report.html").stat().st_size
    print(f"The selection is {size / 1e6:.1f} MB of the page's {whole_size / 1e6:.1f} MB.")
    print("Differences in percent: the median, the 95th percentile and the largest.")
    print((100 * table.abs()).groupby("kind").quantile([0.5, 0.95, 1]).round(4))


if __name__ == "__main__":
    main()
